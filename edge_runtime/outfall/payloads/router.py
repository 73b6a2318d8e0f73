"""From a topic and its bytes to readings of the site's tags."""

import math
import time
from copy import deepcopy
from itertools import accumulate
from typing import TYPE_CHECKING

from outfall.errors import suggest
from outfall.payloads.decoder import Decoder
from outfall.payloads.frames import WHOLE, Frame, Memo, Metadata, TimeParser, TimeSource, UndecodableError
from outfall.payloads.routes import SIEMENS_METADATA, Binding, BindingIndex, Route, Routes
from outfall.protocol.messages import Rejections
from outfall.readings import Reading
from outfall.site import SPARKPLUG, Site

if TYPE_CHECKING:
    from outfall.payloads.siemens import DataPointNames
    from outfall.payloads.sparkplug.nodes import RebirthRequester, SparkplugDecoder

UNKNOWN_AGE = "a retained message with no time is of unknown age"
INTERNAL_ERROR = "Outfall failed to read it"

_MOST_TOPICS = 50  # in `rejections`, which every status message carries
_MOST_COMPARED = 500  # fields, in the search for the nearest


class Router:
    """With `replay`, no time is too old to be believed, and nothing is ever sent."""

    def __init__(self, site: Site, clock: TimeSource = time.time, *, replay: bool = False) -> None:
        self.rejected = 0
        self.rejections: dict[str, Rejections] = {}
        self.faults: dict[str, str] = {}  # by tag: the last thing that was wrong with a value
        self.refused_result: str | None = None  # why a lab result was last left out; the caller clears it
        self._fault: str | None = None  # of the message in hand
        self._heard: set[str] = set()
        self._unmatched: dict[str, tuple[str, Rejections]] = {}  # by tag: a topic whose messages have all lacked it
        self._time_parser = time_parser = TimeParser(site.zone, clock, replay)
        self._decoder = Decoder(site.formats, time_parser)
        self.routes = Routes(site.tags, self._decoder.formats)
        self.filters = self.routes.filters
        self._indexes = Memo(self.routes.by_format)
        self._nodes: SparkplugDecoder | None = None
        self._rebirths: RebirthRequester | None = None
        self._siemens: DataPointNames | None = None
        if self.routes.siemens_metadata:
            from outfall.payloads import siemens

            self._siemens = siemens.DataPointNames()
        self._metrics = metrics = {tag.field or "" for tag in site.tags.values() if tag.is_sparkplug}
        if metrics:
            from outfall.payloads.sparkplug import nodes

            # Any folder of a metric's name may be a template that holds it.
            wanted = {name for metric in metrics for name in accumulate(metric.split("/"), "{}/{}".format)}
            self._nodes = nodes.SparkplugDecoder(time_parser, wanted)
            if self.routes.rebirth_nodes and not replay:
                self._rebirths = nodes.RebirthRequester(self._nodes, self.routes.rebirth_nodes, clock)

    def decode(self, topic: str, payload: bytes, retained: bool = False) -> list[Reading]:
        """Never raises: what is wrong with a message is counted in `rejections`."""
        readings: list[Reading] = []
        try:
            if topic.startswith(SPARKPLUG):
                self._decode_sparkplug(topic, payload, retained, readings)
            elif payload:  # an empty one deletes a retained message
                if self._siemens and topic.startswith(SIEMENS_METADATA):
                    self._siemens.learn(payload)
                for route in self._indexes[topic]:
                    self._decode_as(route, topic, payload, retained, readings)
        except UndecodableError as error:
            self._fault = str(error)
        except Exception as error:  # a bug that one message meets must not stop the service
            readings, self._fault = [], f"{INTERNAL_ERROR} ({type(error).__name__}); please report it"
        if self._fault:
            self.reject(topic, self._fault)
        return readings

    def problems(self) -> dict[str, Rejections]:
        """`rejections`, and each tag that the messages on its topic have never given a reading."""
        unmatched = list(self._unmatched.items())[:_MOST_TOPICS]
        return self.rejections | {f"{topic} (for {tag})": problem for tag, (topic, problem) in unmatched}

    def outgoing(self) -> list[tuple[str, bytes]]:
        """Sparkplug rebirth requests to publish now, at QoS 0 and not retained."""
        return self._rebirths.due() if self._rebirths else []

    def take_aliases(self, other: "Router") -> None:
        """From the router of the earlier settings, as a source tells its aliases only once."""
        if self._siemens and other._siemens:
            self._siemens = deepcopy(other._siemens)
        if self._nodes and other._nodes:
            self._nodes.known = deepcopy(other._nodes.known)
            for node in self._nodes.known.values() if self._metrics - other._metrics else ():
                node.needs_birth = True

    def reset(self) -> None:
        """The link was lost. A birth may pass unheard and change what each alias means, so they are forgotten."""
        if self._nodes:
            self._nodes.known.clear()
        if self._rebirths:
            self._rebirths.reset_backoff()

    def _decode_as(self, route: Route, topic: str, payload: bytes, retained: bool, out: list[Reading]) -> None:
        whole = route.index[""].get(WHOLE, ())
        try:
            found, frames = self._decoder.decode(payload, route.form, route.wanted)
        except UndecodableError as error:
            self._fault = str(error)
            if route.is_for_labs and not retained:
                self.refused_result = f"{topic[:200]}: {error}"
            # A source that says "Bad Input" once must not have its last value held for ever.
            out += [Reading(binding.name, math.nan) for binding in whole if binding.tag.on_change and not retained]
            return
        if self._siemens:
            frames = self._siemens.named(topic, frames)
        self._read(frames, route.index, retained, out)
        if route.unheard and not retained:
            self._note_unheard(route, topic, payload, out)
        if not (out or retained or self._fault):
            if whole and frames:
                self._note_fault(whole[0], 'the message has no "value"; set the tag\'s field')
            elif found == "bare":
                self._fault = "it is a bare value, but every tag on this topic has a field"

    def _decode_sparkplug(self, topic: str, payload: bytes, retained: bool, out: list[Reading]) -> None:
        # A retained birth or death says nothing of the node as it is now.
        if self._nodes is None or retained:
            return
        decoded = self._nodes.decode(topic, payload)
        for origin, frames in decoded.frames.items():
            for route in self._indexes[origin]:
                self._read(frames, route.index, retained, out)
                if route.unheard:
                    self._note_unheard(route, topic, payload, out)
        self._fault = decoded.fault or self._fault

    def _note_unheard(self, route: Route, topic: str, payload: bytes, readings: list[Reading]) -> None:
        self._heard.update(reading.tag for reading in readings)
        for tag in self._heard.intersection(route.unheard):
            del route.unheard[tag]
            self._unmatched.pop(tag, None)
        route.misses += 1
        if route.unheard and route.misses.bit_count() == 1:  # ever more seldom, as the search is slow
            fields = self._fields_in(route, topic, payload)[:_MOST_COMPARED]
            for tag, binding in route.unheard.items():
                if (field := binding.tag.field) and (fields or tag not in self._unmatched):
                    reason = f"no message has held the field {field!r}; {suggest(field, fields)}"
                    self._unmatched[tag] = topic[:200], Rejections(route.misses, reason[:400])

    def _fields_in(self, route: Route, topic: str, payload: bytes) -> list[str]:
        if self._nodes and topic.startswith(SPARKPLUG):
            sources = type(self._nodes)(self._time_parser).decode(topic, payload).frames.values()
            frames = [frame for source in sources for frame in source]
        else:
            frames = self._decoder.decode(payload, route.form)[1]
            frames = self._siemens.named(topic, frames) if self._siemens else frames
        fields = (frame.prefix + key for frame in frames if frame.prefix is not None for key in frame.values)
        return [field for field in dict.fromkeys(fields) if field.isprintable() and len(field) <= 200]

    def _read(self, frames: list[Frame], index: BindingIndex, retained: bool, readings: list[Reading]) -> None:
        for frame in frames:
            for prefix in (frame.prefix,) if frame.alias == frame.prefix else (frame.prefix, frame.alias):
                if wanted := index.get(prefix):
                    self._read_frame(frame, wanted, retained, readings)

    def _read_frame(self, frame: Frame, wanted: dict[str, list[Binding]], retained: bool, out: list[Reading]) -> None:
        meta = frame.meta
        when = meta.time
        is_plain = not (meta.flag or meta.time_fault or meta.historical or (retained and when is None))
        for key, raw in frame.values.items():
            for binding in wanted.get(key, ()):
                if is_plain and (type(raw) is float or type(raw) is int) and binding.above < raw < binding.below:
                    out.append(Reading(binding.name, float(raw), when))
                elif reading := self._reading(binding, raw, meta, retained):
                    out.append(reading)

    def _reading(self, binding: Binding, raw: object, meta: Metadata, retained: bool) -> Reading | None:
        if retained and meta.time is None:
            self.faults[binding.name] = UNKNOWN_AGE
            return None
        if meta.time_fault and binding.tag.is_lab:
            self._note_fault(binding, f"{meta.time_fault}, so the result is left out")
            return None
        if meta.time_fault:
            self._note_fault(binding, f"{meta.time_fault}, so the time of arrival is used")
        try:
            value, censored = binding.convert(raw, meta.flag)
        except ValueError as error:
            value, censored = math.nan, 0
            self._note_fault(binding, str(error))
        return Reading(binding.name, value, meta.time, meta.historical, censored)

    def _note_fault(self, binding: Binding, fault: str) -> None:
        self.faults[binding.name] = fault
        self._fault = f"{binding.name}: {fault}"
        if binding.tag.is_lab:
            self.refused_result = self._fault

    def reject(self, topic: str, reason: str) -> None:
        self._fault = None
        self.rejected += 1
        earlier = self.rejections.pop(topic[:200], None)
        self.rejections[topic[:200]] = Rejections(earlier.count + 1 if earlier else 1, reason)
        if len(self.rejections) > _MOST_TOPICS:
            del self.rejections[next(iter(self.rejections))]
