"""Trend charts: the device's record, carried on by what has been published since it was asked."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest

from msgspec import Struct

from outfall.client import past
from outfall.console.feed import Feed, Point
from outfall.console.permits import bounds_of, rule_of, series_of
from outfall.console.record import BUCKETS, NoRecordError, Record
from outfall.console.wording import amount, sentence
from outfall.protocol.messages import HEARTBEAT_S, Score
from outfall.protocol.queries import Trend
from outfall.site import Site
from outfall.times import SECOND

_FIRST_TAGS = 4  # are drawn at a site that has no prediction, detector or limit
_MISSED = 3  # steps or heartbeats, after which a line is broken


class Chart(Struct):
    series: str
    line: list[Point] = []
    probe: list[Point] = []  # what a prediction is of
    lab: list[Point] = []
    levels: list[tuple[str, float]] = []


class Charts(Struct):
    start: int
    end: int
    charts: list[Chart]
    lack: str  # why the device's record is not in them, or not all of it


def main_series(site: Site) -> list[str]:
    """What the site is run by: its predictions, its event scores, and the other things that have a limit."""
    modelled = [f"predictions/{name}" for name in site.predictions] + [f"detections/{name}" for name in site.detectors]
    limited = (series_of(site, limit) for limit in site.limits.values())
    return list(dict.fromkeys([*modelled, *limited])) or [f"tags/{name}" for name in site.tags][:_FIRST_TAGS]


def is_known(site: Site, series: str) -> bool:
    group, _, name = series.partition("/")
    names = {"tags": site.tags.keys(), "predictions": site.predictions.keys(), "detections": site.detectors.keys()}
    return group in names and name in names[group]


def charts_of(feed: Feed, record: Record, series: Sequence[str], start: int, end: int) -> Charts:
    site = feed.site
    targets = [f"tags/{one.target}" for name, one in site.predictions.items() if f"predictions/{name}" in series]
    trends, lack = record.trends(list(dict.fromkeys([*series, *targets])), start, end)
    if not lack:
        _recall_newest(feed, record, series)
    with feed.lock:
        charts = [_chart(feed, one, trends, start, end) for one in series]
    lack = lack and sentence(f"these show only what the console has heard, as {lack}")
    return Charts(start, end, charts, lack)


def _recall_newest(feed: Feed, record: Record, series: Sequence[str]) -> None:
    """Predictions and scores are not retained, so a console that starts between two steps has none.

    A thinned trend will not do, as its last point is a peak and need not be the newest.
    """
    now, span = feed.now, 2 * feed.site.step + feed.site.step_lateness
    if not (lacking := [one for one in series if not (one.startswith("tags/") or feed.points.get(one))]):
        return
    with suppress(NoRecordError):
        trends = record.ask(lambda session: past.trends(session, lacking, max(now - span, 0), now))
        with feed.lock:
            for one, trend in trends.items():
                if trend.times and not feed.points.get(one):
                    feed.add(one, _recorded(trend)[-1])


def _chart(feed: Feed, series: str, trends: dict[str, Trend], start: int, end: int) -> Chart:
    site, (group, _, name) = feed.site, series.partition("/")

    def points(of: str) -> list[Point]:
        return [point for point in _points(feed, of, trends.get(of), end - start) if start < point.time <= end]

    if group == "detections":
        return Chart(series, points(series), levels=list(_threshold(feed, series, trends.get(series), end)))
    tag = site.predictions[name].target if group == "predictions" else name
    chart = Chart(series, levels=list(_limits(site, {series, f"tags/{tag}"}, end)))
    if site.is_lab(tag):
        chart.lab = [point for point in points(f"tags/{tag}") if point.value is not None]
    elif group == "predictions":
        chart.probe = points(f"tags/{tag}")
    if group == "predictions":  # drawn at the time that it is about
        chart.line = [point._replace(time=point.time + site.predictions[name].horizon) for point in points(series)]
    elif not site.is_lab(tag):
        chart.line = points(series)
    return chart


def _points(feed: Feed, series: str, trend: Trend | None, span: int) -> Iterator[Point]:
    site, (group, _, name) = feed.site, series.partition("/")
    recorded = _recorded(trend) if trend else []
    yield from recorded
    if group == "tags" and site.is_lab(name):
        if trend is None:  # or one that has been withdrawn would stay
            yield from sorted(Point(time, entry.value) for (tag, time), entry in feed.results.items() if tag == name)
        return
    pace = max(site.step, span // BUCKETS, (HEARTBEAT_S if group == "tags" else 1) * SECOND)
    last = recorded[-1].time if recorded else None
    for point in feed.points.get(series, ()):
        if last is None or point.time > last:
            if last is not None and point.time - last > _MISSED * pace:
                yield Point(last + 1, None)
            yield point
            last = point.time


def _recorded(trend: Trend) -> list[Point]:
    return [Point(*row) for row in zip_longest(trend.times, trend.values, trend.low, trend.high)][: len(trend.times)]


def _threshold(feed: Feed, series: str, trend: Trend | None, end: int) -> Iterator[tuple[str, float]]:
    """As it was at the chart's end: another model has another."""
    known = [level for level in trend.hrl if level is not None] if trend else []
    if isinstance(score := feed.latest.get(series), Score) and (not known or end >= feed.now - feed.site.step):
        known.append(score.hrl)
    if known:
        yield f"alarms above {amount(known[-1])}", known[-1]


def _limits(site: Site, series: set[str], time: int) -> Iterator[tuple[str, float]]:
    """A load or a removal is in another unit than the chart."""
    for limit in site.limits.values():
        is_on_it = series_of(site, limit) in series or series == {f"tags/{site.tags_of(limit)[0]}"}
        if is_on_it and not (limit.load or limit.removal_from):
            rule = f" ({rule_of(limit)})" if limit.over or limit.rolling else ""
            yield from ((f"{word} {bound:g}{rule}", bound) for word, bound in bounds_of(site, limit, time).items())
