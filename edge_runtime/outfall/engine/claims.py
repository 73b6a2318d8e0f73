"""Following one stage's conditions: the level that it holds an alarm at, and when that is worth telling."""

from collections.abc import Iterator
from math import isclose, isnan
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Condition, Gauge, Ints, Level
from outfall.engine.delays import changes
from outfall.times import SECOND

_REFRESH_EVERY = 30 * SECOND  # at most; each refresh is a write to the disk
_LARGE_CHANGE = 0.1  # of the excess: far past its limit, a value must move further to be worth telling
_NOISE = 1e-3  # of the excess


class Observation(Struct, frozen=True, array_like=True):
    time: int
    value: float
    excess: float


class Claim(Struct):
    """The level that one stage holds an alarm at, and why."""

    level: int = 0
    message: str = ""
    evidence: dict[str, Any] = {}
    window: int | None = None
    unit: str = ""
    told: Observation | None = None  # what the message is about
    worst: Observation | None = None
    is_worse: bool = False  # than has been told


class Findings(Struct, frozen=True):
    """What one stage made of some rows."""

    stage: str
    times: Ints
    conditions: list[Condition]
    held_until: int = 0  # up to then, it may raise an alarm but not lower one


class ClaimChange(Struct, frozen=True):
    time: int
    what: Literal["rise", "news", "fall", "refresh", "worse", "suppress", "unsuppress"]
    claim: Claim
    is_secondary: bool = False


def follow(claim: Claim, condition: Condition, found: Findings) -> Iterator[ClaimChange]:
    """Takes one stage's claim through the rows of its condition, and yields each change of it."""
    if not (claim.level or condition.rise.any()) or not len(condition.rise):
        return
    times = found.times if condition.times is None else condition.times
    keeps = np.where(times <= found.held_until, Level.ALARM, condition.keep) if found.held_until else condition.keep
    none = np.zeros(len(times), bool)
    flags = [none if one is None else one for one in (condition.suppressed, condition.news, condition.refresh)]
    rows = np.union1d(changes(condition.rise, keeps, flags[0]), np.flatnonzero(flags[1] | flags[2]))
    if condition.gauge:
        rows = np.union1d(rows, np.flatnonzero(np.maximum(condition.rise, keeps)))
    columns = (one[rows].tolist() for one in (times, condition.rise, keeps, *flags))
    for row, time, rise, keep, is_suppressed, is_news, is_refresh in zip(rows.tolist(), *columns, strict=True):
        rise *= not is_suppressed
        if not (rise or claim.level):
            continue
        worst = claim.worst
        what = _change_of(claim, condition, row, time, (rise, max(rise, keep)), is_news, is_refresh)
        if what or claim.worst is not worst:
            yield ClaimChange(time, what or "worse", replace(claim), condition.is_secondary)
        if is_suppressed or (rise and condition.suppressed is not None):
            # Not before it would rise: after maintenance, a probe gets its off-delay to show that it is mended.
            yield ClaimChange(time, "suppress" if is_suppressed else "unsuppress", claim)


def _change_of(
    claim: Claim, condition: Condition, row: int, time: int, levels: tuple[int, int], is_news: bool, is_refresh: bool
) -> Literal["rise", "news", "fall", "refresh"] | None:
    rise, keep = levels
    is_same_window = None in (claim.window, condition.window) or claim.window == condition.window
    if rise and not (claim.level and is_same_window):
        claim.level, claim.told, claim.worst, is_same_window = 0, None, None, True
    seen = _observe(claim, condition.gauge, row, time) if condition.gauge and is_same_window else None
    what: Literal["rise", "news", "fall", "refresh"]
    if rise > claim.level or (rise and is_news):
        what, claim.level = "news" if is_news else "rise", max(rise, min(claim.level, keep))
        claim.window = condition.window
    elif keep < claim.level:
        what, claim.level = "fall", keep
        if not keep or not (keep == rise or seen):
            return what
    elif (is_refresh and is_same_window and (rise or seen)) or (seen and _is_worth_telling(claim, seen)):
        what = "refresh"
    else:
        return None
    claim.message, claim.evidence = condition.describe(row)
    claim.told, claim.is_worse = seen or claim.told, False
    return what


def _observe(claim: Claim, gauge: Gauge, row: int, time: int) -> Observation | None:
    seen = Observation(time, float(gauge.value[row]), float(gauge.excess[row]))
    if isnan(seen.value + seen.excess):
        return None
    if claim.worst is None or seen.excess > claim.worst.excess + _NOISE:
        claim.is_worse |= claim.told is not None and _differ(claim.told.excess, seen.excess)
        claim.worst, claim.unit = seen, gauge.unit
    return seen


def _is_worth_telling(claim: Claim, seen: Observation) -> bool:
    told = claim.told
    if told is None:  # the alarm was taken over as it had been published
        return not isclose(seen.value, claim.evidence.get("value") or 0, rel_tol=_LARGE_CHANGE)
    return abs(seen.time - told.time) >= _REFRESH_EVERY and (claim.is_worse or _differ(told.excess, seen.excess))


def _differ(told: float, excess: float) -> bool:
    return abs(excess - told) >= max(1, _LARGE_CHANGE * abs(told))
