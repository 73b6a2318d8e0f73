"""One message's metrics as frames, read with what their source's birth declared."""

from collections.abc import Container, Sequence

from msgspec import Struct
from msgspec.structs import replace

from outfall.payloads.frames import MAX_NAME, Flag, Frame, Stamp, check_size, worse
from outfall.payloads.sparkplug.wire import Message, Metric, Template, quality_of, text, value_of, with_sign
from outfall.payloads.stamps import Stamper

_LARGEST_OF_ANY_TYPE = 127  # a larger integer could be a negative Int8


class Source(Struct):
    """An edge node's own metrics, or one of its devices'."""

    born: bool = False
    datatypes: dict[str, int] = {}  # of every wanted metric that it has sent; 0 if unknown
    aliases: dict[int, str] = {}


class MetricReader:
    def __init__(self, source: Source, wanted: Container[str] | None, stamper: Stamper, is_birth: bool) -> None:
        self.frames: list[Frame] = []
        self.needs_birth = False
        self._source = source
        self._wanted = wanted
        self._stamper = stamper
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
                    frame.stamp = replace(frame.stamp, historical=True)

    def _name(self, metric: Message, prefix: str) -> str | None:
        """None for a metric that is unknown or not wanted."""
        source = self._source
        if not metric.name:
            self.needs_birth |= not source.born
            return source.aliases.get(metric.alias) if metric.HasField("alias") else None
        name = prefix + text(metric.name)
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
        stamp = self._stamper.stamp(time, flag) if time else Stamp(flag=flag)
        self.frames.append(Frame({name: raw}, replace(stamp, historical=True) if metric.is_historical else stamp))
