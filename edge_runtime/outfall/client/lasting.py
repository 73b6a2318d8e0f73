"""A session for which the broker keeps alerts while its client is away."""

import logging
from collections import deque
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from outfall.client.session import Delivery, Session
from outfall.protocol.connection import SESSION_S
from outfall.site import Site

log = logging.getLogger("outfall")


class LastingSession(Session):
    """It does not reconnect. The broker sends again all that has not been acknowledged, to the next with this id."""

    is_lasting = True

    def __init__(self, site: Site, *, replay: bool, client_id: str) -> None:
        super().__init__(site, replay=replay, client_id=client_id)
        self._arrived: deque[int] = deque()  # packet ids
        self._taken: list[int] = []
        self._was_denied = False
        self._client.on_publish = lambda _client, _data, _packet, code, _: self._published(code)

    def take_all(self) -> list[Delivery]:
        self._taken += [self._arrived.popleft() for _ in range(len(self._arrived))]
        return [self._unread.popleft() for _ in range(len(self._unread))]

    def acknowledge(self) -> None:
        """Tells the broker that what has been taken is safe with us."""
        for packet in self._taken:
            self._client.ack(packet, 1)
        self._taken = []

    def retain(self, topic: str, payload: bytes) -> None:
        """Publishes without waiting for the broker."""
        self._client.publish(topic, payload, self.capabilities.qos, self.capabilities.retains)

    def _connect_options(self) -> dict[str, Any]:
        if self.site.broker.protocol != "5":
            return {}
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = SESSION_S
        return {"clean_start": False, "properties": properties}

    def _qos(self, topic_filter: str) -> int:
        """Brokers queue only QoS 1, and heartbeats would fill the queue within hours."""
        return int(topic_filter == self.topics.under("alerts"))

    def _on_message(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        super()._on_message(_client, _data, message)
        if message.qos:
            self._arrived.append(message.mid)

    def _published(self, code: ReasonCode) -> None:
        if code.is_failure and not self._was_denied:
            log.warning("The broker does not let us write %s; check its access list", self.topics.of("notifier"))
        self._was_denied = code.is_failure
