"""Answering queries. Each page is a little work, and one is answered in a turn of the loop, after its scan."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import UNSET
from msgspec.structs import asdict

from outfall.engine.blocks import Floats, step_of
from outfall.errors import OutfallError, suggest
from outfall.models.deployment import Deployment
from outfall.protocol import queries
from outfall.protocol.messages import Alert, PermitFigure
from outfall.protocol.queries import MOST_BUCKETS, Change, Page, Query, Result, ShowTrends
from outfall.protocol.requests import Reply
from outfall.service.dispatcher import Answer, Dispatcher, refusal
from outfall.service.link import Link
from outfall.store.alerts import AlertStore
from outfall.store.database import Database
from outfall.store.history import Remark
from outfall.store.journal import Entry, Journal
from outfall.store.labs import LabStore
from outfall.store.trends import as_trend, coverage_of, trend_points
from outfall.times import parse_time

T = TypeVar("T")
Q = TypeVar("Q", bound=Query)

_MOST_WAITING = 64  # in a flood the oldest are dropped, and a client asks again
_LARGEST_QUERY = 2**15
_PAGE_ROWS = 400  # of a table
_PAGE_CELLS, _CELLS_AN_ENTRY = 100_000, 2000  # of the journal: about 10 ms and 2 MB. Reading any entry costs that much
_PAGE_BYTES = 2**17
_ENVELOPE_BYTES, _NUMBER_BYTES = 300, 25  # of JSON, at most


class Queries:
    def __init__(self, deployment: Deployment, store: AlertStore, journal: Journal, labs: LabStore, link: Link) -> None:
        self._deployment, self._store, self._journal, self._labs, self._link = deployment, store, journal, labs, link
        self.waiting: deque[tuple[str, bytes]] = deque(maxlen=_MOST_WAITING)  # actions and payloads
        self._dispatcher, self._now = Dispatcher(store), 0
        self._serve(queries.ShowAlerts, self._alerts, store.database)
        self._serve(queries.ShowPermits, self._permits, store.database)
        self._serve(queries.ShowResults, self._results, labs.database)
        self._serve(queries.ShowTrends, self._trends, journal.database)
        self._serve(queries.ShowCoverage, self._coverage, journal.database)

    def take(self, action: str, payload: bytes) -> Reply | None:
        """Queues it, or refuses it at once."""
        if len(payload) > _LARGEST_QUERY:
            return refusal(payload, f"a query may have {_LARGEST_QUERY:,} bytes; ask for less at once")
        self.waiting.append((action, payload))
        return None

    def answer(self, now: int) -> Reply | None:
        """The query that has waited longest."""
        self._now = now
        return self._dispatcher.handle(*self.waiting.popleft(), now)

    def _serve(self, kind: type[Q], page_for: Callable[[Q], object], database: Database) -> None:
        def answer(query: Q) -> Answer:
            if query.start > query.end:
                raise OutfallError("the span ends before it starts")
            page = page_for(query)
            if not database.is_readable:  # an empty page would pass for a quiet time
                raise OutfallError(f"the record cannot be read ({database.failure})")
            return "A page", page

        self._dispatcher.serve(kind, answer)

    @property
    def _room(self) -> int:
        return min(self._link.largest_payload, _PAGE_BYTES) - _ENVELOPE_BYTES

    def _alerts(self, query: queries.ShowAlerts) -> Page[Change]:
        """Refreshes are not kept, but that of a standing alarm comes last."""
        history, (after, *_) = self._store.history, query.after or (0,)
        rows = [(one.number, _change(one.alert, one.remark)) for one in history.changes(query, after, _PAGE_ROWS)]
        if len(rows) < _PAGE_ROWS:
            ids = history.chosen(query)
            fresh = (one for one in self._store.latest.values() if one.refresh and one.id in ids)
            unstored = (one for one in fresh if history.last_change(one.id) != one)
            rows += _past_the_stored(sorted((one.sequence, _change(one, Remark())) for one in unstored), after)
        return self._page(rows)

    def _permits(self, query: queries.ShowPermits) -> Page[PermitFigure]:
        after, *_ = query.after or (0,)
        rows = self._store.history.figures(query.start, query.end, after, _PAGE_ROWS)
        if query.running and len(rows) < _PAGE_ROWS:
            plant = self._deployment.plant
            running = enumerate([*plant.awaited_permits(self._now), *plant.permits(self._now)])
            rows += _past_the_stored([row for row in running if _overlaps(row[1], query)], after)
        return self._page(rows)

    def _results(self, query: queries.ShowResults) -> Page[Result]:
        after, *_ = query.after or (0,)
        entries = self._labs.sampled_between(query.start, query.end, after, _PAGE_ROWS)
        wanted = ((number, one) for number, one in entries if one and query.tag in ("", one.tag))
        page = self._page([(number, msgspec.convert(one, Result, from_attributes=True)) for number, one in wanted])
        return Page(page.items, page.next or ((entries[-1][0],) if len(entries) == _PAGE_ROWS else None))

    def _trends(self, query: ShowTrends) -> Page[queries.Trend]:
        """The cursor is a position in the journal, and a time if the points that follow it took more than a page."""
        site, (after, since, *_) = self._deployment.plant.site, (*query.after, 0, 0)
        self._check(query)
        room = self._room - sum(len(msgspec.json.encode(name)) + 60 for name in query.series)
        longest = (
            query.bucket * room // (4 * _NUMBER_BYTES * max(len(query.series), 1))
        )  # that a page is likely to hold
        entries, is_last = self._entries(query, after, longest)
        points = {name: rows[rows[:, 0] > since] for name, rows in trend_points(site, query, entries).items()}
        until = _last_time_that_fits(points.values(), room)
        trends = [as_trend(name, rows[rows[:, 0] <= (until or query.end)]) for name, rows in points.items()]
        return Page(trends, (after, until) if until else None if is_last else (entries[-1].position,))

    def _coverage(self, query: queries.ShowCoverage) -> Page[queries.Coverage]:
        entries, is_last = self._entries(query, (query.after or (0,))[0], queries.END_OF_TIME)
        coverage = coverage_of(self._deployment.plant.site, entries, query.start, query.end)
        coverage.alerts_since = max(self._store.notes.history_since or 0, self._store.history.dropped_until())
        coverage.now = self._now
        return Page([coverage], None if is_last else (entries[-1].position,))

    def _check(self, query: ShowTrends) -> None:
        site = self._deployment.plant.site
        known = [f"tags/{name}" for name in site.tags if not site.is_lab(name)]
        known += [f"predictions/{name}" for name in site.predictions] + [
            f"detections/{name}" for name in site.detectors
        ]
        if unknown := [name for name in query.series if name not in known]:
            raise OutfallError(f"there is no series {unknown[0]!r}; {suggest(unknown[0], known)}")
        if step_of(query.end - query.start, query.bucket) > MOST_BUCKETS:
            raise OutfallError(f"that is more than {MOST_BUCKETS:,} buckets; ask for longer ones, or a shorter span")

    def _entries(self, query: Query, after: int, longest: int) -> tuple[list[Entry], bool]:
        """A page's worth, and whether they are the last."""
        entries, cells, length = [], 0, 0
        for entry in self._journal.between(query.start, query.end, after):
            entries.append(entry)
            cells += max(entry.block.values.size + len(entry.block.late_readings), _CELLS_AN_ENTRY)
            length += entry.block.end - entry.block.start
            if cells >= _PAGE_CELLS or length >= longest:
                return entries, False
        return entries, True

    def _page(self, rows: list[tuple[int, T]]) -> Page[T]:
        """As many of the numbered rows as fit, and at least one."""
        sizes = np.cumsum([len(msgspec.json.encode(item)) + 1 for _, item in rows])
        taken = rows[: max(int(sizes.searchsorted(self._room)), 1)]
        has_more = len(taken) < len(rows) or len(rows) >= _PAGE_ROWS
        return Page([item for _, item in taken], (taken[-1][0],) if has_more else None)


def _change(alert: Alert, remark: Remark) -> Change:
    return Change(**asdict(alert), note=remark.note or UNSET, real=UNSET if remark.real is None else remark.real)


def _past_the_stored(rows: list[tuple[int, T]], after: int) -> list[tuple[int, T]]:
    """Numbers rows that are only in memory so that they follow all that are stored, and drops those already sent."""
    return [(2**52 + number, item) for number, item in rows if 2**52 + number > after]


def _overlaps(figure: PermitFigure, query: Query) -> bool:
    return parse_time(figure.start) < query.end and parse_time(figure.end) > query.start


def _last_time_that_fits(tables: Iterable[Floats], room: int) -> int | None:
    """None if all of their rows do."""
    numbers = np.sort(np.concatenate([np.empty(0), *(rows[:, 0].repeat(rows.shape[1]) for rows in tables)]))
    most = max(room // _NUMBER_BYTES, 0)
    if len(numbers) <= most:
        return None
    if numbers[most] == numbers[0]:
        raise OutfallError("the answer is over the broker's packet limit; ask for fewer series at once")
    return int(numbers[most]) - 1
