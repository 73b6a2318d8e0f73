"""From settings to the learners' features, in numpy and in ONNX. Both work in 32 bits, so trees split alike."""

from typing import Self

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Floats, Ints
from outfall_training.export import GraphBuilder
from outfall_training.study.trials import Column


class Encoder(Struct, frozen=True):
    """A feature is a number, or whether an input has one level. A missing number counts as the mean."""

    sources: Ints  # each feature's input
    levels: Floats  # NaN for a number
    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, inputs: list[Column], settings: Floats) -> Self:
        pairs = [
            (source, level)
            for source, column in enumerate(inputs)
            for level in (range(len(column.levels)) if column.levels else [np.nan])
        ]
        sources, levels = map(np.array, zip(*pairs, strict=True))
        raw = np.ma.masked_invalid(_expand(settings, sources, levels).astype(float))
        spread = raw.std(axis=0).filled(0)
        # A rare level is not stretched, and an input that did not vary here has no effect.
        scale = np.where(np.ma.ptp(raw, axis=0).filled(0) > 0, np.where(np.isnan(levels), spread, 0.5), np.inf)
        return cls(sources, levels.astype(float), raw.mean(axis=0).filled(0).astype("f"), scale.astype("f"))

    def __call__(self, settings: Floats) -> Floats:
        raw = _expand(settings, self.sources, self.levels)
        features: Floats = (np.where(np.isnan(raw), self.centre, raw) - self.centre) / self.scale
        return features

    def export(self, builder: GraphBuilder, settings: str) -> str:
        op = builder.op
        picked = op("Gather", settings, self.sources, axis=1)
        has_level = op("Where", op("Equal", picked, self.levels), 1.0, 0.0)
        raw = op("Where", op("IsNaN", self.levels), picked, has_level)
        return op("Div", op("Sub", op("Where", op("IsNaN", raw), self.centre, raw), self.centre), self.scale)


def _expand(settings: Floats, sources: Ints, levels: Floats) -> Floats:
    picked = settings[:, sources]
    return np.where(np.isnan(levels), picked, picked == levels).astype(np.float32)
