"""Taking in what the plant and the lab say."""

from collections.abc import Callable
from math import isfinite, nan

from outfall.device.desk import Answer, Desk
from outfall.device.labs import LabBook
from outfall.engine.grid import FAR_FUTURE, Grid
from outfall.errors import OutfallError, suggest
from outfall.payloads import Router
from outfall.protocol.requests import EnteredResult, EnterResults
from outfall.readings import LabResult, Reading
from outfall.site import Site
from outfall.times import parse_time


class Intake:
    def __init__(self, site: Site, grid: Grid, labs: LabBook, desk: Desk, now: Callable[[], int]) -> None:
        self._site, self._grid, self._labs, self._now = site, grid, labs, now
        self._lab_delays = {name: tag.lab_delay for name, tag in site.tags.items() if tag.lab_delay is not None}
        self.router = Router(site)
        self.received = 0
        desk.serve(EnterResults, self._enter)

    def receive(self, topic: str, payload: bytes, retained: bool, queued: bool) -> None:
        """A message that the broker has `retained` or `queued` is old, so its arrival cannot stand in for its time."""
        self.received += 1
        readings, now = self.router.decode(topic, payload, retained), self._now()
        if retained:
            readings = self._well_dated(readings, now)
        if self._lab_delays:
            for reading in readings:
                if reading.tag in self._lab_delays and isfinite(reading.value):
                    self._receive_result(reading, now)
            readings = [reading for reading in readings if reading.tag not in self._lab_delays]
        self._grid.add(self._well_dated(readings, now) if queued else readings, now)

    def lose_link(self) -> None:
        """Silence means unchanged only for as long as we would have heard of a change."""
        self.router.reset()
        newest = zip(self._site.tags.items(), self._grid.state.newest, strict=True)
        held = [name for (name, tag), (_, value) in newest if tag.on_change and isfinite(value)]
        self._grid.add([Reading(name, nan) for name in held], self._now())

    def _well_dated(self, readings: list[Reading], now: int) -> list[Reading]:
        dated = [reading for reading in readings if reading.time is not None]
        believable = [reading for reading in dated if (reading.time or 0) <= now + FAR_FUTURE]
        self._grid.from_the_future += len(dated) - len(believable)
        return believable

    def _receive_result(self, reading: Reading, now: int) -> None:
        stamped = reading.time
        if stamped is not None and stamped > now + FAR_FUTURE:
            self._grid.from_the_future += 1
            stamped = None
        if stamped is None:
            stamped = now - self._lab_delays[reading.tag]
        self._add(LabResult(reading.tag, self._site.sampling_time(reading.tag, stamped), reading.value, now))

    def _add(self, result: LabResult, *, insist: bool = False) -> bool:
        """A machine repeats itself, and its old value must not undo a correction. Only a person can insist."""
        if not insist and result.value in self._labs.values_of(result.tag, result.sampled):
            return False
        self._labs.add(result)
        return True

    def _enter(self, request: EnterResults) -> Answer:
        results = [self._checked(entered) for entered in request.results]
        before = [self._labs.values_of(result.tag, result.sampled) for result in results]
        added = sum(self._add(result, insist=not request.from_file) for result in results)
        if not self._labs.commit():
            raise OutfallError(f"the result is in use, but could not be stored ({self._labs.database.failure})")
        if request.from_file or len(results) != 1:
            return f"Stored {added} new or corrected results; {len(results) - added} were known"
        entered = request.results[0]
        change = f" (it was {before[0][-1]:g})" if before[0] else ""
        return f"Stored {entered.tag} = {entered.value:g}{change}, sampled {entered.sampled}"

    def _checked(self, entered: EnteredResult) -> LabResult:
        if entered.tag not in self._lab_delays:
            raise OutfallError(f"there is no lab tag {entered.tag!r}; {suggest(entered.tag, self._lab_delays)}")
        try:
            stamped = parse_time(entered.sampled, self._site.zone)
        except ValueError as error:
            raise OutfallError(str(error)) from None
        now = self._now()
        if not 0 <= stamped <= now + FAR_FUTURE:
            raise OutfallError(f"{entered.tag} cannot have been sampled at {entered.sampled}; check the date")
        return LabResult(entered.tag, self._site.sampling_time(entered.tag, stamped), entered.value, now)
