"""What the network learns from: for each sensor, weighted rows of events and of normal water."""

import numpy as np
from msgspec import Struct
from scipy.ndimage import maximum_filter1d

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.delays import streak
from outfall_training.detection.expectation import Expectation
from outfall_training.detection.labels import Labels
from outfall_training.detection.planting import plant_events

_EXCURSION = 10  # scales: a row this far out is not learnt as normal unless an operator says that it is
_ONSET_FADE = 0.7  # each further row of an event counts this much less towards raising it
_ROWS = 4000  # of each kind
# Weights, where all normal rows together have 1.
_PLANTED, _AFTERMATH, _LABELLED, _JUDGED = 0.05, 0.04, 0.1, 0.02
_FULL_WEIGHT_ROWS = 300  # fewer labelled rows than this weigh less in all


class Examples(Struct, frozen=True):
    features: Floats
    is_event: Bools
    weights: Floats  # a column for each score: raising an event, and keeping it

    @classmethod
    def join(cls, parts: list["Examples"]) -> "Examples":
        return cls(*map(np.concatenate, zip(*[(p.features, p.is_event, p.weights) for p in parts], strict=True)))


def gather_examples(history: Expectation, labels: Labels, random: np.random.Generator) -> list[Examples]:
    known = ~np.isnan(history.features).any(axis=2)
    reach = np.nan_to_num(np.abs(history.features).max(axis=2))
    suspect = maximum_filter1d((reach > _EXCURSION) | labels.in_event[:, None], 21, axis=0, origin=6)
    normal = known & ~suspect
    if not normal.any():
        normal = known
    planted = list(plant_events(history, normal, random))
    usable = np.concatenate([normal[p.rows] & ~np.isnan(p.features).any(axis=2) for p in planted])
    features, age, length, aftermath = (
        np.concatenate([getattr(p, field) for p in planted]) for field in ("features", "age", "length", "aftermath")
    )
    # A label does not say which sensors moved: those that moved most did.
    moved = known & (reach > np.maximum(2, reach.max(axis=1, keepdims=True) / 2))
    examples = []
    for sensor in range(known.shape[1]):
        made_up, real = features[:, sensor], history.features[:, sensor]
        in_planted, in_labelled = usable[:, sensor] & (age[:, sensor] > 0), moved[:, sensor] & labels.in_event
        judged = moved[:, sensor] & labels.judged_normal
        parts = [
            _draw(real, normal[:, sensor], False, 1, random, emphasis=1 + 2 * reach[:, sensor] ** 2),
            _draw(made_up, usable[:, sensor] & aftermath[:, sensor], False, _AFTERMATH, random),
            _draw(real, judged, False, _JUDGED * min(judged.sum() / _FULL_WEIGHT_ROWS, 1), random),
            _draw_events(made_up, in_planted, age[:, sensor], 1 / length[:, sensor], _PLANTED, random),
            _draw_events(
                real,
                in_labelled,
                streak(in_labelled, 0),
                np.ones(len(real)),
                _LABELLED * min(in_labelled.sum() / _FULL_WEIGHT_ROWS, 1),
                random,
            ),
        ]
        examples.append(Examples.join(parts))
    return examples


def _draw(
    features: Floats,
    chosen: Bools,
    is_event: bool,
    weight: float,
    random: np.random.Generator,
    emphasis: Floats | None = None,
) -> Examples:
    """`emphasis` spends the sample on the rows that matter; their weights undo the bias."""
    rows, weights = _sample(chosen, np.ones(len(chosen)) if emphasis is None else emphasis, random)
    return Examples(features[rows], np.full(len(rows), is_event), _shares(np.stack([weights, weights], 1), weight))


def _draw_events(
    features: Floats, chosen: Bools, age: Ints, worth: Floats, weight: float, random: np.random.Generator
) -> Examples:
    onset = worth * _ONSET_FADE ** np.minimum(age, 20)
    rows, weights = _sample(chosen, worth + 10 * onset, random)
    both = np.stack([onset[rows], worth[rows]], axis=1) * weights[:, None]
    return Examples(features[rows], np.ones(len(rows), bool), _shares(both, weight))


def _sample(chosen: Bools, emphasis: Floats, random: np.random.Generator) -> tuple[Ints, Floats]:
    """Rows, and how many rows each one stands for."""
    rows = np.flatnonzero(chosen)
    chances = np.minimum(emphasis[rows] * (_ROWS / (emphasis[rows].sum() or 1)), 1)
    kept = random.random(len(rows)) < chances
    return rows[kept], 1 / chances[kept]


def _shares(weights: Floats, total: float) -> Floats:
    shares: Floats = total * weights / np.maximum(weights.sum(axis=0), 1e-30)
    return shares
