"""Where requests come in: each is checked, carried out once, recorded and answered."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from outfall.errors import OutfallError
from outfall.protocol.messages import decode
from outfall.protocol.requests import PING, Reply, Request, RequestId
from outfall.store.alerts import AlertStore

log = logging.getLogger("outfall")
R = TypeVar("R", bound=Request)
Answer = str | tuple[str, Any]  # a message, or a message and data; a refusal is an OutfallError

_LARGEST_REQUEST = 4 * 2**20


class _Envelope(Struct):
    """Enough of a request to answer it."""

    id: RequestId


class Dispatcher:
    def __init__(self, alert_store: AlertStore) -> None:
        self._store = alert_store
        self._handlers: dict[str, tuple[type[Request], Callable[[Any], Answer]]] = {}

    def serve(self, kind: type[R], handler: Callable[[R], Answer]) -> None:
        self._handlers[kind.action] = kind, handler

    def handle(self, action: str, payload: bytes, time: int) -> Reply | None:
        """None for a message that cannot even be answered. The caller commits the store before it sends a reply."""
        if (envelope := _envelope(payload)) is None or action == PING:
            return None
        if action not in self._handlers:
            return Reply(envelope.id, False, f"this device has no command {action[:40]!r}")
        kind, handler = self._handlers[action]
        if kind.audited and (earlier := self._store.earlier_reply(envelope.id)):
            return earlier
        try:
            request = msgspec.json.decode(payload, type=kind)
        except (ValueError, msgspec.DecodeError) as error:
            return Reply(envelope.id, False, f"the request is malformed: {error}")
        reply = _carry_out(request, handler)
        if kind.audited:
            self._store.record(request, reply, time)
            log.info("%r asked to %s: %r", request.by, action, reply.message)
        return reply


def refusal(payload: bytes, why: str) -> Reply | None:
    return Reply(envelope.id, False, why) if (envelope := _envelope(payload)) else None


def _envelope(payload: bytes) -> _Envelope | None:
    envelope = decode(payload, _Envelope) if len(payload) <= _LARGEST_REQUEST else None
    return envelope if envelope and envelope.id and envelope.id.isprintable() else None


def _carry_out(request: Request, handler: Callable[[Any], Answer]) -> Reply:
    try:
        answer = handler(request)
    except OutfallError as error:
        return Reply(request.id, False, str(error))
    except Exception as error:  # or it would end the link, and with it the readings
        log.exception("The request to %s failed", request.action)
        return Reply(request.id, False, f"the device failed to do it: {error!r:.300}")
    return Reply(request.id, True, answer) if isinstance(answer, str) else Reply(request.id, True, *answer)
