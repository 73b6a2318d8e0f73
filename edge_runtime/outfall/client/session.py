"""A client's connection to a site's broker, and its requests to the device."""

import getpass
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Condition
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from outfall.errors import OutfallError
from outfall.protocol.connection import KEEPALIVE_S, Capabilities, Login, explain_error, explain_refusal, new_client
from outfall.protocol.messages import HEARTBEAT_S, Status, decode
from outfall.protocol.requests import AuditEntry, Reply, Request, ShowAudit
from outfall.protocol.topics import Topics, topic_restorer
from outfall.site import Site

_PATIENCE_S = 10
_RESEND_S = 2
_MOST_UNREAD = 100_000
_HEADER_BYTES = 10  # of a PUBLISH packet, at most


class NoAnswerError(OutfallError):
    """The request may or may not have been carried out."""


class WrongProtocolError(OutfallError):
    """The broker may speak the other version of MQTT."""


class TurnedAwayError(OutfallError):
    """The broker answered, and would not let this login in."""


class Delivery(Struct, frozen=True):
    topic: str
    payload: bytes
    retain: bool  # it comes from the broker's store, and may be old


class Session:
    """A context manager. After the first connection, it reconnects and subscribes again by itself."""

    is_lasting = False

    def __init__(self, site: Site, *, replay: bool = False, client_id: str = "", login: Login | None = None) -> None:
        self.site, self.topics = site, Topics(site.name, replay)
        self.connected = False
        self.capabilities = Capabilities()
        self._refusal: OutfallError | None = None
        self._filters: list[str] = []
        self._restore = topic_restorer([])
        self._unread: deque[Delivery] = deque(maxlen=_MOST_UNREAD)
        self._answers: dict[int, ReasonCode] = {}  # the broker's, by packet id
        self._awaited: str | None = None  # the topic of the reply to our last request
        self._query_routes = deque(["queries", "commands"])  # an older access list or device knows only the second
        self._changed = Condition()
        client_id = client_id or f"outfall-{secrets.token_hex(6)}"
        self._client = client = new_client(site.broker, client_id, lasting=self.is_lasting, login=login)
        client.reconnect_delay_set(1, 2)
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_disconnect = lambda *_: self._refuse(WrongProtocolError, explain_refusal(site.broker, None))
        client.on_subscribe = lambda _client, _data, packet, codes, _: self._answered(packet, codes[0])
        client.on_publish = lambda _client, _data, packet, code, _: self._answered(packet, code)

    def __enter__(self) -> Self:
        try:
            self._client.connect(*self.site.broker.address, KEEPALIVE_S, **self._connect_options())
            self._client.loop_start()
        except OSError as error:
            self._refuse(OutfallError, explain_error(self.site.broker, error))
        if not self._wait(lambda: self.connected or self._refusal is not None, _PATIENCE_S):
            self._refuse(WrongProtocolError, explain_refusal(self.site.broker, None))
        if self._refusal and not self.connected:
            self.__exit__()
            raise self._refusal
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()
        self.connected = False

    def subscribe(self, topic_filter: str) -> None:
        if topic_filter not in self._filters:
            self._filters.append(topic_filter)
            self._restore = topic_restorer(self._filters.copy())
            self._confirm(
                self._client.subscribe(topic_filter, self._qos(topic_filter))[1], f"subscribe to {topic_filter}"
            )

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        broker, size = self.capabilities, len(topic.encode()) + len(payload) + _HEADER_BYTES
        if broker.largest_packet and size > broker.largest_packet:  # it would disconnect us
            raise OutfallError(
                f"{size:,} bytes are over the broker's packet limit of {broker.largest_packet:,}; raise it"
            )
        self._confirm(self._client.publish(topic, payload, broker.qos, retain).mid, f"publish to {topic}")

    def receive(self, timeout: float) -> Delivery | None:
        return self._unread.popleft() if self._wait(lambda: bool(self._unread), timeout) else None

    def listen(self, seconds: float) -> Iterator[Delivery]:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and (message := self.receive(left)):
            yield message

    def status(self, timeout: float = 3) -> Status | None:
        """The device's retained status, or its next one if the broker retains nothing."""
        self._filters = [topic for topic in self._filters if topic != self.topics.of("status")]
        self.subscribe(self.topics.of("status"))
        for message in self.listen(timeout if self.capabilities.retains else timeout + HEARTBEAT_S):
            if message.topic == self.topics.of("status") and (status := decode(message.payload, Status)):
                return status
        return None

    def request(self, request: Request, timeout: float = _PATIENCE_S) -> Reply:
        """Sent again, with the same id, until the device answers. A refusal is raised."""
        request = replace(request, id=request.id or secrets.token_hex(12), by=request.by or _user())
        self._awaited = self.topics.of("replies", request.id)
        self.subscribe(self.topics.under("replies"))
        routes = self._query_routes if request.is_query else deque(["commands"])
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            if self._wait(lambda: self.connected, _RESEND_S):
                self._send(request, routes)
            for message in self.listen(_RESEND_S):
                if message.topic == self._awaited and (reply := decode(message.payload, Reply)):
                    if not reply.ok:
                        raise OutfallError(f"{self.site.name} refused: {reply.message}")
                    return reply
            routes.rotate()
        raise NoAnswerError(
            f"{self.site.name} did not {'answer' if request.is_query else 'confirm'} within {timeout:g} s; "
            "see whether it is online with `outfall status`, and that the broker lets this login write "
            + self.topics.under("queries" if request.is_query else "commands")
        )

    def audit_trail(self) -> list[AuditEntry]:
        return msgspec.convert(self.request(ShowAudit()).data, list[AuditEntry])

    def _send(self, request: Request, routes: deque[str]) -> None:
        """By the first route that the broker does not refuse."""
        refusals = {}
        for _ in range(len(routes)):
            try:
                return self.publish(self.topics.of(routes[0], request.action), msgspec.json.encode(request))
            except OutfallError as refusal:
                refusals[routes[0]] = refusal
                routes.rotate()
        raise refusals.get("queries") or refusals["commands"]

    def _connect_options(self) -> dict[str, Any]:
        return {}

    def _qos(self, topic_filter: str) -> int:
        return 1

    def _confirm(self, packet: int | None, what: str) -> None:
        """Over a dropped link there is no answer, and the client repeats the action once it is back."""
        self._wait(lambda: packet in self._answers or not self.connected, _PATIENCE_S)
        code = self._answers.pop(packet or 0, None)
        if code is not None and code.is_failure:
            raise OutfallError(f"the broker did not let us {what}: {code}; check its access list")

    def _on_connect(self, client: Client, _data: Any, _flags: Any, code: ReasonCode, properties: Any) -> None:
        if code.is_failure:
            kind = WrongProtocolError if code == "Unsupported protocol version" else TurnedAwayError
            return self._refuse(kind, explain_refusal(self.site.broker, code))
        try:
            self.capabilities = Capabilities.announced(properties)
        except OutfallError as error:
            return self._refuse(OutfallError, str(error))
        for topic_filter in self._filters:
            client.subscribe(topic_filter, self._qos(topic_filter))
        return self._update(lambda: setattr(self, "connected", True))

    def _refuse(self, kind: type[OutfallError], why: str) -> None:
        """The first reason stands, as every refusal is followed by a disconnection."""
        self._refusal = self._refusal or kind(f"no link to the broker at {self.site.broker.url}: {why}")
        self._update(lambda: setattr(self, "connected", False))

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        with suppress(UnicodeDecodeError):  # a topic that is not text would end paho's thread
            delivery = Delivery(self._restore(message.topic), bytes(message.payload), message.retain)
            is_reply = delivery.topic.startswith(self.topics.of("replies") + "/")
            if not is_reply or self._awaited in (None, delivery.topic):  # others' answers are large, and would pile up
                self._update(lambda: self._unread.append(delivery))

    def _answered(self, packet: int, code: ReasonCode) -> None:
        self._update(lambda: self._answers.update({packet: code}))

    def _update(self, change: Callable[[], None]) -> None:
        with self._changed:
            change()
            self._changed.notify_all()

    def _wait(self, holds: Callable[[], bool], timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(holds, timeout)


def find_protocol(site: Site) -> Literal["5", "3.1.1"]:
    """The site file's version of MQTT, or the other if the broker speaks only that. Raises if neither gets in."""
    try:
        with Session(site):
            return site.broker.protocol
    except WrongProtocolError:
        other = replace(site.broker, protocol="3.1.1" if site.broker.protocol == "5" else "5")
        with suppress(WrongProtocolError), Session(replace(site, broker=other)):
            return other.protocol
        raise


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
