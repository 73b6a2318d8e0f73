"""The service's connection to the broker.

It runs in the service's own loop. There is no network thread that could die unnoticed, and no lock.
"""

import logging
import select
import socket
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from outfall.errors import OutfallError
from outfall.protocol.connection import KEEPALIVE_S, new_client
from outfall.site import Broker

log = logging.getLogger("outfall")

LARGEST_INBOUND = 8 * 2**20
_LARGEST_OUTBOUND = 256 * 2**10
_ROOM_FOR_TOPIC = 512
_SESSION_S = 30 * 86_400  # the broker keeps lab results for us this long
_HANDSHAKE_S = 10
_RETRY_S = 0.25, 5
_WINDOW = 16  # of alerts in flight: under the 20 that paho and Mosquitto allow, which leaves room for the status
_ANY_NUMBER = 65_535  # of messages in flight to us, so that all that were queued come before the subscription's answer
_DROPS, _DROPS_S = 5, 60  # so many in so short a time are a fault, even though it reconnects at once
_READ_S = 0.05  # at a stretch, so that a flood cannot hold up the steps


class Listener(Protocol):
    def last_will(self) -> tuple[str, bytes]: ...
    def subscriptions(self) -> tuple[dict[str, int], list[str]]:
        """The filters that are wanted, with their QoS, and those that no longer are."""

    def on_ready(self) -> None: ...
    def on_lost(self) -> None: ...
    def on_message(self, topic: str, payload: bytes, retained: bool, queued: bool) -> None: ...
    def on_answer(self, packet: int, denial: str | None) -> None: ...


class Link:
    """Each connection gets a new client, so that paho's memory never repeats what the outbox will send."""

    def __init__(self, broker: Broker, client_id: str, listener: Listener) -> None:
        new_client(broker)  # a fault in the settings stops the start; later ones are retried
        self._broker, self._client_id, self._listener = broker, client_id, listener
        self.reports_denials = broker.protocol == "5"
        self.ready = False  # connected and subscribed
        self.problem: str | None = None
        self.largest_payload = _LARGEST_OUTBOUND
        self.window = _WINDOW
        self._drops: deque[float] = deque(maxlen=_DROPS)
        self._client: Client | None = None
        self._unacknowledged: deque[int] = deque()
        self._heard = 0
        self._retry_s = self._deadline = 0.0

    @property
    def keeps_dropping(self) -> bool:
        return len(self._drops) == _DROPS and time.monotonic() - self._drops[0] < _DROPS_S

    def poll(self, timeout: float) -> None:
        """Waits for traffic, for no longer than `timeout`, and hands it to the listener."""
        if self._client is None:
            if (wait := self._deadline - time.monotonic()) > 0:
                time.sleep(min(wait, timeout))
            else:
                self._guarded(self._connect)
        else:
            self._guarded(self._exchange, self._client, timeout)

    def tend(self) -> None:
        """Call about once a second."""
        if self._client and not self.ready and time.monotonic() > self._deadline:
            self._drop("it does not answer")
        if self._client:
            self._guarded(self._client.loop_misc)

    def publish(self, topic: str, payload: bytes, *, qos: int = 0, retain: bool = False) -> int:
        """Returns the packet's id. Nothing is queued for a later connection."""
        if self._client is None or not self.ready:
            return 0
        return self._client.publish(topic, payload, qos, retain).mid

    def acknowledge(self) -> None:
        """Tells the broker that all it has delivered is safe with us."""
        while self._unacknowledged and self._client:
            self._client.ack(self._unacknowledged.popleft(), 1)

    def close(self) -> None:
        """Leaves without a goodbye, so that the broker publishes the last will."""
        if self._client and (connection := self._client.socket()):
            connection.close()
        self._client, self.ready = None, False
        self._unacknowledged.clear()

    def _connect(self) -> None:
        client = self._client = new_client(self._broker, self._client_id, lasting=True)
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_publish = self._on_message, self._on_publish
        client.will_set(*self._listener.last_will(), qos=1, retain=True)
        options: dict[str, Any] = {}
        if self.reports_denials:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval, properties.MaximumPacketSize = _SESSION_S, LARGEST_INBOUND
            properties.ReceiveMaximum = _ANY_NUMBER
            options = {"clean_start": False, "properties": properties}
        client.connect(*self._broker.address, KEEPALIVE_S, **options)
        if isinstance(connection := client.socket(), socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._deadline = time.monotonic() + _HANDSHAKE_S

    def _exchange(self, client: Client, timeout: float) -> None:
        if (connection := client.socket()) is None:
            return
        decrypted = self._broker.uses_tls and connection.pending()  # type: ignore[attr-defined]
        writers = [connection] if client.want_write() else []
        readable, writable, _ = select.select([connection], writers, [], 0 if decrypted else timeout)
        if writable:
            client.loop_write()
        if readable or decrypted:
            until, heard = time.monotonic() + _READ_S, None
            while heard != self._heard and time.monotonic() < until:
                heard = self._heard
                client.loop_read()

    def _guarded(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except (OSError, OutfallError) as error:
            self._drop(str(error))
        except Exception as error:  # paho raises all sorts on a malformed packet
            log.exception("The broker link failed")
            self._drop(repr(error))
        if self._client and self._client.socket() is None:
            self._drop("the connection was closed; if this repeats, another device may have this site's name")

    def _drop(self, why: str) -> None:
        problem, was_ready = f"No link to the broker at {self._broker.url}: {why}", self.ready
        if problem != self.problem:
            log.warning(problem)
        self.problem = problem
        self.close()
        self._retry_s = min(max(2 * self._retry_s, _RETRY_S[0]), _RETRY_S[1])
        self._deadline = time.monotonic() + self._retry_s
        if was_ready:
            self._drops.append(time.monotonic())
            self._listener.on_lost()

    def _on_connect(self, client: Client, _data: Any, _flags: Any, code: ReasonCode, properties: Any) -> None:
        if code.is_failure:
            raise OutfallError(f"it refused us: {code}")
        self.largest_payload = getattr(properties, "MaximumPacketSize", _LARGEST_OUTBOUND) - _ROOM_FOR_TOPIC
        self.window = min(max(getattr(properties, "ReceiveMaximum", _ANY_NUMBER) - 2, 1), _WINDOW)  # paho ignores it
        wanted, unwanted = self._listener.subscriptions()
        if unwanted:
            client.unsubscribe(unwanted)
        if self.reports_denials:
            # Seeing the flag as it was published is how a retained command is known for one.
            keep_flag = {topic: topic.endswith("/commands/#") for topic in wanted}
            client.subscribe([(t, SubscribeOptions(qos, retainAsPublished=keep_flag[t])) for t, qos in wanted.items()])
        else:
            client.subscribe(list(wanted.items()))

    def _on_subscribe(self, _client: Client, _data: Any, _packet: int, codes: list[ReasonCode], _: Any) -> None:
        refused = sum(code.is_failure for code in codes)
        self.problem = f"The broker refused {refused} of our subscriptions; check its access list" if refused else None
        self.ready, self._retry_s = True, 0.0
        log.info("Connected to %s", self._broker.url)
        self._listener.on_ready()

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._heard += 1
        if message.qos:
            self._unacknowledged.append(message.mid)
        queued = not self.ready and message.qos > 0
        self._listener.on_message(message.topic, bytes(message.payload), message.retain, queued)

    def _on_publish(self, _client: Client, _data: Any, packet: int, code: ReasonCode, _properties: Any) -> None:
        self._heard += 1
        self._listener.on_answer(packet, str(code) if code.is_failure else None)
