"""The names of Siemens Industrial Edge data points. Values carry only an id, which a new configuration may change."""

import msgspec
from msgspec import Struct, field

from outfall.payloads.frames import Flag, Frame, UndecodableError, check_size

_OTHER_VERSION = Flag("its ids belong to another version of the connector's metadata")
_MOST_TOPICS = 1000  # so that a wildcard cannot fill the memory


class _Definition(Struct):
    name: str
    id: str | int


class _Collection(Struct):
    topic: str
    definitions: list[_Definition] = field(name="dataPointDefinitions")


class _Connection(Struct, rename="camel"):
    data_points: list[_Collection] = []


class _ConnectorMetadata(Struct, rename="camel"):
    connections: list[_Connection]
    hash_version: int | None = None


class DataPointNames:
    def __init__(self) -> None:
        self._current: dict[str, tuple[int | None, dict[str, str]]] = {}  # by data topic: a version, and names by id
        self._first: dict[str, dict[str, str]] = {}  # the names that ids had when they were first heard of

    def learn(self, payload: bytes) -> None:
        check_size(length=len(payload))
        try:
            metadata = msgspec.json.decode(payload, type=_ConnectorMetadata)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UndecodableError(f"it is not a Siemens connector's metadata: {error}") from None
        for collection in (one for connection in metadata.connections for one in connection.data_points):
            if collection.topic in self._current or len(self._current) < _MOST_TOPICS:
                names = {str(point.id): point.name for point in collection.definitions}
                self._current[collection.topic] = metadata.hash_version, names
                self._first.setdefault(collection.topic, names)

    def named(self, topic: str, frames: list[Frame]) -> list[Frame]:
        """Each value under its name too. Under an id that has passed to another data point, it is bad."""
        if topic not in self._current:
            return frames
        (version, names), first = self._current[topic], self._first[topic]
        sent = next((frame.values["mdHashVer"] for frame in frames if "mdHashVer" in frame.values), None)
        doubt = _OTHER_VERSION if None not in (sent, version) and sent != version else None
        result = []
        for frame in frames:
            meta = frame.meta.flagged(doubt) if doubt else frame.meta
            values = dict(frame.values)
            for key in frame.values.keys() & names.keys() if frame.prefix == "" else ():
                values[names[key]] = values[key]
                if first.get(key, names[key]) != names[key]:
                    moved = Flag(f"id {key} was {first[key]!r} and is now {names[key]!r}; set field to the name")
                    result.append(Frame({key: values.pop(key)}, meta.flagged(moved)))
            result.append(Frame(values, meta, frame.prefix, frame.alias))
        return result
