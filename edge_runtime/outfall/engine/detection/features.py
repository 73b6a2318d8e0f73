"""How far each sensor is from what was expected of it, in units of how far it usually is."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats
from outfall.engine.detection.spec import FeatureSpec
from outfall.engine.detection.trailing import Trail


class FeatureState(Struct):
    recent: Floats  # the values that the lags reach back to
    sizes: Floats  # of the last two steps' residuals
    baseline: Trail
    background: Trail
    scale: Trail

    @classmethod
    def cold(cls, spec: FeatureSpec) -> "FeatureState":
        unknown = np.full(len(spec.scales), np.nan)
        return cls(
            np.tile(unknown, (spec.lags.max(), 1)),
            np.zeros((2, *spec.scales.shape)),
            Trail.filled(spec.baseline, unknown),
            Trail.filled(spec.background, unknown),
            Trail.filled(spec.scale, spec.scales),
        )


def taps(spec: FeatureSpec, state: FeatureState, first: int, values: Floats) -> tuple[Floats, Floats]:
    """Step × sensor × tap, and the baseline that they are measured from."""
    baseline = state.baseline.follow(spec.baseline, first, values)
    background = state.background.follow(spec.background, first, np.broadcast_to(baseline, values.shape))
    joined = np.concatenate([state.recent, values])
    state.recent = joined[len(values) :]
    found = np.empty((*values.shape, len(spec.lags) + 1))
    found[..., :-1] = joined[np.arange(len(state.recent), len(joined))[:, None] - spec.lags].transpose(0, 2, 1)
    found[..., -1] = background
    found -= baseline[..., None]
    past = found[..., 1:]
    past[np.isnan(past)] = 0
    return found, baseline


def residuals(spec: FeatureSpec, state: FeatureState, found: Floats) -> Floats:
    """Step × sensor × residual: the smallest of three steps in a row, so that no spike gets through."""
    raw = np.matmul(found.transpose(1, 0, 2), spec.filters).transpose(1, 0, 2)
    sizes = np.concatenate([state.sizes, np.abs(raw)])
    state.sizes = sizes[-2:]
    lasting: Floats = np.copysign(np.minimum(np.minimum(sizes[2:], sizes[1:-1]), sizes[:-2]), raw)
    return lasting


def scales(spec: FeatureSpec, state: FeatureState, first: int, lasting: Floats) -> Floats:
    found: Floats = np.fmax(state.scale.follow(spec.scale, first, np.abs(lasting)), spec.floors)
    return found
