"""The service's connection to the broker.

It runs in the service's own loop. There is no network thread that could die unnoticed, and no lock.
"""

import logging
import secrets
import select
import socket
import time
from collections import deque
from collections.abc import Callable
from math import inf
from typing import Any, Protocol

import msgspec
from paho.mqtt.client import Client, DisconnectFlags, MQTTMessage, topic_matches_sub
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from outfall.errors import OutfallError
from outfall.payloads.routes import sparkplug_source
from outfall.protocol.connection import KEEPALIVE_S, SESSION_S, Capabilities, explain_error, explain_refusal, new_client
from outfall.protocol.requests import PING, Reply
from outfall.protocol.topics import Topics, topic_restorer
from outfall.site import Site

log = logging.getLogger("outfall")

LARGEST_INBOUND = 8 * 2**20
_LARGEST_OUTBOUND = 128 * 2**10  # unless the broker names its limit; this is AWS IoT's
_ROOM_FOR_TOPIC = 512
_FILTERS_AT_ONCE = 8  # AWS IoT disconnects a client that sends more in one packet
_HANDSHAKE_S = 10
_RETRY_S = 0.25, 5
_WINDOW = 16  # of alerts in flight: under the 20 that paho and Mosquitto allow, which leaves room for the status
_DROPS, _DROPS_S = 5, 60  # so many in so short a time are a fault, even though it reconnects at once
_BRIEF_S = 60  # a session that is lost in a shorter break was lost by a broker's restart, when nothing could be sent
_READ_S = 0.05  # at a stretch, so that a flood cannot hold up the steps
# A broker can announce what it lacks only after it has taken the last will, so it refuses a will that needs it.
_WILL_CHANGES: dict[str, dict[str, Any]] = {"Retain not supported": {"retains": False}, "QoS not supported": {"qos": 0}}


class Listener(Protocol):
    def last_will(self) -> tuple[str, bytes]: ...
    def subscriptions(self) -> tuple[dict[str, int], list[str]]:
        """The filters that are wanted, with their QoS, and those that no longer are."""

    def on_ready(self) -> None: ...
    def on_lost(self) -> None: ...
    def on_message(self, topic: str, payload: bytes, retained: bool, queued: bool) -> None: ...
    def on_answer(self, packet: int, denial: str | None) -> None: ...


def service_subscriptions(site: Site, topics: Topics, plant_filters: list[str]) -> dict[str, int]:
    """Each filter with its QoS. Only lab results are worth queueing while we are away."""
    labs = [tag.topic for tag in site.tags.values() if tag.is_lab and tag.topic]
    plant = {one: int(any(topic_matches_sub(one, topic) for topic in labs)) for one in plant_filters}
    own = {**{topics.under(group): 0 for group in ("commands", "queries", "alerts")}, topics.of("replies", PING): 1}
    return own if topics.replay else own | plant


class Backlog:
    """Tells what the broker queued while we were away from what is live, as nothing in a message does.

    We send ourselves a marker at each QoS, since RabbitMQ keeps a queue for each: what comes before both are back is
    old. Aedes lets live messages overtake its QoS 1 queue, so that queue gets a moment more.
    """

    _PATIENCE_S = 30  # for markers that the access list holds back
    _OVERTAKING_S = 1
    _MESSAGE_S = 0.001  # added to either wait for each message, as a long queue takes long to send
    _LONGEST_S = 600

    def __init__(self, topics: Topics) -> None:
        self.marker = msgspec.json.encode(Reply(PING, True, secrets.token_hex(8)))
        self._qos = {topics.of("commands", PING): 0, topics.of("replies", PING): 1}
        self._until, self._latest = time.monotonic() + self._PATIENCE_S, time.monotonic() + self._LONGEST_S

    @property
    def is_over(self) -> bool:
        return time.monotonic() > min(self._until, self._latest)

    def awaited(self) -> list[tuple[str, int]]:
        return list(self._qos.items())

    def holds(self, topic: str, payload: bytes, qos: int) -> bool:
        if payload == self.marker and self._qos.pop(topic, None) is not None and not self._qos:
            self._until = time.monotonic() + self._OVERTAKING_S
        is_queued = bool(self._qos or qos) and not self.is_over
        self._until += is_queued * self._MESSAGE_S
        return is_queued


