"""What a stored column means, and where it belongs now: the site file may have changed since it was written."""

from collections.abc import Iterable
from math import nan
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import LATE_READING, Block
from outfall.engine.grid import GridState, OpenScan
from outfall.readings import Reading
from outfall.site import Site
from outfall.units import same_unit


class Columns(Struct, frozen=True, omit_defaults=True):
    tags: tuple[str, ...]
    units: tuple[str, ...]
    step: int = 0  # format 1 kept the length of a row here

    @classmethod
    def of(cls, site: Site) -> "Columns":
        return cls(tuple(site.tags), tuple(tag.unit for tag in site.tags.values()))

    def places_in(self, site: Site) -> dict[int, int]:
        """From each column that the site still has, in the same unit, to where it is now."""
        now = {name: column for column, name in enumerate(site.tags)}
        tags = enumerate(zip(self.tags, self.units, strict=True))
        return {then: now[tag] for then, (tag, unit) in tags if tag in now and is_same_unit(unit, site.tags[tag].unit)}

    def rearrange(self, block: Block, site: Site) -> Block:
        """As the site file is now."""
        places = self.places_in(site)
        kept = {self.tags[column] for column in places}
        labs = [lab for lab in block.labs if lab.result.tag in kept and site.is_lab(lab.result.tag)]
        if len(self.tags) == len(site.tags) == sum(then == now for then, now in places.items()):
            return replace(block, labs=labs)
        moved, then, now = (
            Block.empty(block.first, len(block), len(site.tags), block.scan),
            list(places),
            [*places.values()],
        )
        assert moved.counts is not None
        moved.values[:, now], moved.marks[:, now] = block.values[:, then], block.marks[:, then]
        moved.counts[:, now] = block.weights[:, then]
        return replace(moved, labs=labs, late=_moved_late(block.late, places), breaks=block.breaks)

    def upgrade(self, block: Block, late: Iterable[Reading]) -> Block:
        """A block of format 1, with the late readings that were stored beside it."""
        known = (one for one in late if one.tag in self.tags)
        rows = [(block.first, one.time or 0, one.value, self.tags.index(one.tag), 0) for one in known]
        return block if block.scan else replace(block, scan=self.step, late=np.array(rows, LATE_READING).tobytes())


def is_same_unit(stored: str, wanted: str) -> bool:
    """Naming a unit where there was none changes no value."""
    return not stored or not wanted or same_unit(stored, wanted)


def _moved_late(late: bytes | bytearray, places: dict[int, int]) -> bytes:
    readings = np.frombuffer(late, LATE_READING)
    readings = readings[np.isin(readings["column"], list(places))]
    readings["column"] = [places[column] for column in readings["column"].tolist()]
    return readings.tobytes()


def rearrange_grid(grid: GridState, places: dict[int, int], site: Site) -> GridState:
    sources = {now: then for then, now in places.items()}

    def listed(values: list[Any], default: object) -> list[Any]:
        return [values[sources[column]] if column in sources else default for column in range(len(site.tags))]

    def keyed(values: dict[int, Any]) -> dict[int, Any]:
        return {places[column]: value for column, value in values.items() if column in places}

    scans = {
        number: OpenScan(
            listed(one.sums, 0.0), listed(one.counts, 0), listed(one.marks, 0), listed(one.marked, 0),
            keyed(one.changes), keyed(one.carried), bytearray(_moved_late(one.late, places)), one.is_broken,
        )
        for number, one in grid.open.items()
    }  # fmt: skip
    changed = [places[column] for column in grid.changed if column in places]
    return GridState(grid.scan, grid.next_scan, listed(grid.newest, (0, nan)), scans, keyed(grid.held), changed)
