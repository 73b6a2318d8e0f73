"""Getting the outbox to the broker, in order, until it is accepted."""

import time

import msgspec

from outfall.device.ledger import Ledger
from outfall.device.link import Link
from outfall.messages import Alert
from outfall.topics import Topics

_WINDOW = 16  # under Mosquitto's 20 in flight, which leaves room for the status
_ANSWER_S = 10
_RETRY_S = 5


class Courier:
    """MQTT 5 says whether a publish was accepted. 3.1.1 always says yes, so there only the alert's echo counts."""

    def __init__(self, ledger: Ledger, link: Link, topics: Topics) -> None:
        self._ledger, self._link, self._topics = ledger, link, topics
        self._in_flight: dict[int, tuple[int, float]] = {}  # by sequence: the packet's id, and when it was sent
        self._retry_at: dict[str, float] = {}  # by alarm: one that is denied must not hold up the others
        self.denial: str | None = None

    def start_again(self) -> None:
        self._in_flight.clear()
        self._retry_at.clear()
        self._ledger.send_all_again()

    def send(self) -> None:
        waiting = self._ledger.waiting
        if not waiting:
            self.denial = None
            return
        now = time.monotonic()
        for sequence, (_, sent) in list(self._in_flight.items()):
            if now - sent > _ANSWER_S:
                self._denied(sequence, "it never came back")
        for sequence, alert in waiting.items():
            if len(self._in_flight) >= _WINDOW or not self._link.ready:
                return
            if sequence not in self._in_flight and self._retry_at.get(alert.key, 0) <= now:
                topic = self._topics.of("alerts", alert.kind, alert.name)
                self._in_flight[sequence] = self._link.publish(topic, self._encode(alert), qos=1, retain=True), now

    def on_answer(self, packet: int, denial: str | None) -> None:
        for sequence, (sent_as, _) in self._in_flight.items():
            if sent_as == packet:
                if denial:
                    self._denied(sequence, denial)
                elif self._link.reports_denials:
                    self._accepted(sequence)
                return

    def on_echo(self, alert: Alert) -> None:
        if alert.sequence in self._in_flight and not self._link.reports_denials:
            self._accepted(alert.sequence)

    def _accepted(self, sequence: int) -> None:
        waiting = self._ledger.waiting
        key = waiting[sequence].key if sequence in waiting else None
        if any(other < sequence and other in waiting and waiting[other].key == key for other in self._in_flight):
            self._denied(sequence, "an earlier change was not accepted")
            return
        del self._in_flight[sequence]
        self._ledger.remove(sequence)

    def _denied(self, sequence: int, why: str) -> None:
        """The alarm's later changes go again too, so that the last one that the broker retains is the newest."""
        waiting = self._ledger.waiting
        if self._in_flight.pop(sequence, None) and (alert := waiting.get(sequence)):
            self.denial = f"The broker does not accept alerts ({why}); check its access list"
            self._retry_at[alert.key] = time.monotonic() + _RETRY_S
            for other in [
                other for other in self._in_flight if other not in waiting or waiting[other].key == alert.key
            ]:
                del self._in_flight[other]

    def _encode(self, alert: Alert) -> bytes:
        """A packet over the broker's limit would drop the link, and block every alert behind it."""
        payload = msgspec.json.encode(alert)
        if len(payload) > self._link.largest_payload:
            short = msgspec.structs.replace(alert, message=alert.message[:200], evidence={"left_out": "too large"})
            return msgspec.json.encode(short)
        return payload
