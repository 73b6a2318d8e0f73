"""A prediction against what was then measured, for the reports of training and of a backtest."""

import re
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Bools, Floats, Ints, Signals
from outfall.engine.delays import hold, streak
from outfall.engine.prediction.targets import PredictionTarget
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import HOUR, format_time, roughly
from outfall_training.backtest import Backtest, Predicted
from outfall_training.prediction.task import FEWEST, predicted_measurements, prediction_task
from outfall_training.report.parts import Chart, Note, Section, Table, Trace, format_cell
from outfall_training.tables import counted
from outfall_training.training_set import training_period

_MOST_SCORED = 20_000  # measurements; the classic stack is slow
_NO_BETTER = 0.97  # times no model's RMSE. Chosen: a smaller gain is not worth having a model for
_FEW = 10  # measurements, on which an RMSE is uncertain by over a fifth
_SMOOTHING = 0.3  # the newest lab result's share in no model's guess: a usual choice for exponential smoothing

_EXACT = 0.02  # a formula's typical error, as a share of the target's typical deviation: little more than rounding
_FORMULA_ROWS = 300  # every pair of inputs is tried, so each try must be quick
_LAB_NAME = re.compile(r"(?<![a-z])(lab|c?bod|dbo|bsb|bzv|cod|dqo|dco|csb|czv|tkn|e\W?coli)(?![a-z])", re.IGNORECASE)


class Accuracy(Struct, frozen=True):
    r2: float | None  # None: the measurements never varied
    mape: float | None  # in per cent, leaving out measurements of 0; None if all are
    rmse: float


def accuracy(measured: Floats, predicted: Floats) -> Accuracy:
    errors = np.asarray(predicted, float) - measured
    squared, variance, sized = float(np.mean(errors**2)), float(np.var(measured)), measured != 0
    mape = 100 * float(np.mean(np.abs(errors[sized] / measured[sized]))) if sized.any() else None
    return Accuracy(1 - squared / variance if np.ptp(measured) else None, mape, squared**0.5)


class PredictionReport:
    def __init__(self, site: Site, name: str, signals: Signals, predicted: Predicted, usual: float) -> None:
        """`predicted` is NaN in rows that are not to be shown. `usual` is the target's median in training."""
        self._site, self._name, self._signals, self._predicted, self._usual = site, name, signals, predicted, usual
        self._target = PredictionTarget(site, name)
        self.measurements = predicted_measurements(self._target, signals)

    def section(self, rows: Ints, members: list[str], classic: Floats | None) -> Section:
        """Scores the measurements that were predicted in `rows`, where `classic` has the classic stack's answers."""
        name, predicted, every, title = self._name, self._predicted, self.measurements, f"Prediction {self._name}"
        scored = every[np.isin(every.row, rows) & ~np.isnan(predicted.value[every.row])]
        if not len(scored):
            text = (
                f"No measurement of {self._target.name} falls on a step that {name} answered, so it cannot be scored."
            )
            return Section(title, [Note(text, warning=True, verdict=True), *self._chart()], {"scored": 0})
        rows, measured = scored.row, scored.value
        baseline, guesses = self.no_model(rows)
        own, naive = accuracy(measured, predicted.value[rows]), accuracy(measured, guesses)
        stack = None if classic is None else accuracy(measured, classic[rows])
        learners = {one: accuracy(measured, predicted.members[rows, index]) for index, one in enumerate(members)}
        covered = (predicted.low[rows] <= measured) & (measured <= predicted.high[rows])
        figures: dict[str, Any] = {"scored": len(rows), **msgspec.to_builtins(own), "coverage": float(covered.mean())}
        figures |= msgspec.to_builtins({"classic": stack, "no_model": naive, "learners": learners})
        figures["beats_no_model"] = own.rmse < _NO_BETTER * naive.rmse
        models = {"The stack, as published by the device": own, "The classic stack": stack}
        models |= {f"No model: {baseline}": naive} | {f"Learner: {one}": found for one, found in learners.items()}
        table = Table(
            f"{name}: accuracy, all on the same measurements",
            ["Model", "R²", "MAPE, %", f"RMSE, {self._target.tag.unit}".strip(", ")],
            [[label, one.r2, one.mape, one.rmse] for label, one in models.items() if one],
            is_appendix=True,
        )
        miss = f"{format_cell(float(np.abs(predicted.value[rows] - measured).mean()))} {self._target.tag.unit}".strip()
        worth = "is no better than" if own.rmse >= _NO_BETTER * naive.rmse else "does better than"
        plain = f"{name} {worth} going by {baseline}. It was off by {miss} on average."
        notes = [_comparison(name, own, naive, baseline, len(rows)), _coverage(covered, predicted.degraded[rows])]
        notes.append(Note(plain, verdict=True))
        return Section(title, [*notes, *self._chart(), table], figures)

    def no_model(self, rows: Ints) -> tuple[str, Floats]:
        """What an operator would go by without a model, and its guess at some rows."""
        if self._target.tag.is_lab:
            smoothed, total, weight = [self._usual], 0.0, 0.0
            for value in self.measurements.value.tolist():
                total, weight = (1 - _SMOOTHING) * total + value, (1 - _SMOOTHING) * weight + 1
                smoothed.append(total / weight)
            known = np.maximum.accumulate(np.maximum(self.measurements.known, self.measurements.row + 1))
            return "the smoothed lab results", np.array(smoothed)[np.searchsorted(known, rows, "right")]
        if not self._target.horizon:
            return "its usual value", np.full(len(rows), self._usual)
        readings = self._signals.values[:, [self._target.column]]
        return "the last reading", hold(readings, streak(np.isnan(readings), 0), np.array([self._usual]))[rows, 0]

    def _chart(self) -> list[Chart]:
        predicted, target = self._predicted, self._target
        if not len(answered := np.flatnonzero(~np.isnan(predicted.value))):
            return []
        shown, measurements = slice(answered[0], None), self.measurements[self.measurements.row >= answered[0]]
        about = self._signals.times[shown] + self._site.predictions[self._name].horizon
        band = predicted.low[shown], predicted.high[shown]
        traces = [
            Trace("Predicted, with its 90% interval", about, predicted.value[shown], "line", *band),
            Trace("Lab result" if target.tag.is_lab else "Measured", measurements.time, measurements.value, "dots"),
        ]
        permits = {
            f"{key}: {word} {bound:g}" + (f", as a mean over the {limit.over}" if limit.over else ""): bound
            for key, limit in self._site.limits.items()
            if limit.of in (self._name, target.name) and not limit.load
            for low, high in ((limit.min, limit.max), *((season.min, season.max) for season in limit.seasons))
            for word, bound in (("at most", high), ("at least", low))
            if bound is not None
        }
        return [Chart(f"{target.name}, predicted and measured", traces, None, target.tag.unit, permits)]


