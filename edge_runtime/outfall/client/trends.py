"""Making one line of a trend's pages."""

from itertools import pairwise, zip_longest
from statistics import median_low

from outfall.protocol.queries import Trend
from outfall.site import Site

_MISSED_READINGS = 3  # in a row make a gap, for a tag with no stale_after
Point = tuple[int, float | None, float | None, float | None, float | None]  # as a Trend's lists


def join_pages(site: Site, series: str, pages: list[Trend], bucket: int) -> Trend:
    """The line is broken where the device knew of no value, and where a source was silent for longer than it may be."""
    points: list[Point] = [
        point for page in pages for point in zip_longest(page.times, page.values, page.low, page.high, page.hrl)
    ]
    filled = {-(-time // bucket) for time, value, *_ in points if value is not None}
    # A late reading, on a later page, may have filled what was empty.
    points = [point for point in points if point[1] is not None or -(-point[0] // bucket) not in filled]
    points += [(time, None, None, None, None) for time in _silences(site, series, sorted(filled), bucket)]
    line: list[Point] = []
    for point in sorted(set(points), key=lambda point: point[0]):
        if point[1] is not None or (line and line[-1][1] is not None):
            line.append(point)
    trend = Trend(series, *map(list, zip(*line, strict=True)))
    if not series.startswith("predictions/"):
        trend.low, trend.high = [], []
    if not series.startswith("detections/"):
        trend.hrl = []
    return trend


def _silences(site: Site, series: str, filled: list[int], bucket: int) -> list[int]:
    """A time in each. `filled` has the numbers of the buckets with a value."""
    group, _, name = series.partition("/")
    tag = site.tags.get(name) if group == "tags" else None
    if len(filled) < 2:
        return []
    empty = {before: (after - before - 1) * bucket for before, after in pairwise(filled)}
    interval = median_low(empty.values()) + site.scan
    patience = (tag.stale_after or _MISSED_READINGS * interval) if tag else site.step
    return [before * bucket + 1 for before, silence in empty.items() if silence >= patience]
