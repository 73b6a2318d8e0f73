"""Asking a device for all that the month's report tells."""

from datetime import date, datetime, time, timedelta

import numpy as np
from msgspec import Struct

from outfall.client import past
from outfall.client.session import Session
from outfall.engine.blocks import Floats
from outfall.engine.prediction.targets import PredictionTarget
from outfall.errors import OutfallError
from outfall.protocol.messages import PermitFigure
from outfall.protocol.queries import Coverage, Result, Trend
from outfall.site import Site
from outfall.times import DAY, from_datetime, parse_time

_LONGEST_WINDOW = 366 * DAY
_MOST_COMPARED = 200  # measurements of one prediction; each takes a query


class MonthRecord(Struct, frozen=True):
    site: Site
    start: int
    end: int
    coverage: Coverage
    permits: list[PermitFigure]  # of every window that the month is part of
    alerts: list[past.Occurrence]  # that stood in it
    limit_alerts: list[past.Occurrence]  # that stood in it or since, as its lab results may have come later
    results: list[Result]
    trends: dict[str, Trend]
    compared: dict[str, Floats]  # by prediction, a row for each measurement: time, measured, predicted, low and high

    @property
    def until(self) -> int:
        """The month's end, or the device's time if that is sooner."""
        return min(self.end, self.coverage.now)

    @property
    def closed_windows(self) -> list[PermitFigure]:
        return [figure for figure in self.permits if figure.final and parse_time(figure.end) <= self.end]


def fetch_month(session: Session, month: date) -> MonthRecord:
    site, following = session.site, (month + timedelta(31)).replace(day=1)
    start, end = (from_datetime(datetime.combine(day, time(), site.zone)) for day in (month, following))
    coverage = past.coverage(session, start, end)
    if coverage.now <= start:
        raise OutfallError(f"{month:%Y-%m} has not begun at {site.name}, where it is {site.local(coverage.now)}")
    figures = past.permits(session, start, end + _LONGEST_WINDOW, running=True)
    # A sample with only a date stands at that day's start.
    results = past.results_with_formulas(session, start - 1, end - 1)
    watched = [site.tags_of(limit)[0] for limit in site.limits.values()]
    watched += [prediction.target for prediction in site.predictions.values()]
    series = [*(f"tags/{tag}" for tag in watched), *(f"predictions/{name}" for name in site.predictions)]
    trends = past.trends(session, series, start - 1, end - 1)
    return MonthRecord(
        site,
        start,
        end,
        coverage,
        [figure for figure in figures if _belongs(site, figure, end, coverage.now)],
        past.alerts(session, start, end),
        past.alerts(session, start, kind="limit"),
        results,
        trends,
        {name: _compare(session, name, results, trends[f"predictions/{name}"]) for name in site.predictions},
    )


def _belongs(site: Site, figure: PermitFigure, end: int, now: int) -> bool:
    if figure.limit in site.limits and site.limits[figure.limit].rolling:
        return parse_time(figure.end) <= end if figure.final else now <= end
    return parse_time(figure.start) < end


def _compare(session: Session, name: str, results: list[Result], trend: Trend) -> Floats:
    """With each lab result, or with an analyser at evenly spaced steps. A trend alone would give only the extremes."""
    site, target, rows = session.site, PredictionTarget(session.site, name), []

    def in_step(series: str, step: int) -> Trend:
        span = (step - 1) * site.step, step * site.step
        return past.trends(session, [series], *span, buckets=site.step // site.scan)[series]

    if not trend.times:
        measurements = []
    elif target.tag.is_lab:
        low, high = target.tag.bounds
        own = [one for one in results if one.tag == target.name and low <= one.value <= high]
        measurements = [(one.sampled, one.value) for one in own[:: -(-len(own) // _MOST_COMPARED) or 1]]
    else:
        steps = np.linspace(trend.times[0], trend.times[-1], _MOST_COMPARED).astype(np.int64) // site.step
        measurements = [
            (step * site.step, float(np.mean(values)))
            for step in np.unique(steps + target.horizon).tolist()
            if (values := [one for one in in_step(f"tags/{target.name}", step).values if one is not None])
        ]
    for moment, value in measurements:
        said = in_step(trend.series, target.predicted_at(moment))
        rows.append((moment, value, *((said.values[0], said.low[0], said.high[0]) if said.times else [None] * 3)))
    return np.array(rows, float).reshape(-1, 5)
