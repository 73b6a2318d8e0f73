"""What the page shows: each site's summary, and the chosen one's charts."""

import math
import time
from collections.abc import Iterator

from msgspec import Struct

from outfall.console.feed import Feed, Point, Trend
from outfall.protocol.messages import Alert, Estimate, Score, Status
from outfall.site import Limit
from outfall.times import SECOND, roughly, to_datetime

_SLACK_S = 3


class SiteSummary(Struct):
    name: str
    timezone: str
    replay: bool
    standing: str
    is_live: bool  # if not, all that is shown is only the last that was heard
    why: list[str]
    status: Status | None
    status_age: str | None
    units: dict[str, str]
    alerts: list[Alert]
    lists_every_alarm: bool


class Panel(Struct):
    """One trend chart."""

    name: str
    caption: str
    unit: str
    reading: list[float | None]  # the newest value, with its interval if it has one
    remark: str = ""
    is_old: bool = False
    line: str = ""  # the label of `points`
    points: list[Point] = []
    dots: str = ""  # the label of `measured`
    measured: list[tuple[int, float | None]] = []
    levels: dict[str, float] = {}
    chances: dict[str, float] = {}


def summary_of(feed: Feed) -> SiteSummary:
    view, age = feed.view, feed.view.age_s
    standing, why = _standing(feed)
    return SiteSummary(
        name=feed.site.name,
        timezone=feed.site.timezone,
        replay=feed.replay,
        standing=standing,
        is_live=view.is_live,
        why=why,
        status=view.status,
        status_age=None if age is None else roughly(round(age) * SECOND),
        units={name: tag.unit for name, tag in feed.site.tags.items()},
        alerts=view.alarms,
        lists_every_alarm=view.unlisted_alarms == 0 and not view.unreadable,
    )


def panels_of(feed: Feed) -> Iterator[Panel]:
    site = feed.site
    for name, prediction in site.predictions.items():
        ahead = f", {roughly(prediction.horizon)} ahead" if prediction.horizon else ""
        panel = _measured(feed, name, f"Prediction of {prediction.target}{ahead}", prediction.target)
        yield _with_trend(panel, "Predicted", feed.predictions.get(name), site.step)
    for name in site.detectors:
        yield _with_trend(Panel(name, "Event score", "", [None]), "Score", feed.detections.get(name), site.step)
    for tag in dict.fromkeys(limit.of for limit in site.limits.values() if limit.of not in site.predictions):
        yield _measured(feed, tag, "Measured", tag)


def _standing(feed: Feed) -> tuple[str, list[str]]:
    """The banner's word, and the reasons for it."""
    view = feed.view
    match standing := view.standing:
        case "no link":
            return standing, [feed.link_error]
        case "no status":
            return standing, ["The broker has no status from this device. Is it running, under this site name?"]
        case "offline":
            return standing, ["The device has stopped or has lost the broker."]
        case "silent" if (age := view.age_s) is not None:
            return "old data", [f"The device's last status is {roughly(round(age) * SECOND)} old."]
        case "silent":
            return "old data", ["The age of the broker's stored status cannot be told; waiting for the next one."]
    gaps = [f"An alert cannot be shown: {topic}" for topic in sorted(view.unreadable)[:5]]
    if (unlisted := view.unlisted_alarms) is None:
        gaps.append("The list of alarms is unconfirmed until the device's Outfall is upgraded.")
    elif unlisted:
        gaps.append(f"{unlisted} more alarms, of lower priority, are not listed.")
    problems = [*(view.status.problems if view.status else ()), *gaps]
    if standing == "blind":
        return standing, ["The device is running but cannot see the plant.", *problems]
    return "degraded" if gaps else standing, problems


def _measured(feed: Feed, name: str, caption: str, tag: str) -> Panel:
    site, measured = feed.site, sorted(feed.measured[tag].items())
    trend = feed.predictions.get(name)
    now = trend.points[-1][0] if trend else measured[-1][0] if measured else round(time.time() * SECOND)
    levels: dict[str, float] = {}
    for limit_name, limit in site.limits.items():
        if limit.of in (name, tag) and not limit.load:
            bounds = zip(("min", "max"), limit.bounds(to_datetime(now, site.zone).date()), strict=True)
            levels |= {_label(limit_name, limit, word, bound): bound for word, bound in bounds if math.isfinite(bound)}
    reading, dots = [measured[-1][1] if measured else None], "Lab" if site.tags[tag].is_lab else "Probe"
    return Panel(name, caption, site.tags[tag].unit, reading, dots=dots, measured=measured, levels=levels)


def _label(name: str, limit: Limit, word: str, bound: float) -> str:
    return f"{name}: {word} {bound:g}" + (f" as a {limit.over}'s mean" if limit.over else "")


def _with_trend(panel: Panel, label: str, trend: Trend | None, step: int) -> Panel:
    panel.line = label
    if trend is None:
        panel.reading, panel.remark = [None], "Nothing has been published since the console started."
        return panel
    panel.reading, panel.points = list(trend.points[-1][1:]), list(_with_gaps(trend, step))
    match trend.last:
        case Estimate(degraded=degraded, reason=reason, chances=chances, value=value):
            state = "Unknown" if value is None else "Degraded" if degraded else ""
            panel.remark, panel.chances = ": ".join(filter(None, (state, reason))), chances
        case Score(hrl=hrl, score=score):
            panel.remark, panel.levels = "Unknown" if score is None else "", {f"HRL {hrl:.3g}": hrl}
    if (age := time.monotonic() - trend.heard) > 2 * step / SECOND + _SLACK_S:
        panel.is_old, panel.remark = True, f"Old: nothing new for {roughly(round(age) * SECOND)}."
    return panel


def _with_gaps(trend: Trend, step: int) -> Iterator[Point]:
    """A line must not be drawn across steps that never came."""
    last = trend.points[0][0]
    for point in trend.points:
        if point[0] - last > max(3 * step, 3 * SECOND):
            yield last + step, *[None] * (len(point) - 1)
        yield point
        last = point[0]
