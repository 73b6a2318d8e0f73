"""The month's permits: each figure against its limit."""

from typing import Any

import msgspec
import numpy as np

from outfall.client.past import Occurrence
from outfall.protocol.messages import PermitFigure
from outfall.protocol.queries import Change
from outfall.site.limits import Limit
from outfall.times import HOUR, parse_time, to_datetime
from outfall_training.monthly.record import MonthRecord
from outfall_training.report.parts import Cell, Chart, Note, Section, Table, Trace, format_cell
from outfall_training.tables import counted

BREACHED, AT_RISK, KEPT, KEPT_SO_FAR, UNKNOWN = "BREACHED", "past it so far", "kept", "kept so far", "not measured"
_VERDICTS = {BREACHED: "breached", AT_RISK: "past the limit so far", UNKNOWN: "with nothing measured"}
_OR = ", or its other condition"
_MOST_LISTED = 3  # windows of one limit; of more, the table has the worst, and a chart has all


def permits_section(record: MonthRecord) -> Section:
    site, rows, charts, figures = record.site, list[list[Cell]](), list[Chart](), dict[str, Any]()
    for name in dict.fromkeys([*site.limits, *(figure.limit for figure in record.permits)]):
        limit, windows = site.limits.get(name), [figure for figure in record.permits if figure.limit == name]
        if limit and not (limit.over or limit.rolling):
            outcome, row = _single_values(record, name, limit)
            rows.append(row)
        else:
            outcomes = set(map(_outcome, windows))
            outcome = next((one for one in (BREACHED, AT_RISK, KEPT_SO_FAR, KEPT) if one in outcomes), UNKNOWN)
            rows += _window_rows(record, name, windows, outcome)
            charts += [_chart(name, windows)] if len(windows) > _MOST_LISTED and outcome != UNKNOWN else []
            if limit and limit.rolling and outcome != BREACHED and (between := _rolling_breaches(record, name)):
                outcome, rows = BREACHED, rows + between
        figures[name] = {"outcome": outcome.lower(), "windows": msgspec.to_builtins(windows)}
    if not rows:
        return Section("Permits", [Note("The site file sets no limits.")])
    table = Table("Each limit", ["Limit", "Period", "Figure", "Value", "Allowed", "Samples", "Outcome"], rows)
    verdict = _verdict({name: one["outcome"] for name, one in figures.items()})
    return Section("Permits", [verdict, table, *charts], figures)


def _verdict(outcomes: dict[str, str]) -> Note:
    named = {words: [name for name in outcomes if outcomes[name] == key.lower()] for key, words in _VERDICTS.items()}
    texts = [f"{counted(len(names), 'limit')} {words}: {', '.join(names)}." for words, names in named.items() if names]
    if kept := sum(outcome.startswith(KEPT) for outcome in outcomes.values()):
        texts.append(f"{counted(kept, 'limit')} kept{' so far' * (KEPT_SO_FAR in outcomes.values())}.")
    return Note(" ".join(texts), warning=kept < len(outcomes), verdict=True)


def _outcome(figure: PermitFigure) -> str:
    if figure.breached is None:
        return UNKNOWN
    return ((KEPT_SO_FAR, AT_RISK), (KEPT, BREACHED))[figure.final][figure.breached]


def _window_rows(record: MonthRecord, name: str, windows: list[PermitFigure], outcome: str) -> list[list[Cell]]:
    if not windows:
        return [[name, "", "the device has no figure", "", "", None, UNKNOWN]]
    if len(windows) <= _MOST_LISTED:
        return [_window_row(record, figure, _outcome(figure)) for figure in windows]
    outcomes = list(map(_outcome, windows))
    tally = ", ".join(f"{outcomes.count(one)} {one}" for one in dict.fromkeys([outcome, *outcomes]))
    worst = max(windows, key=lambda one: (_outcome(one) == outcome, _nearness(one)))
    return [_window_row(record, worst, tally, f"worst of {len(windows)}: ")]


def _nearness(figure: PermitFigure) -> float:
    """To its bounds; above 0 when past them."""
    if figure.value is None:
        return -np.inf
    over = [figure.value - figure.max] if figure.max is not None else []
    return max(over + ([figure.min - figure.value] if figure.min is not None else []), default=0)


def _window_row(record: MonthRecord, figure: PermitFigure, outcome: str, lead: str = "") -> list[Cell]:
    first, last = (
        to_datetime(time, record.site.zone) for time in (parse_time(figure.start), parse_time(figure.end) - 1)
    )
    days = (f"{day.day} {day:%b}" + f" {day.year}" * (first.year != last.year) for day in (first, last))
    limit, allowed = record.site.limits.get(figure.limit), _allowed(figure.min, figure.max, figure.unit)
    if limit and limit.allowed is not None:  # the value counts samples, and the bounds are each sample's
        count = "as the directive's table" if isinstance(limit.allowed, str) else limit.allowed
        allowed = f"{_allowed(figure.min, figure.max, '')}; failures: {count}"
    allowed += _OR * bool(limit and limit.alternative)
    period = lead + " to ".join(dict.fromkeys(days))
    return [figure.limit, period, figure.statistic, format_cell(figure.value), allowed, figure.samples, outcome]


