"""A detector's section in the reports of training and of a backtest."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Bools, Floats, Signals
from outfall.engine.delays import runs
from outfall.engine.detection import DetectorSpec, EventDetector
from outfall.engine.detection.detector import EventScores
from outfall.engine.detection.features import Features, quantile
from outfall.engine.detection.spec import TO_BASELINE, FeatureSpec
from outfall.engine.graphs import Graph
from outfall.site import Site
from outfall_training.backtest import Backtest
from outfall_training.detection import synthetic_events as synthetic
from outfall_training.detection.false_alarms import (
    Labels,
    alert_rows,
    count_caught,
    count_false_alarms,
    label_rows,
    weeks_in,
)
from outfall_training.history import History
from outfall_training.report.parts import Chart, Note, Section, Table, Trace
from outfall_training.tables import counted
from outfall_training.training_set import slice_signals, training_period

_MOST_LEARNT_STEPS = 550_000  # a year of minutes, which has every season
_MOST_COMPARED_STEPS = 300_000  # every method scores them again, so this bounds the report's time
_CURVE_LEVELS = 25  # likewise
_MOST_SENSOR_CHARTS = 8  # keeps the page small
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


class OperatingCurve(Struct, frozen=True):
    """Events caught against false alarms (a free-response ROC curve), with a point for each alert level."""

    per_week: Floats
    caught: Floats  # per cent

    def caught_within(self, budget: float) -> float:
        return float(self.caught[self.per_week <= budget].max(initial=0))


class DetectorReport(Struct, frozen=True):
    site: Site
    name: str
    spec: DetectorSpec
    graphs: Mapping[str, Graph]
    history: History
    signals: Signals
    trained_on: Signals | None  # None: it is not at hand, so there is no classic detector to compare with

    def section(self, scores: Floats, active: Bools, notes: list[Note]) -> Section:
        detector, labels = self.site.detectors[self.name], label_rows(self.site, self.name, self.history, self.signals)
        figures: dict[str, Any] = _figures(scores, active, labels, self.site.step) | {"hrl": self.spec.hrl}
        rows: list[list[str | float | None]] = [[_TITLES[key], value] for key, value in figures.items()]
        text = f"The detector {self.name} raised {counted(figures['alerts'], 'alert')}"
        text += f", {figures['alerts_per_week']:.1f} a week"
        if labels.events:
            text += f". Labelled events caught: {figures['caught']} of {figures['events']}"
        parts = self._charts(scores, active, labels)
        if features := self.spec.features:
            rows.append(["False alarms a week allowed", detector.false_alarms_per_week])
            figures["smallest_change"] = smallest = dict(zip(detector.inputs, self.spec.smallest, strict=True))
            parts += [*self._comparison(features, labels), *self._sensitivity(smallest)]
        parts = [
            Note(f"{text}.", headline=True, verdict=True),
            *notes,
            Table("Alerts", ["Figure", "Value"], rows),
            *parts,
        ]
        return Section(f"Detector {self.name}", parts, figures)

    def _charts(self, scores: Floats, active: Bools, labels: Labels) -> list[Note | Table | Chart]:
        times, tags = self.signals.times, self.site.detectors[self.name].inputs[:_MOST_SENSOR_CHARTS]
        spans = {
            label: [(int(times[start]), int(times[stop - 1])) for start, stop in runs(flags)]
            for label, flags in {"labelled event": labels.in_event, "alert": active}.items()
            if flags.any()
        }
        score = Chart("Score (not a probability)", [Trace("score", times, scores)], None, "", {"HRL": self.spec.hrl})
        charts = [
            Chart(tag, [Trace(tag, times, self.signals.values[:, column])], y_label=self.site.tags[tag].unit)
            for tag, column in zip(tags, self.site.columns(tags), strict=True)
        ]
        return [replace(chart, spans=spans) for chart in (score, *charts)]

    def _sensitivity(self, smallest: dict[str, float | None]) -> list[Note | Table]:
        rows: list[list[str | float | None]] = [[tag, size, self.site.tags[tag].unit] for tag, size in smallest.items()]
        how = (
            f"A shift of that sensor alone for {synthetic.SHIFT_STEPS} steps, added to the training history, raised an "
            f"alert in {synthetic.SHIFTS_CAUGHT:.0%} of trials. Smaller changes are caught when several sensors move "
            "together."
        )
        return [Table("The smallest change that is caught", ["Sensor", "Change", "Unit"], rows), Note(how)]

    def _comparison(self, features: FeatureSpec, labels: Labels) -> list[Note | Table | Chart]:
        """With the classic detector and a robust z-score, on the latest labelled events, or else on made-up plumes."""
        stop, steps = len(self.signals), _MOST_COMPARED_STEPS if labels.events else synthetic.PLUME_TEST_STEPS
        if labels.events:
            stop = min(stop, labels.event_rows[-1].start + steps // 2)
        signals = slice_signals(self.signals, max(stop - steps, 0), stop)
        labels = label_rows(self.site, self.name, self.history, signals)
        if not (curves := self._curves(features, signals, labels)):
            return []
        traces, budget = [], self.site.detectors[self.name].false_alarms_per_week
        for method, curve in curves.items():
            per_week = np.concatenate([[0], np.sort(curve.per_week[curve.per_week <= 10 * budget]), [10 * budget]])
            traces.append(Trace(method, per_week, np.array([curve.caught_within(rate) for rate in per_week])))
        plumes = f"made-up plumes of {synthetic.PLUME_STEPS} steps on two sensors, at {synthetic.PLUME_HEIGHT} times"
        subject = f"the {len(labels.events)} labelled events" if labels.events else f"{plumes} their usual variation"
        how = f"Measured over {len(signals):,} steps on {subject}, with each method's level chosen in hindsight."
        if not self.trained_on:
            how += " To compare with the classic detector, give the history that this one was trained on too."
        caught = curves["this detector"].caught_within(budget)
        verdict = (
            f"Held to {budget:g} false alarm{'s' * (budget != 1)} a week, {self.name} catches "
            f"{f'{caught:.0f}%' if caught else 'none'} of the {'labelled' if labels.events else 'made-up'} events."
        )
        advice = " Do not rely on it: give it other sensors, or allow more false_alarms_per_week."
        return [
            Note(verdict + advice * (not caught), warning=not caught, verdict=True),
            Chart("Events caught against false alarms", traces, "False alarms a week", "Caught (%)"),
            Table(
                f"Caught with at most {budget:g} false alarm{'s' * (budget != 1)} a week",
                ["Method", "Caught (%)"],
                [[method, round(curve.caught_within(budget))] for method, curve in curves.items()],
            ),
            Note(how),
        ]

    def _curves(self, features: FeatureSpec, signals: Signals, labels: Labels) -> dict[str, OperatingCurve]:
        site, name, spec, events = self.site, self.name, self.spec, labels.event_rows
        columns, with_events = site.columns(site.detectors[name].inputs), signals
        if not events:
            values = signals.values.copy()
            values[:, columns], events = synthetic.add_plumes(values[:, columns], features)
            with_events = replace(signals, values=values, measured=signals.measured + values - signals.values)
        if not events:
            return {}

        def curve(score: Callable[[Signals], EventScores], release_share: float = 1) -> OperatingCurve:
            plain = score(signals)
            eventful = plain if with_events is signals else score(with_events)
            return _curve(plain, eventful, release_share, events, labels.in_event, site.step)

        own = replace(spec, hrl=0), self.graphs  # at that level, every row gets its confirmed score
        curves = {"this detector": curve(lambda s: EventDetector(site, name, *own).score(s), spec.release / spec.hrl)}
        if classic := self._classic(features):
            curves["classic"] = curve(classic.score)
        return curves | {"robust z-score": curve(lambda s: _robust_z(features, s.first, s.values[:, columns]))}

    def _classic(self, features: FeatureSpec) -> EventDetector | None:
        """A bundle holds only what the device runs, so the classic detector is fitted here, on the same history."""
        if not self.trained_on:
            return None
        from outfall_training.detection.classic_method import fit_classic, whole_events  # late: it loads scikit-learn

        values = self.trained_on.values[:, self.site.columns(self.site.detectors[self.name].inputs)]
        if not (events := label_rows(self.site, self.name, self.history, self.trained_on).event_rows):
            values, events = synthetic.add_plumes(values[-synthetic.PLUME_TEST_STEPS :], features)
        if not (events := whole_events(values, events)):
            return None
        spec, model = fit_classic(values, events).export(self.name, values, events)
        return EventDetector(self.site, self.name, spec, {spec.graph: Graph(model)})


def review_detector(name: str, run: Backtest) -> Section:
    model, period = run.model, training_period(run)
    signals = slice_signals(run.signals, run.start, len(run.signals))
    trained_on = learnt_stretch(run.site, name, period) if period else None
    report = DetectorReport(run.site, name, model.detectors[name], model.graphs, run.history, signals, trained_on)
    return report.section(run.scores[name][run.start :], run.active("event", name)[run.start :], [])


def learnt_stretch(site: Site, name: str, signals: Signals) -> Signals:
    """From the first reading of a detector's inputs to the last. The default method learns only from the newest."""
    detector = site.detectors[name]
    read = np.flatnonzero(np.isfinite(signals.values[:, site.columns(detector.inputs)]).any(axis=1))
    start, stop = (int(read[0]), int(read[-1]) + 1) if len(read) else (0, 0)
    return slice_signals(
        signals, start if detector.method == "classic" else max(start, stop - _MOST_LEARNT_STEPS), stop
    )


