"""From a topic and its bytes to readings of the site's tags."""

import math
import time

from paho.mqtt.matcher import MQTTMatcher

from outfall.errors import OutfallError, suggest
from outfall.messages import Rejections
from outfall.payloads.bindings import Binding, Index, index_by_prefix
from outfall.payloads.decoder import Decoder
from outfall.payloads.filters import check_filter, without_overlaps
from outfall.payloads.frames import MAX_MESSAGE_BYTES, Frame, Stamp, UndecodableError
from outfall.payloads.memo import Memo
from outfall.payloads.stamps import Clock, Stamper
from outfall.readings import Reading
from outfall.site import Site

_MOST_TOPICS = 50  # in `rejections`, which every status message carries


class Router:
    """With `replay`, no time is too old to be believed."""

    def __init__(self, site: Site, clock: Clock = time.time, *, replay: bool = False) -> None:
        self.rejected = 0
        self.rejections: dict[str, Rejections] = {}
        self.faults: dict[str, str] = {}  # by tag: the last thing that was wrong with a value
        self._fault: str | None = None  # of the message in hand
        self._decoder = Decoder(site.formats, Stamper(site.zone, clock, replay))
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        self._routes = Memo(self._route)
        by_filter: dict[str, list[Binding]] = {}
        for name, tag in site.tags.items():
            if tag.topic is not None:
                try:
                    check_filter(tag.topic)
                except ValueError as error:
                    raise OutfallError(f"tags.{name}.topic: {error}") from None
                if tag.format not in (None, *self._decoder.formats):
                    hint = suggest(tag.format or "", self._decoder.formats)
                    raise OutfallError(f"tags.{name}.format: there is no format {tag.format!r}; {hint}")
                by_filter.setdefault(tag.topic, []).append(Binding(name, tag))
        for topic, bindings in by_filter.items():
            self._matcher[topic] = bindings
        self.filters = without_overlaps(by_filter)

    def decode(self, topic: str, payload: bytes, retained: bool = False) -> list[Reading]:
        """Never raises: what is wrong with a message is counted in `rejections`."""
        readings: list[Reading] = []
        if not payload:  # how a retained message is deleted
            return readings
        try:
            if len(payload) > MAX_MESSAGE_BYTES:
                raise UndecodableError(f"it is over {MAX_MESSAGE_BYTES} bytes")
            for form, index in self._routes[topic]:
                self._read(self._decoder.decode(payload, form)[1], index, retained, readings)
        except UndecodableError as error:
            self._fault = str(error)
        if self._fault:
            self._reject(topic, self._fault)
        return readings

    def outgoing(self) -> list[tuple[str, bytes]]:
        return []

    def reset(self) -> None:
        """The link was lost."""

    def _route(self, topic: str) -> list[tuple[str | None, Index]]:
        by_format: dict[str | None, list[Binding]] = {}
        for bindings in self._matcher.iter_match(topic):  # type: ignore[no-untyped-call]
            for binding in bindings:
                by_format.setdefault(binding.tag.format, []).append(binding)
        return [(form, index_by_prefix(bindings)) for form, bindings in by_format.items()]

    def _read(self, frames: list[Frame], index: Index, retained: bool, readings: list[Reading]) -> None:
        for frame in frames:
            for prefix in (frame.prefix,) if frame.alias == frame.prefix else (frame.prefix, frame.alias):
                if wanted := index.get(prefix):
                    self._read_frame(frame, wanted, retained, readings)

    def _read_frame(self, frame: Frame, wanted: dict[str, list[Binding]], retained: bool, out: list[Reading]) -> None:
        stamp = frame.stamp
        when = stamp.time
        routine = not (stamp.bad or stamp.time_fault or stamp.historical or (retained and when is None))
        for key, raw in frame.values.items():
            for binding in wanted.get(key, ()):
                if routine and type(raw) is float and binding.above < raw < binding.below:
                    out.append(Reading(binding.name, raw, when))
                elif reading := self._reading(binding, raw, stamp, retained):
                    out.append(reading)

    def _reading(self, binding: Binding, raw: object, stamp: Stamp, retained: bool) -> Reading | None:
        if retained and stamp.time is None:
            self.faults[binding.name] = "a retained message with no time is of unknown age"
            return None
        if stamp.time_fault and binding.tag.is_lab:
            self._blame(binding, f"{stamp.time_fault}, so the result is left out")
            return None
        if stamp.time_fault:
            self._blame(binding, f"{stamp.time_fault}, so the time of arrival is used")
        value = math.nan
        if stamp.bad:
            self._blame(binding, stamp.bad)
        else:
            try:
                value = binding.convert(raw)
            except ValueError as error:
                self._blame(binding, str(error))
        return Reading(binding.name, value, stamp.time, stamp.historical)

    def _blame(self, binding: Binding, fault: str) -> None:
        self.faults[binding.name] = fault
        self._fault = f"{binding.name}: {fault}"

    def _reject(self, topic: str, reason: str) -> None:
        self._fault = None
        self.rejected += 1
        earlier = self.rejections.pop(topic[:200], None)
        self.rejections[topic[:200]] = Rejections(earlier.count + 1 if earlier else 1, reason)
        if len(self.rejections) > _MOST_TOPICS:
            del self.rejections[next(iter(self.rejections))]
