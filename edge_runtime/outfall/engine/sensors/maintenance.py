"""Maintenance and wet weather: the times that are set apart, each with its settling time."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Block, Bools, Floats, Ints, Mark
from outfall.engine.delays import LONG_AGO, runs, streak
from outfall.site import Site, Trigger

_SPANS = 2000  # remembered for late readings: a backwash every hour for over two months

Span = tuple[int, int]  # (start, end]


class MaintenanceState(Struct):
    since_marked: Ints  # for each tag: since `outfall maintain` last covered it
    since_fired: list[int]  # for each [maintenance] table
    marked_spans: dict[int, list[Span]]  # by column
    fired_spans: list[list[Span]]
    since_wet: int = LONG_AGO


class Maintenance:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._settle = np.array([site.settle(tag.settle) for tag in site.tags.values()])
        self._tables = [(table, site.columns(site.paused_by(table))) for table in site.maintenance.values()]
        self._columns = {name: column for column, name in enumerate(site.tags)}

    def fresh_state(self) -> MaintenanceState:
        tables = self._tables
        return MaintenanceState(
            np.full(len(self._settle), LONG_AGO), [LONG_AGO] * len(tables), {}, [[] for _ in tables]
        )

    def paused(self, state: MaintenanceState, block: Block, values: Floats) -> Bools:
        since_marked = streak(block.marks != Mark.MAINTENANCE, state.since_marked, block.scan)
        state.since_marked = since_marked[-1].copy()
        paused: Bools = since_marked < self._settle + block.scan
        for column in np.flatnonzero(paused.any(axis=0)).tolist():
            _remember(state.marked_spans.setdefault(column, []), block, paused[:, column])
        for index, (table, columns) in enumerate(self._tables):
            holds, state.since_fired[index] = self._holds(table, values, state.since_fired[index], block.scan)
            paused[:, columns] |= holds[:, None]
            _remember(state.fired_spans[index], block, holds)
        return paused

    def late_paused(self, state: MaintenanceState, block: Block) -> Bools:
        """Which of the block's late readings were taken during maintenance. A trigger may have come late with them."""
        late = block.late_readings
        paused = np.zeros(len(late), bool)
        for column, spans in state.marked_spans.items():
            paused |= (late["column"] == column) & _within(late["time"], spans)
        for (table, columns), spans in zip(self._tables, state.fired_spans, strict=True):
            trigger = np.sort(late[late["column"] == self._columns[table.when]], order="time")
            if len(trigger):
                self._revise(spans, table, trigger["time"], trigger["value"], block.start)
            paused |= np.isin(late["column"], columns) & _within(late["time"], spans)
        return paused

    def is_triggered(self, values: Floats) -> bool:
        return any(fires(table, values[:, self._columns[table.when]]).any() for table, _ in self._tables)

    def wet(self, state: MaintenanceState, values: Floats, scan: int) -> Bools:
        assert self._site.wet_weather
        wet, state.since_wet = self._holds(self._site.wet_weather, values, state.since_wet, scan)
        return wet

    def _holds(self, trigger: Trigger, values: Floats, since_before: int, scan: int) -> tuple[Bools, int]:
        since = streak(~fires(trigger, values[:, self._columns[trigger.when]]), since_before, scan)
        return since < self._site.settle(trigger.settle) + scan, int(since[-1])

    def _revise(self, spans: list[Span], trigger: Trigger, times: Ints, values: Floats, now: int) -> None:
        """A trigger's own readings replace what was assumed while its last value was held."""
        settle, first, last = self._site.settle(trigger.settle), int(times[0]), int(times[-1])
        ends = np.append(times[1:], min(now, last + self._site.oldest_current))
        told = [(int(times[a]) - 1, int(ends[b - 1]) + settle) for a, b in runs(fires(trigger, values))]
        kept = [(start, min(end, first + settle) if start < first < end else end) for start, end in spans]
        spans[:] = sorted([*(span for span in kept if not first <= span[0] < last), *told])[-_SPANS:]


def fires(trigger: Trigger, values: Floats) -> Bools:
    above = 0 if trigger.above is None and trigger.below is None else trigger.above
    firing = np.zeros(len(values), bool)
    if above is not None:
        firing |= values > above
    if trigger.below is not None:
        firing |= values < trigger.below
    return firing


def _remember(spans: list[Span], block: Block, holds: Bools) -> None:
    for start, end in (block.start + runs(holds) * block.scan).tolist() if holds.any() else ():
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    del spans[:-_SPANS]


def _within(times: Ints, spans: list[Span]) -> Bools:
    starts, ends = np.sort(np.array(spans, np.int64).reshape(-1, 2), axis=0).T
    inside: Bools = starts.searchsorted(times) > ends.searchsorted(times)
    return inside