def _allowed(lowest: float | None, highest: float | None, unit: str) -> str:
    if lowest is not None and highest is not None:
        return f"{lowest:g} to {highest:g} {unit}".strip()
    return (f"at most {highest:g} {unit}" if highest is not None else f"at least {lowest or 0:g} {unit}").strip()


def _single_values(record: MonthRecord, name: str, limit: Limit) -> tuple[str, list[Cell]]:
    """A limit on each reading or sample has no figure, so it goes by the device's alarms on what was measured."""
    site, tag = record.site, record.site.tags_of(limit)[0]
    values = [value for value in record.trends[f"tags/{tag}"].values if value is not None]
    breaches = [
        occurrence
        for occurrence in (record.limit_alerts if site.is_lab(tag) else record.alerts)
        if occurrence.last.key == f"limit/{name}"
        and any(_is_measured(record, tag, one) for one in occurrence.changes)
        and not _was_over_before(record, limit, occurrence)
    ]
    is_known = record.coverage.alerts_since <= record.start and record.until == record.end
    is_plain, kind = not (limit.load or limit.removal_from), "sample" if site.is_lab(tag) else "reading"
    # An alarm names only the worst of the results that came together, which may be another month's.
    has_failed = site.is_lab(tag) and is_plain and not limit.alternative and _has_value_past(record, limit)
    outcome = BREACHED if breaches or has_failed else UNKNOWN if not values else KEPT if is_known else KEPT_SO_FAR
    lowest, highest = (
        one if np.isfinite(one) else None for one in limit.bounds(to_datetime(record.start, site.zone).date())
    )
    shown = f"{format_cell(min(values))} to {format_cell(max(values))}" if values and is_plain else ""
    figure = f"each {kind}" + "'s load" * bool(limit.load) + "'s removal" * bool(limit.removal_from)
    allowed = _allowed(lowest, highest, site.tags[tag].unit * is_plain) + _OR * bool(limit.alternative)
    words = f"{outcome}, with {counted(len(breaches), 'alarm')}" if breaches else outcome
    return outcome, [name, "the month", figure, shown, allowed, len(values) if site.is_lab(tag) else None, words]


def _was_over_before(record: MonthRecord, limit: Limit, occurrence: Occurrence) -> bool:
    """A probe's alarm outlasts its breach: by the off-delay, or by days if a backfill raised it."""
    site, tag = record.site, record.site.tags_of(limit)[0]
    if occurrence.raised >= record.start or site.is_lab(tag) or limit.load or limit.removal_from:
        return False
    low, high = site.tags[tag].bounds
    worst = occurrence.last.evidence.get("worst", {}).get("value", np.nan)
    return low < worst < high and not _has_value_past(record, limit)  # a trend lacks readings that are off the scale


def _has_value_past(record: MonthRecord, limit: Limit) -> bool:
    """A composite has the bounds of its middle."""
    tag = record.site.tags_of(limit)[0]
    trend, composite = record.trends[f"tags/{tag}"], record.site.tags[tag].composite
    half = round(composite.hours * HOUR / 2) if composite else 0
    bounds = (limit.bounds(to_datetime(time - half, record.site.zone).date()) for time in trend.times)
    return any(
        value is not None and not low <= value <= high for value, (low, high) in zip(trend.values, bounds, strict=True)
    )


def _rolling_breaches(record: MonthRecord, name: str) -> list[list[Cell]]:
    """A rolling window has a figure only for each midnight, and a probe's may have been past its limit in between."""
    alarms = {
        change.id
        for occurrence in record.alerts
        for change in occurrence.changes
        if (change.key, change.severity, change.evidence.get("source")) == (f"limit/{name}", "alarm", "probe")
        and change.active
        and not change.by
        and record.start < parse_time(change.time) <= record.end
    }
    words = f"{BREACHED}, with {counted(len(alarms), 'alarm')}"
    return [[name, "the month", "at any time of day", "", "", None, words]] if alarms else []


def _is_measured(record: MonthRecord, tag: str, change: Change) -> bool:
    """A breach in this month, and not of a result that has since been corrected or withdrawn."""
    evidence = change.evidence
    if not change.active or evidence.get("source") == "prediction" or change.by:
        return False
    if "sampled" not in evidence:
        return not record.site.is_lab(tag)
    sampled, told = parse_time(evidence["sampled"]), parse_time(change.time)
    own = (one for one in record.results if one.tag == tag and one.sampled == sampled)
    return any(one.known <= told or np.isclose(one.value, evidence.get("value", np.nan), 1e-4) for one in own)


def _chart(name: str, windows: list[PermitFigure]) -> Chart:
    last = windows[-1]
    ends = np.array([parse_time(one.end) - 1 for one in windows])
    trace = Trace(last.statistic, ends, np.array([one.value for one in windows], float), "dots")
    bounds = {"Minimum": last.min, "Maximum": last.max} if last.unit != "samples" else {}
    levels = {f"{word} {bound:g}": bound for word, bound in bounds.items() if bound is not None}
    return Chart(f"{name}: each window's {last.statistic}, at its end", [trace], None, last.unit, levels)
