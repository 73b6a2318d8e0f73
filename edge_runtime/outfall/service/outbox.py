"""Sending the stored alerts to the broker, in order, until each is accepted."""

import time
from contextlib import suppress
from math import inf

import msgspec
from msgspec import Struct

from outfall.protocol.messages import Alert, decode
from outfall.protocol.topics import Topics, as_rewritten
from outfall.service.link import Link
from outfall.store.alerts import AlertStore

_ECHO_S = 10
_MOST_UNCONFIRMED = 16  # bounds what a lost echo makes us send again
_RETRY_S = 5
_LONGEST_ID, _LARGEST_SEQUENCE = 64, 2**53
_RETAINED_S = 0.3  # after a start, for the broker's retained alerts to come before ours replace them


class Flight(Struct):
    alert: Alert
    packet: int
    echo_due: float = inf  # only once the broker has answered: until then it may be the link that has gone


class Outbox:
    """MQTT 5 says whether a publish was accepted. On 3.1.1, or at QoS 0, only the alert's own echo shows that."""

    def __init__(self, alert_store: AlertStore, link: Link, topics: Topics) -> None:
        self._store, self._link, self._topics = alert_store, link, topics
        self._flights: dict[int, Flight] = {}  # by sequence
        self._retry_at: dict[str, float] = {}  # by alarm: one that is denied must not hold up the others
        self.denial: str | None = None
        self.was_outdated = False  # the broker retained newer alerts than were stored, as after restoring a backup
        self._newest_stored = max((alert.sequence for alert in alert_store.latest.values()), default=None)
        self._listening_until: float | None = None

    def start_again(self) -> None:
        self._flights.clear()
        self._retry_at.clear()
        self._store.send_all_again()
        if self._listening_until is None:
            self._listening_until = time.monotonic() + _RETAINED_S * (self._newest_stored is not None)

    def send(self) -> None:
        if not self._store.waiting:
            self.denial = None
            return
        if not self._link.ready:
            return
        if (now := time.monotonic()) < (self._listening_until or 0):
            return
        self._newest_stored = None
        for flight in [flight for flight in self._flights.values() if flight.echo_due < now]:
            self._denied(flight.alert, "it never came back")
        for sequence, alert in self._store.waiting.items():
            if len(self._flights) >= _MOST_UNCONFIRMED or not self._link.has_room:
                return
            if sequence not in self._flights and self._retry_at.get(alert.key, 0) <= now:
                packet = self._link.publish(self._topic(alert), self._encode(alert), qos=1, retain=True)
                self._flights[sequence] = Flight(alert, packet, inf if self._link.capabilities.qos else now + _ECHO_S)

    def on_answer(self, packet: int, denial: str | None) -> None:
        for flight in self._flights.values():
            if flight.packet == packet:
                if denial:
                    self._denied(flight.alert, denial)
                elif self._link.reports_denials:
                    self._accepted(flight.alert)
                else:
                    flight.echo_due = time.monotonic() + _ECHO_S
                return

    def on_alert(self, topic: str, payload: bytes, retained: bool, now: int) -> None:
        """The echo of one of ours, or what the broker retains. Only an alert on its own topic is believed."""
        if (alert := decode(payload, Alert)) is None or as_rewritten(topic) != as_rewritten(self._topic(alert)):
            return
        flight = self._flights.get(alert.sequence)
        if flight and not self._link.reports_denials and (flight.alert.key, flight.alert.id) == (alert.key, alert.id):
            self._accepted(flight.alert)
        if not retained or len(alert.id) > _LONGEST_ID:
            return
        if self._newest_stored is not None and self._newest_stored < alert.sequence < _LARGEST_SEQUENCE:
            with suppress(ValueError):  # its times cannot be read
                self._store.alarms.adopt(alert, now)
                for stale in [one for one in self._store.waiting.values() if one.key == alert.key]:
                    self._store.remove(stale.sequence)
                self.was_outdated = True
        elif alert.state != "normal":
            self._store.alarms.close_unknown(alert, now)

    def _accepted(self, alert: Alert) -> None:
        if any(other < alert.sequence and flight.alert.key == alert.key for other, flight in self._flights.items()):
            self._denied(alert, "an earlier change was not accepted")
        else:
            del self._flights[alert.sequence]
            self._store.remove(alert.sequence)

    def _denied(self, alert: Alert, why: str) -> None:
        """The alarm's later changes go again too, so that the last one that the broker retains is the newest."""
        # The first reason stands: each new wording would need acknowledging again.
        self.denial = self.denial or f"The broker does not accept alerts ({why}); check its access list"
        self._retry_at[alert.key] = time.monotonic() + _RETRY_S
        self._flights = {other: flight for other, flight in self._flights.items() if flight.alert.key != alert.key}

    def _topic(self, alert: Alert) -> str:
        return self._topics.of("alerts", alert.kind, alert.name)

    def _encode(self, alert: Alert) -> bytes:
        """A packet over the broker's limit would drop the link, and block every alert behind it."""
        payload = msgspec.json.encode(alert)
        if len(payload) > self._link.largest_payload:
            short = msgspec.structs.replace(alert, message=alert.message[:200], evidence={"left_out": "too large"})
            return msgspec.json.encode(short)
        return payload
