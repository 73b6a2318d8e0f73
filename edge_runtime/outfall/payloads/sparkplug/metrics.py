"""One payload's metrics as frames, read with what their source's birth declared."""

import zlib
from collections.abc import Container, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from outfall.payloads.frames import (
    MAX_MESSAGE_BYTES,
    MAX_NAME,
    Flag,
    Frame,
    Metadata,
    TimeParser,
    UndecodableError,
    check_size,
    worse,
)
from outfall.payloads.quality import check_quality
from outfall.payloads.sparkplug.sparkplug_b_pb2 import Metric, Payload, PropertySet, PropertyValue, Template
from outfall.values import OPC_DA_GOOD

_LARGEST_OF_ANY_TYPE = 127  # a larger integer could be a negative Int8

Message = Any  # of a generated class

_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by datatype: Int8 to Int64
_UINT32 = 7
_BOOLEAN = 11


class MetricSource(Struct):
    """An edge node's own metrics, or one of its devices'."""

    born: bool = False
    datatypes: dict[str, int] = {}  # of every wanted metric that it has sent; 0 if unknown
    aliases: dict[int, str] = {}


class MetricReader:
    def __init__(
        self, source: MetricSource, wanted: Container[str] | None, time_parser: TimeParser, is_birth: bool
    ) -> None:
        self.frames: list[Frame] = []
        self.needs_birth = False
        self._source = source
        self._wanted = wanted
        self._time_parser = time_parser
        self._is_birth = is_birth
        self._count = 0

    def read(
        self, metrics: Sequence[bytes], time: int, prefix: str = "", flag: Flag | None = None, depth: int = 1
    ) -> None:
        self._count += len(metrics)
        check_size(self._count, depth)
        for metric in map(Metric.FromString, metrics):
            name = self._name(metric, prefix)
            if name is None:
                continue
            # A birth's values hold at the birth, however long ago they last changed.
            current = self._is_birth and not metric.is_historical
            when = max(metric.timestamp, time) if current else metric.timestamp or time
            if not metric.HasField("template_value"):
                self._add(name, metric, when, worse(flag, quality_of(metric)))
            elif not (template := Template.FromString(metric.template_value)).is_definition:
                first = len(self.frames)
                self.read(template.metrics, when, f"{name}/", worse(flag, quality_of(metric)), depth + 1)
                for frame in self.frames[first:] if metric.is_historical else ():
                    frame.meta = replace(frame.meta, historical=True)

    def _name(self, metric: Message, prefix: str) -> str | None:
        """None for a metric that is unknown or not wanted."""
        source = self._source
        if not metric.name:
            self.needs_birth |= not source.born
            return source.aliases.get(metric.alias) if metric.HasField("alias") else None
        name: str = prefix + metric.name.decode(errors="replace")
        if len(name) > MAX_NAME or (self._wanted is not None and name not in self._wanted):
            return None
        if self._is_birth and metric.HasField("alias") and not prefix and name not in source.datatypes:
            source.aliases[metric.alias] = name
        source.datatypes[name] = metric.datatype or source.datatypes.get(name, 0)
        return name

    def _add(self, name: str, metric: Message, time: int, flag: Flag | None) -> None:
        raw = None if metric.is_null else value_of(metric)
        if type(raw) is int:
            datatype = self._source.datatypes[name]
            if not datatype and raw > _LARGEST_OF_ANY_TYPE:
                flag = worse(flag, Flag("the sign of this integer is unknown until a birth gives its datatype"))
            raw = with_sign(raw, datatype)
        meta = self._time_parser.parse(time, flag) if time else Metadata(flag=flag)
        self.frames.append(Frame({name: raw}, replace(meta, historical=True) if metric.is_historical else meta))


def parse_payload(data: bytes) -> Message:
    check_size(length=len(data))
    payload = Payload.FromString(data)
    if payload.uuid != b"SPBV1.0_COMPRESSED":
        return payload
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # DEFLATE or GZIP
    data = inflater.decompress(payload.body, MAX_MESSAGE_BYTES)
    if not inflater.eof:
        raise UndecodableError(f"its compressed body is cut short, or over {MAX_MESSAGE_BYTES} bytes")
    return Payload.FromString(data)


def value_of(message: Message) -> Any:
    which = message.WhichOneof("value")
    raw = getattr(message, which) if which else None
    return raw.decode(errors="replace") if isinstance(raw, bytes) else raw


def with_sign(number: int, datatype: int) -> int:
    """Some nodes extend a negative number's sign to 32 or 64 bits, and others cut it to its own width."""
    if bits := _SIGNED_BITS.get(datatype):
        return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
    return number % (1 << 32) if datatype == _UINT32 else number


def quality_of(metric: Message) -> Flag | None:
    if metric.properties:
        properties = PropertySet.FromString(metric.properties)
        for key, value in zip(properties.keys, properties.values, strict=False):
            if key.lower() == b"quality":
                return check_quality("Quality", value_of(PropertyValue.FromString(value)), (OPC_DA_GOOD, "good"))
    return None


def rebirth_request(time: int) -> bytes:
    metric = Metric(name=b"Node Control/Rebirth", timestamp=time, datatype=_BOOLEAN, boolean_value=True)
    return bytes(Payload(timestamp=time, metrics=[metric.SerializeToString()]).SerializeToString())
