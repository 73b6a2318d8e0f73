"""How well a limit's prediction foretold the breaches that were then measured."""

import statistics
from typing import Any

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Bools, Estimates, Floats, Ints, Level, Signals
from outfall.engine.delays import runs
from outfall.engine.limits.forecasts import ForecastLimit
from outfall.engine.limits.permit import Permit
from outfall.engine.limits.statistics import Tally
from outfall.engine.stage import Outputs
from outfall.site import Site
from outfall.times import SECOND, Duration, roughly, to_datetime
from outfall_training.backtest import Backtest
from outfall_training.compliance import Compliance, Measured, MeasuredBreach, breaches_in
from outfall_training.report.parts import Chart, Note, Section, Table, Trace

_LISTED = 12
_TOO_OFTEN = 0.25

Series = tuple[Floats, Floats, Floats]  # value, low and high


def review_limit(name: str, run: Backtest) -> Section:
    permit, predicted = Permit(run.site, name), run.predicted.get(run.site.limits[name].of)
    series = (predicted.value, predicted.low, predicted.high) if predicted and permit.is_predicted else None
    return _review(permit, run.compliance, run.signals, series, run.start)


def review_predictions(site: Site, name: str, signals: Signals, value: Floats, low: Floats, high: Floats) -> Section:
    """For out-of-fold predictions: one for each row of `signals`, NaN where there is none.

    If only a few rows have one, such as those of the lab's samples, alerts follow each of them with no delay.
    """
    limit, known = site.limits[name], np.flatnonzero(~np.isnan(value))
    if len(known) < 2:
        return Section(f"Limit {name}", [Note(f"There are too few predictions to hold against the limit {name}.")])
    if np.median(np.diff(known)) > 1:
        limit = replace(limit, on_delay=Duration(0), off_delay=Duration(0))
    permit = Permit(replace(site, limits={name: limit}), name)
    series = (value, low, high) if permit.is_predicted else None
    return _review(permit, Compliance.of_steps(permit.site, signals), signals, series, int(known[0]))


def _review(permit: Permit, compliance: Compliance, signals: Signals, series: Series | None, start: int) -> Section:
    name, limit, times = permit.name, permit.limit, signals.times[start:]
    measured = compliance.measured(permit, int(times[0]) - permit.site.step + 1)
    breaches = breaches_in(permit, measured)
    figures: dict[str, Any] = {"measurements": len(measured.value), "breaches": len(breaches)}
    traces = [Trace("Measured", measured.end, measured.value, "dots" if measured.is_sparse else "line")]
    spans, leads = {}, None
    if series:
        course, levels = _foresee(permit, signals, series)
        alerts, alarms = _stretches(times, levels[start:] > 0), _stretches(times, levels[start:] == Level.ALARM)
        leads = [_lead(permit, measured, breach, alerts) for breach in breaches]
        caught = [lead / SECOND for lead in leads if lead is not None]
        figures |= {"caught": len(caught), "median_lead_s": statistics.median(caught) if caught else None}
        figures |= {"caught_by_alarm": sum(_lead(permit, measured, breach, alarms) is not None for breach in breaches)}
        figures |= _outcomes("warnings", permit, measured, alerts) | _outcomes("alarms", permit, measured, alarms)
        figures |= {"share_needless": _share_needless(permit, measured, alerts)}
        value, low, high = course[:, start:]
        if not permit.is_counted:
            traces.insert(
                0, Trace("Predicted, with its 90% interval", times + permit.horizon, value, "line", low, high)
            )
        spans = {"Warning from the prediction": alerts.tolist(), "Alarm from the prediction": alarms.tolist()}
    quantity = (
        f"{'Load of ' * bool(limit.load)}{'Removal of ' * bool(limit.removal_from)}{permit.site.title(permit.tag)}"
    )
    if permit.window:
        quantity += f", {Tally(permit).statistic.title} over {f'the {limit.over}' if limit.over else limit.rolling},"
    parts: list[Note | Table | Chart] = [*_summary(name, _known_by(permit), figures)]
    unit, bounds = (permit.unit, _bounds(permit)) if limit.allowed is None else (permit.gauge_unit, {})
    parts.append(Chart(f"{quantity} against the limit {name}", traces, None, unit, bounds, spans))
    if breaches:
        parts.append(_table(permit, breaches, leads))
    return Section(f"Limit {name}", parts, figures)


def _foresee(permit: Permit, signals: Signals, series: Series) -> tuple[Floats, Ints]:
    """The limit's quantity as predicted, and the alert levels that the prediction alone gives."""
    estimates = Estimates(
        *series, np.zeros(len(signals), bool), lambda row: "", lambda row: [], np.empty((len(signals), 0))
    )
    (rise, keep), rows = np.zeros((2, len(signals)), int), np.arange(len(signals))
    for condition in ForecastLimit(permit).advance(Outputs(signals, {permit.limit.of: estimates})):
        place = signals.times.searchsorted(signals.times if condition.times is None else condition.times)
        rise[place], keep[place] = condition.rise, np.maximum(condition.keep, condition.rise)
    levels = np.zeros(len(signals), int)
    for level in Level.INFO, Level.WARNING, Level.ALARM:
        raised, ended = (np.maximum.accumulate(np.where(flags, rows, -1)) for flags in (rise >= level, keep < level))
        levels[raised > ended] = level
    return np.hstack([outlook.series for outlook in ForecastLimit(permit).outlooks(signals, estimates)]), levels


