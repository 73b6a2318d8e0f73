"""What the prediction, a probe or the lab says of a limit, and how that is put to an operator."""

import math
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from outfall.engine.blocks import Bools, Driver, Ints, Level
from outfall.engine.limits.permit import Period, Permit
from outfall.times import format_time, roughly, to_datetime

_DRIVERS = 3


class Finding(Struct, frozen=True):
    source: Literal["prediction", "probe", "lab"]
    period: Period
    value: float  # what is held against the bounds: for a window, where its mean will end
    so_far: float = math.nan  # a window's mean
    final: bool = False  # the window is complete
    low: float = math.nan
    high: float = math.nan
    chance: float = math.nan
    sampled: int | None = None


class Verdict(Struct, frozen=True):
    levels: Ints
    news: Bools  # rows in which an alarm starts
    finding: Callable[[int], Finding | None]


def explain(permit: Permit, finding: Finding | None, level: int, drivers: list[Driver]) -> tuple[str, dict[str, Any]]:
    if finding is None:
        state = "cannot be predicted now; the alert stays up until it can" if level else "is not known to be in breach"
        return f"{permit.tag} {state}.", {"of": permit.limit.of}
    drivers = sorted((driver for driver in drivers if abs(driver.effect) > 0), key=lambda driver: -abs(driver.effect))
    message = _message(permit, finding, level)
    if drivers and finding.source == "prediction":
        moves = ", ".join(f"{driver.tag} ({driver.effect:+.3g})" for driver in drivers[:_DRIVERS])
        message += f" Moved most by {moves}."
    evidence: dict[str, Any] = {"of": permit.limit.of, "source": finding.source, "unit": permit.unit}
    numbers = {"value": finding.value, "low": finding.low, "high": finding.high, "chance": finding.chance}
    numbers |= {"mean_so_far": finding.so_far, "min": finding.period.min, "max": finding.period.max}
    evidence |= {key: _rounded(number) for key, number in numbers.items() if math.isfinite(number)}
    if permit.limit.over:
        evidence["window"] = [format_time(finding.period.start), format_time(finding.period.end)]
    if finding.sampled is not None:
        evidence["sampled"] = format_time(finding.sampled)
    if drivers and finding.source != "lab":  # they are about now, and the sample is not
        evidence["drivers"] = [
            {"tag": driver.tag, "value": _rounded(driver.value), "effect": _rounded(driver.effect)}
            for driver in drivers[:_DRIVERS]
        ]
    return message, evidence


def _message(permit: Permit, finding: Finding, level: int) -> str:
    subject, period, over = _subject(permit, finding), finding.period, permit.limit.over
    if math.isnan(finding.value):
        return f"{subject} cannot be checked against its limit now; an alert stays up until it can."
    by_chance = finding.source == "prediction" and (level == Level.ALARM or not period.is_passed_by(finding.so_far))
    judged = finding.so_far if over and not by_chance else finding.value
    upper = period.max - judged <= judged - period.min
    bound = period.max if upper else period.min
    limit = f"its {'maximum' if upper else 'minimum'} of {bound:.10g} {permit.unit}".strip()
    past, amount = f"{'above' if upper else 'below'} {limit}", f"{_short(judged, bound)} {permit.unit}".strip()
    if by_chance:
        chance = min(finding.chance, 0.99)  # no prediction is certain
        outlook = "is expected to be" if chance >= 0.5 else "may be"
        when = f" in {roughly(permit.horizon)}" if permit.horizon and not over else ""
        interval = f"{_short(finding.low, bound)} to {_short(finding.high, bound)}"
        return f"{subject} {outlook} {past}{when}: predicted {amount} ({interval}), chance {chance:.0%}."
    if not period.is_passed_by(judged):
        return f"{subject} is {amount}, inside {limit}" + (", but not yet clear of it." if level else ".")
    if over and (finding.source == "prediction" or not finding.final):
        outlook = "is expected to end" if level == Level.ALARM else "may end"
        return f"{subject} {outlook} {past}: so far, the {finding.source} gives {amount}."
    sample = ""
    if finding.sampled is not None and not over:
        sample = f" in the sample of {to_datetime(finding.sampled, permit.site.zone):%Y-%m-%d %H:%M}"
    return f"{subject} is {past}: the {finding.source} measured {amount}{sample}."


def _subject(permit: Permit, finding: Finding) -> str:
    limit = permit.limit
    if not limit.over:
        return f"The load of {permit.tag}" if limit.load else permit.tag
    start = to_datetime(finding.period.start, permit.site.zone)
    window = {"day": f"{start:%Y-%m-%d}", "week": f"the week from {start:%Y-%m-%d}", "month": f"{start:%B %Y}"}
    mean = "mean load" if limit.load else "flow-weighted mean" if limit.flow else "mean"
    return f"The {mean} of {permit.tag} for {window[limit.over]}"


def _short(value: float, bound: float) -> str:
    """Three digits or the whole number, and more if it would then look the same as the bound."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(max(3, len(f"{abs(value):.0f}")), 10))
    return f"{next((one for one in roundings if (one - bound) * (value - bound) > 0), value):.10g}"


def _rounded(number: float) -> float | None:
    return float(f"{number:.6g}") if math.isfinite(number) else None
