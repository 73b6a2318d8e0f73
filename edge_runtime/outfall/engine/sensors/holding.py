"""Keeping a tag's last value for as long as it can be believed."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Block, Floats, Ints, Mark
from outfall.engine.delays import hold, streak
from outfall.site import Site


class Held(Struct):
    """Each tag's last good reading."""

    value: Floats
    age: Ints  # in steps
    mark: Ints  # what has come since: bad or out-of-range readings, or nothing

    @classmethod
    def nothing(cls, tags: int) -> "Held":
        return cls(np.full((1, tags), np.nan), np.zeros((1, tags), np.int64), np.zeros((1, tags), np.uint8))

    def through(self, block: Block) -> "Held":
        absent = np.isnan(block.values)
        age = streak(absent, self.age[-1])
        complaints = block.marks * ((block.marks == Mark.BAD) | (block.marks == Mark.OUT_OF_RANGE))
        since_word = streak(absent & (complaints == 0), len(block))
        mark = hold(complaints, since_word, self.mark[-1]).astype(np.uint8)
        return Held(hold(block.values, age, self.value[-1]), age, mark)

    def last(self) -> "Held":
        return Held(self.value[-1:].copy(), self.age[-1:].copy(), self.mark[-1:].copy())


class NewestSamples(Struct):
    """Each lab tag's most recently sampled result so far. Results come in any order."""

    by_tag: dict[str, tuple[int, float]] = {}

    def write_into(self, values: Floats, block: Block, site: Site, columns: dict[str, int]) -> None:
        for tag, (_, value) in self.by_tag.items():
            values[:, columns[tag]] = value
        updates: dict[str, dict[int, float]] = {}
        for lab in block.labs:
            result = lab.result
            low, high = site.tags[result.tag].bounds
            if low <= result.value <= high and result.sampled >= self.by_tag.get(result.tag, (result.sampled,))[0]:
                self.by_tag[result.tag] = result.sampled, result.value
                updates.setdefault(result.tag, {})[lab.row] = result.value
        for tag, by_row in updates.items():
            rows = list(by_row)
            values[rows[0] :, columns[tag]] = np.repeat(list(by_row.values()), np.diff([*rows, len(block)]))
