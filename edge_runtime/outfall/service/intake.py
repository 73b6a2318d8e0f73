"""Taking in what the plant and the lab say: from messages, from operators, and from a replay."""

from itertools import groupby
from math import isfinite, nan

from msgspec.structs import replace

from outfall.engine.blocks import Block
from outfall.engine.commands import noted
from outfall.engine.grid import FAR_FUTURE
from outfall.engine.plant import Plant
from outfall.errors import OutfallError, suggest
from outfall.payloads import Router
from outfall.protocol.requests import EnteredResult, EnterResults, ReplaySteps, WithdrawResult
from outfall.readings import LabResult, Reading
from outfall.site import Site
from outfall.site.renames import name_now
from outfall.store.columns import result_now
from outfall.store.labs import LabStore, Origin, Sample
from outfall.times import HOUR, MINUTE, parse_time

_POLLED = 6 * HOUR  # without lab_every: a value with no time that is heard again sooner is the same result
_POLLED_WITH_TIME = 15 * MINUTE  # the same, for one that is stamped with the present
_MOST_REPLAYED = 500_000  # scans in one request


class Intake:
    def __init__(self, plant: Plant, labs: LabStore) -> None:
        self._site, self._plant, self._labs = plant.site, plant, labs
        self._lab_delays = {
            name: tag.lab_delay
            for name, tag in plant.site.tags.items()
            if tag.lab_delay is not None and not tag.formula
        }
        self._undated: dict[str, tuple[tuple[float, int] | None, int]] = {}  # by tag: the last value, and when heard
        self.router = Router(plant.site)
        self.received = 0
        self.stored: list[LabResult] = []  # and not yet published

    def receive(self, topic: str, payload: bytes, now: int, *, retained: bool, queued: bool) -> None:
        """A message that the broker has `retained` or `queued` is old, so its arrival cannot stand in for its time."""
        self.received += 1
        readings = self.router.decode(topic, payload, retained)
        if retained:
            readings = self._well_dated(readings, now)
        if self._lab_delays and (results := [one for one in readings if one.tag in self._lab_delays]):
            self._receive_results([one for one in results if isfinite(one.value)], now)
            readings = [reading for reading in readings if reading.tag not in self._lab_delays]
        if queued and any(reading.time is None for reading in readings):
            self.router.reject(topic, "a message with no time that waited at the broker is of unknown age")
        self._plant.add(self._well_dated(readings, now) if queued else readings, now)

    def take_over_from(self, earlier: "Intake") -> None:
        """From that of the earlier settings."""
        site, before = self._site, earlier._site.tags
        self.received = earlier.received
        self.router.take_aliases(earlier.router)
        self.stored = [one for old in earlier.stored if (one := result_now(site, old, before[old.tag].unit))]

    def expect_new_sources(self, earlier: Site, now: int) -> None:
        """They get time to be heard. A value that holds until it changes does not outlive its source."""
        site = self._site
        sources = {name_now(site.tags, name): (old.topic, old.field) for name, old in earlier.tags.items()}
        for name, tag in site.tags.items():
            if tag.topic and not tag.is_lab and (tag.topic, tag.field) != sources.get(name):
                self._plant.grid.note_break(now)
                self._plant.add([Reading(name, nan)] if tag.on_change and name in sources else [], now)

    def lose_link(self, now: int) -> None:
        self.router.reset()
        self._plant.grid.lose_link(now)

    def enter(self, request: EnterResults, now: int) -> str:
        results = [self._checked(entered, now) for entered in request.results]
        if request.from_file or len(results) != 1:
            added, corrected = self._reconcile(
                results, "sheet" if request.from_file else "typed", request.by, request.note
            )
            known = len(results) - added - corrected
            outcome = f"Stored {added} new results and {corrected} corrections; {known} were known"
        else:
            outcome = self._enter_one(results[0], request)
        return self._committed(noted(outcome, request.note))

    def withdraw(self, request: WithdrawResult, now: int) -> str:
        stamp = self._checked(EnteredResult(request.tag, nan, request.sampled), now).sampled
        sample = _pick(request.tag, self._labs.samples_at(request.tag, stamp), request.was)
        if sample is None:
            raise OutfallError(f"{request.tag} has no result that was sampled on {self._site.local(stamp)}")
        self._store([replace(sample.last.result, known=now, withdrawn=True)], "typed", request.by, request.note)
        return self._committed(noted(f"Withdrew {_written(sample.last)}, sampled {request.sampled}", request.note))

    def replay(self, request: ReplaySteps) -> Block | None:
        """The block that the readings make, each arriving at its own time. None if it was taken already."""
        site, grid = self._site, self._plant.grid
        scan, end = request.scan or site.scan, (request.first + request.steps - 1) * site.step
        if self._plant.end == end:
            return None
        sensors = site.tags.keys() - self._lab_delays.keys()
        if not (request.readings.keys() <= sensors and all(site.is_lab(lab.tag) for lab in request.labs)):
            raise OutfallError("the replay has tags that this service does not; give both the same site file")
        if site.step % scan or request.steps * site.step // scan > _MOST_REPLAYED:
            raise OutfallError("the replay has another step than this service; give both the same site file")
        grid.skip_to((request.first - 1) * site.step // scan + 1, scan)
        for tag, readings in request.readings.items():
            at_least = set(request.at_least.get(tag, ()))
            for time, value in readings:
                grid.add([Reading(tag, nan if value is None else value, censored=time in at_least)], min(time, end))
        for result in request.labs:
            self._labs.add(result, "sheet")
        self._plant.results += request.labs
        self.stored += request.labs
        return self._plant.close_through(end // scan)

    def _well_dated(self, readings: list[Reading], now: int) -> list[Reading]:
        dated = [reading for reading in readings if reading.time is not None]
        believable = [reading for reading in dated if (reading.time or 0) <= now + FAR_FUTURE]
        self._plant.grid.from_the_future += len(dated) - len(believable)
        return believable

    def _receive_results(self, readings: list[Reading], now: int) -> None:
        dated = []
        for reading in readings:
            if reading.time is not None and reading.time <= now + FAR_FUTURE:
                result = self._result(reading.tag, reading.time, reading.value, reading.censored, now)
                # No lab is that quick, so the stamp may be that of a poll.
                if now - reading.time > FAR_FUTURE or self._lab_delays[reading.tag] <= FAR_FUTURE:
                    dated.append(result)
                elif not self._is_polled(reading, now, _POLLED_WITH_TIME):
                    self._reconcile([result], "undated")
                continue
            self._plant.grid.from_the_future += reading.time is not None
            every = self._site.tags[reading.tag].lab_every
            if not self._is_polled(reading, now, every // 2 if every else _POLLED):
                result = self._result(
                    reading.tag, now - self._lab_delays[reading.tag], reading.value, reading.censored, now
                )
                self._store(
                    [_at(result, result.sampled + len(self._labs.samples_at(result.tag, result.sampled)))], "undated"
                )
        self._reconcile(dated, "mqtt")

    def _is_polled(self, reading: Reading, now: int, within: int) -> bool:
        """A gateway that polls the lab's register sends the same result until there is a new one."""
        if reading.tag not in self._undated:
            last = self._labs.last_undated(reading.tag)
            self._undated[reading.tag] = (last.value, last.censored) if last else None, now
        value, heard = self._undated[reading.tag]
        self._undated[reading.tag] = (reading.value, reading.censored), now
        return value == (reading.value, reading.censored) and now - heard < within

    def _reconcile(self, results: list[LabResult], origin: Origin, by: str = "", note: str = "") -> tuple[int, int]:
        """Stores what is new in a sheet or a message. Returns how many were new, and how many were corrections.

        Results with one stamp are so many samples. Those that are known are paired off first, and the others correct
        the samples that are left, in order.
        """
        fresh, corrections = list[LabResult](), 0
        for (tag, stamp), group in groupby(sorted(results, key=_stamp), _stamp):
            samples, unknown = self._labs.samples_at(tag, stamp), []
            free = stamp + len(samples)
            for result in group:
                if known := next((sample for sample in samples if _repeats(result, sample, origin)), None):
                    samples.remove(known)
                else:
                    unknown.append(result)
            times = [*(sample.sampled for sample in samples), *range(free, free + len(unknown))]
            fresh += map(_at, unknown, times)
            corrections += min(len(samples), len(unknown))
        self._store(fresh, origin, by, note)
        return len(fresh) - corrections, corrections

    def _enter_one(self, result: LabResult, request: EnterResults) -> str:
        """A person's word always counts: the same value again confirms a result that was queried."""
        [entered] = request.results
        sample = _pick(result.tag, self._labs.samples_at(result.tag, result.sampled), entered.was)
        self._store([_at(result, sample.sampled if sample else result.sampled)], "typed", request.by, request.note)
        change = f" (it was {sample.last.value:g})" if sample else ""
        return f"Stored {_written(result)}{change}, sampled {entered.sampled}"

    def _committed(self, outcome: str) -> str:
        if not self._labs.commit():
            raise OutfallError(f"that is in use, but could not be stored ({self._labs.database.failure})")
        return outcome

    def _store(self, results: list[LabResult], origin: Origin, by: str = "", note: str = "") -> None:
        for result in results:
            self._labs.add(result, origin, by, note)
        self._plant.enter(results)
        self.stored += results

    def _checked(self, entered: EnteredResult, now: int) -> LabResult:
        if entered.tag not in self._lab_delays:
            raise OutfallError(f"there is no lab tag {entered.tag!r}; {suggest(entered.tag, self._lab_delays)}")
        try:
            stamped = parse_time(entered.sampled, self._site.zone)
        except ValueError as error:
            raise OutfallError(str(error)) from None
        if not 0 <= stamped <= now + FAR_FUTURE:
            raise OutfallError(f"{entered.tag} cannot have been sampled at {entered.sampled}; check the date")
        return self._result(entered.tag, stamped, entered.value, entered.censored, now)

    def _result(self, tag: str, stamped: int, value: float, censored: int, now: int) -> LabResult:
        return LabResult(tag, self._site.sampling_time(tag, stamped), value, now, censored)


def _pick(tag: str, samples: list[Sample], was: float | None) -> Sample | None:
    """The one that a person means, of those that share a stamp."""
    standing = [sample for sample in samples if not sample.last.withdrawn]
    chosen = [sample for sample in standing if was in (None, sample.last.value)]
    values = " and ".join(f"{sample.last.value:g}" for sample in standing)
    if was is None and len(standing) > 1:
        raise OutfallError(f"{tag} has {len(standing)} samples at that time, {values}; pick one with --was VALUE")
    if was is not None and not chosen:
        raise OutfallError(f"{tag} has no result of {was:g} at that time; it has {values or 'none'}")
    return chosen[0] if chosen else None


def _written(result: LabResult) -> str:
    return f"{result.tag} = {'>' * (result.censored > 0)}{result.value:g}"


def _stamp(result: LabResult) -> tuple[str, int]:
    return result.tag, result.sampled


def _at(result: LabResult, sampled: int) -> LabResult:
    return LabResult(result.tag, sampled, result.value, result.known, result.censored)


def _repeats(result: LabResult, sample: Sample, origin: Origin) -> bool:
    """A machine repeats itself, and its old value must not undo a correction or a withdrawal.

    Its own change of mind counts.
    """
    if origin == "typed" and sample.last.withdrawn:
        return False
    own = [entry for entry in sample.entries if entry.origin == origin]
    said = [sample.entries[-1]] if origin == "typed" else [sample.entries[-1], own[-1]] if own else sample.entries
    return any(one.value == result.value and (one.censored == result.censored or not one.origin) for one in said)
