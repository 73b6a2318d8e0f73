"""What one prediction is fitted to: its measurements, its inputs' statistics, and the choices that methods share."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Ints, Signals
from outfall.engine.plant import BLOCK_ROWS
from outfall.engine.prediction.inputs import Inputs, InputsState
from outfall.engine.prediction.spec import AnalyserSpec, Calendar, InputsSpec, LabSpec
from outfall.engine.prediction.targets import Measurements, PredictionTarget
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import DAY, HOUR, WEEK
from outfall_training.training_set import slice_signals, spread_evenly

FEWEST = 15  # measurements; the first fit of the cross-validation then has six
MOST_RESULTS = 2_000  # the newest: over five years of daily samples
_MOST_READINGS = 50_000  # bounds the time and memory of training, here and in the inputs' covariance
_CHECKED_ROWS = 1000  # enough to reach most leaves of a small tree
_CLIP = 5.0  # standard deviations, so that no glitch decides the covariance

_LONGEST_HALF_LIFE = 32 * HOUR  # about the time that water spends in a plant with a long retention
_HALF_LIFE_RATIO = 4  # chosen: closer ones resolve a delay better, and add columns that are nearly alike
_WEEKEND = (5, 6)
_DAY_PARTS = 96
_UNSAMPLED_VARIANCE = 0.8  # chosen, as an allowance: it makes the interval a third wider at hours with no samples


class PredictionTask(Struct, frozen=True):
    site: Site
    name: str
    target: PredictionTarget
    signals: Signals
    measurements: Measurements  # those to fit to
    inputs: InputsSpec  # with no moving averages and no calendar: those are the method's to add
    non_negative: bool

    @property
    def interval(self) -> int:
        """The usual time between measurements."""
        return int(np.median(np.diff(self.measurements.time)))

    def half_lives(self, longest: float | None = None, count: int = 5) -> tuple[float, ...]:
        """In steps. The history must hold the longest 25 times, and one much under a step would only copy its input."""
        longest = max(min(longest or max(_LONGEST_HALF_LIFE / self.site.step, 6), len(self.signals) / 25), 2)
        half_lives = (longest / _HALF_LIFE_RATIO**power for power in reversed(range(count)))
        return tuple(half_life for half_life in half_lives if half_life >= 0.75)

    def calendar(self, harmonics: int, each_day: bool) -> Calendar:
        """As much of it as the history has seen repeat."""
        span = len(self.signals) * self.site.step
        harmonics = min(harmonics, DAY // self.site.step // 3) if span >= 4 * DAY else 0
        if each_day and span >= 14 * WEEK:
            return Calendar(harmonics, tuple((day,) for day in range(7)))
        return Calendar(harmonics, (_WEEKEND,) if span >= 2 * WEEK else ())

    def widening(self, measurements: Measurements) -> Floats | None:
        """Grab samples say little about errors at other times of day, so the interval is wider there."""
        tag, step = self.target.tag, self.site.step
        if not tag.is_lab or tag.composite or step >= DAY:
            return None
        parts = (np.arange(_DAY_PARTS)[:, None] + 0.5) * DAY / _DAY_PARTS
        apart = (parts + self.target.horizon * step - measurements.time + DAY / 2) % DAY - DAY / 2
        samples_near = np.exp(-0.5 * (apart / max(HOUR, step)) ** 2).sum(axis=1)
        widening: Floats = np.sqrt(1 + _UNSAMPLED_VARIANCE / (1 + samples_near))
        return widening

    def table(self, spec: InputsSpec, signals: Signals, rows: Ints) -> Floats:
        """What the engine would give the graph at some rows, which are in order."""
        inputs, state, parts = Inputs(self.site, self.name, spec), InputsState(), []
        for span, part in blocks_of(signals, 0, int(rows[-1]) + 1):
            wanted = rows[slice(*np.searchsorted(rows, [span.start, span.stop]))]
            parts.append(inputs.advance(state, part).cells[wanted - span.start])
        return np.concatenate(parts)


class FittedMembers(Struct, frozen=True):
    graph: bytes
    expected: Floats  # what scikit-learn says that the graph's first columns must be, at `checked_rows`
    unit: float  # the spread of those
    learning: LabSpec | AnalyserSpec
    features: int = 0


def prediction_task(site: Site, name: str, signals: Signals) -> PredictionTask:
    prediction, target = site.predictions[name], PredictionTarget(site, name)
    listed = [tag for tag in prediction.inputs if not (target.tag.is_lab and tag == target.name)]
    if target.name in listed and not prediction.horizon:
        raise OutfallError(
            f"predictions.{name}: the target {target.name!r} is one of its own inputs, so it would only be copied; "
            "give it a horizon, or take it out of the inputs"
        )
    varies = np.fmax.reduce(signals.values) > np.fmin.reduce(signals.values)
    if not (tags := [tag for tag, column in zip(listed, site.columns(listed), strict=True) if varies[column]]):
        raise OutfallError(f"predictions.{name}: no input varies in the history; list sensors that the history holds")
    every = predicted_measurements(target, signals)
    missing = np.isnan(signals.values)[every.row][:, site.columns(tags)]
    usable = every[(missing.mean(axis=1) <= 0.5) & ~missing[:, np.array(tags) == target.name].any(axis=1)]
    if len(usable) < FEWEST:
        what = "lab results" if target.tag.is_lab else "readings"
        ahead = " that lie a horizon or more after its start" if prediction.horizon else ""
        lacking = f", and only {len(usable)} at times when most inputs had readings" * (len(usable) < len(every))
        raise OutfallError(
            f"predictions.{name}: the history has {len(every)} {what} of {target.name!r}{ahead}{lacking}. "
            f"Training needs at least {FEWEST}, and does better with 50 or more; bring a longer history"
        )
    non_negative = bool(every.value.min() >= 0) and not (target.tag.sensor_range and target.tag.sensor_range[0] < 0)
    usable = usable[-MOST_RESULTS:] if target.tag.is_lab else usable[spread_evenly(len(usable), _MOST_READINGS)]
    return PredictionTask(site, name, target, signals, usable, _describe_inputs(site, signals, tags), non_negative)


def predicted_measurements(target: PredictionTarget, signals: Signals) -> Measurements:
    """Those whose prediction falls within the signals."""
    found = target.measurements(signals)
    return found[(found.row >= 0) & (found.row < len(signals))]


def blocks_of(signals: Signals, start: int, stop: int) -> Iterator[tuple[slice, Signals]]:
    """The first block also has all earlier lab results."""
    for first in range(start, stop, BLOCK_ROWS):
        rows = slice(first, min(first + BLOCK_ROWS, stop))
        yield rows, slice_signals(signals, first, rows.stop, labs_from=0 if first == start else first)


def checked_rows(cells: Floats) -> Ints:
    """The rows on which an export is compared with the fitted learners."""
    return spread_evenly(len(cells), _CHECKED_ROWS)


def centre_and_scale(values: Floats, trimmed: float = 0.01) -> tuple[float, float]:
    """The winsorised mean and standard deviation, or the plain ones if only the tails vary."""
    low, high = np.quantile(values, trimmed, method="higher"), np.quantile(values, 1 - trimmed, method="lower")
    values = values.clip(low, high) if high > low else values
    return float(values.mean()), float(values.std()) if np.ptp(values) else 1e-3 * (abs(float(values[0])) or 1)


def _describe_inputs(site: Site, signals: Signals, tags: list[str]) -> InputsSpec:
    """Their usual size, their range, and what they say about each other."""
    columns, measures = site.columns(tags), []
    for column in columns:
        values = signals.values[:, column]
        values = values[~np.isnan(values)]
        measures.append((*centre_and_scale(values), *np.quantile(values, [0.0005, 0.9995])))
    centre, scale, lowest, highest = np.array(measures).T
    stride = -(-len(signals) // _MOST_READINGS)
    sample = ((signals.values[::stride, columns] - centre) / scale).clip(-_CLIP, _CLIP)
    # Gaps and few rows both shrink the covariance towards independence, so it can always be inverted.
    counts = np.maximum(np.count_nonzero(~np.isnan(sample), axis=0), 1)
    filled = np.nan_to_num(sample) / np.sqrt(counts)
    covariance = filled.T @ filled + np.diag(0.005 + 2 / counts)
    unexplained = np.nan_to_num(sample) @ np.linalg.inv(covariance) * ~np.isnan(sample)
    persistence = np.array([_persistence(series) for series in unexplained.T]) ** (1 / stride)
    lowest, highest = np.minimum((lowest - centre) / scale, -1), np.maximum((highest - centre) / scale, 1)
    return InputsSpec(tags, centre, scale, lowest, highest, covariance, persistence, ())


def _persistence(series: Floats) -> float:
    """An AR(1) coefficient, from the autocorrelation at a lag by which it has clearly fallen below 1."""
    lag, power = 1, float(series @ series) or 1.0
    while (correlation := float(series[lag:] @ series[:-lag]) / power) > 0.6 and 8 * lag < len(series):
        lag *= 2
    return float(min(max(correlation, 0.01), 0.99) ** (1 / lag))
