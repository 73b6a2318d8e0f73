"""What the plant made of a block. The journal keeps it beside the block, for trends and the month's report."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Block, Bools, Floats
from outfall.engine.plant import Plant, Progress


class Published(Struct, frozen=True, array_like=True):
    usable: Bools  # as the block's values: whether the tag had a value that passed the sensor checks
    held: Floats | None = None  # likewise, the checked values. Only if a tag reports on change, as a block lacks those
    series: dict[str, Floats] = {}  # a row for each step: time, value, low and high; or time, score and threshold

    @classmethod
    def of(cls, plant: Plant, progress: list[Progress]) -> "Published":
        parts, on_change = [], [tag.on_change for tag in plant.site.tags.values()]
        for done in (one for one in progress if not one.is_missed):
            values = done.scans.signals.values
            parts.append(cls(~np.isnan(values), np.where(on_change, values, np.nan) if any(on_change) else None))
            for step in done.steps:
                times, series = step.signals.times.astype(float), {}
                for name, one in step.estimates.items():
                    series[f"predictions/{name}"] = np.column_stack((times, one.value, one.low, one.high))
                for name in step.scores.keys() & plant.model.detectors.keys():  # the model may just have failed
                    hrl = np.full(len(times), plant.model.detectors[name].hrl)
                    series[f"detections/{name}"] = np.column_stack((times, step.scores[name], hrl))
                parts.append(cls(parts[-1].usable[:0], None, series))
        return cls.joined(parts)

    @classmethod
    def unknown(cls, block: Block) -> "Published":
        """For what an earlier release recorded: a tag counts as usable wherever it was read."""
        return cls(~np.isnan(block.values))

    @classmethod
    def joined(cls, parts: Sequence["Published"]) -> "Published":
        if len(parts) == 1:
            return parts[0]
        held, series = None, dict[str, list[Floats]]()
        if any(one.held is not None for one in parts):
            held = np.concatenate(
                [np.full(one.usable.shape, np.nan) if one.held is None else one.held for one in parts]
            )
        for one in parts:
            for name, rows in one.series.items():
                series.setdefault(name, []).append(rows)
        usable = np.concatenate([one.usable for one in parts])
        return cls(usable, held, {name: np.concatenate(rows) for name, rows in series.items()})

    def after(self, row: int) -> "Published":
        """Steps are all kept, since they may lag behind their scans."""
        return Published(self.usable[row:], None if self.held is None else self.held[row:], self.series)
