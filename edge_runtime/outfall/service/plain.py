"""Bare numbers under `plain/`, for a SCADA that cannot parse JSON. Loaded only when it is switched on."""

from collections.abc import Collection
from typing import get_args

import msgspec

from outfall.protocol.messages import Alert, Estimate, Score, Severity, Status
from outfall.protocol.topics import Topics
from outfall.service.link import Link


class PlainTopics:
    def __init__(self, topics: Topics, link: Link) -> None:
        self._topics, self._link = topics, link
        self._heartbeats = 0

    def connected(self) -> None:
        """The status that follows says all."""

    def estimate(self, name: str, estimate: Estimate) -> None:
        self._figures("predictions", name, value=estimate.value, low=estimate.low, high=estimate.high)

    def score(self, name: str, score: Score) -> None:
        self._figures("detections", name, value=score.score, hrl=score.hrl)

    def alert(self, alert: Alert) -> None:
        self._publish(int(alert.is_annunciated), "alerts", alert.kind, alert.name, retain=True)
        self._publish(severity_number(alert), "severity", alert.kind, alert.name, retain=True)

    def status(self, status: Status, alerts: Collection[Alert]) -> None:
        self._heartbeats += 1
        self._publish(self._heartbeats, "heartbeat")
        self._publish(int(status.health == "ok"), "healthy")
        self._publish(max(map(severity_number, alerts), default=0), "worst")
        for alert in alerts:
            self.alert(alert)
        for figure in status.permits:
            breached = None if figure.breached is None else int(figure.breached)
            self._figures("permits", figure.limit, value=figure.value, breached=breached)

    def _figures(self, group: str, name: str, **figures: float | None) -> None:
        """A bare number cannot be null, so `valid` goes beside it."""
        for figure, number in figures.items():
            if number is not None:
                self._publish(number, group, name, figure)
        self._publish(int(figures["value"] is not None), group, name, "valid")

    def _publish(self, number: float, *levels: str, retain: bool = False) -> None:
        self._link.publish(self._topics.of("plain", *levels), msgspec.json.encode(number), retain=retain)


def severity_number(alert: Alert) -> int:
    """1 for info, 2 for a warning and 3 for an alarm; 0 once it is over or set aside."""
    return alert.is_annunciated * (get_args(Severity).index(alert.severity) + 1)