def review_prediction(name: str, run: Backtest) -> Section:
    site, model, (trained_from, trained_until), predicted = run.site, run.model, run.trained, run.predicted[name]
    value = np.where(np.arange(len(run.signals)) >= run.start, predicted.value, np.nan)
    usual = model.profiles[site.predictions[name].target].median
    report, notes = PredictionReport(site, name, run.signals, replace(predicted, value=value), usual), []
    measurements = report.measurements[report.measurements.row >= run.start]
    seen = (trained_from <= measurements.time) & (measurements.time <= trained_until)
    if not seen.all():
        measurements = measurements[~seen]
        if seen.any():
            until = format_time(trained_until)
            notes.append(Note(f"Measurements up to {until} were trained on, and are left out of the figures."))
    elif seen.any():
        flattered = f"{name} was trained on all of these measurements, so its figures do not show how it will do"
        notes.append(Note(f"{flattered}; train with --until, and backtest on what follows.", warning=True))
    rows = measurements.row[:: -(-len(measurements) // _MOST_SCORED) or 1]
    classic = value if site.predictions[name].method == "classic" else _refitted_classic(name, run, rows)
    answered, degraded = float(np.mean(~np.isnan(value[run.start :]))), float(np.mean(predicted.degraded[run.start :]))
    text = f"{name} answered {answered:.1%} of the steps; {degraded:.1%} were made without some input."
    notes += [Note(text, warning=answered < 0.5), *leakage_warnings(site, name, run.signals)]
    if classic is None and len(rows):
        notes.append(Note("To compare it with the classic stack, give the history that it was trained on too."))
    scored = report.section(rows, model.predictors[name].ensemble.members, classic)
    return Section(scored.title, [*notes, *scored.parts], scored.figures | {"answered": answered, "degraded": degraded})


def _refitted_classic(name: str, run: Backtest, rows: Ints) -> Floats | None:
    """A bundle holds only what the device runs, so the stack is fitted here, on the period of the model's training."""
    if len(rows) and (period := training_period(run)):
        from outfall_training.prediction.classic_method import classic_answers  # late: scikit-learn loads slowly

        with suppress(OutfallError):  # this history may lack the measurements that training had
            answers = np.full(len(run.signals), np.nan)
            answers[rows] = classic_answers(prediction_task(run.site, name, period), len(period), run.signals, rows)
            return answers
    return None


def _comparison(name: str, own: Accuracy, naive: Accuracy, baseline: str, measurements: int) -> Note:
    over = counted(measurements, "measurement")
    errors = f"its RMSE over {over} is {own.rmse:.3g}, and going by {baseline} gives {naive.rmse:.3g}"
    doubt = " So few measurements prove little." if measurements < _FEW else ""
    if own.rmse >= _NO_BETTER * naive.rmse:
        advice = "These inputs say little about the target; look for sensors nearer to it, or bring more history."
        return Note(f"{name} is no better than no model: {errors}. {advice}{doubt}", warning=True)
    return Note(f"{name} is {1 - own.rmse / naive.rmse:.0%} better than no model: {errors}.{doubt}", headline=True)


def _coverage(covered: Bools, degraded: Bools) -> Note:
    text = f"The 90% interval held {covered.mean():.0%} of the measurements"
    if degraded.any():
        text += f", and {covered[degraded].mean():.0%} of the {degraded.sum():,} that were predicted without some input"
    return Note(f"{text}.", warning=len(covered) >= 3 * _FEW and bool(covered.mean() < 0.75))


def leakage_warnings(site: Site, name: str, signals: Signals) -> list[Note]:
    """Data leakage: inputs that make a model look better in history than it can be live, being unknown at the time."""
    target = PredictionTarget(site, name)
    sensors = [tag for tag in dict.fromkeys([*site.predictions[name].inputs, target.name]) if not site.tags[tag].is_lab]
    texts = [
        f"{tag} looks like a lab result (one every {roughly(interval)}), but has no lab_delay, so it counts as known "
        "when it was sampled. If it is one, set lab_delay, or the figures here will be too good."
        for tag in sensors
        if (interval := _lab_like_interval(site, signals, tag))
    ]
    if not target.horizon or target.tag.is_lab:
        texts += [
            f"{suspect} looks computed from the target: a simple formula gives {target.name} almost exactly. If so, "
            "it is not known in time, and these figures are false; take it out of the inputs."
            for suspect in _computed_from(site, target, signals, [tag for tag in sensors if tag != target.name])[:5]
        ]
    return [Note(text, warning=True) for text in texts]


def _lab_like_interval(site: Site, signals: Signals, tag: str) -> float:
    """0 unless it is read twice a day at most, and either far less often than the step or under a lab test's name."""
    settings, times = site.tags[tag], signals.times[~np.isnan(signals.measured[:, site.columns([tag])[0]])]
    interval = float(np.median(np.diff(times))) if len(times) > 3 and not settings.on_change else 0
    is_like = interval >= 3 * site.step or _LAB_NAME.search(f"{tag} {settings.column or ''}")
    return interval if interval >= 12 * HOUR and is_like else 0


def _computed_from(site: Site, target: PredictionTarget, signals: Signals, tags: list[str]) -> list[str]:
    """Looks for an exact formula in one input or two, as a removal efficiency or a load would give."""
    measurements = predicted_measurements(target, signals)
    measurements = measurements[:: -(-len(measurements) // _FORMULA_ROWS) or 1]
    rows = np.minimum(measurements.row + target.horizon, len(signals) - 1)
    readings = dict(zip(tags, signals.measured[rows][:, site.columns(tags)].T, strict=True))
    found = [tag for tag in tags if _is_formula(measurements.value, [readings[tag]])]
    others = [tag for tag in tags if tag not in found]
    with np.errstate(all="ignore"):
        for index, first in enumerate(others):
            for second in others[:index]:
                a, b = readings[first], readings[second]
                if any(_is_formula(measurements.value, terms) for terms in ([a, b, a * b], [a / b], [b / a])):
                    found.append(f"{second} or {first}")
    return found


def _is_formula(target: Floats, terms: list[Floats]) -> bool:
    table = np.column_stack((*terms, np.ones(len(target))))
    usable = np.isfinite(table).all(axis=1)
    table, target = table[usable], target[usable]
    if len(target) < FEWEST:
        return False
    table, kept = table / (np.abs(table).max(axis=0) + 1e-300), np.ones(len(target), bool)
    for _ in range(2):  # the second time without the worst fifth of the rows, which may be mistyped
        errors = np.abs(table @ np.linalg.lstsq(table[kept], target[kept])[0] - target)
        kept = errors <= np.sort(errors)[len(errors) * 4 // 5]
    return bool(np.median(errors) < _EXACT * np.median(np.abs(target - np.median(target))))
