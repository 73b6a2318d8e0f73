"""Fitting a detector's features: each sensor's windows, daily cycle, forecasts and usual variation."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Bools, Floats
from outfall.engine.detection.features import Features, fit_daily_cycle, quantile, slot_steps
from outfall.engine.detection.spec import FORECASTS, RESIDUALS, TO_BASELINE, FeatureSpec, QuantileWindow
from outfall.engine.plant import BLOCK_ROWS
from outfall.times import DAY, HOUR, SECOND

# Lags are at least three apart: a spike in the past then spoils at most two residuals in a row.
_LAGS = np.array([4, 7, 10, 13, 16, 19, 25])
_HORIZONS = 4, 10, 19  # a forecast sees a change for this many steps. The first must outlast the three-step rule
_SCALE_QUANTILE = 0.9  # of a residual's size: events may fill up to a tenth of the window without taking it over
_FLOOR = 0.5  # how far a calm spell may shrink a scale. Chosen: with less, the end of the calm is a false alarm
_FORECAST_ROWS = 30_000  # plenty for seven coefficients
_LEAST_CHANGES = 20  # to tell a sensor's resolution from their lowest tenth


class FeatureHistory(Struct, frozen=True):
    """The history, as the features see it."""

    spec: FeatureSpec
    values: Floats  # without the daily cycle
    scales: Floats
    features: Floats

    def features_with(self, added: Floats, rows: slice) -> Floats:
        """With something added to the values. Scales stay as they were, since real events are too rare to move them."""
        return _as_features(_residuals(self.spec, 0, self.values[rows] + added), self.scales[rows])


def fit_features(step: int, first: int, values: Floats, in_maintenance: Bools) -> FeatureHistory:
    windows, sensors = _windows(step), values.shape[1]
    ones, filters = np.ones((sensors, RESIDUALS)), np.zeros((sensors, len(_LAGS), FORECASTS))
    # Maintenance that comes more than once in two backgrounds is routine, like a backwash, and changes no probe.
    pauses = (in_maintenance[1:] & ~in_maintenance[:-1]).sum(axis=0)
    restarts = np.flatnonzero(pauses <= max(len(values) / windows[1].steps / 2, 2)).tolist()
    spec = FeatureSpec(*windows, _daily_cycle(step, first, values), _LAGS, filters, ones, ones, restarts)
    resolution = np.array([[_resolution(column)] for column in values.T])
    values = Features.cold(spec).without_cycle(first, values)
    spec = replace(spec, filters=_filters(spec, first, values, resolution))
    residuals = _residuals(spec, first, values)
    usual = np.stack([quantile(np.abs(residuals[:, sensor].T), _SCALE_QUANTILE) for sensor in range(sensors)])
    spec = replace(spec, scales=np.fmax(usual, resolution), floors=np.fmax(_FLOOR * usual, resolution))
    scales = np.broadcast_to(Features.cold(spec).scales(spec, first, residuals).astype(np.float32), residuals.shape)
    return FeatureHistory(spec, values, scales, _as_features(residuals, scales))


def _as_features(residuals: Floats, scales: Floats) -> Floats:
    """As in the graph, the residual to the baseline stands in for forecasts that a gap has taken away."""
    features = residuals / scales
    return np.where(np.isnan(features), features[..., TO_BASELINE, None], features)


def _residuals(spec: FeatureSpec, first: int, values: Floats) -> Floats:
    state, starts = Features.cold(spec), range(0, len(values), BLOCK_ROWS)
    parts = [state.residuals(spec, first + a, values[a : a + BLOCK_ROWS]).astype(np.float32) for a in starts]
    return np.concatenate(parts)


def _windows(step: int) -> tuple[QuantileWindow, QuantileWindow, QuantileWindow]:
    """About 6 hours, a day and 4 days, but never too few steps to be steady or too many to follow the water."""
    baseline, scale = min(max(6 * HOUR // step, 16), 360), min(max(4 * DAY // step, 500), 6000)
    stride = -(-baseline // 45)
    return (
        QuantileWindow(stride, baseline // stride | 1, least=3 if stride > 2 else 5),
        QuantileWindow(baseline // 4, 17),
        QuantileWindow(-(-scale // 500), 500, 24, _SCALE_QUANTILE),
    )


def _daily_cycle(step: int, first: int, values: Floats) -> Floats | None:
    """At a fast step the baseline follows the day's cycle by itself, and at a slow one there is none to see."""
    if DAY % step or not 30 * SECOND <= step <= 3 * HOUR:
        return None
    day, sensors = DAY // step, values.shape[1]
    padded = np.pad(values, [(first % day, -(first + len(values)) % day), (0, 0)], constant_values=np.nan)
    return fit_daily_cycle(padded.reshape(-1, day, sensors)[:, :: slot_steps(day)], np.zeros((day, sensors)))


def _resolution(values: Floats) -> float:
    """The smallest change that the sensor can show. One that hardly ever changed is taken to be good to 0.1%."""
    changes, level = np.abs(np.diff(values)), float(np.nanmedian(np.abs(values)))
    changes = changes[changes > 1e-9 * level]
    if len(changes) < _LEAST_CHANGES:
        return 1e-3 * (level or float(np.nanmax(np.abs(values))) or 1)
    return max(float(np.quantile(changes, 0.1)), 1e-6 * level)


def _filters(spec: FeatureSpec, first: int, values: Floats, resolution: Floats) -> Floats:
    """A direct autoregressive forecast for each sensor and horizon, fitted without the rows that may be events."""
    baselines = np.broadcast_to(Features.cold(spec).baseline.advance(spec.baseline, first, values), values.shape)
    rows = np.arange(_LAGS.max(), len(values), 1 + len(values) // _FORECAST_ROWS)
    filters = np.zeros_like(spec.filters)
    for sensor, column in enumerate(values.T):
        table = column[rows[:, None] - [0, *_LAGS]] - baselines[rows, sensor, None]
        table = table[~np.isnan(table).any(axis=1)]
        if len(table) > 5 * len(_LAGS):
            largest = np.abs(table).max(axis=1)
            table = table[largest <= 2 * np.quantile(largest, 0.9) + resolution[sensor]] / resolution[sensor]
            for forecast, horizon in enumerate(_HORIZONS):
                known = np.flatnonzero(horizon <= _LAGS)
                filters[sensor, known, forecast] = _huber_regression(table[:, 1 + known], table[:, 0])
    return filters


def _huber_regression(inputs: Floats, target: Floats) -> Floats:
    """By iteratively reweighted least squares, with a slight ridge."""
    weights = np.ones(len(target))
    for _ in range(3):
        weighted = inputs.T * weights
        gram = weighted @ inputs
        ridge = 1e-3 * np.trace(gram) / len(gram) + 1e-6
        coefficients: Floats = np.linalg.solve(gram + ridge * np.eye(len(gram)), weighted @ target)
        errors = np.abs(target - inputs @ coefficients)
        weights = 1 / np.maximum(1, errors / (np.quantile(errors, 0.8) + 1e-9))
    return coefficients
