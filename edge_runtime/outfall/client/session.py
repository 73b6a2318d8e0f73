"""A command's conversation with a site's broker, and through it with the device."""

import getpass
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator
from threading import Condition
from typing import Any, Self

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from outfall.errors import OutfallError
from outfall.protocol.connection import KEEPALIVE_S, new_client
from outfall.protocol.messages import Status, decode
from outfall.protocol.requests import Reply, Request
from outfall.protocol.topics import Topics
from outfall.site import Site

_PATIENCE_S = 10
_RESEND_S = 2
_MOST_UNREAD = 100_000


class NoAnswerError(OutfallError):
    """The request may or may not have been carried out."""


class Session:
    """A context manager. After the first connection, it reconnects and subscribes again by itself."""

    def __init__(self, site: Site, *, replay: bool = False) -> None:
        self.site, self.topics = site, Topics(site.name, replay)
        self.connected = False
        self._refusal: ReasonCode | None = None
        self._filters: list[str] = []
        self._unread: deque[MQTTMessage] = deque(maxlen=_MOST_UNREAD)
        self._answers: dict[int, ReasonCode] = {}  # the broker's, by packet id
        self._news = Condition()
        self._client = client = new_client(site.broker, f"outfall-{secrets.token_hex(6)}")
        client.reconnect_delay_set(1, 2)
        client.on_connect = self._on_connect
        client.on_disconnect = lambda *_: self._tell(lambda: setattr(self, "connected", False))
        client.on_message = lambda _client, _data, message: self._tell(lambda: self._unread.append(message))
        client.on_subscribe = lambda _client, _data, packet, codes, _: self._answered(packet, codes[0])
        client.on_publish = lambda _client, _data, packet, code, _: self._answered(packet, code)

    def __enter__(self) -> Self:
        broker = self.site.broker
        try:
            self._client.connect(*broker.address, KEEPALIVE_S)
        except OSError as error:
            advice = "check that it is running, and broker.url"
            raise OutfallError(f"cannot reach the broker at {broker.url}: {error}; {advice}") from None
        self._client.loop_start()
        self._wait(lambda: self.connected or self._refusal is not None, _PATIENCE_S)
        if not self.connected:
            self.__exit__()
            why = self._refusal or "no answer"
            raise OutfallError(f"the broker at {broker.url} did not let us in: {why}; check the login and protocol")
        return self

    def __exit__(self, *_: object) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def subscribe(self, topic_filter: str) -> None:
        if topic_filter not in self._filters:
            self._filters.append(topic_filter)
            self._confirm(self._client.subscribe(topic_filter, qos=1)[1], f"subscribe to {topic_filter}")

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        self._confirm(self._client.publish(topic, payload, qos=1, retain=retain).mid, f"publish to {topic}")

    def receive(self, timeout: float) -> MQTTMessage | None:
        return self._unread.popleft() if self._wait(lambda: bool(self._unread), timeout) else None

    def listen(self, seconds: float) -> Iterator[MQTTMessage]:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0 and (message := self.receive(left)):
            yield message

    def status(self, timeout: float = 3) -> Status | None:
        """The device's retained status, if the broker has one."""
        self._filters = [topic for topic in self._filters if topic != self.topics.of("status")]
        self.subscribe(self.topics.of("status"))
        for message in self.listen(timeout):
            if message.topic == self.topics.of("status") and (status := decode(message.payload, Status)):
                return status
        return None

    def request(self, request: Request, timeout: float = _PATIENCE_S) -> Reply:
        """Sent again, with the same id, until the device answers. A refusal is raised."""
        request = msgspec.structs.replace(request, id=secrets.token_hex(12), by=request.by or _user())
        self.subscribe(self.topics.under("replies"))
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            if self._wait(lambda: self.connected, _RESEND_S):
                self.publish(self.topics.of("commands", request.action), msgspec.json.encode(request))
            for message in self.listen(_RESEND_S):
                if message.topic == self.topics.of("replies", request.id) and (reply := decode(message.payload, Reply)):
                    if not reply.ok:
                        raise OutfallError(f"{self.site.name} refused: {reply.message}")
                    return reply
        raise NoAnswerError(
            f"{self.site.name} did not confirm within {timeout:g} s; see whether it is online with `outfall status`, "
            f"and that the broker lets this login write {self.topics.under('commands')}"
        )

    def _confirm(self, packet: int | None, what: str) -> None:
        """Over a dropped link there is no answer, and the client repeats the action once it is back."""
        self._wait(lambda: packet in self._answers or not self.connected, _PATIENCE_S)
        code = self._answers.pop(packet or 0, None)
        if code is not None and code.is_failure:
            raise OutfallError(f"the broker did not let us {what}: {code}; check its access list")

    def _on_connect(self, client: Client, _data: Any, _flags: Any, code: ReasonCode, _properties: Any) -> None:
        if code.is_failure:
            self._tell(lambda: setattr(self, "_refusal", code))
            return
        for topic_filter in self._filters:
            client.subscribe(topic_filter, qos=1)
        self._tell(lambda: setattr(self, "connected", True))

    def _answered(self, packet: int, code: ReasonCode) -> None:
        self._tell(lambda: self._answers.update({packet: code}))

    def _tell(self, change: Callable[[], None]) -> None:
        with self._news:
            change()
            self._news.notify_all()

    def _wait(self, holds: Callable[[], bool], timeout: float) -> bool:
        with self._news:
            return self._news.wait_for(holds, timeout)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
