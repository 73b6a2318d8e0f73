"""Each limit's figure against its bounds, and what is left."""

from collections.abc import Iterator
from math import isfinite

from msgspec import Struct

from outfall.console.feed import Feed
from outfall.console.present import Value
from outfall.console.wording import amount, sentence
from outfall.protocol.messages import PermitFigure, Severity
from outfall.site import Limit, Site
from outfall.times import roughly, to_datetime


class Permit(Struct):
    name: str
    title: str
    description: str
    severity: Severity  # less than an alarm for an action level
    series: str
    rule: str  # what is held against the bounds
    remark: str
    value: float | None = None
    unit: str = ""
    min: float | None = None
    max: float | None = None
    breached: bool | None = None
    age_s: float | None = None  # of the newest value in it
    is_old: bool = False
    window: PermitFigure | None = None


def permits_of(feed: Feed, values: list[Value]) -> Iterator[Permit]:
    site, by_series = feed.site, {value.series: value for value in values}
    figures = {figure.limit: figure for figure in feed.status.permits} if feed.status else {}
    for name, limit in site.limits.items():
        series = series_of(site, limit)
        title = site.title(site.tags_of(limit)[0])
        permit = Permit(name, title, limit.description, limit.severity, series, rule_of(limit), "")
        if figure := figures.get(name):
            _fill_from_window(permit, figure, limit, by_series[series].unit)
            permit.age_s, permit.is_old = by_series[series].age_s, not feed.view.is_live
        elif limit.over or limit.rolling:
            permit.remark = "The device gives no figure for it" + "; upgrade its Outfall" * feed.is_old_device + "."
        elif limit.load or limit.removal_from or limit.alternative:
            permit.remark = "It has no running figure: the device judges each value, and raises an alarm."
        else:
            _fill_from_value(permit, by_series[series], bounds_of(site, limit, feed.now))
        yield permit


def series_of(site: Site, limit: Limit) -> str:
    return f"{'predictions' if limit.of in site.predictions else 'tags'}/{limit.of}"


def bounds_of(site: Site, limit: Limit, time: int) -> dict[str, float]:
    """Those of `min` and `max` that apply on that day."""
    bounds = zip(("min", "max"), limit.bounds(to_datetime(time, site.zone).date()), strict=True)
    return {word: bound for word, bound in bounds if isfinite(bound)}


def rule_of(limit: Limit) -> str:
    what = "removal" if limit.removal_from else "load" if limit.load else ""
    if not (limit.over or limit.rolling):
        return f"each {what or 'value'}"
    window = f"the {limit.over}" if limit.over else f"the last {roughly(limit.rolling or 0)}"
    if limit.allowed is not None:
        return f"each {what or 'sample'}, counted over {window}"
    statistic = "geometric mean" if limit.statistic == "geomean" else limit.statistic
    return " ".join(filter(None, (statistic, what, "over", window)))


def _fill_from_window(permit: Permit, figure: PermitFigure, limit: Limit, tag_unit: str) -> None:
    permit.window, permit.value, permit.breached = figure, figure.value, figure.breached
    permit.remark = sentence(figure.remark) if figure.remark else ""
    if limit.allowed is None:
        permit.unit, permit.min, permit.max = figure.unit, figure.min, figure.max
    else:  # the figure is a count, and the bounds are those of one sample
        unit = "%" if limit.removal_from else limit.load.unit if limit.load else tag_unit
        sides = ("above", figure.max), ("below", figure.min)
        permit.unit = " or ".join(f"{word} {amount(bound, unit)}" for word, bound in sides if bound is not None)
        permit.max = limit.allowed if isinstance(limit.allowed, int) else None


def _fill_from_value(permit: Permit, value: Value, bounds: dict[str, float]) -> None:
    permit.value, permit.unit, permit.age_s, permit.is_old = value.value, value.unit, value.age_s, value.is_old
    permit.min, permit.max = bounds.get("min"), bounds.get("max")
    permit.rule = {"prediction": "each prediction", "lab": "each lab result"}.get(value.kind, "each reading")
    if not bounds:
        permit.remark = "It does not apply today."
    elif value.value is None:
        permit.remark = "There is no value to hold against it."
    else:
        margins = {word: (bound - value.value) * (1 if word == "max" else -1) for word, bound in bounds.items()}
        word = min(margins, key=margins.__getitem__)
        permit.breached = margins[word] < 0
        side = "past" if permit.breached else "left to"
        permit.remark = f"{amount(abs(margins[word]), value.unit)} {side} the {word}imum."
