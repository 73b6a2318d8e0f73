"""The demo's subscriber. Every result that the demo prints comes from what the service published to it."""

import time
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from statistics import median
from typing import TypeVar

from outfall.client.session import Session
from outfall.client.view import SiteView
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert, Estimate, LabEntry
from outfall.times import HOUR, parse_time
from outfall_training.demo.printer import Printer

T = TypeVar("T")

_PATIENCE_S = 60
_QUIET_S = 0.02


class Observer:
    def __init__(self, session: Session, printer: Printer) -> None:
        self._session, self._printer = session, printer
        self._permit = session.site.limits["cod_permit"].max or 0
        self._shown: dict[str, object] = {}  # by alert: what it last was
        self._unshown: list[tuple[int, Callable[[], None]]] = []
        self._explained: set[object] = set()
        self.show_every, self.show_labs = HOUR, True
        self.view = SiteView(session.site, replay=True)
        self.estimates: dict[int, Estimate] = {}  # by time
        self._errors: dict[int, float] = {}  # by the time of the lab's sample
        self.alerts: list[Alert] = []
        self.view.subscribe(session, "predictions", "labs")

    def catch_up(self) -> None:
        """A replay's steps come in batches, with their alerts first, so each batch is shown in order of time."""
        while delivery := self._session.receive(_QUIET_S):
            for _, message in self.view.take(delivery):
                match message:
                    case Estimate():
                        self._on_estimate(message)
                    case LabEntry():
                        self._on_lab(message)
                    case Alert() if delivery.topic != self._session.topics.of("status"):  # there it has no evidence
                        self._on_alert(message)
        for _, show in sorted(self._unshown, key=itemgetter(0)):
            show()
        self._unshown.clear()

    def expect(self, what: str, find: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + _PATIENCE_S
        while (found := find()) is None:
            if time.monotonic() > deadline:
                raise OutfallError(f"the demo failed: it gave up waiting for {what}")
            self.catch_up()
        return found

    def begin_section(self) -> None:
        """Within a section, an alert that comes back is not spelt out again."""
        self._explained.clear()

    def model(self) -> str | None:
        return self.view.status.model if self.view.status and self.view.is_live else None

    def raised(self, key: str, since: int, **evidence: str) -> Alert:
        def find() -> Alert | None:
            active = (alert for alert in self.alerts if alert.active and parse_time(alert.time) >= since)
            return next(
                (alert for alert in active if alert.key == key and evidence.items() <= alert.evidence.items()), None
            )

        return self.expect(f"the alert {key}", find)

    def median_error(self, since: int) -> float:
        """Of the predictions against the lab's results, for samples from this time on."""
        if not (errors := [abs(error) for sampled, error in self._errors.items() if sampled >= since]):
            raise OutfallError("the demo failed: no lab result came back for any prediction")
        return median(errors)

    def _on_estimate(self, estimate: Estimate) -> None:
        moment = parse_time(estimate.time)
        self.estimates[moment] = estimate
        if moment % self.show_every == 0:
            self._unshown.append((moment, partial(self._printer.estimate, estimate, self._permit)))

    def _on_lab(self, entry: LabEntry) -> None:
        sampled = parse_time(entry.sampled)
        predicted = self.estimates[sampled].value if sampled in self.estimates else None
        if predicted is not None:
            self._errors[sampled] = predicted - entry.value
        if self.show_labs:
            self._unshown.append((parse_time(entry.time), partial(self._printer.lab, entry, predicted)))

    def _on_alert(self, alert: Alert) -> None:
        self.alerts.append(alert)
        gist = alert.active and (alert.key, alert.severity, alert.evidence.get("source"))
        if gist != self._shown.get(alert.key, False):
            show = partial(self._printer.alert, alert, again=gist in self._explained)
            self._unshown.append((parse_time(alert.time), show))
            self._shown[alert.key] = gist
            self._explained.add(gist)
