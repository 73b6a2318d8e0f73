"""[limits.NAME]: a permit on a prediction or a tag."""

import math
import re
from datetime import date
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from outfall.times import DAY, HOUR, Duration

_STATISTIC = re.compile(r"mean|geomean|median|p(100|[1-9]?\d(\.\d{1,3})?)")
_QUARTER_STARTS, _QUARTER_ENDS = ("01-01", "04-01", "07-01", "10-01"), ("03-31", "06-30", "09-30", "12-31")
_LONGEST_ROLLING = 3 * 366 * DAY  # some permits average over three years


class Season(Struct, frozen=True, forbid_unknown_fields=True):
    """Other bounds, from one day of the year to another. Both days count, and a season may span New Year."""

    first: str = field(name="from")
    last: str = field(name="to")
    max: float | None = None
    min: float | None = None

    def __post_init__(self) -> None:
        for day in self.first, self.last:
            try:
                date.fromisoformat(f"2000-{day}" if day[:2].isdigit() else day)
            except ValueError:
                raise ValueError(f'{day!r} is not a month and a day; write it like "05-31"') from None
        if self.max is None and self.min is None:
            raise ValueError("a season needs max, min or both")

    def __contains__(self, day: str) -> bool:
        last = "02-29" if self.last == "02-28" else self.last  # a leap day must not fall between two seasons
        return self.first <= day <= last if self.first <= last else not last < day < self.first


class Load(Struct, frozen=True):
    """The limit is on value × flow × factor."""

    factor: float
    unit: str = "kg/d"

    def __post_init__(self) -> None:
        if not 0 < self.factor < math.inf:
            raise ValueError("factor must be above 0; from mg/L and m3/h to kg/d it is 0.024")


class Alternative(Struct, frozen=True, omit_defaults=True):
    """A second condition, over the same window. Meeting either meets the limit."""

    of: str | None = None  # by default, the limit's own tag
    max: float | None = None
    min: float | None = None
    flow: str | None = None
    load: Load | None = None
    removal_from: str | None = None

    def __post_init__(self) -> None:
        if self.max is None and self.min is None:
            raise ValueError("it needs max, min or both")


class Limit(Struct, frozen=True, omit_defaults=True):
    """[limits.NAME]: a permit on a prediction or a tag."""

    of: str
    max: float | None = None
    min: float | None = None
    seasons: tuple[Season, ...] = ()

    starts: date | None = None  # both days count
    ends: date | None = None
    over: Literal["day", "week", "month", "quarter", "year"] | None = None
    rolling: Duration | None = None
    statistic: str = "mean"
    allowed: int | Literal["uwwtd"] | None = None  # samples of a window that may pass a bound
    removal_from: str | None = None
    alternative: Alternative | None = field(default=None, name="or")
    severity: Literal["info", "warning", "alarm"] = "alarm"
    description: str = ""
    week_starts: Literal["monday", "sunday"] = "monday"
    flow: str | None = None  # weights the mean, or makes the load
    load: Load | None = None

    warn_at: float = 0.25  # the chance from which a breach counts as likely
    deadband: float | None = None
    on_delay: Duration | None = None
    off_delay: Duration | None = None

    def __post_init__(self) -> None:
        if self.max is None and self.min is None and not self.seasons:
            raise ValueError("a limit needs max, min or both")
        if self.load and not self.flow:
            raise ValueError('a load needs a flow; add flow = "TAG"')
        if self.flow and not (self.over or self.rolling or self.load):
            raise ValueError('flow weights a mean or makes a load; add over = "day", or load = { factor = ... }')
        if not 0 < self.warn_at <= 0.5:
            raise ValueError("warn_at is a chance above 0 and at most 0.5, where the alarm starts")
        if self.starts and self.ends and self.ends < self.starts:
            raise ValueError("ends is before starts")
        if self.removal_from == self.of:
            raise ValueError("removal_from is the influent's tag, and `of` is the effluent's")
        self._check_window()
        self._check_bounds()
        try:
            self.other_condition()
        except ValueError as error:
            raise ValueError(f"in `or`, {error}") from None

    def other_condition(self) -> "Limit | None":
        """Its `or`, as a limit with the same window."""
        if self.alternative is None:
            return None
        keys = asdict(self) | asdict(self.alternative)
        keys.update(of=self.alternative.of or self.of, alternative=None, seasons=(), deadband=None)
        return Limit(**keys)

    def bounds(self, day: date) -> tuple[float, float]:
        """The lowest and highest value allowed on a local date."""
        if not (self.starts or day) <= day <= (self.ends or day):
            return -math.inf, math.inf
        return self._bounds_in(next((season for season in self.seasons if f"{day:%m-%d}" in season), self))

    def _bounds_in(self, season: "Season | Limit") -> tuple[float, float]:
        lowest = next(bound for bound in (season.min, self.min, -math.inf) if bound is not None)
        highest = next(bound for bound in (season.max, self.max, math.inf) if bound is not None)
        return lowest, highest

    def _check_window(self) -> None:
        is_ranked = self.statistic not in ("mean", "geomean")
        if not _STATISTIC.fullmatch(self.statistic) or (self.statistic[0] == "p" and not float(self.statistic[1:])):
            raise ValueError('statistic must be "mean", "geomean", "median", or a percentile such as "p95"')
        if self.over and self.rolling is not None:
            raise ValueError("over and rolling are two kinds of window; keep one")
        if self.rolling is not None and not HOUR <= self.rolling <= _LONGEST_ROLLING:
            raise ValueError(f"rolling must be from 1h to {Duration(_LONGEST_ROLLING)}; for less, use on_delay")
        if (self.statistic != "mean" or self.allowed is not None) and not (self.over or self.rolling):
            raise ValueError('statistic and allowed need a window; add over = "month", or rolling = "30d"')
        if self.allowed is not None and self.statistic != "mean":
            raise ValueError("allowed counts single samples, so it takes no statistic")
        if isinstance(self.allowed, int) and self.allowed < 0:
            raise ValueError("allowed must be 0 or more")
        if self.flow and not self.load and (is_ranked or self.allowed is not None):
            raise ValueError("flow weights only a mean; remove it, or add load = { factor = ... }")
        if self.alternative and is_ranked:
            raise ValueError("`or` goes with single samples, a mean or allowed, and not with a percentile")
        if self.removal_from and self.statistic == "geomean":
            raise ValueError("a removal has no geometric mean; leave statistic out")
        whole_quarters = all(one.first in _QUARTER_STARTS and one.last in _QUARTER_ENDS for one in self.seasons)
        if self.seasons and (self.over == "year" or (self.over == "quarter" and not whole_quarters)):
            raise ValueError(
                f"a {self.over} has one pair of bounds, so a season cannot divide it; "
                "give each season a limit of its own, with starts and ends"
            )

    def _check_bounds(self) -> None:
        for lowest, highest in (self._bounds_in(self), *map(self._bounds_in, self.seasons)):
            if not lowest < highest:
                raise ValueError(f"min ({lowest:g}) must be below max ({highest:g})")
            if not 0 <= 2 * (self.deadband or 0) < highest - lowest:
                raise ValueError("deadband must be 0 or more, and less than half the way from min to max")
        for season in self.seasons:
            if sum(season.first in other for other in self.seasons) > 1:
                raise ValueError(f"two seasons cover {season.first}; end one before the other starts")
