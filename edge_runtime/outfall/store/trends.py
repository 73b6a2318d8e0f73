"""Trends and coverage, from a few of the journal's entries at a time."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Block, Bools, Floats, Ints, Mark, step_of
from outfall.engine.delays import runs
from outfall.protocol.queries import Coverage, ShowTrends, Trend
from outfall.site import Site
from outfall.store.journal import Entry

_FAILED = np.zeros(max(Mark) + 1, bool)  # by mark: a reading came, and was no value
_FAILED[[Mark.BAD, Mark.OUT_OF_RANGE, Mark.OVER_RANGE, Mark.UNDER_RANGE]] = True


def trend_points(site: Site, query: ShowTrends, entries: list[Entry]) -> dict[str, Floats]:
    """By series, in order of time: a row for each point that is kept, with its time, its value and the rest."""
    found: dict[str, list[Floats]] = {name: [] for name in query.series}
    for entry in entries:
        for name, points in _points(site, entry, found.keys()):
            found[name].append(points)
    return {name: _thinned(np.concatenate(parts), query) for name, parts in found.items() if parts}


def as_trend(series: str, points: Floats) -> Trend:
    """NaN is sent as null."""
    trend = Trend(series, points[:, 0].astype(np.int64).tolist(), points[:, 1].tolist())
    if series.startswith("predictions/"):
        trend.low, trend.high = points[:, 2:].T.tolist()
    elif series.startswith("detections/"):
        trend.hrl = points[:, 2].tolist()
    return trend


def coverage_of(site: Site, entries: list[Entry], start: int, end: int) -> Coverage:
    recorded, usable = list[tuple[int, int]](), np.zeros(len(site.tags), np.int64)
    for entry in entries:
        block, published = entry.block, entry.published
        lasted = np.maximum(np.minimum(block.times, end) - np.maximum(block.times - block.scan, start), 0)
        places = entry.columns.places_in(site)
        usable[[now for now, _ in places.values()]] += (lasted @ published.usable)[list(places)]
        heard = (lasted > 0) & ~np.isin(block.times // block.scan, block.breaks)
        recorded += map(tuple, (block.start + runs(heard) * block.scan).clip(start, end).tolist())
    return Coverage(
        recorded, {name: int(time) for name, time in zip(site.tags, usable, strict=True) if not site.is_lab(name)}
    )


def extreme_rows(values: Floats, starts: Ints) -> Ints:
    """Min-max decimation: the lowest and highest row of each group. One with no number keeps a NaN, and so its gap."""
    counts, chosen = np.diff(starts, append=len(values)), []
    for extreme in np.fmin, np.fmax:
        extremes = np.repeat(extreme.reduceat(values, starts), counts)
        hits = np.flatnonzero((values == extremes) | np.isnan(extremes))
        chosen.append(hits[np.searchsorted(hits, starts)])
    chosen_rows = np.zeros(len(values), bool)
    chosen_rows[np.concatenate(chosen)] = True
    return np.flatnonzero(chosen_rows)


def _points(site: Site, entry: Entry, wanted: Iterable[str]) -> Iterator[tuple[str, Floats]]:
    """In today's units. A NaN is a moment that is known to have had no value."""
    published, columns = entry.published, entry.columns
    block, places = columns.rearrange(entry.block, site), {name: place for place, name in enumerate(site.tags)}
    held = None if published.held is None else columns.rearrange(replace(entry.block, values=published.held), site)
    values, is_point = _read_values(site, block, held)
    times, late = block.times.astype(float), block.late_readings
    for series in wanted:
        group, _, name = series.partition("/")
        if group == "tags":
            column = places[name]
            yield series, np.column_stack((times, values[:, column]))[is_point[:, column]]
            if len(late) and len(own := late[late["column"] == column]):
                yield series, np.column_stack((own["time"], np.where(_FAILED[own["mark"]], np.nan, own["value"])))
        elif group == "detections" and series in published.series:
            yield series, published.series[series]
        elif series in published.series:
            ways = (way for _, way in columns.places_in(site).values() if way.tag == site.predictions[name].target)
            for way in ways:
                points = published.series[series]
                yield series, np.column_stack((points[:, 0], points[:, 1:] * way.factor + way.offset))


def _read_values(site: Site, block: Block, held: Block | None) -> tuple[Floats, Bools]:
    """Each scan's value, and whether it is a point. Only a tag that reports on change says something by silence."""
    on_change = np.array([tag.on_change for tag in site.tags.values()])
    values = np.where((block.marks == Mark.CARRIED) & ~on_change, np.nan, block.values)
    if held is not None:
        values = np.where(on_change & np.isnan(values), held.values, values)
    return values, ~np.isnan(values) | _FAILED[block.marks] | (on_change & (held is not None))


def _thinned(points: Floats, query: ShowTrends) -> Floats:
    points = points[(points[:, 0] > query.start) & (points[:, 0] <= query.end)]
    if not len(points):
        return points
    points = points[np.argsort(points[:, 0], kind="stable")]
    starts = np.flatnonzero(np.diff(step_of(points[:, 0].astype(np.int64), query.bucket), prepend=-1))
    rows = extreme_rows(points[:, 1], starts)
    kept, groups = points[rows], starts.searchsorted(rows, "right") - 1
    if points.shape[1] == 4:  # with an interval
        kept[:, 2] = np.fmin.reduceat(points[:, 2], starts)[groups]
        kept[:, 3] = np.fmax.reduceat(points[:, 3], starts)[groups]
    return kept
