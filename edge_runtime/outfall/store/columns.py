"""What a stored column means, and where it belongs now: the site file may have changed since it was written."""

from collections.abc import Iterable
from math import nan
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import LATE_READING, Block, Revealed
from outfall.engine.grid import GridState, OpenScan
from outfall.readings import LabResult, Reading
from outfall.site import Site
from outfall.site.renames import Successor, successor

Places = dict[int, tuple[int, Successor]]  # from a stored column to its column and unit now
R = TypeVar("R", bound=LabResult)


class Columns(Struct, frozen=True, omit_defaults=True):
    tags: tuple[str, ...]
    units: tuple[str, ...]
    step: int = 0  # format 1 kept the length of a row here

    @classmethod
    def of(cls, site: Site) -> "Columns":
        return cls(tuple(site.tags), tuple(tag.unit for tag in site.tags.values()))

    def places_in(self, site: Site) -> Places:
        """For each column that the site still has. Of two that go to one tag, the one with its name counts."""
        now = {name: column for column, name in enumerate(site.tags)}
        sources: dict[str, tuple[int, Successor]] = {}
        for then, (tag, unit) in enumerate(zip(self.tags, self.units, strict=True)):
            if (found := successor(site.tags, tag, unit)) and (found.tag == tag or found.tag not in sources):
                sources[found.tag] = then, found
        return {then: (now[tag], found) for tag, (then, found) in sources.items()}

    def rearrange(self, block: Block, site: Site) -> Block:
        """As the site file is now."""
        places, units = self.places_in(site), dict(zip(self.tags, self.units, strict=True))
        results = ((lab.row, result_now(site, lab.result, units.get(lab.result.tag, ""))) for lab in block.labs)
        labs = [Revealed(row, result) for row, result in results if result]
        unmoved = sum(then == now and not way.converts for then, (now, way) in places.items())
        if len(self.tags) == len(site.tags) == unmoved:
            return replace(block, labs=labs)
        moved = Block.empty(block.first, len(block), len(site.tags), block.scan)
        then, now = list(places), [now for now, _ in places.values()]
        assert moved.counts is not None
        moved.values[:, now], moved.marks[:, now] = block.values[:, then], block.marks[:, then]
        moved.counts[:, now] = block.weights[:, then]
        for column, way in places.values():
            if way.converts:
                moved.values[:, column] = moved.values[:, column] * way.factor + way.offset
        return replace(moved, labs=labs, late=_moved_late(block.late, places), breaks=block.breaks)

    def upgrade(self, block: Block, late: Iterable[Reading]) -> Block:
        """A block of format 1, with the late readings that were stored beside it."""
        known = (one for one in late if one.tag in self.tags)
        rows = [(block.first, one.time or 0, one.value, self.tags.index(one.tag), 0) for one in known]
        return block if block.scan else replace(block, scan=self.step, late=np.array(rows, LATE_READING).tobytes())


def result_now(site: Site, result: R, unit: str) -> R | None:
    """A result that was stored in `unit`, under its tag's name and unit now. None if no lab tag takes it."""
    if (way := successor(site.tags, result.tag, unit)) is None or not site.is_lab(way.tag):
        return None
    return replace(result, tag=way.tag, value=way.convert(result.value))


def _moved_late(late: bytes | bytearray, places: Places) -> bytes:
    readings = np.frombuffer(late, LATE_READING)
    readings = readings[np.isin(readings["column"], list(places))]
    columns = readings["column"].copy()
    for then in np.unique(columns).tolist():
        own, (now, way) = columns == then, places[then]
        readings["column"][own], readings["value"][own] = now, readings["value"][own] * way.factor + way.offset
    return readings.tobytes()


def rearrange_grid(grid: GridState, places: Places, site: Site) -> GridState:
    def listed(values: list[Any], default: object) -> list[Any]:
        moved = {now: values[then] for then, (now, _) in places.items()}
        return [moved.get(column, default) for column in range(len(site.tags))]

    def converted(then: int, value: float, count: int = 1) -> float:
        """`value` is the sum of `count` readings."""
        return value * places[then][1].factor + count * places[then][1].offset if then in places else value

    def keyed(values: dict[int, float]) -> dict[int, float]:
        return {places[then][0]: converted(then, value) for then, value in values.items() if then in places}

    def scan(one: OpenScan) -> OpenScan:
        sums = [converted(then, total, one.counts[then]) for then, total in enumerate(one.sums)]
        changes = {
            places[then][0]: [(time, converted(then, value)) for time, value in values]
            for then, values in one.changes.items()
            if then in places
        }
        return OpenScan(
            listed(sums, 0.0), listed(one.counts, 0), listed(one.marks, 0), listed(one.marked, 0),
            changes, keyed(one.carried), bytearray(_moved_late(one.late, places)), one.is_broken,
        )  # fmt: skip

    newest = listed([(time, converted(then, value)) for then, (time, value) in enumerate(grid.newest)], (0, nan))
    scans = {number: scan(one) for number, one in grid.open.items()}
    changed = [places[then][0] for then in grid.changed if then in places]
    return GridState(grid.scan, grid.next_scan, newest, scans, keyed(grid.held), changed)
