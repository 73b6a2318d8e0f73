"""The whole site file, and the rules that tie its tables together."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, time
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from outfall.errors import suggest
from outfall.site.files import DateOrder, FileSettings, Meaning, check_encoding
from outfall.site.formula import parse_formula, tags_in
from outfall.site.limits import Alternative, Limit
from outfall.site.notify import Rule
from outfall.site.renames import check_earlier_names
from outfall.site.tables import Broker, Detector, Device, Format, Maintenance, Prediction, Tag, Trigger, Updates
from outfall.times import DAY, MINUTE, SECOND, Duration, from_datetime, to_datetime

_LONGEST_NAME = 200


@cache
def scan_for(step: int) -> int:
    """The longest whole part of a step that is no more than a minute."""
    return next((scan for scan in range(min(step, MINUTE), SECOND, -1) if step % scan == 0), min(step, SECOND))


class Site(Struct, frozen=True, omit_defaults=True):
    name: str
    step: Duration
    tags: dict[str, Tag]
    timezone: str = "UTC"
    date_order: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    good_quality: tuple[str | int, ...] = ()
    encoding: str | None = None
    qualifiers: dict[str, Meaning] = {}
    files: dict[str, FileSettings] = {}
    broker: Broker = Broker()
    device: Device = Device()
    formats: dict[str, Format] = {}
    predictions: dict[str, Prediction] = {}
    limits: dict[str, Limit] = {}
    detectors: dict[str, Detector] = {}
    maintenance: dict[str, Maintenance] = {}
    wet_weather: Trigger | None = None
    updates: Updates = Updates()
    notify: dict[str, Rule] = {}

    def __post_init__(self) -> None:
        if not 100 <= self.step <= DAY:
            raise ValueError("step must be from 100ms to 1d")
        if not self.tags:
            raise ValueError("there are no tags; add a [tags.NAME] table for each sensor")
        for name in (self.name, *self.tags, *self.predictions, *self.limits, *self.detectors, *self.notify):
            if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
                raise ValueError(f"the name {name[:40]!r} must be 1 to {_LONGEST_NAME} printable characters")
        self._check_timezone()
        check_encoding(self.encoding)
        check_earlier_names(self.tags)
        self._check_references()
        self._settle_formulas()

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def scan(self) -> int:
        """How often sensors and measured limits are checked."""
        return scan_for(int(self.step))

    @property
    def step_lateness(self) -> int:
        """How long after its end a step waits for stragglers."""
        return min(self.step // 4, 2 * SECOND) if self.device.lateness is None else self.device.lateness

    @property
    def lateness(self) -> int:
        """The same for a scan, which never waits longer than it lasts."""
        return min(self.step_lateness, MINUTE)

    @property
    def oldest_current(self) -> int:
        """A reading that is older when it arrives is judged and recorded, but is not the tag's value now."""
        return max(self.step, 15 * MINUTE)

    def local(self, time: int) -> str:
        """A time as an alert's message gives it."""
        return f"{to_datetime(time, self.zone):%Y-%m-%d %H:%M}"

    def title(self, tag: str) -> str:
        return self.tags[tag].description or tag

    def tags_of(self, limit: Limit) -> list[str]:
        """The tag that a limit is on, and then the others that it reads."""
        tag = self.predictions[limit.of].target if limit.of in self.predictions else limit.of
        other = limit.alternative or Alternative(max=0)
        return list(
            dict.fromkeys(filter(None, (tag, limit.flow, limit.removal_from, other.of, other.flow, other.removal_from)))
        )

    def formulas(self) -> list[str]:
        """The tags that have one, each after its inputs."""
        inputs = {name: self.inputs_of(name) for name, tag in self.tags.items() if tag.formula is not None}
        return [name for name in TopologicalSorter(inputs).static_order() if name in inputs] if inputs else []

    def inputs_of(self, tag: str) -> list[str]:
        formula = self.tags[tag].formula
        return [] if formula is None else list(dict.fromkeys(tags_in(parse_formula(formula))))

    def with_inputs(self, tags: Iterable[str]) -> list[str]:
        """These tags, and all that their formulas need."""
        found = dict.fromkeys(tags)
        if any(name in self.tags and self.tags[name].formula for name in found):
            for name in reversed(self.formulas()):
                found.update(dict.fromkeys(self.inputs_of(name) if name in found else ()))
        return list(found)

    def limited_tags(self) -> list[str]:
        """Those that some limit rests on."""
        return self.with_inputs(tag for limit in self.limits.values() for tag in self.tags_of(limit))

    def limits_on(self, tags: Collection[str]) -> list[str]:
        return [
            name
            for name, limit in self.limits.items()
            if any(tag in tags for tag in self.with_inputs(self.tags_of(limit)))
        ]

    def trigger_tags(self) -> set[str]:
        return {trigger.when for trigger in (*self.maintenance.values(), self.wet_weather) if trigger}

    def paused_by(self, maintenance: Maintenance) -> list[str]:
        sensors = (name for name, tag in self.tags.items() if tag.is_sensor and name not in self.trigger_tags())
        return list(maintenance.tags or sensors)

    def columns(self, tags: Iterable[str]) -> list[int]:
        """Where tags are in a block, whose columns follow the site file's order."""
        order = {name: column for column, name in enumerate(self.tags)}
        return [order[name] for name in tags]

    def modelled_tags(self) -> list[str]:
        """The tags that predictions and detectors read."""
        used = {tag for entry in self.predictions.values() for tag in (entry.target, *entry.inputs)}
        used.update(tag for entry in self.detectors.values() for tag in entry.inputs)
        composites = [self.tags[name].composite for name in used]
        used.update(composite.flow for composite in composites if composite and composite.flow)
        used.update(self.with_inputs(used))
        return [name for name in self.tags if name in used]

    def modelled_sensors(self) -> list[str]:
        return [name for name in self.modelled_tags() if not self.is_lab(name)]

    def as_modelled(self) -> "Site":
        """Only what shapes the models' outputs: no broker, topics, columns, limits or keys."""
        unrouted: dict[str, None] = dict.fromkeys(
            ["topic", "field", "format", "scale", "column", "sheet", "beside", "point"]
        )
        return Site(
            self.name,
            self.step,
            {name: replace(tag, description="", was=(), **unrouted) for name, tag in self.tags.items()},
            self.timezone,
            device=Device(self.device.lateness),
            predictions=self.predictions,
            detectors=self.detectors,
            maintenance=self.maintenance,
            wet_weather=self.wet_weather,
        )

    def is_lab(self, name: str) -> bool:
        return name in self.tags and self.tags[name].is_lab

    def steps_in(self, duration: int) -> int:
        return -(-duration // self.step)

    def settle(self, chosen: int | None) -> int:
        """A settling time, or its default."""
        return min(5 * self.step, 30 * MINUTE) if chosen is None else chosen

    def sampling_time(self, tag: str, stamped: int) -> int:
        """When a lab sample was taken: for a composite, the end of its window on the stamped date."""
        composite = self.tags[tag].composite
        if composite is None:
            return stamped
        date = to_datetime(stamped, self.zone).date()
        return from_datetime(datetime.combine(date, time.fromisoformat(composite.ends), self.zone))

    def _settle_formulas(self) -> None:
        """A formula of lab tags is a lab tag, and one of tags that report on change does too."""
        try:
            formulas = self.formulas()
        except CycleError as error:
            cycle = error.args[1][::-1]
            raise ValueError(f"tags.{cycle[0]}.formula: it depends on itself: {' needs '.join(cycle)}") from None
        for name in formulas:
            inputs = [self.tags[tag] for tag in self.inputs_of(name)]
            sensors = [tag for tag in inputs if not tag.is_lab]
            if not inputs or (sensors and self.tags[name].is_lab):
                fault = "with a sensor in it, it takes no lab_delay" if inputs else "it names no tag"
                raise ValueError(f"tags.{name}.formula: {fault}")
            if sensors:
                self.tags[name] = replace(self.tags[name], on_change=all(tag.on_change for tag in sensors))
            else:
                delay = max(tag.lab_delay or Duration(0) for tag in inputs)
                self.tags[name] = replace(self.tags[name], lab_delay=delay, composite=inputs[0].composite)
        for name, table in self.maintenance.items():
            if computed := [tag for tag in (table.when, *table.tags) if tag in formulas]:
                raise ValueError(
                    f"maintenance.{name}: {computed[0]!r} is a formula; name the tags that it is made from"
                )

    def _check_timezone(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            from zoneinfo import available_timezones

            hint = suggest(self.timezone, sorted(available_timezones()))
            raise ValueError(f"timezone: {self.timezone!r} is unknown; {hint}") from None

    def _check_references(self) -> None:
        for where, names in self._tag_references():
            for name in names:
                if name is not None and name not in self.tags:
                    raise ValueError(f"{where}: there is no tag {name!r}; {suggest(name, self.tags)}")
                if names.count(name) > 1:
                    raise ValueError(f"{where}: {name!r} is listed twice")
        for name, limit in self.limits.items():
            if limit.of not in self.predictions and limit.of not in self.tags:
                hint = suggest(limit.of, [*self.predictions, *self.tags])
                raise ValueError(f"limits.{name}.of: there is no prediction or tag {limit.of!r}; {hint}")

    def _tag_references(self) -> Iterator[tuple[str, tuple[str | None, ...]]]:
        for name, tag in self.tags.items():
            try:
                yield f"tags.{name}.formula", tuple(self.inputs_of(name))
            except ValueError as error:
                raise ValueError(f"tags.{name}.formula: {error}") from None
            if tag.composite:
                yield f"tags.{name}.composite.flow", (tag.composite.flow,)
        for name, prediction in self.predictions.items():
            yield f"predictions.{name}.target", (prediction.target,)
            yield f"predictions.{name}.inputs", prediction.inputs
        for name, detector in self.detectors.items():
            yield f"detectors.{name}.inputs", detector.inputs
        for name, limit in self.limits.items():
            yield from ((f"limits.{name}.{key}", (getattr(limit, key),)) for key in ("flow", "removal_from"))
            for key in ("of", "flow", "removal_from") if limit.alternative else ():
                yield f"limits.{name}.or.{key}", (getattr(limit.alternative, key),)
        for name, maintenance in self.maintenance.items():
            yield f"maintenance.{name}.when", (maintenance.when,)
            yield f"maintenance.{name}.tags", maintenance.tags
        if self.wet_weather:
            yield "wet_weather.when", (self.wet_weather.when,)
