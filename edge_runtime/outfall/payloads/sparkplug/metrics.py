"""One payload's metrics as frames, read with what their source's birth declared."""

import zlib
from collections.abc import Container, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from outfall.payloads.frames import (
    MAX_MESSAGE_BYTES,
    MAX_NAME,
    MAX_RECORDS,
    Flag,
    Frame,
    Metadata,
    TimeParser,
    UndecodableError,
    check_size,
    worse,
)
from outfall.payloads.quality import check_quality
from outfall.payloads.sparkplug.sparkplug_b_pb2 import (
    Metric,
    Payload,
    PayloadColumns,
    PropertySet,
    PropertyValue,
    Template,
)
from outfall.values import OPC_DA_GOOD

_LARGEST_OF_ANY_TYPE = 127  # a larger integer could be a negative Int8

_FEWEST_FOR_COLUMNS = 4  # metrics; fewer are as quickly read one by one
_MOST_NAMES, _LONGEST_KEPT = 100, 100  # for each source, which keeps a wildcard from filling the memory

Message = Any  # of a generated class

_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}  # by datatype: Int8 to Int64
_UINT32 = 7
_BOOLEAN = 11
_TEMPLATE = 19


class MetricSource(Struct):
    """An edge node's own metrics, or one of its devices'."""

    born: bool = False
    datatypes: dict[str, int] = {}  # of every wanted metric that it has sent; 0 if unknown
    aliases: dict[int, str] = {}
    names: dict[bytes, str | None] = {}  # as sent and as read, for the fast path; None if not wanted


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

    def read_floats(self, payload: Message, data: bytes) -> bool:
        """A fast path for data that are all floats of one width, with one time, and with no quality or other mark."""
        count = len(payload.metrics)
        if count < _FEWEST_FOR_COLUMNS or count > MAX_RECORDS or payload.body:
            return False
        columns = PayloadColumns.FromString(data).metrics
        values, times = columns.double_value or columns.float_value, columns.timestamp[:]
        if len(values) != count or len(times) not in (0, count) or len(set(times)) > 1:
            return False
        if columns.properties or any(columns.is_null) or any(columns.is_historical):
            return False
        keys = columns.name[:] or columns.alias[:]
        known = self._source.names if columns.name else self._source.aliases
        if len(keys) != count or not (known.keys() >= set(keys) if columns.name else self._source.born):
            return False
        named: dict[Any, object] = dict(zip(map(known.get, keys), values[:], strict=True))
        named.pop(None, None)
        if len(named) < count and len(set(keys)) < count:  # a metric comes twice
            return False
        self.frames.append(Frame(named, self._metadata((times and times[0]) or payload.timestamp, None)))
        return True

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
            first, own_flag = len(self.frames), worse(flag, quality_of(metric))
            if not metric.HasField("template_value"):
                self._add(name, metric, when, own_flag)
            elif not (template := Template.FromString(metric.template_value)).is_definition:
                self.read([] if metric.is_null else template.metrics, when, f"{name}/", own_flag, depth + 1)
            if metric.is_null or (own_flag and own_flag.fault):
                self._end_members(name, self.frames[first:], when, own_flag)
            for frame in self.frames[first:] if metric.is_historical else ():
                frame.meta = replace(frame.meta, historical=True)

    def _end_members(self, template: str, sent: list[Frame], time: int, flag: Flag | None) -> None:
        """A template that is null or bad takes its members' values with it, though it need not list them."""
        if self._source.datatypes[template] in (0, _TEMPLATE):
            listed = {name for frame in sent for name in frame.values}
            members = [
                name for name in self._source.datatypes if name.startswith(f"{template}/") and name not in listed
            ]
            self._count += len(self._source.datatypes) // 100  # the search counts towards the limit on a message's work
            check_size(self._count)
            self.frames.append(Frame(dict.fromkeys(members), self._metadata(time, flag)))

    def _metadata(self, time: int, flag: Flag | None) -> Metadata:
        return self._time_parser.parse(time, flag) if time else Metadata(flag=flag)

    def _name(self, metric: Message, prefix: str) -> str | None:
        """None for a metric that is unknown or not wanted."""
        source = self._source
        if not metric.name:
            self.needs_birth |= not source.born
            return source.aliases.get(metric.alias) if metric.HasField("alias") else None
        name: str = prefix + metric.name.decode(errors="replace")
        is_wanted = len(name) <= MAX_NAME and (self._wanted is None or name in self._wanted)
        has_room = len(source.names) < _MOST_NAMES and len(name) <= _LONGEST_KEPT
        if not prefix and (has_room or (is_wanted and self._wanted and name.encode() == metric.name)):
            source.names[metric.name] = name if is_wanted else None
        if not is_wanted:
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
        self.frames.append(Frame({name: raw}, self._metadata(time, flag)))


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
