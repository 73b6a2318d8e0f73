"""How far each sensor is from what was expected of it, in units of how far it usually is."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats
from outfall.engine.detection.rhythm import Rhythm
from outfall.engine.detection.spec import FORECASTS, RESIDUALS, TO_BASELINE, FeatureSpec
from outfall.engine.detection.trailing import Trail


class Features(Struct):
    """Values pass through `without_rhythm`, `residuals` and `scales`, each of which carries its own state."""

    rhythm: Rhythm | None
    recent: Floats  # the values that the lags reach back to
    sizes: Floats  # of the last two steps' residuals
    baseline: Trail
    background: Trail
    scale: Trail

    @classmethod
    def cold(cls, spec: FeatureSpec) -> "Features":
        unknown = np.full(len(spec.scales), np.nan)
        return cls(
            None if spec.rhythm is None else Rhythm.starting_with(spec.rhythm),
            np.tile(unknown, (spec.lags.max(), 1)),
            np.full((2, *spec.scales.shape), np.nan),
            Trail.filled(spec.baseline, unknown),
            Trail.filled(spec.background, unknown),
            Trail.filled(spec.scale, spec.scales),
        )

    def without_rhythm(self, first: int, values: Floats) -> Floats:
        return values if self.rhythm is None else values - self.rhythm.follow(first, values)

    def residuals(self, spec: FeatureSpec, first: int, values: Floats) -> Floats:
        """Step × sensor × residual. Each is the smallest of three steps in a row, so that no spike gets through."""
        baseline = self.baseline.follow(spec.baseline, first, values)
        offsets = values - baseline
        rows = baseline if len(baseline) == len(values) else baseline.repeat(len(values), axis=0)
        background = self.background.follow(spec.background, first, rows)
        past = self.lagged(spec, values) - baseline[:, None]

        raw = np.empty((*values.shape, RESIDUALS))
        raw[..., :FORECASTS] = offsets[..., None] - (past.transpose(2, 0, 1) @ spec.filters).transpose(1, 0, 2)
        raw[..., TO_BASELINE] = offsets
        # Water that goes back to how it was yesterday is outside neither level.
        raw[..., -1] = values - np.fmax(np.fmin(baseline, background), np.fmin(values, np.fmax(baseline, background)))

        sizes = np.concatenate([self.sizes, np.abs(raw)])
        self.sizes = sizes[-2:]
        lasting: Floats = np.copysign(np.minimum(np.minimum(sizes[2:], sizes[1:-1]), sizes[:-2]), raw)
        return lasting

    def lagged(self, spec: FeatureSpec, values: Floats) -> Floats:
        """Step × lag × sensor."""
        joined = np.concatenate([self.recent, values])
        self.recent = joined[len(values) :]
        return joined.take(np.arange(len(self.recent), len(joined))[:, None] - spec.lags, axis=0)

    def scales(self, spec: FeatureSpec, first: int, residuals: Floats) -> Floats:
        found: Floats = np.maximum(self.scale.follow(spec.scale, first, np.abs(residuals), spec.scales), spec.floors)
        return found

    def forget(self, sensors: list[int]) -> None:
        """A probe that has been cleaned, calibrated or replaced reads differently, though the water is the same."""
        self.recent[:, sensors] = np.nan
        self.baseline.forget(sensors)
        self.background.forget(sensors)
