"""OPC UA PubSub in JSON (Part 14), with the field encodings of 1.04 and 1.05 and any choice of headers.

A field is a bare value, a Variant or a DataValue, and a publisher puts a StatusCode in the place of a bad one.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from outfall.payloads.frames import (
    MAX_NAME,
    Flag,
    Frame,
    JsonObject,
    Metadata,
    TimeParser,
    Wanted,
    check_size,
    worse,
)
from outfall.payloads.quality import OPC_UA_GOOD, check_quality

_STATUS_TYPES = (19, "19", "StatusCode")
_STATUS_KEYS = frozenset(("Code", "Symbol"))
_WRAPPER_KEYS = frozenset(
    ("Type", "UaType", "Body", "Value", "Dimensions", "Status", "StatusCode", "SourceTimestamp", "ServerTimestamp")
) | {"SourcePicoseconds", "SourcePicoSeconds", "ServerPicoseconds", "ServerPicoSeconds"}
_TELLING_KEYS = ({"UaType"}, {"Type", "Body"}, {"Status", "SourceTimestamp"}, {"Status", "ServerTimestamp"})
_INNER_PATHS = ("Value", "Body", "Value.Body")
_NOT_A_VALUE = Flag("a status code was sent in place of the value")
_KEY_FRAME = "ua-keyframe"


def is_variant(keys: tuple[str, ...]) -> bool:
    """Whether an object can only be a Variant or a DataValue."""
    return _WRAPPER_KEYS.issuperset(keys) and any(telling.issubset(keys) for telling in _TELLING_KEYS)


def is_status(keys: tuple[str, ...]) -> bool:
    return bool(keys) and _STATUS_KEYS.issuperset(keys)


def unwrap(field: Any) -> tuple[Any, Flag | None, object]:
    """A field's value, what its status says of it, and the time of its last change."""
    flag, changed = None, None
    while type(field) is dict and field:
        if not _WRAPPER_KEYS.issuperset(field):
            if _STATUS_KEYS.issuperset(field):
                return None, _check(field) or _NOT_A_VALUE, changed
            if "Value" not in field and "Body" not in field and "StatusCode" not in field:
                break  # a structure
        if "Status" in field or "StatusCode" in field:
            flag = worse(flag, _check(field.get("Status", field.get("StatusCode"))))
        changed = field.get("SourceTimestamp") or changed or field.get("ServerTimestamp")
        inner = field.get("Value", field.get("Body"))
        if field.get("UaType", field.get("Type")) in _STATUS_TYPES:
            return None, worse(_check(inner), _NOT_A_VALUE), changed
        field = inner
    return field, flag, changed


def _check(status: object) -> Flag | None:
    return None if status is None else check_quality("its status", status, OPC_UA_GOOD)


class DataSetDecoder:
    def __init__(self, time_parser: TimeParser) -> None:
        self._time_parser = time_parser

    def decode(self, document: JsonObject | list[Any], wanted: Wanted | None = None) -> list[Frame]:
        data_sets = list(_data_sets(document))
        check_size(sum(len(payload) + 1 for _, payload, _ in data_sets))
        writers = [[f"{header[key]}:" for key in ("DataSetWriterId", "DataSetWriterName") if key in header]
                   for header, _, _ in data_sets]  # fmt: skip
        counts = Counter(map(tuple, writers)) if data_sets[1:] else None
        frames = []
        for (header, payload, path), aliases in zip(data_sets, writers, strict=True):
            is_alone = not counts or counts[tuple(aliases)] == 1
            for values, meta in self._read(header, payload, is_alone, wanted):
                if wanted is not None and not wanted.endings.isdisjoint(_INNER_PATHS):
                    values |= {f"{name}.{inner}": raw for name, raw in values.items() for inner in _INNER_PATHS}
                frames.append(Frame(values, meta, "", path))
                frames += [Frame(values, meta, None, alias) for alias in aliases]
        return frames

    def _read(
        self, header: JsonObject, payload: JsonObject, is_alone: bool, wanted: Wanted | None
    ) -> list[tuple[JsonObject, Metadata]]:
        """A key frame's values hold when it is sent, however long ago they last changed. 1.04 does not name its frames,
        so there a writer's only data set is taken for one if it says when it was sent.
        """
        sent = header.get("Timestamp")
        kind = header.get("MessageType", _KEY_FRAME if is_alone and sent else None)
        labs = wanted.labs if wanted else ()
        shared: JsonObject = {}
        own: list[tuple[JsonObject, Flag | None, object]] = []
        for name, field in payload.items():
            if type(field) is float:
                shared[name] = field
            elif type(field) is dict and len(field) == 1 and type(raw := field.get("Value")) is float:  # a fast path
                shared[name] = raw
            else:
                for member, raw, flag, changed in _members(name, field, 1):
                    when = changed if kind != _KEY_FRAME or member in labs else None
                    if flag or when:
                        own.append(({member: raw}, flag, when))
                    else:
                        shared[member] = raw
                check_size(len(own) + len(shared))
        # The header has the worst status of any field. It is about them all only where no field owns up to it.
        overall = None if any(flag and flag.fault for _, flag, _ in own) else _check(header.get("Status"))
        return [
            (values, self._metadata(when or sent, worse(flag, overall)))
            for values, flag, when in ((shared, None, None), *own)
        ]

    def _metadata(self, when: object, flag: Flag | None) -> Metadata:
        return self._time_parser.parse(when, flag) if when else Metadata(flag=flag)


def _members(name: str, field: object, depth: int) -> Iterator[tuple[str, object, Flag | None, object]]:
    """A field, or each part of an array or a structure."""
    check_size(depth=depth)
    raw, flag, changed = unwrap(field)
    if not (raw and isinstance(raw, dict | list)):
        yield name, raw, flag, changed
    elif len(name) <= MAX_NAME:
        check_size(len(raw))
        for key, part in raw.items() if isinstance(raw, dict) else enumerate(raw):
            for member, inner, own_flag, own_time in _members(f"{name}.{key}", part, depth + 1):
                yield member, inner, worse(flag, own_flag), own_time or changed


def _data_sets(document: JsonObject | list[Any]) -> Iterator[tuple[JsonObject, JsonObject, str]]:
    """Each one's header, its fields, and the path to them. Keep-alives and metadata have no fields."""
    for path, message in _objects(document, ""):
        for inner_path, item in (
            _objects(message["Messages"], f"{path}Messages.") if "Messages" in message else [(path, message)]
        ):
            if type(payload := item.get("Payload")) is dict:
                yield item, payload, f"{inner_path}Payload."
            elif "DataSetWriterId" not in item and not str(item.get("MessageType")).startswith("ua-"):
                yield {}, item, inner_path


def _objects(node: object, path: str) -> list[tuple[str, JsonObject]]:
    if isinstance(node, list):
        check_size(len(node))
        return [(f"{path}{index}.", item) for index, item in enumerate(node) if type(item) is dict]
    return [(path, node)] if isinstance(node, dict) else []
