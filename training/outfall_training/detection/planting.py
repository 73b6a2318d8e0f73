"""Made-up events, added to the plant's own history: most plants have no labelled ones."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.detection.spec import TO_BASELINE
from outfall_training.detection.expectation import Expectation, as_features, residuals

_SHAPES = {"step": 0.25, "ramp": 0.2, "plume": 0.35, "oscillation": 0.1, "lasting": 0.1}
_SIZES = 1.5, 60  # in units of a sensor's usual variation
_VISIBLE = 0.3  # of its height, for a row to count as part of an event
_AFTERMATH_STEPS = 30
_STRETCH_STEPS = 8000
_LEAST_SEEN = 12
_EVENTS = 400  # for each sensor, roughly


class Planted(Struct, frozen=True):
    """A stretch of history with events in it. Arrays are step × sensor."""

    rows: slice
    features: Floats
    age: Ints  # how many of its event's rows have been seen; 0 outside events
    length: Ints  # how many there are
    aftermath: Bools  # the water is back to normal, but the forecasts have not caught up


def plume(length: int, flatness: float = 4) -> Floats:
    rise_and_fall: Floats = np.exp(-4 * np.abs(np.linspace(-1, 1, length)) ** flatness)
    return rise_and_fall


def features_with(added: Floats, history: Expectation, rows: slice) -> Floats:
    """Scales stay as they were, since real events are too rare to move them."""
    return as_features(residuals(history.spec, 0, history.values[rows] + added), history.scales[rows])


def stretches(history: Expectation, usable: Bools, steps: int, random: np.random.Generator) -> Iterator[slice]:
    """Random stretches around rows in which a sensor is `usable`, of about `steps` in all."""
    length = min(len(history.values), _STRETCH_STEPS)
    for middle in random.choice(np.flatnonzero(usable.any(axis=1)), -(-steps // length)):
        start = min(max(middle - length // 2, 0), len(history.values) - length)
        yield slice(start, start + length)


def plant_events(history: Expectation, normal: Bools, random: np.random.Generator) -> Iterator[Planted]:
    window = history.spec.baseline.steps
    for rows in stretches(history, normal, _EVENTS * (80 + window // 2), random):
        scales = history.scales[rows]
        shape = scales.shape[:2]
        added, age, length, aftermath = (
            np.zeros(shape),
            np.zeros(shape, int),
            np.ones(shape, int),
            np.zeros(shape, bool),
        )
        for sensor in range(shape[1]):
            start = int(random.integers(20, 50))
            while start < len(added):
                form = _random_form(window, random)[: len(added) - start]
                stop = start + len(form)
                added[start:stop, sensor] = form * _random_height(scales[start, sensor], random)
                seen = _seen(form, max(window // 2, _LEAST_SEEN))
                age[start:stop, sensor], length[start:stop, sensor] = seen * np.cumsum(seen), max(seen.sum(), 1)
                aftermath[stop : stop + _AFTERMATH_STEPS, sensor] = True
                start = stop + 40 + int(random.integers(max(window // 2, len(form))))
        yield Planted(rows, features_with(added, history, rows), age, length, aftermath)


def _random_form(window: int, random: np.random.Generator) -> Floats:
    length = int(_log_uniform(8, max(window // 2, 30), random))
    match random.choice(list(_SHAPES), p=list(_SHAPES.values())):
        case "step":
            return np.ones(length)
        case "ramp":
            return np.arange(1, length + 1) / length
        case "plume":
            return plume(length, random.uniform(2, 5))
        case "oscillation":
            return np.where(np.arange(length) // random.choice([1, 1, 3, 6]) % 2, -1.0, 1.0)
        case _:
            return np.ones(int(window * random.uniform(0.5, 2)))


def _random_height(scales: Floats, random: np.random.Generator) -> float:
    slow = float(scales[TO_BASELINE])
    between = np.sqrt(min(scales[0], slow) * slow)
    return _log_uniform(_SIZES[0] * between, _SIZES[1] * slow, random) * int(random.choice([-1, 1]))


def _seen(form: Floats, longest: int) -> Bools:
    """Rows that end three visible ones. A change that outlasts `longest` steps has become the new normal."""
    visible = np.concatenate([[False, False], np.abs(form) > _VISIBLE])
    seen: Bools = visible[2:] & visible[1:-1] & visible[:-2]
    seen[longest:] = False
    return seen


def _log_uniform(low: float, high: float, random: np.random.Generator) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))
