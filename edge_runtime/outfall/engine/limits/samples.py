"""A limit's lab results and the flows that go with them, and what they add up to."""

import math
from bisect import bisect_left
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Level
from outfall.engine.limits.findings import Finding
from outfall.engine.limits.means import UNKNOWN_FLOW, is_telling, project
from outfall.engine.limits.permit import Period, Permit
from outfall.readings import LabResult
from outfall.times import DAY, HOUR, MINUTE, to_datetime

_KEPT = 400 * DAY  # so that the year's spreadsheet, entered again, raises nothing again
_MOST_KEPT = 3000
_SPACINGS = 15  # recent samples that show how often they are taken


class Record(Struct):
    values: dict[int, float] = {}  # by sampling time, in order
    day_flows: dict[int, tuple[float, int]] = {}  # a sum and a count, by sampling day


class Samples:
    """A composite belongs to the window that its middle is in, and its sampling day ends when it does."""

    def __init__(self, permit: Permit) -> None:
        self._permit, self._tag = permit, permit.site.tags[permit.tag]
        self._days = Permit(permit.site, replace(permit.limit, over="day"))
        self._half_sample = self._day_ends = 0
        if self._tag.composite:
            ends = to_datetime(permit.site.sampling_time(permit.tag, 0), permit.site.zone)
            self._day_ends = ends.hour * HOUR + ends.minute * MINUTE
            self._half_sample = round(self._tag.composite.hours * HOUR / 2)

    def period(self, sampled: int) -> Period:
        return self._permit.period(sampled - self._half_sample)

    def window(self, sampled: int) -> int:
        """The same number for samples that are judged together."""
        return self.period(sampled).start if self._permit.limit.over else sampled

    def closes(self, period: Period) -> int:
        """When a window's last result should be in."""
        return period.end + self._half_sample + (self._tag.lab_delay or 0)

    def newest(self, record: Record, now: int) -> int | None:
        """A date that was mistyped into the future must not outrank the real ones."""
        return next((sampled for sampled in reversed(record.values) if sampled <= now + DAY), None)

    def enter(self, record: Record, result: LabResult) -> list[int]:
        """A result of the limit's tag or of its flow. Returns the sampling times that it changes."""
        if result.tag != self._permit.tag:
            day, flow = self._day(self._permit.site.sampling_time(self._permit.tag, result.sampled)), result.value
            if not self._set_flow(record, day, max(flow, 0), 1):
                return []
            return [sampled for sampled in record.values if self._day(sampled) == day]
        if record.values.get(result.sampled) == result.value:
            return []
        last = next(reversed(record.values), result.sampled)
        if result.sampled < min(last, result.known) - _KEPT:
            return []
        record.values[result.sampled] = result.value
        if result.sampled < last:
            record.values = dict(sorted(record.values.items()))
        return [result.sampled]

    def add_flows(self, record: Record, first: int, flows: Floats) -> None:
        for rows, day in self._days.pieces(first, len(flows), -self._day_ends):
            if known := [max(flow, 0.0) for flow in flows[rows].tolist() if not math.isnan(flow)]:
                total, count = record.day_flows.get(day.start, (0.0, 0))
                self._set_flow(record, day.start, total + sum(known), count + len(known))

    def forget(self, record: Record, newest: int) -> None:
        """By the newest sample's time and not the clock's, so that a jump of the clock loses nothing."""
        while (oldest := next(iter(record.values))) < newest - _KEPT or len(record.values) > _MOST_KEPT:
            del record.values[oldest]

    def is_past(self, record: Record, sampled: int) -> bool:
        return bool(self.period(sampled).is_passed_by(self._mean(record, [sampled])))

    def judge(self, record: Record, sampled: int, closed: bool) -> tuple[Level, Finding]:
        """A sample, or its window. A closed window expects no more results."""
        permit, period = self._permit, self.period(sampled)
        if not permit.limit.over:
            finding = Finding("lab", period, self._mean(record, [sampled]), final=True, sampled=sampled)
            return Level.ALARM if period.is_passed_by(finding.value) else Level.CLEAR, finding
        times = list(record.values)
        samples = self._within(times, period) or [sampled]
        share = 1.0 if closed else len(samples) / (len(samples) + self._still_to_come(times, period, samples[-1]))
        previous = self._mean(record, self._within(times, permit.period(period.start - 1)))
        so_far = self._mean(record, samples)
        value = project(so_far, share, previous, period)
        finding = Finding("lab", period, value, so_far, final=share == 1, sampled=samples[-1])
        if not (period.is_passed_by(so_far) and is_telling(so_far, share, period)):
            return Level.CLEAR, finding
        return Level.ALARM if period.is_passed_by(value) else Level.WARNING, finding

    def _within(self, times: list[int], period: Period) -> list[int]:
        start, stop = (bisect_left(times, edge + self._half_sample) for edge in (period.start, period.end))
        return times[start:stop]

    def _still_to_come(self, times: list[int], period: Period, last: int) -> int:
        """At the usual spacing. While that is unknown, the results so far are all that can be counted on."""
        gaps = [later - earlier for earlier, later in pairwise(times[-_SPACINGS:])]
        spacing = self._tag.lab_every or (sorted(gaps)[len(gaps) // 2] if gaps else math.inf)
        return int((period.end + self._half_sample - 1 - last) / spacing)

    def _mean(self, record: Record, samples: list[int]) -> float:
        limit, values = self._permit.limit, [record.values.get(sampled, math.nan) for sampled in samples]
        weights = [1.0] * len(samples)
        if limit.flow:
            flows = [self._flow(record, sampled) for sampled in samples]
            if limit.load:
                values = [value * flow * limit.load.factor for value, flow in zip(values, flows, strict=True)]
            else:
                weights = [UNKNOWN_FLOW if math.isnan(flow) else flow for flow in flows]
        total = sum(value * weight for value, weight in zip(values, weights, strict=True))
        return total / sum(weights) if sum(weights) else math.nan

    def _flow(self, record: Record, sampled: int) -> float:
        """The mean of the sample's day, or else of the nearest day that has one."""
        day = self._day(sampled)
        if day not in record.day_flows:
            day = min(record.day_flows, key=lambda other: abs(other - day), default=day)
        total, count = record.day_flows.get(day, (math.nan, 1))
        return total / count

    def _day(self, sampled: int) -> int:
        return self._days.period(sampled - self._day_ends - (DAY // 2 if self._tag.composite else 0)).start

    def _set_flow(self, record: Record, day: int, total: float, count: int) -> bool:
        """Returns whether that is a change."""
        changed = record.day_flows.get(day) != (total, count)
        record.day_flows[day] = total, count
        if len(record.day_flows) > _KEPT // DAY:
            del record.day_flows[next(iter(record.day_flows))]
        return changed
