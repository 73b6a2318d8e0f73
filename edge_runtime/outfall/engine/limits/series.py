"""What probes and predictions share: values that come all the time, the windows that they fill, and delays."""

import math
import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec import Struct, field
from msgspec.structs import astuple

from outfall.engine.blocks import Bools, Floats, Ints, Level, step_of
from outfall.engine.delays import hold, streak, tally
from outfall.engine.limits.permit import Period, Permit
from outfall.engine.limits.statistics import Assessment, Tally
from outfall.engine.limits.wording import Evidence, Source
from outfall.protocol.messages import PermitFigure
from outfall.times import DAY, HOUR

_SPARE_DAYS = 35  # kept beyond a window: for late readings, the last month's figure, and days on a wrong clock
_FURTHEST_MOVE = 2 * DAY  # of a rolling window's totals; beyond it they are added up anew
_RANKED_EVERY = 1e-3  # of the time seen, or an hour: sorting a year's readings is too slow for every minute


class Samples(Struct, frozen=True):
    """In order of time."""

    times: Ints
    table: Floats  # a column for each of the permit's tags
    durations: Ints  # of the time before it that each stands for
    is_trusted: Bools  # one that is not can raise an alarm, but not end it
    is_suspect: Bools  # the probe is stuck, or off its scale
    sides: Ints  # 1 or -1 for one that is only known to be beyond its value

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Bools) -> "Samples":
        return Samples(*(column[rows] for column in astuple(self)))


def with_last_known(table: Floats, last: Floats) -> tuple[Floats, Bools]:
    """A meter that is out keeps its last reading. Also gives the rows in which none is out."""
    unknown = np.isnan(table)
    unknown[:, 0] = False
    if not np.count_nonzero(unknown):
        return table, ~unknown[:, 0]
    return hold(table, streak(unknown, 0), last), np.count_nonzero(unknown, axis=1) == 0


class Delays(Struct):
    """For how long the warning and the alarm have each been called for, and each been clear."""

    called_for: Ints = field(default_factory=lambda: np.zeros(2, np.int64))
    clear_for: Ints = field(default_factory=lambda: np.zeros(2, np.int64))
    paused_for: Ints = field(default_factory=lambda: np.zeros(2, np.int64))  # since each was last called for

    def is_clear(self, permit: Permit) -> bool:
        return int(self.clear_for.min()) >= max(permit.off_delay, 1)

    def follow(
        self,
        permit: Permit,
        on_delay: int,
        levels: Ints,
        is_clear: tuple[Bools, Bools],
        durations: Ints,
        longest_pause: int = 0,
    ) -> tuple[Ints, Ints] | None:
        """The levels to rise to and to keep, or None if nothing is or was up."""
        if self.is_clear(permit) and not np.count_nonzero(levels):
            return None
        steps = np.array([Level.WARNING, Level.ALARM])
        called = levels[:, None] >= steps
        paused_for = streak(~called, self.paused_for, durations)
        called_for = tally(called, paused_for, longest_pause, self.called_for, durations)
        rise = ((called & (called_for >= max(on_delay, 1))) * steps).max(axis=1)
        clear_for = streak(np.column_stack(is_clear) & ~called, self.clear_for, durations)
        self.called_for, self.clear_for, self.paused_for = called_for[-1], clear_for[-1], paused_for[-1]
        keep = ((clear_for < max(permit.off_delay, 1)) * steps).max(axis=1)
        return np.minimum(rise, permit.highest), np.minimum(keep, permit.highest)


