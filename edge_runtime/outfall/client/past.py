"""A device's past. Each function asks for as many pages as it takes. Times are milliseconds, in (start, end]."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import UNSET, Struct
from msgspec.structs import replace

from outfall.client.session import Session
from outfall.client.trends import join_pages
from outfall.protocol.messages import Kind, PermitFigure, Severity
from outfall.protocol.queries import (
    END_OF_TIME,
    MOST_BUCKETS,
    MOST_TRENDS,
    Change,
    Coverage,
    Page,
    Query,
    Result,
    ShowAlerts,
    ShowCoverage,
    ShowPermits,
    ShowResults,
    ShowTrends,
    Trend,
)
from outfall.readings import LabResult, standing_results
from outfall.times import HOUR, parse_time, to_datetime

T = TypeVar("T")
_ACKNOWLEDGED = "acknowledged it"
_LONGEST_DAY = 25 * HOUR  # a formula pairs the results of one local day


class Occurrence(Struct, frozen=True):
    """One alert id, from when it was raised to the last that anyone said of it."""

    changes: list[Change]  # oldest first. Only the latest refresh of a standing alarm is among them

    @property
    def last(self) -> Change:
        return self.changes[-1]

    @property
    def raised(self) -> int:
        return parse_time(self.last.raised)

    @property
    def ended(self) -> int | None:
        ending = None
        for change in self.changes:
            ending = None if change.active else ending or change
        return parse_time(ending.time) if ending else None

    @property
    def was_raised(self) -> bool:
        """An alarm that is shelved beforehand gets an id too. Of an old one, only the end may be left."""
        return any(one.active or one.state == "returned" or one.message.startswith("Ended:") for one in self.changes)

    @property
    def severity(self) -> Severity:
        """The highest that it reached."""
        return max((change.severity for change in self.changes), key=get_args(Severity).index)

    @property
    def acknowledgement(self) -> Change | None:
        """The first."""
        return next((change for change, deed in self.deeds() if deed == _ACKNOWLEDGED), None)

    @property
    def real(self) -> bool | None:
        """The latest verdict."""
        return next((change.real for change in reversed(self.changes) if change.real is not UNSET), None)

    def deeds(self) -> Iterator[tuple[Change, str]]:
        """Each change that an operator made, and what it did in words: nothing, if it was only a note or a verdict."""
        for before, change in pairwise([None, *self.changes]):
            if change and (change.by or change.note or change.real is not UNSET) and not change.refresh:
                yield change, _deed(before, change)


def _deed(before: Change | None, change: Change) -> str:
    state = before.state if before else "normal"
    if before and (state, before.shelved_until) == (change.state, change.shelved_until):
        return ""
    if change.state in ("shelved", "out_of_service"):
        return "shelved it" if change.state == "shelved" else "took it out of service"
    return "put it back in service" if state in ("shelved", "out_of_service") else _ACKNOWLEDGED


def changes(
    session: Session,
    start: int = 0,
    end: int = END_OF_TIME,
    *,
    alert: str = "",
    kind: Kind | None = None,
    newest: int = 0,
) -> Iterator[Change]:
    """Every change of the alerts that stood in the span, oldest first. `alert` is an id or KIND/NAME."""
    return _items(session, ShowAlerts(alert, kind, newest, start=start, end=end), Change)


def alerts(
    session: Session,
    start: int = 0,
    end: int = END_OF_TIME,
    *,
    alert: str = "",
    kind: Kind | None = None,
    newest: int = 0,
) -> list[Occurrence]:
    """The same, alert by alert. With `newest`, only so many."""
    by_id: dict[str, list[Change]] = {}
    for change in changes(session, start, end, alert=alert, kind=kind, newest=newest):
        by_id.setdefault(change.id, []).append(change)
    return [Occurrence(story) for story in by_id.values()]


def trends(session: Session, series: Sequence[str], start: int, end: int, buckets: int = 500) -> dict[str, Trend]:
    """Of each `tags/NAME`, `predictions/NAME` or `detections/NAME`: about two points for each of so many buckets.

    A lab tag, or a formula of them, gives its results, under their sampling times.
    """
    site = session.site
    bucket = max(ceil((end - start) / min(buckets, MOST_BUCKETS) / site.scan), 1) * site.scan
    pages: dict[str, list[Trend]] = {name: [] for name in series}
    lab_tags = {f"tags/{name}" for name in site.tags if site.is_lab(name)} & pages.keys()
    others = [name for name in pages if name not in lab_tags]
    for first in range(0, len(others), MOST_TRENDS):
        query = ShowTrends(bucket, others[first : first + MOST_TRENDS], start=start, end=end)
        for trend in _items(session, query, Trend):
            pages.get(trend.series, []).append(trend)
    lines = {name: join_pages(site, name, parts, bucket) for name, parts in pages.items()}
    results = results_with_formulas if any(f"tags/{name}" in lab_tags for name in site.formulas()) else lab_results
    for result in results(session, start, end) if lab_tags else ():
        if line := lines.get(f"tags/{result.tag}"):
            line.times.append(result.sampled)
            line.values.append(result.value)
    return lines


def lab_results(session: Session, start: int = 0, end: int = END_OF_TIME, *, tag: str = "") -> list[Result]:
    """As they stand after corrections and withdrawals, in order of sampling time."""
    latest = {(one.sampled, one.tag): one for one in _items(session, ShowResults(tag, start=start, end=end), Result)}
    return [one for _, one in sorted(latest.items()) if not one.withdrawn]


def results_with_formulas(session: Session, start: int, end: int) -> list[Result]:
    """With those of the lab formulas, which the device does not store."""
    from outfall.engine.formulas import Formulas, FormulaState  # it needs numpy, which no other query does

    site = session.site
    formulas, state = Formulas(site), FormulaState()
    entered = lab_results(session, max(start - _LONGEST_DAY, 0), min(end + _LONGEST_DAY, END_OF_TIME))
    entered = [one for one in entered if one.tag not in site.tags or not site.tags[one.tag].formula]
    derived = [
        result
        for one in sorted(entered, key=lambda one: (to_datetime(one.sampled, site.zone).date(), one.known))
        for result in formulas.derive(state, msgspec.convert(one, LabResult, from_attributes=True))[1:]
    ]
    results = entered + [msgspec.convert(one, Result, from_attributes=True) for one in standing_results(derived)]
    return sorted((one for one in results if start < one.sampled <= end), key=lambda one: (one.sampled, one.tag))


def permits(session: Session, start: int = 0, end: int = END_OF_TIME, *, running: bool = False) -> list[PermitFigure]:
    """The final figures of the windows that ended in the span. With `running`, also those that are not final yet."""
    figures = _items(session, ShowPermits(running, start=start, end=end), PermitFigure)
    return sorted(figures, key=lambda figure: (figure.limit, parse_time(figure.end)))


def coverage(session: Session, start: int, end: int) -> Coverage:
    spans, usable = list[tuple[int, int]](), Counter[str]()
    for page in _items(session, ShowCoverage(start=start, end=end), Coverage):
        spans += page.recorded
        usable.update(page.usable)
    joined: list[tuple[int, int]] = []
    for since, until in sorted(spans):
        if joined and since <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(until, joined[-1][1])
        else:
            joined.append((since, until))
    return Coverage(joined, dict(usable), page.alerts_since, page.now)


def _items(session: Session, query: Query, kind: type[T]) -> Iterator[T]:
    while True:
        page = msgspec.convert(session.request(query).data, Page[Any])
        yield from (msgspec.convert(item, kind) for item in page.items)
        if page.next is None:
            return
        query = replace(query, after=page.next)
