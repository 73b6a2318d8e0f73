"""One limit's alert, from what its prediction says and what is measured."""

import math
from typing import Any

import numpy as np
from msgspec import Struct, field

from outfall.engine.blocks import Condition, Estimates, Floats, Ints, Level, Signals
from outfall.engine.limits.findings import Verdict, explain
from outfall.engine.limits.means import Flows
from outfall.engine.limits.permit import Permit
from outfall.engine.limits.results import Results, ResultsState
from outfall.engine.limits.tracks import Forecast, Probe, TrackState
from outfall.site import Site
from outfall.times import WEEK

_LONGEST_MEMORY = 50_000


class WatchState(Struct):
    unsure: int  # steps still to be seen before it may end an alert that was up when it started
    flow: float = math.nan
    forecast: TrackState = field(default_factory=TrackState)
    probe: TrackState = field(default_factory=TrackState)
    results: ResultsState = field(default_factory=ResultsState)


class LimitWatch:
    """The prediction and the measurement each hold their own level, so neither can end what the other raised."""

    def __init__(self, site: Site, name: str) -> None:
        self._name = name
        self._permit = permit = Permit(site, site.limits[name])
        tag, delays = site.tags[permit.tag], permit.on_steps + permit.off_steps
        self._forecast = Forecast(permit)
        self._measure = Results(permit) if tag.is_lab else Probe(permit)
        self._column, *self._flow_column = site.columns(filter(None, (permit.tag, permit.limit.flow)))
        newest_result = (tag.lab_every or WEEK) + (tag.lab_delay or 0) if tag.is_lab else 0
        self.memory = min(site.steps_in(2 * permit.longest_window + newest_result) + delays, _LONGEST_MEMORY)
        self.state = WatchState(max(permit.on_steps, permit.off_steps))

    def advance(self, signals: Signals, estimates: Estimates | None) -> tuple[Floats | None, list[Condition]]:
        """The chance of a breach in each row, if there are estimates, and the limit's condition."""
        chance, predicted, measured = self._verdicts(signals, estimates)
        if not (predicted or measured or self.state.unsure):
            return chance, []
        verdicts = [verdict for verdict in (measured, predicted) if verdict]
        levels, news = np.zeros(len(signals), int), np.zeros(len(signals), bool)
        for verdict in verdicts:
            # A lab's breach may stand for days, and must not hide the next one. A probe's is the same breach.
            is_known = levels == Level.ALARM if isinstance(self._measure, Probe) else False
            levels, news = np.maximum(levels, verdict.levels), news | np.where(is_known, False, verdict.news)

        def describe(row: int) -> tuple[str, dict[str, Any]]:
            source = max(verdicts, key=lambda one: (one.levels[row], one.news[row] & news[row]), default=None)
            drivers = estimates.drivers(row) if estimates and not math.isnan(estimates.value[row]) else []
            return explain(self._permit, source.finding(row) if source else None, int(levels[row]), drivers)

        keep = self._keep(levels, estimates.value if estimates else signals.values[:, self._column])
        return chance, [Condition("limit", self._name, levels, keep, describe, news=news)]

    def _verdicts(
        self, signals: Signals, estimates: Estimates | None
    ) -> tuple[Floats | None, Verdict | None, Verdict | None]:
        """The chance, and what the prediction and the measurement say apart: None for nothing."""
        state, flows = self.state, self._flows(signals)
        chance, predicted = None, None
        if estimates:
            chance, predicted = self._forecast.advance(state.forecast, signals.first, estimates, flows)
        elif state.forecast.alarm.up or state.forecast.warning.up:  # the model has gone, and its alert stays
            level = Level.ALARM if state.forecast.alarm.up else Level.WARNING
            predicted = Verdict(np.full(len(signals), level), np.zeros(len(signals), bool), lambda row: None)
        if isinstance(self._measure, Probe):
            return chance, predicted, self._measure.advance(state.probe, signals, flows)
        return chance, predicted, self._measure.advance(state.results, signals, flows)

    def _flows(self, signals: Signals) -> Flows | None:
        if not self._flow_column:
            return None
        flows = Flows.after(self.state.flow, signals.values[:, self._flow_column[0]])
        self.state.flow = float(flows.held[-1])
        return flows

    def _keep(self, levels: Ints, values: Floats) -> Ints:
        """A new watch leaves an older alert alone until it has seen for itself, or has raised the alarm itself."""
        if not self.state.unsure:
            return levels
        seen = np.where(levels == Level.ALARM, self.state.unsure, ~np.isnan(values)).cumsum()
        unsure = np.maximum(self.state.unsure - seen, 0)
        self.state.unsure = int(unsure[-1])
        return np.where(unsure > 0, Level.ALARM, levels)