def _stretches(times: Ints, holds: Bools) -> Ints:
    """The first and last time of each."""
    stretches: Ints = times[runs(holds) - np.arange(2)]
    return stretches


def _lead(permit: Permit, measured: Measured, breach: MeasuredBreach, alerts: Ints) -> int | None:
    """How long before the breach was known an alert had begun that was still up for it.

    An alert earns nothing for the time in which it was about an earlier reading, sample or window.
    """
    since = ((breach.start + breach.end) // 2 if measured.is_sparse else breach.start) - permit.horizon
    until = min(breach.end + max(permit.forecast_delay, permit.site.step), breach.known - 1)
    first = np.searchsorted(alerts[:, 1], since)
    if first == len(alerts) or alerts[first, 0] > until:
        return None
    earlier = measured.end[: np.searchsorted(measured.start, breach.start)][-1:] - permit.horizon
    return breach.known - int(max([alerts[first, 0], *earlier]))


def _share_needless(permit: Permit, measured: Measured, alerts: Ints) -> float | None:
    """Of the measurements that were inside the limit, those for which an alert was up."""
    moments = measured.end[~measured.passed] - permit.horizon
    is_up = np.searchsorted(alerts[:, 0], moments, "right") > np.searchsorted(alerts[:, 1], moments)
    return float(is_up.mean()) if len(moments) else None


def _outcomes(kind: str, permit: Permit, measured: Measured, alerts: Ints) -> dict[str, int]:
    """An alert is false if something was measured while it was up, and all of it was inside the limit."""
    first = np.searchsorted(measured.end, alerts[:, 0] - max(permit.forecast_delay, permit.site.step))
    last = np.searchsorted(measured.start, alerts[:, 1] + permit.horizon, "right")
    passed = np.append(0, measured.passed.cumsum())
    checked, borne_out = last > first, passed[last] > passed[first]
    return {kind: len(alerts), f"false_{kind}": int(sum(checked & ~borne_out)), f"unchecked_{kind}": int(sum(~checked))}


def _known_by(permit: Permit) -> str:
    """What showed a breach, which a warning is timed against."""
    if permit.site.is_lab(permit.tag):
        return "the lab's result came back"
    return "the window closed" if permit.window else "the probe showed it"


def _summary(name: str, known: str, figures: dict[str, Any]) -> list[Note | Table]:
    breaches = figures["breaches"]
    if not figures["measurements"]:
        return [Note(f"Nothing was measured that the limit {name} could be checked against.", verdict=True)]
    count = {0: "no measured breach", 1: "1 measured breach"}.get(breaches, f"{breaches} measured breaches")
    text = f"The limit {name} had {count}."
    if "caught" not in figures:
        return [Note(text, headline=True, verdict=True)]
    if breaches:
        text += f" The prediction warned of {figures['caught'] or 'none'}"
        lead = figures["median_lead_s"]
        text += f", typically {roughly(lead * SECOND)} before {known}." if lead else "."
    notes = [Note(text, warning=figures["caught"] < breaches / 2, headline=True, verdict=True)]
    if needless := figures["share_needless"]:
        text = f"The prediction was alerting for {needless:.1%} of the measurements that were inside the limit {name}."
        notes.append(Note(text, warning=needless > _TOO_OFTEN))
    rows: list[list[str | float | None]] = [
        [label, figures[caught], figures[kind], figures[f"false_{kind}"], figures[f"unchecked_{kind}"]]
        for label, kind, caught in (("Warning or alarm", "warnings", "caught"), ("Alarm", "alarms", "caught_by_alarm"))
    ]
    columns = ["Level", "Breaches caught", "Raised", "False", "Nothing measured meanwhile"]
    return [*notes, Table("Alerts from the prediction alone", columns, rows)]


def _bounds(permit: Permit) -> dict[str, float]:
    limit = permit.limit
    parts = [("", limit.min, limit.max), *((f", {one.first} to {one.last}", one.min, one.max) for one in limit.seasons)]
    return {
        f"{word} {bound:g}{when}": bound
        for when, lowest, highest in parts
        for word, bound in (("Maximum", highest), ("Minimum", lowest))
        if bound is not None
    }


def _table(permit: Permit, breaches: list[MeasuredBreach], leads: list[int | None] | None) -> Table:
    columns = [f"From ({permit.site.timezone})", "Until", f"Measured {permit.unit}".strip()]
    rows: list[list[str | float | None]] = []
    for breach in breaches[-_LISTED:]:
        start, end = (f"{to_datetime(time, permit.site.zone):%Y-%m-%d %H:%M}" for time in (breach.start, breach.end))
        rows.append([start, end if end != start else "", breach.value])
    if leads:
        columns.append(f"Warning before {_known_by(permit)}")
        for row, lead in zip(rows, leads[-_LISTED:], strict=True):
            row.append("missed" if lead is None else roughly(lead))
    return Table(f"The last {_LISTED} breaches" if breaches[_LISTED:] else "The breaches", columns, rows)
