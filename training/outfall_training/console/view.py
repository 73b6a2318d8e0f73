"""What the page shows. Whether a site can be believed is decided here, not in the browser."""

import math
import time
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from outfall.protocol.messages import Alert, Estimate, Score, Status
from outfall.site import Limit
from outfall.times import SECOND, roughly, to_datetime
from outfall_training.console.feed import Feed, Point, Trend

_LONGEST_HEARTBEAT_S = 60
_SLACK_S = 3

Standing = Literal["no link", "no status", "offline", "old data", "blind", "degraded", "ok"]


class Plant(Struct):
    name: str
    timezone: str
    replay: bool
    standing: Standing
    is_live: bool  # if not, all that is shown is only the last that was heard
    why: list[str]
    status: Status | None
    status_age: str | None
    units: dict[str, str]
    alerts: list[Alert]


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


def plant_of(feed: Feed) -> Plant:
    age = None if feed.status_sent is None else max(time.monotonic() - feed.status_sent, 0)
    standing, why = _standing(feed, age)
    return Plant(
        name=feed.site.name,
        timezone=feed.site.timezone,
        replay=feed.replay,
        standing=standing,
        is_live=standing in ("blind", "degraded", "ok"),
        why=why,
        status=feed.status,
        status_age=None if age is None else roughly(round(age) * SECOND),
        units={name: tag.unit for name, tag in feed.site.tags.items()},
        alerts=list(feed.alerts.values()),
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


def _standing(feed: Feed, age: float | None) -> tuple[Standing, list[str]]:
    status = feed.status
    if feed.link_error:
        return "no link", [feed.link_error]
    if status is None:
        return "no status", ["The broker has no status from this device. Is it running, under this site name?"]
    if status.state == "offline":
        return "offline", ["The device has stopped or has lost the broker."]
    if age is None:
        return "old data", ["The age of the broker's stored status cannot be told; waiting for the next one."]
    if age > 2 * min(status.heartbeat_s or math.inf, _LONGEST_HEARTBEAT_S) + _SLACK_S:
        return "old data", [f"The device's last status is {roughly(round(age) * SECOND)} old."]
    problems = status.problems + [f"An alert cannot be shown: {topic}" for topic in sorted(feed.unreadable)[:5]]
    if status.health == "blind":
        return "blind", ["The device is running but cannot see the plant.", *problems]
    return "degraded" if feed.unreadable else status.health, problems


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
