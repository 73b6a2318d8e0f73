"""Measuring the inputs: their usual size, their range, and what they say about each other."""

import numpy as np

from outfall.engine.blocks import Floats, Signals
from outfall.engine.prediction.spec import InputsSpec
from outfall.site import Site

_ROWS = 50_000
_TAME = 5.0  # standard deviations


def varies(site: Site, signals: Signals, tag: str) -> bool:
    values = signals.values[:, site.columns([tag])[0]]
    return bool(np.fmax.reduce(values) > np.fmin.reduce(values))


def centre_and_scale(values: Floats, trimmed: float = 0.01) -> tuple[float, float]:
    """The mean and the standard deviation, with the wildest values pulled in unless nothing else varies."""
    low, high = np.quantile(values, trimmed, method="higher"), np.quantile(values, 1 - trimmed, method="lower")
    values = values.clip(low, high) if high > low else values
    return float(values.mean()), float(values.std()) if np.ptp(values) else 1e-3 * (abs(float(values[0])) or 1)


def describe_inputs(site: Site, signals: Signals, tags: list[str]) -> InputsSpec:
    """With no moving averages and no calendar: those are the method's to add."""
    columns, measures = site.columns(tags), []
    for column in columns:
        values = signals.values[:, column]
        values = values[~np.isnan(values)]
        measures.append((*centre_and_scale(values), *np.quantile(values, [0.0005, 0.9995])))
    centre, scale, lowest, highest = np.array(measures).T
    every = -(-len(signals) // _ROWS)
    sample = ((signals.values[::every, columns] - centre) / scale).clip(-_TAME, _TAME)
    covariance = _covariance(sample)
    precision = np.linalg.inv(covariance)
    unexplained = np.nan_to_num(sample) @ precision * ~np.isnan(sample)
    persistence = np.array([_persistence(series) for series in unexplained.T]) ** (1 / every)
    lowest, highest = np.minimum((lowest - centre) / scale, -1), np.maximum((highest - centre) / scale, 1)
    return InputsSpec(tags, centre, scale, lowest, highest, covariance, persistence, ())


def _covariance(sample: Floats) -> Floats:
    """Gaps and few rows both pull it towards independence, so it can always be inverted."""
    counts = np.maximum(np.count_nonzero(~np.isnan(sample), axis=0), 1)
    filled = np.nan_to_num(sample) / np.sqrt(counts)
    covariance: Floats = filled.T @ filled + np.diag(0.005 + 2 / counts)
    return covariance


def _persistence(series: Floats) -> float:
    """The correlation from one row to the next that would give the correlation seen over a longer lag."""
    lag, power = 1, float(series @ series) or 1.0
    while (correlation := float(series[lag:] @ series[:-lag]) / power) > 0.6 and 8 * lag < len(series):
        lag *= 2
    return float(min(max(correlation, 0.01), 0.99) ** (1 / lag))
