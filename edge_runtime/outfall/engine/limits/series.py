"""What probes and predictions share: values that come all the time, the windows that they fill, and delays."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct, field
from msgspec.structs import astuple

from outfall.engine.blocks import Bools, Floats, Ints, Level, step_of
from outfall.engine.delays import hold, streak, tally
from outfall.engine.limits.permit import Period, Permit
from outfall.engine.limits.statistics import Assessment, Tally
from outfall.engine.limits.wording import Evidence, Source
from outfall.protocol.messages import PermitFigure
from outfall.times import DAY

_SPARE_DAYS = 35  # kept beyond a window: for late readings, the last month's figure, and days on a wrong clock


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
    """A series as the means of short slots of time, so that samples can be added in any order."""

    length: int
    days: dict[int, Floats] = {}  # by UTC day. A row is a slot: the time seen, then the mean of each tag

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
        values = np.where(np.isnan(samples.table), stored[:, 1:], samples.table)
        terms = np.column_stack([added, np.nan_to_num(values) * added[:, None]])
        sums = terms.cumsum(axis=0)
        sums -= (sums - terms)[np.maximum.accumulate(np.arange(len(slots)) * is_first)]
        seen = sums[:, :1] + stored[:, :1]
        earlier = np.where(np.isnan(stored[:, 1:]), values, stored[:, 1:]) * stored[:, :1]
        after = np.hstack([seen, (sums[:, 1:] + earlier) / np.maximum(seen, 1)]).astype(np.float32)
        for day, mine in by_day:
            day[rows[mine]] = after[mine]
        return np.where(is_first[:, None], stored, np.roll(after, 1, axis=0)), after

    def between(self, start: int, end: int) -> Iterator[tuple[Ints, Floats]]:
        """A day at a time, the slots in (start, end] that have a sample, and when each ends."""
        for day in range(start // DAY, step_of(end, DAY)):
            if (slots := self.days.get(day)) is not None:
                ends = np.arange(day * DAY + self.length, (day + 1) * DAY + 1, self.length)
                wanted = (ends > start) & (ends < end + self.length) & (slots[:, 0] > 0)
                yield ends[wanted], slots[wanted]

    def keep(self, days: int) -> None:
        """Those that were written longest ago go first. The clock plays no part, since it may be wrong."""
        for day in list(self.days)[: max(len(self.days) - days, 0)]:
            del self.days[day]

    def _day(self, day: int, columns: int, is_late: bool) -> Floats:
        if (slots := self.days.get(day)) is None:
            slots = np.full((DAY // self.length, columns), np.nan, np.float32)
            slots[:, 0] = 0
            self.days = {day: slots} | self.days  # a long backfill must not push out the present
        if not is_late:
            self.days[day] = self.days.pop(day)
        return slots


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

    def tidy(self) -> None:
        self.slots.keep(self._permit.window // DAY + _SPARE_DAYS)

    def add(self, samples: Samples, *, is_late: bool = False) -> Iterator[Stretch]:
        """A late sample only fills a gap, since it may be a repeat; but it does amend a value that was held."""
        fill_only = is_late and not self._permit.site.tags[self._permit.tag].on_change
        for rows, period in self._permit.pieces(samples.times):
            part = samples[rows]
            since, totals, previous = self._totals_before(period, int(part.times[0]))
            before, after = (
                self._terms(slots, period) for slots in self.slots.add(part, is_late=is_late, fill_only=fill_only)
            )
            totals = totals[:, None] + (after - before).cumsum(axis=1) - self._expired(since, part.times, period)
            self._known = period, int(part.times[-1]), totals[:, -1], previous
            share = self._share(totals[0], (period.end - part.times) // part.durations * part.durations)
            yield Stretch(part, period, totals, share, self.tally.assess(totals, share, previous, period))

    def figure(self, period: Period, end: int) -> PermitFigure:
        known = self._known
        is_known = known and known[0] == period and (known[1] == end or not self._permit.limit.rolling)
        totals = known[2] if known and is_known else self._totals(period, end)
        share = float(self._share(totals[0], period.end - end))
        return self.tally.figure(totals, share, period, end, lambda: self.tables(period, end))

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

    def _totals_before(self, period: Period, time: int) -> tuple[int, Floats, float]:
        known, rolling = self._known, self._permit.limit.rolling
        if known and (
            known[0].bounds == period.bounds and 0 <= time - known[1] <= DAY if rolling else known[0] == period
        ):
            return known[1:]
        if rolling:
            return time, self._totals(period, time), math.nan
        before = self._permit.period(period.start - 1)
        previous = self.tally.assess(self._totals(before, before.end)[:, None], np.ones(1), math.nan, before).figure[0]
        return time, self._totals(period, period.end), float(previous)

    def _totals(self, period: Period, end: int) -> Floats:
        days = self.slots.between(*self._span(period, end))
        return sum((self._terms(slots, period).sum(axis=1) for _, slots in days), np.zeros(self.tally.width))

    def _expired(self, since: int, times: Ints, period: Period) -> Floats | int:
        """What has left a rolling window by each of the times."""
        rolling, length = self._permit.limit.rolling or 0, self.slots.length
        days = (
            list(self.slots.between(since - rolling, (int(times[-1]) - rolling) // length * length)) if rolling else []
        )
        if not days:
            return 0
        ends, slots = (np.concatenate(parts) for parts in zip(*days, strict=True))
        gone = np.hstack([np.zeros((self.tally.width, 1)), self._terms(slots, period).cumsum(axis=1)])
        return gone[:, ends.searchsorted(times - rolling, "right")]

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
