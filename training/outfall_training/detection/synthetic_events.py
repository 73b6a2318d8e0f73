"""Made-up events, added to the plant's own history, since most plants have no labelled ones.

The network learns from them, and they measure the smallest change that it catches.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.detection.spec import RESIDUALS, TO_BASELINE, FeatureSpec
from outfall.engine.graphs import Graph
from outfall_training.detection.features import FeatureHistory

# The mix of events to learn from. It is chosen: the network gets better at whatever is made more common.
_SHAPES = {"step": 0.25, "ramp": 0.2, "plume": 0.35, "oscillation": 0.1, "lasting": 0.1}
_SIZES = 1.5, 60  # in units of a sensor's usual variation: from barely visible to unmistakable
_VISIBLE = 0.3  # of its height, for a row to count as part of an event
_FEWEST_SEEN = 12  # steps for which a lasting change counts as an event, however short the baseline
_AFTERMATH_STEPS = 30  # a little over the forecasts' longest lag
_EVENTS, _STRETCH_STEPS = 400, 8000  # events for each sensor, roughly, in stretches from all over the history

# The plumes on which methods are compared. The height is in units of a sensor's usual variation.
PLUME_STEPS, PLUME_HEIGHT, _PLUME_SPACING = 20, 4, 200
PLUME_TEST_STEPS = 20_000  # room for a hundred

# The shifts that measure sensitivity, and the share of them that must be caught.
SHIFT_STEPS, SHIFTS_CAUGHT = 10, 0.9
_SHIFT_HEIGHTS = np.geomspace(0.5, 128, 25)  # 26% apart, in units of a sensor's usual variation
_SHIFTS, _SHIFT_SPACING = 40, 60  # in a stretch; the forecasts recover between two


class SyntheticEvents(Struct, frozen=True):
    """Stretches of history with events in them. Arrays are step × sensor."""

    features: Floats
    usable: Bools  # the water under the event was normal, and its features are known
    age: Ints  # how many of its event's rows have been seen; 0 outside events
    length: Ints  # how many there are
    aftermath: Bools  # the water is back to normal, but the forecasts have not caught up


def plume(length: int, flatness: float = 4) -> Floats:
    rise_and_fall: Floats = np.exp(-4 * np.abs(np.linspace(-1, 1, length)) ** flatness)
    return rise_and_fall


def add_events(history: FeatureHistory, normal: Bools, random: np.random.Generator) -> SyntheticEvents:
    window, parts = history.spec.baseline.steps, []
    for rows in _stretches(normal, _EVENTS * (80 + window // 2), random):
        scales, shape = history.scales[rows], normal[rows].shape
        added, aftermath = np.zeros(shape), np.zeros(shape, bool)
        age, length = np.zeros(shape, int), np.ones(shape, int)
        for sensor in range(shape[1]):
            start = int(random.integers(20, 50))
            while start < len(added):
                form = _random_form(window, random)[: len(added) - start]
                stop = start + len(form)
                added[start:stop, sensor] = form * _random_height(scales[start, sensor], random)
                seen = _seen(form, max(window // 2, _FEWEST_SEEN))
                age[start:stop, sensor], length[start:stop, sensor] = seen * np.cumsum(seen), max(seen.sum(), 1)
                aftermath[stop : stop + _AFTERMATH_STEPS, sensor] = True
                start = stop + 40 + int(random.integers(max(window // 2, len(form))))
        features = history.features_with(added, rows)
        parts.append((features, normal[rows] & ~np.isnan(features).any(axis=2), age, length, aftermath))
    return SyntheticEvents(*map(np.concatenate, zip(*parts, strict=True)))


def add_plumes(values: Floats, spec: FeatureSpec) -> tuple[Floats, list[slice]]:
    """A copy with plumes on two sensors each, wherever they could be seen, and their rows."""
    random, values, events = np.random.default_rng(0), values.copy(), []
    for start in range(_PLUME_SPACING // 4, len(values) - PLUME_STEPS, _PLUME_SPACING):
        rows, sensors = slice(start, start + PLUME_STEPS), random.permutation(values.shape[1])[:2]
        if np.isfinite(values[rows, sensors]).all():
            heights = PLUME_HEIGHT * spec.scales[sensors, TO_BASELINE] * random.choice([-1, 1], len(sensors))
            values[rows, sensors] += plume(PLUME_STEPS)[:, None] * heights
            events.append(rows)
    return values, events


def smallest_changes(history: FeatureHistory, graph: Graph, hrl: float) -> list[float | None]:
    """The least shift of each sensor, up and down in turn, at which its own share of the score passes the HRL."""
    seen, usual = ~np.isnan(history.features[..., TO_BASELINE]), history.spec.scales[:, TO_BASELINE]
    chosen = list(_stretches(seen, 4 * _SHIFTS * _SHIFT_SPACING, np.random.default_rng(0)))[:2]
    length, smallest = chosen[0].stop - chosen[0].start, np.full(len(usual), np.inf)
    starts = np.arange(_SHIFT_SPACING // 2, length - SHIFT_STEPS, max(_SHIFT_SPACING, length // _SHIFTS))
    shifted, added = starts[:, None] + np.arange(SHIFT_STEPS), np.zeros((length, len(usual)))
    for height in _SHIFT_HEIGHTS:
        added[shifted] = (-1.0) ** np.arange(len(starts))[:, None, None] * height * usual
        features = np.concatenate([history.features_with(added, rows)[shifted] for rows in chosen])
        shares = graph.run({"features": features.reshape(-1, len(usual) * RESIDUALS)})[1].reshape(features.shape[:3])
        fair = ~np.isnan(features[..., TO_BASELINE]).any(axis=1)
        caught, tried = (fair & (shares > hrl).any(axis=1)).sum(axis=0), np.maximum(fair.sum(axis=0), 1)
        smallest = np.minimum(smallest, np.where(caught >= SHIFTS_CAUGHT * tried, height * usual, np.inf))
        if np.isfinite(smallest).all():
            break
    return [float(f"{change:.2g}") if np.isfinite(change) else None for change in smallest]


def _stretches(usable: Bools, steps: int, random: np.random.Generator) -> Iterator[slice]:
    """Random stretches of one length, around rows in which a sensor is `usable`, of about `steps` in all."""
    length = min(len(usable), _STRETCH_STEPS)
    for middle in random.choice(np.flatnonzero(usable.any(axis=1)), -(-steps // length)):
        start = min(max(middle - length // 2, 0), len(usable) - length)
        yield slice(start, start + length)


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
    """A smooth sensor's forecasts see less than its baseline does, so the least height lies between their scales."""
    slow = float(scales[TO_BASELINE])
    between = np.sqrt(min(scales[0], slow) * slow)
    return _log_uniform(_SIZES[0] * between, _SIZES[1] * slow, random) * int(random.choice([-1, 1]))


def _seen(form: Floats, longest: int) -> Bools:
    """Rows that end three visible ones. A change that outlasts `longest` steps has become the baseline."""
    visible = np.concatenate([[False, False], np.abs(form) > _VISIBLE])
    seen: Bools = visible[2:] & visible[1:-1] & visible[:-2]
    seen[longest:] = False
    return seen


def _log_uniform(low: float, high: float, random: np.random.Generator) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))
