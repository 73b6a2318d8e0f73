"""A site's messages, as lines for a person."""

import time
from collections.abc import Iterator

from outfall.client.session import Session
from outfall.protocol.messages import Alert, Estimate, Status, decode

_SILENCE_S = 60  # a device sends its status more often than this


def alert_line(alert: Alert) -> str:
    label = alert.severity.upper() if alert.active else "over"
    return f"{alert.time}  {label} {alert.key} ({alert.state.replace('_', ' ')}): {alert.message}"


def estimate_line(name: str, estimate: Estimate) -> str:
    if estimate.value is None:
        return f"{estimate.time}  {name} is unknown: {estimate.reason}"
    line = f"{estimate.time}  {name} = {estimate.value:.4g} {estimate.unit}".rstrip()
    if estimate.low is not None and estimate.high is not None:
        line += f" ({estimate.low:.4g} to {estimate.high:.4g})"
    return f"{line}, degraded: {estimate.reason}" if estimate.degraded else line


class Watcher:
    def __init__(self, session: Session, *, predictions: bool = True) -> None:
        self._session, self._topics = session, session.topics
        self._predictions = {self._topics.of("predictions", name): name for name in session.site.predictions}
        self._condition, self._heard = "", time.monotonic()
        for group in "status", "alerts", *["predictions"] * predictions:
            session.subscribe(self._topics.under(group))

    def lines(self, seconds: float) -> Iterator[str]:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if message := self._session.receive(min(left, 1)):
                yield from self._describe(message.topic, message.payload, message.retain)
            elif not self._session.connected:
                yield from self._becomes("THE LINK TO THE BROKER IS DOWN")
            elif time.monotonic() - self._heard > _SILENCE_S:
                yield from self._becomes("THE DEVICE IS SILENT")

    def _describe(self, topic: str, payload: bytes | bytearray, retained: bool) -> Iterator[str]:
        if topic in self._predictions:
            if estimate := decode(payload, Estimate):
                yield estimate_line(self._predictions[topic], estimate)
        elif topic == self._topics.of("status"):
            if status := decode(payload, Status):
                self._heard = time.monotonic()
                health = f", {status.health}, with model {status.model}" if status.state == "online" else ""
                yield from self._becomes(f"{self._session.site.name} is {status.state}{health}")
        elif (alert := decode(payload, Alert)) and not (retained and alert.state == "normal"):
            yield alert_line(alert)

    def _becomes(self, condition: str) -> Iterator[str]:
        if condition != self._condition:
            self._condition = condition
            yield condition
