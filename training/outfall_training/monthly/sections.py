"""A site's month, section by section."""

from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from outfall.client.past import Occurrence
from outfall.times import MINUTE, SECOND, format_time, parse_time, roughly
from outfall_training.monthly.permits import permits_section
from outfall_training.monthly.record import MonthRecord
from outfall_training.report.parts import Cell, Chart, Note, Section, Table, Trace, format_cell
from outfall_training.tables import counted

_SHORTEST_GAP = 5 * MINUTE  # a restart takes less
_MOST_LISTED = 10
_POOR_AVAILABILITY = 0.9
_KINDS = {"limit": "Limits", "event": "Events", "sensor": "Sensors", "model": "Models", "system": "The device"}


def month_sections(record: MonthRecord) -> dict[str, Section]:
    """By their keys in summary.json."""
    return {
        "permits": permits_section(record),
        "predictions": _predictions(record),
        "alarms": _alarms(record),
        "availability": _availability(record),
        "record": _gaps(record),
    }


def _predictions(record: MonthRecord) -> Section:
    site, parts, figures = record.site, list[Note | Table | Chart](), dict[str, Any]()
    for name, rows in record.compared.items():
        prediction, trend = site.predictions[name], record.trends[f"predictions/{name}"]
        tag, (_, measured, value, low, high) = site.tags[prediction.target], rows[~np.isnan(rows[:, 2])].T
        figures[name] = {"measurements": len(rows), "scored": len(value)}
        against = counted(len(value), "lab result" if tag.is_lab else "analyser reading")
        if len(value):
            errors, held = value - measured, int(((low <= measured) & (measured <= high)).sum())
            typical, bias = float(np.abs(errors).mean()), float(errors.mean())
            figures[name] |= {"mae": typical, "bias": bias, "rmse": float(np.mean(errors**2) ** 0.5)}
            figures[name]["coverage"] = held / len(value)
            miss, lean = (f"{format_cell(abs(one))} {tag.unit}".strip() for one in (typical, bias))
            parts.append(Note(f"{name} was off by {miss} on average, against {against}.", verdict=True))
            text = f"{name} ran {'high' if bias > 0 else 'low'} by {lean}. Its 90% interval held {held} of {against}"
            unanswered = f"; it had no answer for {len(rows) - len(value)} more" * (len(rows) > len(value))
            parts.append(Note(f"{text}{unanswered}.", warning=len(value) >= 10 and held < 0.6 * len(value)))
        else:
            why = "nothing was measured to hold it against" if trend.times else "the device published none"
            parts.append(Note(f"The prediction {name} cannot be judged: {why}.", verdict=True))
        if trend.times:
            line, *band = (np.array(one, float) for one in (trend.values, trend.low, trend.high))
            traces = [
                Trace(
                    "Predicted, with its 90% interval", np.array(trend.times) + prediction.horizon, line, "line", *band
                ),
                Trace("Lab result" if tag.is_lab else "Analyser", rows[:, 0], rows[:, 1], "dots"),
            ]
            parts.append(Chart(f"{site.title(prediction.target)}, predicted and measured", traces, None, tag.unit))
    return Section("Predictions", parts, figures)


def _alarms(record: MonthRecord) -> Section:
    raised = [one for one in record.alerts if one.was_raised and one.raised > record.start]
    older = [one for one in record.alerts if one.was_raised and one.raised <= record.start]
    by_kind = _tallies(record, raised, lambda one: one.last.kind)
    by_name = _tallies(record, raised, lambda one: one.last.key)
    worst = dict(sorted(by_name.items(), key=lambda item: (-item[1]["raised"], -item[1]["active_s"]))[:_MOST_LISTED])
    total = _tally(record, raised)
    text = f"{counted(len(raised), 'alarm')} raised." if raised else "No alarm was raised."
    if (wait := total["median_to_acknowledge_s"]) is not None:
        text += f" {total['acknowledged']} acknowledged, typically after {roughly(wait * SECOND)}."
    if unseen := len(raised) - total["acknowledged"]:
        text += f" {unseen} never acknowledged."
    if older:
        text += f" {len(older)} more stood from before: {', '.join(sorted({one.last.key for one in older})[:5])}."
    parts: list[Note | Table | Chart] = [Note(text, verdict=True)]
    columns = ["Raised", "Acknowledged", "Median time to acknowledge", "Longest wait", "Time in alarm"]
    if raised:
        parts.append(Table("By kind", ["Kind", *columns], [_row(_KINDS[kind], one) for kind, one in by_kind.items()]))
        parts.append(Table("The worst offenders", ["Alarm", *columns], [_row(key, one) for key, one in worst.items()]))
    if verdicts := [one.real for one in raised if one.last.kind == "event"]:
        counts = (verdicts.count(one) for one in (True, False, None))
        parts.append(Note("Events: {} judged real, {} judged false alarms, and {} not judged.".format(*counts)))
    return Section("Alarms", parts, total | {"by_kind": by_kind, "worst": worst})