def _figures(scores: Floats, active: Bools, labels: Labels, step: int) -> dict[str, Any]:
    seen, in_event = ~np.isnan(scores), labels.in_event
    weeks, alerts = weeks_in(seen, step), len(runs(active))
    figures: dict[str, Any] = {"weeks": weeks, "alerts": alerts, "alerts_per_week": alerts / weeks}
    if not labels.events:
        return figures
    delays = [int(active[rows].argmax()) * step / 1000 for rows in labels.event_rows if active[rows].any()]
    return figures | {
        "events": len(labels.events),
        "caught": count_caught(active, labels.event_rows),
        "false_alarms_per_week": count_false_alarms(active, in_event, step) / weeks_in(seen & ~in_event, step),
        "median_delay_s": float(np.median(delays)) if delays else None,
        "f1": float(2 * (active & in_event).sum() / (active.sum() + in_event.sum())),
    }


def _curve(
    plain: EventScores, eventful: EventScores, release_share: float, events: list[slice], in_event: Bools, step: int
) -> OperatingCurve:
    """The levels lie just under the events' peaks. An added plume is caught only by an alert that it caused."""
    peaks = np.unique([np.fmax.reduce(eventful.confirmed[rows]) for rows in events])
    peaks = peaks[~np.isnan(peaks)]
    chosen = np.unique(np.linspace(0, len(peaks) - 1, min(_CURVE_LEVELS, len(peaks))).astype(int))
    weeks, points = weeks_in(~np.isnan(plain.score) & ~in_event, step), []
    for level in np.nextafter(peaks[chosen], -np.inf):
        anyway = alert_rows(plain, level, release_share * level)
        active = anyway if eventful is plain else alert_rows(eventful, level, release_share * level) & ~anyway
        caught = count_caught(active, events) / len(events)
        points.append((count_false_alarms(anyway, in_event, step) / weeks, 100 * caught))
    return OperatingCurve(*np.reshape(points, (-1, 2)).T)


def _robust_z(spec: FeatureSpec, first: int, values: Floats) -> EventScores:
    """The largest distance of a sensor from its baseline, in normalised MADs, that has held for three steps."""
    distances = np.abs(values - Features.cold(spec).baseline.advance(spec.baseline, first, values))
    z = distances / np.fmax(1.4826 * quantile(distances.T, 0.5), spec.floors[:, TO_BASELINE] / 2)
    z[2:] = np.minimum(np.minimum(z[2:], z[1:-1]), z[:-2])
    largest = np.fmax.reduce(z, axis=1)
    return EventScores(largest, largest, largest, z, distances, z)