class Slots(Struct):
    """A series as the means of short slots of time, so that samples can be added in any order.

    A day is a table with a row for each slot: the time seen, then the mean of each tag. It is kept compressed, since
    a checkpoint copies a year of them several times over.
    """

    length: int
    days: dict[int, bytes] = {}  # by UTC day, in the order of writing
    open: dict[int, Floats] = {}  # the days that are being written, which are empty in `days`

    def add(self, samples: Samples, *, is_late: bool, fill_only: bool) -> tuple[Floats, Floats]:
        """Gives each sample's slot as it was before the sample, and after."""
        slots = step_of(samples.times, self.length) - 1
        days, rows = np.divmod(slots, DAY // self.length)
        stored = np.empty((len(slots), 1 + samples.table.shape[1]))
        by_day = [(self._day(day, stored.shape[1], is_late), days == day) for day in np.unique(days).tolist()]
        for day, mine in by_day:
            stored[mine] = day[rows[mine]]
        added = samples.durations * (stored[:, 0] == 0) if fill_only else samples.durations
        is_first = np.diff(slots, prepend=slots[0] - 1) != 0
        firsts = np.maximum.accumulate(np.arange(len(slots)) * is_first)

        def running(terms: Floats) -> Floats:
            sums: Floats = terms.cumsum(axis=0)
            return sums - (sums - terms)[firsts]

        is_known, was_known = ~np.isnan(samples.table), ~np.isnan(stored[:, 1:])
        weights = is_known * (added * is_known[:, 0])[:, None].astype(float)
        totals = running(np.where(is_known, samples.table, 0) * weights)
        totals += np.where(was_known, stored[:, 1:], 0) * stored[:, :1]
        seen = running(weights) + was_known * stored[:, :1]
        after = np.hstack([seen[:, :1], totals / np.where(seen > 0, seen, np.nan)]).astype(np.float32)
        for day, mine in by_day:
            day[rows[mine]] = after[mine]
        return np.where(is_first[:, None], stored, np.roll(after, 1, axis=0)), after

    def between(self, start: int, end: int) -> Iterator[tuple[Ints, Floats]]:
        """A day at a time, the slots in (start, end] that have a sample, and when each ends."""
        for day in range(start // DAY, step_of(end, DAY)):
            if day in self.days:
                slots = self._read(day)
                first = max((start - day * DAY) // self.length, 0)
                rows = first + np.flatnonzero(slots[first : step_of(end - day * DAY, self.length), 0] > 0)
                yield day * DAY + (rows + 1) * self.length, slots.take(rows, axis=0)

    def keep(self, days: int) -> None:
        """Those that were written longest ago go first. The clock plays no part, since it may be wrong."""
        for day in list(self.days)[: max(len(self.days) - days, 0)]:
            del self.days[day]
            self.open.pop(day, None)
        for day in self.open.keys() - {next(reversed(self.days), None)}:
            # The numbers' first bytes together, then their second, and so on: most of those repeat.
            self.days[day] = zlib.compress(self.open.pop(day).view(np.uint8).tobytes("F"), 1)

    def _read(self, day: int) -> Floats:
        if day in self.open:
            return self.open[day]
        planes = np.frombuffer(zlib.decompress(self.days[day]), np.uint8).reshape(-1, DAY // self.length)
        return planes.T.copy().view(np.float32)

    def _day(self, day: int, columns: int, is_late: bool) -> Floats:
        if day not in self.days:
            self.open[day] = np.full((DAY // self.length, columns), np.nan, np.float32)
            self.open[day][:, 0] = 0
            self.days = {day: b""} | self.days  # a long backfill must not push out the present
        self.open[day], self.days[day] = self._read(day), b""
        if not is_late:
            self.days[day] = self.days.pop(day)
        return self.open[day]


class Stretch(Struct, frozen=True):
    """Samples of one period, with the window as it stood after each."""

    samples: Samples
    period: Period
    totals: Floats
    share: Floats
    assessment: Assessment


class RunningWindow:
    """Keeps a window's totals up to date. They follow from the slots, so they are not stored."""

    def __init__(self, permit: Permit, slots: Slots) -> None:
        self._permit, self.slots, self.tally = permit, slots, Tally(permit)
        self._known: tuple[Period, int, Floats, float] | None = None  # as of when; totals; the previous figure
        self._ranked: tuple[object, int, float] | None = (
            None  # a running percentile: of what, as of when, and its value
        )

    def tidy(self) -> None:
        self.slots.keep(self._permit.window // DAY + _SPARE_DAYS)

    def add(self, samples: Samples, *, is_late: bool = False) -> Iterator[Stretch]:
        """A late sample only fills a gap, since it may be a repeat; but it does amend a value that was held."""
        fill_only = is_late and not self._permit.site.tags[self._permit.tag].on_change
        for rows, period in self._permit.pieces(samples.times):
            part = samples[rows]
            since, totals, previous = self._totals_before(period, int(part.times[0]))
            entered = self._entered(since, part.times, period)
            before, after = (
                self._terms(slots, period) for slots in self.slots.add(part, is_late=is_late, fill_only=fill_only)
            )
            change = entered + (after - before).cumsum(axis=1) - self._expired(since, part.times, period)
            totals, self._ranked = totals[:, None] + change, None if is_late else self._ranked
            self._known = period, int(part.times[-1]), totals[:, -1], previous
            share = self._share(totals[0], (period.end - part.times) // part.durations * part.durations)
            yield Stretch(part, period, totals, share, self.tally.assess(totals, share, previous, period))

    def figure(self, period: Period, end: int) -> PermitFigure:
        totals = self._totals_at(period, end)
        share = float(self._share(totals[0], period.end - end))
        return self.tally.figure(totals, share, period, end, self._value(totals, period, end))

    def evidence(self, source: Source, period: Period) -> Evidence:
        """Of a window that has closed."""
        totals = self._totals(period, period.end)
        return Evidence.final_of(source, self.tally, period, totals, lambda: self.tables(period, period.end))

    def describe(self, source: Source, stretch: Stretch, row: int) -> Evidence:
        period, time = stretch.period, int(stretch.samples.times[row])
        standing = stretch.totals[:, row], float(stretch.share[row]), stretch.assessment, row
        return Evidence.of_window(source, self.tally, period, *standing, time, lambda: self.tables(period, time))

    def tables(self, period: Period, end: int) -> Iterator[Floats]:
        return (slots[:, 1:] for _, slots in self.slots.between(*self._span(period, end)))

    def _value(self, totals: Floats, period: Period, end: int) -> float:
        """A running percentile is worked out now and then, and at once when it crosses a bound."""
        tables = partial(self.tables, period, end)
        if end >= period.end or not self.tally.is_ranked:
            return self.tally.value(totals, period, tables)
        key, ranked = (period, self.tally.final(totals, period).excess[0] > 0), self._ranked
        if not (ranked and ranked[0] == key and 0 <= end - ranked[1] < min(_RANKED_EVERY * totals[0], HOUR)):
            ranked = self._ranked = key, end, self.tally.value(totals, period, tables)
        return ranked[2]

    def _totals_before(self, period: Period, time: int) -> tuple[int, Floats, float]:
        known = self._known
        if known and self._is_near(period, time) and (known[1] <= time or not self._permit.limit.rolling):
            return known[1:]
        if self._permit.limit.rolling:
            return time, self._totals_at(period, time), math.nan
        before = self._permit.period(period.start - 1)
        previous = self.tally.final(self._totals(before, before.end), before).figure[0]
        return time, self._totals(period, period.end), float(previous)

    def _is_near(self, period: Period, time: int) -> bool:
        """Whether the totals then follow from those that are known."""
        if self._known is None or not self._permit.limit.rolling:
            return self._known is not None and self._known[0] == period
        return self._known[0].bounds == period.bounds and abs(time - self._known[1]) <= _FURTHEST_MOVE

    def _totals_at(self, period: Period, end: int) -> Floats:
        rolling = self._permit.limit.rolling
        if not (self._known and self._is_near(period, end)):
            totals = self._totals(period, end)
            self._known = (period, end, totals, math.nan) if rolling else self._known
            return totals
        _, since, totals, _ = self._known
        if rolling and since != end:
            first, last = min(since, end), np.array([max(since, end)])
            change: Floats = np.ravel(self._entered(first, last, period) - self._expired(first, last, period))
            return totals + change if since < end else totals - change
        return totals

    def _totals(self, period: Period, end: int) -> Floats:
        days = self.slots.between(*self._span(period, end))
        return sum((self._terms(slots, period).sum(axis=1) for _, slots in days), np.zeros(self.tally.width))

    def _entered(self, since: int, times: Ints, period: Period) -> Floats | int:
        """What a rolling window has come to by each of the times: readings that overtook a late one, say."""
        length = self.slots.length
        if not self._permit.limit.rolling:
            return 0
        return self._sums(step_of(since, length) * length, step_of(times, length) * length, period)

    def _expired(self, since: int, times: Ints, period: Period) -> Floats | int:
        """What has left a rolling window by each of the times."""
        rolling = self._permit.limit.rolling
        return self._sums(since - rolling, times - rolling, period) if rolling else 0

    def _sums(self, start: int, times: Ints, period: Period) -> Floats | int:
        """Of the slots that end after `start`, and by each of the times."""
        last = int(times[-1]) // self.slots.length * self.slots.length
        if last <= start or not (days := [day for day in self.slots.between(start, last) if len(day[0])]):
            return 0
        ends, slots = (np.concatenate(parts) for parts in zip(*days, strict=True))
        sums = np.hstack([np.zeros((self.tally.width, 1)), self._terms(slots, period).cumsum(axis=1)])
        return sums[:, ends.searchsorted(times, "right")]

    def _span(self, period: Period, end: int) -> tuple[int, int]:
        rolling = self._permit.limit.rolling
        return (end - rolling, end) if rolling else (period.start, end)

    def _share(self, seen: Floats, to_come: Ints | int) -> Floats:
        """Time in which nothing was read does not count."""
        if rolling := self._permit.limit.rolling:
            return np.minimum(seen / rolling, 1)
        share: Floats = seen / np.maximum(seen + to_come, 1)
        return share

    def _terms(self, slots: Floats, period: Period) -> Floats:
        return self.tally.terms(slots[:, 1:], slots[:, 0], period)