class Link:
    """Each connection gets a new client, so that paho's memory never repeats what the outbox will send."""

    def __init__(self, site: Site, topics: Topics, client_id: str, listener: Listener) -> None:
        new_client(site.broker)  # a fault in the settings stops the start; later ones are retried
        self._broker, self._topics, self._client_id, self._listener = site.broker, topics, client_id, listener
        self._tag_topics = _tag_topics(site)
        self.ready = False  # connected and subscribed
        self.problem: str | None = None
        self.last_drop = ""  # why a link that was ready last ended
        self.closed_on_subscribing = 0  # times in a row
        self.lost_session = False  # the broker kept nothing for us from before this connection
        self.capabilities = self._will = Capabilities()
        self._client: Client | None = None
        self._restore: Callable[[str], str] = str
        self._backlog: Backlog | None = None
        self._subscribing: dict[int | None, list[str]] = {}  # filters, by packet id
        self._refused: list[str] = []
        self._in_flight: set[int] = set()
        self._unacknowledged: deque[int] = deque()
        self._drops: deque[float] = deque(maxlen=_DROPS)
        self._heard = 0
        self._retry_s = self._deadline = 0.0

    @property
    def keeps_dropping(self) -> bool:
        return len(self._drops) == _DROPS and time.monotonic() - self._drops[0] < _DROPS_S

    @property
    def is_subscribed(self) -> bool:
        """Ready, and the broker has answered any later change of filters too."""
        return self.ready and not self._subscribing

    @property
    def reports_denials(self) -> bool:
        return self._broker.protocol == "5" and self.capabilities.qos > 0

    @property
    def largest_payload(self) -> int:
        return (self.capabilities.largest_packet or _LARGEST_OUTBOUND) - _ROOM_FOR_TOPIC

    @property
    def has_room(self) -> bool:
        """Whether another alert may be sent before the broker has answered those in flight."""
        return self.ready and len(self._in_flight) < min(self.capabilities.most_in_flight, _WINDOW)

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
            self._drop("it does not answer; check the port in broker.url")
        if self._client:
            self._send_markers()  # again, as a full queue drops them
            self._guarded(self._client.loop_misc)

    def publish(self, topic: str, payload: bytes, *, qos: int = 0, retain: bool = False) -> int:
        """Returns the packet's id. Nothing is queued for a later connection, or sent in a way the broker forbids."""
        if self._client is None or not self.ready:
            return 0
        broker = self.capabilities
        qos = min(qos, broker.qos) if len(self._in_flight) < broker.most_in_flight else 0
        packet = self._client.publish(topic, payload, qos, retain and broker.retains).mid
        if qos:
            self._in_flight.add(packet)
        return packet

    def resubscribe(self, site: Site) -> None:
        """The listener wants other filters. The link stays up, so nothing that both cover is missed."""
        self._tag_topics = _tag_topics(site)
        if self._client and (self.ready or self._subscribing):
            wanted, unwanted = self._listener.subscriptions()
            # Our own stay as they are, or the broker would send its retained alerts as if we had been away.
            plant = [one for one in wanted if not one.startswith(self._topics.root + "/")]
            self._guarded(self._subscribe, self._client, wanted, plant, unwanted)

    def acknowledge(self) -> None:
        """Tells the broker that all it has delivered is safe with us."""
        while self._unacknowledged and self._client:
            self._client.ack(self._unacknowledged.popleft(), 1)

    def close(self, *, with_will: bool = True) -> None:
        """The broker publishes the last will unless it gets a DISCONNECT."""
        client, self._client, self.ready = self._client, None, False
        if client and (connection := client.socket()):
            if not with_will:
                client.on_disconnect = None
                client.disconnect()
            connection.close()
        self._unacknowledged.clear()
        self._in_flight.clear()
        self._subscribing, self._refused = {}, []

    def _connect(self) -> None:
        client = self._client = new_client(self._broker, self._client_id, lasting=True)
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_subscribe, client.on_publish = self._on_subscribe, self._on_publish
        client.on_message = self._on_message
        client.will_set(*self._listener.last_will(), self._will.qos, self._will.retains)
        options: dict[str, Any] = {}
        if self._broker.protocol == "5":
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval, properties.MaximumPacketSize = SESSION_S, LARGEST_INBOUND
            properties.ReceiveMaximum = Capabilities().most_in_flight  # Mosquitto would assume 20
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
        except OutfallError as error:
            self._drop(str(error))
        except OSError as error:
            self._drop(explain_error(self._broker, error))
        except Exception as error:  # paho raises all sorts on a malformed packet
            log.exception("The broker link failed")
            self._drop(repr(error))
        if self._client and self._client.socket() is None:
            self._drop(self._why_closed())

    def _why_closed(self) -> str:
        """When the broker gives no reason, the moment at which it closed is all that we know."""
        if self.ready:
            return "it closed the connection; if this repeats, another device may have this site's name"
        if self._subscribing:
            return "it closed the connection when we subscribed; check its access list, and its limit on subscriptions"
        return f"{explain_refusal(self._broker, None)}; it must also allow a retained last will at QoS 1"

    def _drop(self, why: str) -> None:
        problem, was_ready = f"No link to the broker at {self._broker.url}: {why}", self.ready
        if problem != self.problem:
            log.warning(problem)
        self.problem = problem
        self.closed_on_subscribing += bool(self._subscribing)
        self.close()
        self._retry_s = min(max(2 * self._retry_s, _RETRY_S[0]), _RETRY_S[1])
        self._deadline = time.monotonic() + self._retry_s
        if was_ready:
            self._will = Capabilities()  # the broker's settings may have changed
            self.last_drop = why
            self._drops.append(time.monotonic())
            self._listener.on_lost()

    def _send_markers(self) -> None:
        if self._backlog and self._backlog.is_over:
            self._backlog = None
        elif self._backlog:
            for topic, qos in self._backlog.awaited():
                self.publish(topic, self._backlog.marker, qos=qos)

    def _on_connect(self, client: Client, _data: Any, flags: Any, code: ReasonCode, properties: Any) -> None:
        if (will := msgspec.structs.replace(self._will, **_WILL_CHANGES.get(str(code), {}))) != self._will:
            self._will = will
            self.close()  # and connect again at once
            self._deadline = 0
            return
        if code.is_failure:
            raise OutfallError(explain_refusal(self._broker, code))
        self.capabilities = Capabilities.announced(properties)
        away_s = time.monotonic() - self._drops[-1] if self._drops else inf
        self.lost_session = not flags.session_present and away_s > _BRIEF_S
        self._backlog = Backlog(self._topics) if flags.session_present else None
        wanted, unwanted = self._listener.subscriptions()
        self._subscribe(client, wanted, list(wanted), unwanted)

    def _subscribe(self, client: Client, wanted: dict[str, int], to_send: list[str], unwanted: list[str]) -> None:
        self._restore, self._refused = topic_restorer(list(wanted), self._tag_topics), []
        for filters in _batches(unwanted):
            client.unsubscribe(filters)
        for filters in _batches(to_send):
            options: list[Any] = [(one, wanted[one]) for one in filters]
            if self._broker.protocol == "5":  # a retained command is only known by its flag as it was published
                commands = self._topics.under("commands")
                options = [(one, SubscribeOptions(qos, retainAsPublished=one == commands)) for one, qos in options]
            self._subscribing[client.subscribe(options)[1]] = filters

    def _on_disconnect(self, _client: Client, _data: Any, flags: DisconnectFlags, code: ReasonCode, _: Any) -> None:
        if flags.is_disconnect_packet_from_server and code.is_failure:
            hint = "; another device has this site's name" if code == "Session taken over" else ""
            raise OutfallError(f"it disconnected us: {code}{hint}")

    def _on_subscribe(self, _client: Client, _data: Any, packet: int, codes: list[ReasonCode], _: Any) -> None:
        answers = zip(self._subscribing.pop(packet), codes, strict=False)
        self._refused += [f"{one} ({code})" for one, code in answers if code.is_failure]
        if self._subscribing:
            return
        self.problem, self.closed_on_subscribing = None, 0
        if self._refused:
            self.problem = (
                f"The broker refused {len(self._refused)} of our subscriptions, such as {self._refused[0]}; "
                "check its access list, and its limit on subscriptions"
            )
        if self.ready:  # it has subscribed again
            return
        self.ready, self._retry_s = True, 0.0
        log.info("; ".join([f"Connected to {self._broker.url}", *self.capabilities.shortfalls()]))
        self._send_markers()
        self._listener.on_ready()

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        self._heard += 1
        if message.qos:
            self._unacknowledged.append(message.mid)
        try:
            topic, payload = self._restore(message.topic), bytes(message.payload)
        except UnicodeDecodeError:  # no tag can have such a topic
            return
        queued = self._backlog is not None and self._backlog.holds(topic, payload, message.qos)
        self._listener.on_message(topic, payload, message.retain, queued)

    def _on_publish(self, _client: Client, _data: Any, packet: int, code: ReasonCode, _properties: Any) -> None:
        self._heard += 1
        if packet in self._in_flight:
            self._in_flight.remove(packet)
            self._listener.on_answer(packet, str(code) if code.is_failure else None)


def _tag_topics(site: Site) -> list[str]:
    return [
        sparkplug_source(tag.topic)[0] if tag.is_sparkplug else tag.topic for tag in site.tags.values() if tag.topic
    ]


def _batches(filters: list[str]) -> list[list[str]]:
    return [filters[start : start + _FILTERS_AT_ONCE] for start in range(0, len(filters), _FILTERS_AT_ONCE)]
