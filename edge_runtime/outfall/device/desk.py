"""Where requests come in: each is checked, carried out once, recorded and answered."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from outfall.device.ledger import Ledger
from outfall.errors import OutfallError
from outfall.messages import decode
from outfall.requests import Reply, Request

log = logging.getLogger("outfall")
R = TypeVar("R", bound=Request)
Answer = str | tuple[str, Any]  # a message, or a message and data; a refusal is an OutfallError

_LARGEST_REQUEST = 4 * 2**20


class Desk:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._handlers: dict[str, tuple[type[Request], Callable[[Any], Answer]]] = {}

    def serve(self, kind: type[R], handler: Callable[[R], Answer]) -> None:
        self._handlers[kind.action] = kind, handler

    def handle(self, action: str, payload: bytes, time: int) -> Reply | None:
        """None for a message that cannot even be answered. The caller commits the ledger before it sends a reply."""
        envelope = decode(payload, Request) if len(payload) <= _LARGEST_REQUEST else None
        if envelope is None or not envelope.id:
            return None
        if action not in self._handlers:
            return Reply(envelope.id, False, f"this device has no command {action[:40]!r}")
        kind, handler = self._handlers[action]
        if kind.audited and (earlier := self._ledger.earlier_reply(envelope.id)):
            return earlier
        try:
            request = msgspec.json.decode(payload, type=kind)
        except msgspec.DecodeError as error:
            return Reply(envelope.id, False, f"the request is malformed: {error}")
        reply = _carry_out(request, handler)
        if kind.audited:
            self._ledger.record(request, reply, time)
            log.info("%r asked to %s: %r", request.by, action, reply.message)
        return reply


def _carry_out(request: Request, handler: Callable[[Any], Answer]) -> Reply:
    try:
        answer = handler(request)
    except OutfallError as error:
        return Reply(request.id, False, str(error))
    return Reply(request.id, True, answer) if isinstance(answer, str) else Reply(request.id, True, *answer)
