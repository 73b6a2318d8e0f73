"""Watching flashed settings until they have shown that the device can see with them."""

from contextlib import suppress
from math import isfinite

from outfall.engine.plant import Plant
from outfall.errors import OutfallError
from outfall.models.deployment import Deployment
from outfall.payloads import Router
from outfall.site import Site
from outfall.site.settings import with_settings
from outfall.times import DAY, SECOND

_LEAST_HEARD = 3  # scans with a reading that the earlier settings could use; one may only be a retained message
_BLIND_STEPS, _LEAST_BLIND = 3, 5 * SECOND
_UNANSWERED_STEPS = 35  # a model with no record to warm up on begins to answer within 30
_UNHEARD_STEPS, _LEAST_UNHEARD = 10, 10 * SECOND
_MOST_REFUSALS = 3
_LONGEST = DAY


class Probation:
    """Messages are also read as the earlier settings would read them. Times are by the monotonic clock.

    Values that are held from before the switch hide blindness until they are stale. So the settings have passed only
    once every sensor that has a value has been read anew, and they fail too if none is read for long.
    """

    def __init__(self, earlier: Site, plant: Plant, started: int, *, could_see: bool) -> None:
        self.router = Router(earlier)
        self._plant, self._started, self._could_see = plant, started, could_see
        self._earlier_bounds = {name: tag.bounds for name, tag in earlier.tags.items() if not tag.is_lab}
        tags = enumerate(plant.site.tags.values())
        self._sensors = {column: tag for column, tag in tags if tag.topic and not tag.is_lab}
        self._at_start = list(plant.grid.state.newest)
        self._read: set[int] = set()  # columns, under the new settings
        self._heard: list[int] = []  # the latest scans in which the earlier settings would have had a reading
        self._could_see_at = self._had_values_at = started
        self.has_passed = False

    @classmethod
    def of(cls, deployment: Deployment, elapsed: int) -> "Probation | None":
        """None unless flashed settings have yet to pass. A restart begins it again."""
        if (flashed := deployment.store.roles.flashed) and flashed.probation and flashed.before:
            with suppress(OutfallError):  # another release may not read them, and could not go back to them
                earlier = with_settings(deployment.settings.file, flashed.before.settings)
                return cls(earlier, deployment.plant, elapsed, could_see=flashed.probation == "could see")
        return None

    def hear(self, topic: str, payload: bytes, retained: bool, elapsed: int) -> None:
        readings = self.router.decode(topic, payload, retained)
        if retained or (self._heard and elapsed - self._heard[-1] < self._plant.site.scan):
            return
        bounds = self._earlier_bounds
        if any(one.tag in bounds and bounds[one.tag][0] <= one.value <= bounds[one.tag][1] for one in readings):
            self._heard = [*self._heard, elapsed][-_LEAST_HEARD:]

    def review(self, elapsed: int, *, is_blind: bool, values: list[float]) -> None:
        """Call about once a second, with each tag's usable value."""
        newest = self._plant.grid.state.newest
        for column, tag in self._sensors.items():
            if tag.bounds[0] <= newest[column][1] <= tag.bounds[1] and newest[column] != self._at_start[column]:
                self._read.add(column)
        usable = [column for column in self._sensors if isfinite(values[column])]
        if usable or not is_blind:
            self._had_values_at = elapsed
        self.has_passed = False
        if not is_blind:
            self._could_see_at, age = elapsed, elapsed - self._started
            is_held = any(column not in self._read and not self._sensors[column].on_change for column in usable)
            is_proven = not self._sensors or (bool(self._read) and (age > _LONGEST or not is_held))
            self.has_passed = is_proven and age >= max(_BLIND_STEPS * self._plant.site.step, _LEAST_BLIND)

    def failure(self, refusals: int) -> str | None:
        """`refusals` is how often in a row the broker has closed the link when we subscribed."""
        step = self._plant.site.step
        if refusals >= _MOST_REFUSALS:
            return "the broker closes the link when their topics are subscribed to"
        if len(self._heard) < _LEAST_HEARD:
            return None
        stale = min((tag.stale_after or 0 for tag in self._sensors.values()), default=_LONGEST)
        if not self._read and self._heard[-1] - self._started >= max(_UNHEARD_STEPS * step, _LEAST_UNHEARD, stale):
            return "no sensor was read with them, while readings came that the earlier ones could use"
        for since, steps in (self._had_values_at, _BLIND_STEPS), (self._could_see_at, _UNANSWERED_STEPS):
            if (
                self._could_see
                and self._heard[0] > since
                and self._heard[-1] - since >= max(steps * step, _LEAST_BLIND)
            ):
                return "they left the device blind, while readings came that the earlier ones could use"
        return None