def _tallies(record: MonthRecord, alerts: list[Occurrence], key: Callable[[Occurrence], str]) -> dict[str, Any]:
    groups = defaultdict(list)
    for alert in alerts:
        groups[key(alert)].append(alert)
    return {name: _tally(record, group) for name, group in sorted(groups.items(), key=lambda item: -len(item[1]))}


def _tally(record: MonthRecord, alerts: list[Occurrence]) -> dict[str, Any]:
    seen = ((one, one.acknowledgement) for one in alerts)
    waits = [max(parse_time(change.time) - one.raised, 0) / SECOND for one, change in seen if change]
    return {
        "raised": len(alerts),
        "acknowledged": len(waits),
        "median_to_acknowledge_s": median(waits) if waits else None,
        "longest_to_acknowledge_s": max(waits, default=None),
        "active_s": sum(max(min(one.ended or record.until, record.until) - one.raised, 0) for one in alerts) / SECOND,
    }


def _row(label: str, tally: dict[str, Any]) -> list[Cell]:
    raised, acknowledged, *seconds = tally.values()
    return [label, raised, acknowledged, *("\N{EN DASH}" if one is None else roughly(one * SECOND) for one in seconds)]


def _availability(record: MonthRecord) -> Section:
    site, length = record.site, record.until - record.start
    shares = {tag: min(time / length, 1) for tag, time in record.coverage.usable.items()}
    shares = dict(sorted(shares.items(), key=lambda item: item[1]))
    rows: list[list[Cell]] = [
        [site.title(tag), f"{int(1000 * share) / 10:.1f}%", roughly((1 - share) * length)]
        for tag, share in shares.items()
    ]
    labs = {tag: sum(one.tag == tag for one in record.results) for tag in site.tags if site.is_lab(tag)}
    labs = {tag: count for tag, count in labs.items() if not site.tags[tag].formula}
    parts: list[Note | Table | Chart] = []
    if shares:
        poor = [tag for tag, share in shares.items() if share < _POOR_AVAILABILITY]
        least = int(100 * min(shares.values()))
        text = f"Every sensor had a usable value {'all' if least == 100 else f'at least {least}%'} of the time."
        if poor:
            named = ", ".join(f"{tag} ({shares[tag]:.0%})" for tag in poor[:5]) + ", and more" * bool(poor[5:])
            text = f"{counted(len(poor), 'sensor')} usable under {_POOR_AVAILABILITY:.0%} of the time: {named}."
        how = (
            "A value is not usable while it is stale, bad, out of range, stuck or in maintenance, or the device is off."
        )
        parts += [
            Note(text, bool(poor), verdict=True),
            Table("Sensors", ["Tag", "Usable", "Time without"], rows),
            Note(how),
        ]
    if labs:
        parts.append(Table("The lab", ["Tag", "Results"], [[site.title(tag), count] for tag, count in labs.items()]))
    return Section("Availability", parts, {"sensors": shares, "lab_results": labs})


def _gaps(record: MonthRecord) -> Section:
    site, coverage = record.site, record.coverage
    edges = [record.start, *(edge for span in coverage.recorded for edge in span), record.until]
    gaps = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end - start >= _SHORTEST_GAP]
    missing = sum(end - start for start, end in gaps)
    period = f"{site.local(record.start)} to {site.local(record.until)}, {site.timezone}"
    text = f"The record has no gaps from {period}."
    if gaps:
        share = missing / (record.until - record.start)
        text = f"The record lacks {roughly(missing)} ({share:.1%}) of {period}. Nothing is known of that time."
    parts: list[Note | Table | Chart] = [Note(text, bool(gaps), verdict=True)]
    if record.until < record.end:
        parts.append(Note("The month is not over, so its figures will change.", verdict=True))
    if coverage.alerts_since > (coverage.recorded[0][0] if coverage.recorded else record.start) + _SHORTEST_GAP:
        since = site.local(coverage.alerts_since)
        parts.append(
            Note(f"The device has alarms only since {since}, so earlier breaches may be missing.", True, verdict=True)
        )
    if gaps:
        longest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[:_MOST_LISTED])
        rows: list[list[Cell]] = [[site.local(start), site.local(end), roughly(end - start)] for start, end in longest]
        title = f"The {_MOST_LISTED} longest of {len(gaps)} gaps" if gaps[_MOST_LISTED:] else "The gaps"
        why = (
            "In a gap the device was off or had no broker, or it has dropped those readings to stay within journal_mb."
        )
        parts += [Table(title, ["From", "Until", "Length"], rows), Note(why)]
    figures = {"from": format_time(record.start), "until": format_time(record.until), "missing_s": missing / SECOND}
    return Section("The record", parts, figures | {"gaps": [list(map(format_time, gap)) for gap in gaps]})
