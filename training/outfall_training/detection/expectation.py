"""Learning what to expect of each sensor: its windows, daily cycle, forecasts and usual variation."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Bools, Floats
from outfall.engine.detection.features import Features
from outfall.engine.detection.rhythm import learn_cycle, slot_steps
from outfall.engine.detection.spec import FORECASTS, RESIDUALS, TO_BASELINE, FeatureSpec, Window
from outfall.engine.detection.trailing import quantile
from outfall.engine.pipeline import BLOCK_STEPS
from outfall.times import DAY, HOUR, SECOND

# Lags are at least three apart: a spike in the past then spoils at most two residuals in a row.
_LAGS = np.array([4, 7, 10, 13, 16, 19, 25])
_HORIZONS = 4, 10, 19
_USUAL = 0.9  # the quantile of a residual's size that is its scale
_FLOOR = 0.5  # how far a calm spell may shrink a scale
_FORECAST_ROWS = 30_000
_LEAST_CHANGES = 20  # to tell a sensor's resolution


class Expectation(Struct, frozen=True):
    """The history, as the features see it."""

    spec: FeatureSpec
    values: Floats  # without the daily cycle
    scales: Floats
    features: Floats


def learn_expectation(step: int, first: int, values: Floats, paused: Bools) -> Expectation:
    windows, sensors = _windows(step), values.shape[1]
    ones = np.ones((sensors, RESIDUALS))
    filters = np.zeros((sensors, len(_LAGS), FORECASTS))
    restarts = _seldom_paused(paused, windows[1].steps)
    spec = FeatureSpec(*windows, _cycle(step, first, values), _LAGS, filters, ones, ones, restarts)
    resolution = np.array([[_resolution(column)] for column in values.T])
    values = Features.cold(spec).without_rhythm(first, values)
    spec = replace(spec, filters=_filters(spec, first, values, resolution))
    found = residuals(spec, first, values)
    usual = np.stack([quantile(np.abs(found[:, sensor].T), _USUAL) for sensor in range(sensors)])
    spec = replace(spec, scales=np.fmax(usual, resolution), floors=np.fmax(_FLOOR * usual, resolution))
    scales = np.broadcast_to(Features.cold(spec).scales(spec, first, found).astype(np.float32), found.shape)
    return Expectation(spec, values, scales, as_features(found, scales))


def as_features(found: Floats, scales: Floats) -> Floats:
    """As in the graph, the residual to the baseline stands in for forecasts that a gap has taken away."""
    features = found / scales
    return np.where(np.isnan(features), features[..., TO_BASELINE, None], features)


def residuals(spec: FeatureSpec, first: int, values: Floats) -> Floats:
    state, starts = Features.cold(spec), range(0, len(values), BLOCK_STEPS)
    parts = [state.residuals(spec, first + a, values[a : a + BLOCK_STEPS]).astype(np.float32) for a in starts]
    return np.concatenate(parts)


def _windows(step: int) -> tuple[Window, Window, Window]:
    """About 6 hours, a day and 4 days, but never too few steps to be steady or too many to follow the water."""
    baseline, scale = min(max(6 * HOUR // step, 16), 360), min(max(4 * DAY // step, 500), 6000)
    stride = -(-baseline // 45)
    return (
        Window(stride, baseline // stride | 1, least=3 if stride > 2 else 5),
        Window(baseline // 4, 17),
        Window(-(-scale // 500), 500, 24, _USUAL),
    )


def _cycle(step: int, first: int, values: Floats) -> Floats | None:
    """At a fast step the baseline follows the day's cycle by itself, and at a slow one there is none to see."""
    if DAY % step or not 30 * SECOND <= step <= 3 * HOUR:
        return None
    day, sensors = DAY // step, values.shape[1]
    padded = np.pad(values, [(first % day, -(first + len(values)) % day), (0, 0)], constant_values=np.nan)
    return learn_cycle(padded.reshape(-1, day, sensors)[:, :: slot_steps(day)], np.zeros((day, sensors)))


def _seldom_paused(paused: Bools, steps: int) -> list[int]:
    pauses = (paused[1:] & ~paused[:-1]).sum(axis=0)
    return np.flatnonzero(pauses <= max(len(paused) / steps / 2, 2)).tolist()


def _resolution(values: Floats) -> float:
    """The smallest change that the sensor can show. One that hardly ever changed is taken to be good to 0.1%."""
    changes, level = np.abs(np.diff(values)), float(np.nanmedian(np.abs(values)))
    changes = changes[changes > 1e-9 * level]
    if len(changes) < _LEAST_CHANGES:
        return 1e-3 * (level or float(np.nanmax(np.abs(values))) or 1)
    return max(float(np.quantile(changes, 0.1)), 1e-6 * level)


def _filters(spec: FeatureSpec, first: int, values: Floats, resolution: Floats) -> Floats:
    baselines = np.broadcast_to(Features.cold(spec).baseline.follow(spec.baseline, first, values), values.shape)
    rows = np.arange(_LAGS.max(), len(values), 1 + len(values) // _FORECAST_ROWS)
    filters = np.zeros_like(spec.filters)
    for sensor, column in enumerate(values.T):
        table = column[rows[:, None] - [0, *_LAGS]] - baselines[rows, sensor, None]
        table = table[~np.isnan(table).any(axis=1)]
        if len(table) > 5 * len(_LAGS):
            reach = np.abs(table).max(axis=1)
            table = table[reach <= 2 * np.quantile(reach, 0.9) + resolution[sensor]] / resolution[sensor]
            for forecast, horizon in enumerate(_HORIZONS):
                known = np.flatnonzero(horizon <= _LAGS)
                filters[sensor, known, forecast] = _robust_regression(table[:, 1 + known], table[:, 0])
    return filters


def _robust_regression(inputs: Floats, target: Floats) -> Floats:
    """Huber's loss, by reweighting, with a slight ridge."""
    weights = np.ones(len(target))
    for _ in range(3):
        weighted = inputs.T * weights
        gram = weighted @ inputs
        ridge = 1e-3 * np.trace(gram) / len(gram) + 1e-6
        coefficients: Floats = np.linalg.solve(gram + ridge * np.eye(len(gram)), weighted @ target)
        errors = np.abs(target - inputs @ coefficients)
        weights = 1 / np.maximum(1, errors / (np.quantile(errors, 0.8) + 1e-9))
    return coefficients
