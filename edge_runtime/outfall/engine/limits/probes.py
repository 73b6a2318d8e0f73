"""A limit on a probe. Its clock is the readings' own, so a batch or a backfill is judged as if it had come in time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Bools, Condition, Gauge, Ints, Level, Scans
from outfall.engine.delays import runs, streak, tally
from outfall.engine.limits.permit import Period, Permit
from outfall.engine.limits.sampling import Sampler, SamplerState
from outfall.engine.limits.series import Delays, RunningWindow, Samples, Slots, Stretch
from outfall.engine.limits.wording import Evidence, explain
from outfall.engine.stage import Judged, Outputs, Pace
from outfall.protocol.messages import PermitFigure
from outfall.times import DAY, MINUTE

_ON_DELAY = 2 * MINUTE  # or a step if that is shorter: one odd reading, which a long step's mean hid, is no breach
_LONGEST_PAUSE = 15 * MINUTE  # or a step: the default on-delay adds up, so a value that comes and goes cannot dodge it
_REMEMBERED = 200  # breaches, so that a batch which is sent again raises nothing again
_MOST_WINDOWS = 400  # closed at once; more are a jump of the clock


class ProbeState(Struct):
    sampler: SamplerState
    slots: Slots
    delays: Delays = field(default_factory=Delays)
    breaches: list[tuple[int, int]] = []  # that have been told: each as its first and last time, or its window
    raised_in: tuple[int, int] | None = None  # the last window with an alert
    open: int | None = None  # a moment in the window that is to close next
    previous: PermitFigure | None = None


class ProbeLimit:
    pace: Pace = "scan"

    def __init__(self, permit: Permit) -> None:
        self.permit, site, limit = permit, permit.site, permit.limit
        self.name, self.memory = f"limits.{permit.name}.probe", 2 * permit.window + DAY
        self.fingerprint: object = permit.fingerprint
        self._sampler = Sampler(permit)
        self._on_delay = 0 if permit.window else min(site.step, _ON_DELAY)
        self._longest_pause = min(site.step, _LONGEST_PAUSE, permit.off_delay)
        if limit.on_delay is not None and limit.of == permit.tag:
            self._on_delay, self._longest_pause = limit.on_delay, 0
        self.state = ProbeState(SamplerState(np.full(len(permit.tags), np.nan)), Slots(MINUTE))
        self._running = RunningWindow(permit, self.state.slots)

    def advance(self, outputs: Outputs) -> list[Condition]:
        scans, permit = outputs.scans, self.permit
        earlier, samples = self._sampler.take(self.state.sampler, scans)
        if permit.window:
            conditions = list(self._judge_windows(earlier, samples, scans, outputs.permits))
        else:
            conditions = list(self._judge_earlier(earlier, outputs.judged)) if earlier else []
            conditions += self._judge_readings(samples, outputs.judged)
        if not (conditions or self.state.delays.is_clear(permit)):
            return [Condition.unchanged("limit", permit.name)]
        return conditions

    def figure(self, now: int) -> PermitFigure | None:
        """Of the window that is under way."""
        period = self.permit.period(now)
        if not (self.permit.window and period.is_in_force):
            return None
        end = max(self.state.sampler.newest, now - MINUTE) if self.permit.limit.rolling else now
        figure = self._window().figure(period, min(end, now))
        figure.previous = self.state.previous
        return figure

    def _judge_readings(self, samples: Samples, judged: list[Judged]) -> Iterator[Condition]:
        state, permit = self.state, self.permit
        for rows, period in permit.pieces(samples.times):
            part = samples if len(samples) == 1 else samples[rows]
            values, excess = permit.quantity.values(part.table), permit.excess(part.table, period)
            judged.append(Judged(permit.name, part.times, values, excess))
            if not np.count_nonzero(excess > 0) and state.delays.is_clear(permit):
                continue
            is_clear = (period.bounds.is_clear(values) | permit.is_excused(part.table, period)) & part.is_trusted
            called = (excess > 0) * Level.ALARM
            clear = is_clear, is_clear
            if levels := state.delays.follow(
                permit, self._on_delay, called, clear, part.durations, self._longest_pause
            ):
                for start, stop in runs(called > 0).tolist():
                    self._remember(int(part.times[start] - part.durations[start]), int(part.times[stop - 1]))
                yield self._condition(part, period, *levels)

    def _judge_earlier(self, samples: Samples, judged: list[Judged]) -> Iterator[Condition]:
        """A breach that is over by the time that it is known alarms all the same, and ends after the off-delay."""
        for rows, period in self.permit.pieces(samples.times):
            part = samples[rows]
            excess = self.permit.excess(part.table, period)
            judged.append(Judged(self.permit.name, part.times, self.permit.quantity.values(part.table), excess))
            is_past = excess > 0
            past_for = tally(is_past, streak(~is_past, 0, part.durations), self._longest_pause, 0, part.durations)
            for start, stop in runs(past_for > 0).tolist():
                breach = part[start:stop][is_past[start:stop]]
                first, last = int(breach.times[0] - breach.durations[0]), int(breach.times[-1])
                is_told = any(begun < last and first < ended for begun, ended in self.state.breaches)
                rises = breach.durations.cumsum() >= self._on_delay
                if rises.any() and not is_told:
                    self._remember(first, last)
                    self.state.delays.clear_for = self.state.delays.clear_for * 0
                    news = np.arange(len(breach)) == rises.argmax()
                    yield self._condition(breach, period, rises * self.permit.highest, rises * 0 + Level.ALARM, news)

    def _remember(self, start: int, end: int) -> None:
        breaches = self.state.breaches
        if breaches and breaches[-1][0] <= start <= breaches[-1][1]:
            start = breaches.pop()[0]
        breaches[:] = [*breaches[1 - _REMEMBERED :], (start, end)]

    def _condition(
        self, samples: Samples, period: Period, rise: Ints, keep: Ints, news: Bools | None = None
    ) -> Condition:
        permit = self.permit
        values, excess = permit.quantity.values(samples.table), permit.excess(samples.table, period)

        def describe(row: int) -> tuple[str, dict[str, Any]]:
            side = int(samples.sides[row]) * (-1 if permit.limit.removal_from else 1)
            return explain(permit, Evidence("probe", period, float(values[row]), float(excess[row]), side=side), 0, [])

        gauge = Gauge(values, excess, permit.unit)
        return Condition("limit", permit.name, rise, keep, describe, news=news, gauge=gauge, times=samples.times)

    def _judge_windows(
        self, earlier: Samples | None, samples: Samples, scans: Scans, figures: list[PermitFigure]
    ) -> Iterator[Condition]:
        state, block, window = self.state, scans.block, self._window()
        if state.open is None or state.open > block.start:
            state.open, period = block.start, self.permit.period(block.start)
            state.breaches = [one for one in state.breaches if one != (period.start, period.end)]
        window.tidy()
        for part, is_earlier in (earlier, True), (samples, False):
            for stretch in window.add(self._countable(part), is_late=is_earlier) if part else ():
                yield from self._close_until(stretch.period.start, figures)
                if self.permit.limit.rolling:
                    yield from self._note_rolling_breach(stretch, is_earlier)
                if stretch.period.end <= block.start:
                    yield from self._close(stretch.period, int(scans.times[0]), figures)
                elif not is_earlier:
                    yield from self._judge_stretch(stretch)
        yield from self._close_until(block.end, figures)

    def _countable(self, samples: Samples) -> Samples:
        """A probe that is stuck, or off its scale, counts against the limit and never for it."""
        is_sound = ~samples.is_suspect
        if is_sound.all():
            return samples
        excess = [self.permit.excess(samples.table[rows], period) for rows, period in self.permit.pieces(samples.times)]
        return samples[is_sound | (np.concatenate(excess) > 0)]

    def _judge_stretch(self, stretch: Stretch) -> Iterator[Condition]:
        state, permit, period, found = self.state, self.permit, stretch.period, stretch.assessment
        is_clear = found.is_clear & stretch.samples.is_trusted
        if permit.limit.over and state.raised_in and period.start not in state.raised_in:
            is_clear &= found.is_telling  # this window may be one of a wrong clock's
        durations = stretch.samples.durations
        if levels := state.delays.follow(permit, self._on_delay, found.level, (is_clear, is_clear), durations):
            state.raised_in = (period.start, period.end) if levels[0].any() else state.raised_in
            yield Condition(
                "limit",
                permit.name,
                *levels,
                partial(self._describe_window, stretch),
                gauge=permit.gauge(found.figure, found.excess),
                times=stretch.samples.times,
                window=period.start if permit.limit.over else None,
            )

    def _note_rolling_breach(self, stretch: Stretch, is_earlier: bool) -> Iterator[Condition]:
        """One that a backfill shows may be over by now, and no final figure would alarm for it."""
        found, samples, state = stretch.assessment, stretch.samples, self.state
        is_past = found.level == Level.ALARM
        for start, stop in runs(is_past).tolist() if np.count_nonzero(is_past) else ():
            first, last = int(samples.times[start] - samples.durations[start]), int(samples.times[stop - 1])
            is_told = any(begun < last and first < ended for begun, ended in state.breaches)
            self._remember(first, last)
            if is_earlier and not is_told and last - first >= self._on_delay and state.delays.is_clear(self.permit):
                state.delays.clear_for, keep = state.delays.clear_for * 0, np.full(len(samples), Level.ALARM)
                rise = (np.arange(len(samples)) == start) * self.permit.highest
                describe, gauge = partial(self._describe_window, stretch), self.permit.gauge(found.figure, found.excess)
                yield Condition("limit", self.permit.name, rise, keep, describe, gauge=gauge, times=samples.times)

    def _describe_window(self, stretch: Stretch, row: int) -> tuple[str, dict[str, Any]]:
        evidence = self._window().describe("probe", stretch, row)
        return explain(self.permit, evidence, int(stretch.assessment.level[row]), [])

    def _close_until(self, time: int, figures: list[PermitFigure]) -> Iterator[Condition]:
        state, permit = self.state, self.permit
        while state.open is not None and (period := permit.period(state.open)).end <= time:
            yield from self._close(period, period.end, figures)
            state.open = period.end if time - period.end < _MOST_WINDOWS * (period.end - period.start) else time

    def _close(self, period: Period, time: int, figures: list[PermitFigure]) -> Iterator[Condition]:
        """Gives the final figure. Late readings may bring it here again."""
        state, permit = self.state, self.permit
        if not period.is_in_force:
            return
        figures.append(figure := self._window().figure(period, period.end))
        if state.previous is None or state.previous.end <= figure.end or time == period.end:
            state.previous = figure
        if permit.limit.rolling or figure.value is None or (state.delays.is_clear(permit) and not figure.breached):
            return
        is_new = bool(figure.breached) and (period.start, period.end) not in state.breaches
        if is_new:
            state.breaches = [*state.breaches[1 - _REMEMBERED :], (period.start, period.end)]
            state.delays.clear_for = state.delays.clear_for * 0
        evidence, one = self._window().evidence("probe", period), np.ones(1, int)
        yield Condition(
            "limit",
            permit.name,
            one * is_new * permit.highest,
            one * (not state.delays.is_clear(permit)) * Level.ALARM,
            lambda _: explain(permit, evidence, Level.ALARM * bool(figure.breached), []),
            refresh=one > 0,
            gauge=permit.gauge(one * evidence.gauged, one * evidence.excess),
            times=one * time,
            window=period.start,
        )

    def _window(self) -> RunningWindow:
        if self._running.slots is not self.state.slots:  # the state has been restored
            self._running = RunningWindow(self.permit, self.state.slots)
        return self._running
