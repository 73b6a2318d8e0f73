"""What the prediction, a probe or the lab says of a limit, and how that is put to an operator."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Driver, Floats, Level
from outfall.engine.limits.permit import Period, Permit
from outfall.engine.limits.statistics import Assessment, Tally
from outfall.times import Duration, format_time, roughly, to_datetime

Source = Literal["prediction", "probe", "lab"]
Tables = Callable[[], Iterable[Floats]]

_DRIVERS = 3


class Evidence(Struct, frozen=True):
    source: Source
    period: Period
    value: float  # what is held against the bounds: for a window, where it is projected to end
    excess: float  # above 0 if the value, or a window's figure so far, is past a bound
    so_far: float = math.nan  # a window's figure
    count: float = math.nan  # of its samples that are past a bound, if the statistic goes by that
    statistic: str = ""
    samples: int = 0
    remark: str = ""
    end: int = 0  # of a rolling window
    final: bool = False  # the window has closed
    low: float = math.nan
    high: float = math.nan
    chance: float = math.nan
    sampled: int | None = None
    side: int = 0  # 1 or -1 if it is only known to be beyond the value

    @classmethod
    def of_window(
        cls, source: Source, tally: Tally, period: Period, totals: Floats, share: float, found: Assessment, row: int,
        end: int, tables: Tables,
    ) -> "Evidence":  # fmt: skip
        so_far, is_counted = tally.value(totals, period, tables), tally.permit.is_counted
        return cls(
            source,
            period,
            so_far if is_counted else float(found.outlook[row]),
            float(found.excess[row]),
            so_far,
            float(found.figure[row]) if is_counted else math.nan,
            tally.statistic.title,
            round(totals[1]),
            tally.remark(totals, share, period),
            end,
        )

    @classmethod
    def final_of(cls, source: Source, tally: Tally, period: Period, totals: Floats, tables: Tables) -> "Evidence":
        found = tally.final(totals, period)
        return replace(cls.of_window(source, tally, period, totals, 1, found, 0, period.end, tables), final=True)

    @property
    def gauged(self) -> float:
        return next(one for one in (self.count, self.so_far, self.value, 0.0) if not math.isnan(one))


def explain(permit: Permit, found: Evidence, level: int, drivers: list[Driver]) -> tuple[str, dict[str, Any]]:
    """The message and the evidence of an alert."""
    limit, bounds = permit.limit, found.period.bounds
    drivers = sorted((one for one in drivers if abs(one.effect) > 0), key=lambda one: -abs(one.effect))[:_DRIVERS]
    sentences = [_finding(permit, found, level)]
    if found.remark and limit.allowed is None:
        sentences.append(found.remark[0].upper() + found.remark[1:])
    if limit.alternative and found.excess > 0 and (level or not permit.window):
        sentences.append("Nor is it known to meet the limit's other condition")
    if drivers:
        sentences.append(
            "Moved most by " + ", ".join(f"{permit.site.title(one.tag)} ({one.effect:+.3g})" for one in drivers)
        )
    message = f"{'. '.join(sentences)}. {limit.description}".strip()
    evidence: dict[str, Any] = {"of": limit.of, "source": found.source, "unit": permit.unit}
    numbers = {"value": found.value, "low": found.low, "high": found.high, "chance": found.chance}
    numbers |= {"so_far" if permit.is_counted else "mean_so_far": found.so_far, "min": bounds.min, "max": bounds.max}
    evidence |= {
        key: _rounded(number, 5 if found.side else 6) for key, number in numbers.items() if math.isfinite(number)
    }
    if permit.window:
        edges = (found.end - permit.window, found.end) if limit.rolling else (found.period.start, found.period.end)
        evidence |= {"window": list(map(format_time, edges)), "samples": found.samples, "final": found.final}
    optional = {
        "sampled": found.sampled is not None and format_time(found.sampled),
        "beyond": found.side and ("above" if found.side > 0 else "below"),
        "description": limit.description,
        "drivers": [{"tag": one.tag, "value": _rounded(one.value), "effect": _rounded(one.effect)} for one in drivers],
    }
    return message + "." * (message[-1] not in ".!?"), evidence | {key: fact for key, fact in optional.items() if fact}


def _finding(permit: Permit, found: Evidence, level: int) -> str:
    subject, bounds, limit = _subject(permit, found), found.period.bounds, permit.limit
    if math.isnan(found.value):
        return f"{subject} cannot be checked against its limit now; an alert stays up until it can"
    by_chance = not math.isnan(found.chance) and (level == Level.ALARM or not (permit.window and found.excess > 0))
    judged = found.so_far if permit.window and not by_chance else found.value
    is_upper = bounds.max < math.inf if limit.allowed is not None else bounds.max - judged <= judged - bounds.min
    bound = bounds.max if is_upper else bounds.min
    named = f"its {'maximum' if is_upper else 'minimum'} of {bound:.10g} {permit.unit}".strip()
    past = f"{'above' if is_upper else 'below'} {named}"
    amount = f"{_short(judged, bound)} {permit.unit}".strip()
    if found.side:
        amount = f"{'more' if found.side > 0 else 'less'} than {_rounded(judged, 5):.10g} {permit.unit}".strip()
    if limit.allowed is not None:
        samples = f"{found.samples} sample{'s' * (found.samples != 1)}{' so far' * (not found.final)}"
        if math.isfinite(bounds.max - bounds.min):
            named = f"its range of {bounds.min:.10g} to {bounds.max:.10g} {permit.unit}".strip()
        return f"{subject}: {found.remark} against {named}, in {samples}"
    if by_chance:
        chance = min(found.chance, 0.99)  # no prediction is certain
        outlook = "is expected to be" if chance >= 0.5 else "may be"
        when = f" in {roughly(permit.horizon)}" if permit.horizon and not permit.window else ""
        interval = f"{_short(found.low, bound)} to {_short(found.high, bound)}"
        return f"{subject} {outlook} {past}{when}: predicted {amount} ({interval}), chance {chance:.0%}"
    if not permit.window and bounds.is_clear(np.array(judged)):  # it only waits for the off-delay
        return f"{subject} is {amount}, back inside {named}"
    if not bounds.excess(judged) > 0:
        return f"{subject} {'ended at' if found.final else 'is'} {amount}, inside {named}" + ", but not clear of it" * (
            not found.final
        )
    if limit.over and not found.final:
        outlook = "is projected to end" if level == Level.ALARM else "may end"
        basis = f", from {found.samples} result{'s' * (found.samples != 1)}" if found.source == "lab" else ""
        return f"{subject} {outlook} {past}: so far, the {found.source} gives {amount}{basis}"
    sample = f" in the sample of {permit.site.local(found.sampled)}" if found.sampled and not permit.window else ""
    verb = "gives" if found.source == "prediction" else "measured"
    return f"{subject} {'ended' if found.final else 'is'} {past}: the {found.source} {verb} {amount}{sample}"


def _subject(permit: Permit, found: Evidence) -> str:
    limit, title = permit.limit, permit.site.title(permit.tag)
    single = f"The removal of {title}" if limit.removal_from else f"The load of {title}" if limit.load else title
    if not permit.window:
        return single
    start = to_datetime(found.period.start, permit.site.zone)
    window = {
        "day": f"{start:%Y-%m-%d}",
        "week": f"the week from {start:%Y-%m-%d}",
        "month": f"{start:%B %Y}",
        "quarter": f"Q{(start.month + 2) // 3} {start.year}",
        "year": f"{start.year}",
        None: f"the last {roughly(limit.rolling or Duration(0))}",
    }[limit.over]
    if limit.allowed is not None:
        return f"{single} in {window}"
    removal = " removal" * (bool(limit.removal_from) and limit.statistic != "mean")
    return f"The {found.statistic}{removal} of {title} for {window}"


def _short(value: float, bound: float) -> str:
    """Three digits or the whole number, and more if it would then look the same as the bound."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(max(3, len(f"{abs(value):.0f}")), 10))
    return f"{next((one for one in roundings if (one - bound) * (value - bound) > 0), value):.10g}"


def _rounded(number: float, digits: int = 6) -> float | None:
    return float(f"{number:.{digits}g}") if math.isfinite(number) else None
