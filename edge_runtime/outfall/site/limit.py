"""[limits.NAME]: a permit on a prediction or a tag."""

import math
from datetime import date
from typing import Literal

from msgspec import Struct, field

from outfall.times import Duration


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


class Limit(Struct, frozen=True, omit_defaults=True):
    of: str
    max: float | None = None
    min: float | None = None
    seasons: tuple[Season, ...] = ()

    over: Literal["day", "week", "month"] | None = None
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
        if self.flow and not (self.over or self.load):
            raise ValueError('flow weights a mean or makes a load; add over = "day", or load = { factor = ... }')
        if not 0 < self.warn_at <= 0.5:
            raise ValueError("warn_at is a chance above 0 and at most 0.5, where the alarm starts")
        self._check_bounds()

    def bounds(self, day: date) -> tuple[float, float]:
        """The lowest and highest value allowed on a local date."""
        return self._bounds_in(next((season for season in self.seasons if f"{day:%m-%d}" in season), self))

    def _bounds_in(self, season: "Season | Limit") -> tuple[float, float]:
        lowest = next(bound for bound in (season.min, self.min, -math.inf) if bound is not None)
        highest = next(bound for bound in (season.max, self.max, math.inf) if bound is not None)
        return lowest, highest

    def _check_bounds(self) -> None:
        for lowest, highest in (self._bounds_in(self), *map(self._bounds_in, self.seasons)):
            if not lowest < highest:
                raise ValueError(f"min ({lowest:g}) must be below max ({highest:g})")
            if not 0 <= 2 * (self.deadband or 0) < highest - lowest:
                raise ValueError("deadband must be 0 or more, and less than half the way from min to max")
        for season in self.seasons:
            if sum(season.first in other for other in self.seasons) > 1:
                raise ValueError(f"two seasons cover {season.first}; end one before the other starts")
