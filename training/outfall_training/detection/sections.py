"""The parts that a detector has in both the training report and the backtest's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from outfall.engine.blocks import Bools, Floats, Signals
from outfall.engine.detection import DetectorSpec
from outfall.engine.graphs import Graph
from outfall.site import Site
from outfall_training.detection.labels import Labels, label_rows
from outfall_training.detection.rivals import PLANTED_STEPS, PLUME_HEIGHT, PLUME_STEPS, trade_offs
from outfall_training.detection.sensitivity import SHIFT_STEPS, SURE
from outfall_training.detection.tally import false_alarms, runs, weeks_in
from outfall_training.history import History
from outfall_training.report.parts import Chart, Note, Section, Table, Trace

_MOST_SENSOR_CHARTS = 8
_LABELLED_STEPS = 300_000  # the most that are scored again for the trade-off


def rows_of(signals: Signals, start: int, stop: int) -> Signals:
    rows = slice(start, stop)
    values, measured, faults = signals.values[rows], signals.measured[rows], signals.faults[rows]
    return Signals(signals.first + start, signals.times[rows], values, measured, faults, signals.wet[rows], [])


class Showing:
    """One detector on one stretch of history."""

    def __init__(
        self, site: Site, name: str, spec: DetectorSpec, graphs: Mapping[str, Graph], history: History, signals: Signals
    ) -> None:
        self._site, self._name, self._spec, self._graphs = site, name, spec, graphs
        self._history, self._signals = history, signals
        self._detector, self._labels = site.detectors[name], label_rows(site, name, history, signals)

    def section(self, scores: Floats, active: Bools, notes: list[Note]) -> Section:
        figures = _figures(scores, active, self._labels, self._site.step) | {"hrl": self._spec.hrl}
        rows: list[list[str | float | None]] = [[_TITLES[key], value] for key, value in figures.items()]
        if self._spec.features:
            rows.append(["False alarms a week allowed", self._detector.false_alarms_per_week])
            figures["smallest_change"] = dict(zip(self._detector.inputs, self._spec.smallest, strict=True))
        notes = [self._headline(figures), *notes]
        parts = [*notes, Table("Alerts", ["Figure", "Value"], rows), *self._record(scores, active), *self._trade_off()]
        return Section(f"Detector {self._name}", [*parts, *self._sensitivity()], figures)

    def _headline(self, figures: dict[str, Any]) -> Note:
        alerts = f"{figures['alerts']:,} alert{'s' * (figures['alerts'] != 1)}"
        text = f"The detector {self._name} raised {alerts}, {figures['alerts_per_week']:.1f} a week"
        if "events" in figures:
            text += f". Labelled events caught: {figures['caught']} of {figures['events']}"
        return Note(f"{text}.", headline=True)

    def _record(self, scores: Floats, active: Bools) -> list[Chart]:
        times, tags = self._signals.times, self._detector.inputs[:_MOST_SENSOR_CHARTS]
        spans = {
            label: [(int(times[start]), int(times[stop - 1])) for start, stop in runs(flags)]
            for label, flags in {"labelled event": self._labels.in_event, "alert": active}.items()
            if flags.any()
        }
        score = [Trace("score", times, scores)]
        charts = [Chart("Score (not a probability)", score, levels={"HRL": self._spec.hrl}, spans=spans)]
        for tag, column in zip(tags, self._site.columns(tags), strict=True):
            trace = Trace(tag, times, self._signals.values[:, column])
            charts.append(Chart(tag, [trace], y_label=self._site.tags[tag].unit, spans=spans))
        return charts

    def _trade_off(self) -> list[Note | Table | Chart]:
        events, budget = self._labels.events, self._detector.false_alarms_per_week
        stop, steps = len(self._signals), _LABELLED_STEPS if events else PLANTED_STEPS
        if events:
            stop = min(stop, events[-1][0].start + steps // 2)
        signals = rows_of(self._signals, max(stop - steps, 0), stop)
        labels = label_rows(self._site, self._name, self._history, signals)
        curves = trade_offs(self._site, self._name, self._spec, self._graphs, signals, labels)
        if not curves:
            return []
        traces = []
        for method, curve in curves.items():
            shown = curve.per_week <= 10 * budget
            per_week = np.concatenate([[0], np.sort(curve.per_week[shown]), [10 * budget]])
            traces.append(Trace(method, per_week, np.array([curve.caught_within(rate) for rate in per_week])))
        subject = (
            f"the {len(labels.events)} labelled events"
            if events
            else f"made-up plumes of {PLUME_STEPS} steps on two sensors, at {PLUME_HEIGHT} times their usual variation"
        )
        return [
            Chart("Events caught against false alarms", traces, "False alarms a week", "Caught (%)"),
            Table(
                f"Caught with at most {budget:g} false alarm{'s' * (budget != 1)} a week",
                ["Method", "Caught (%)"],
                [[method, round(curve.caught_within(budget))] for method, curve in curves.items()],
            ),
            Note(f"Measured over {len(signals):,} steps on {subject}, with each method's level chosen in hindsight."),
        ]

    def _sensitivity(self) -> list[Note | Table]:
        if not self._spec.features:
            return []
        rows: list[list[str | float | None]] = [
            [tag, change, self._site.tags[tag].unit]
            for tag, change in zip(self._detector.inputs, self._spec.smallest, strict=True)
        ]
        return [
            Table("The smallest change that is caught", ["Sensor", "Change", "Unit"], rows),
            Note(
                f"A shift of that sensor alone for {SHIFT_STEPS} steps, added to the training history, raised an alert "
                f"in {SURE:.0%} of trials. Smaller changes are caught when several sensors move together."
            ),
        ]


_TITLES = {
    "weeks": "Weeks watched",
    "alerts": "Alerts",
    "alerts_per_week": "Alerts a week",
    "events": "Labelled events",
    "caught": "Events caught",
    "false_alarms_per_week": "False alarms a week",
    "median_delay_s": "Median delay (s)",
    "f1": "F1, step by step",
    "hrl": "Alert level (HRL)",
}


def _figures(scores: Floats, active: Bools, labels: Labels, step: int) -> dict[str, Any]:
    seen = ~np.isnan(scores)
    weeks, alerts = weeks_in(seen, step), len(runs(active))
    figures: dict[str, Any] = {"weeks": weeks, "alerts": alerts, "alerts_per_week": alerts / weeks}
    if not labels.events:
        return figures
    delays = [int(active[rows].argmax()) * step / 1000 for rows, _ in labels.events if active[rows].any()]
    return figures | {
        "events": len(labels.events),
        "caught": len(delays),
        "false_alarms_per_week": false_alarms(active, labels.in_event, step) / weeks_in(seen & ~labels.in_event, step),
        "median_delay_s": float(np.median(delays)) if delays else None,
        "f1": float(2 * (active & labels.in_event).sum() / (active.sum() + labels.in_event.sum())),
    }
