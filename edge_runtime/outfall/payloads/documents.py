"""The one JSON decoder, of which each gateway's format is a setting."""

import re
from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from outfall.payloads.frames import (
    MAX_NAME,
    Flag,
    Frame,
    JsonObject,
    Memo,
    Metadata,
    TimeParser,
    UndecodableError,
    Wanted,
    check_size,
    series_prefix,
    worse,
)
from outfall.payloads.opcua import is_status, is_variant, unwrap
from outfall.payloads.quality import check_error, check_qualifier, check_quality, check_status
from outfall.site import Format, Keys

_RECORDS = ("values", "vals", "records", "data", "tags", "metrics", "readings", "measurements", "items", "sensors")
_NAME = ("name", "tag", "tagname", "tag_name", "id", "tagid", "tag_id", "nodeid", "key")
_VALUE = ("value", "val", "v")
TIME_KEYS = ("sampled", "sourcetimestamp", "time", "timestamp", "ts", "datetime", "time_stamp", "servertimestamp")
_QUALITY = ("quality", "qc", "qualitycode", "quality_code", "statuscode", "good", "valid")
_QUALIFIER = ("qualifier", "flag")
_ERROR = ("error", "errors", "err", "fault", "bad")
# Among other measurements, `t` may be a temperature, `q` a flow and `status` a pump's. Beside a value they are not.
_RECORD_TIME = (*TIME_KEYS, "t")
_RECORD_QUALITY = (*_QUALITY, "q", "status")
_STATUS = ("status", "state", "q")

_MARK_OF_FIELD = re.compile(r"(.+)[_. ](quality|qc|valid|status|error)|([a-z]+)_st(\d+)", re.IGNORECASE)
_FIELD_FAULTS: dict[str, Callable[[str, object], Flag | None]] = {
    "status": check_status,
    "error": check_error,
    "st": partial(check_quality, good=((1, 5),)),  # Advantech's `ai_st2` is 0 while `ai2` is disabled
}

Check = tuple[str, Callable[[object], Flag | None]]  # a key, and what its content says of the values

_NESTED = frozenset((dict, list))
_NO_METADATA = Metadata()


class KeyRoles(Struct, frozen=True):
    """Which keys of an object hold its name, value, time and quality. It is found once for each set of keys."""

    name: str | None
    value: str | None
    time: str | None
    labels: str | None
    records: list[str]
    fields: list[str]
    failures: list[str]  # each may hold an object of failed names
    checks: list[Check]
    field_checks: list[tuple[str, Check]]  # each marks one field only, as `ph_quality` does `ph`
    is_one_value: bool  # every other key is about that value
    is_opcua: bool  # a Variant or a StatusCode, which OPC UA may send with no header to tell it by


def find_key_roles(keys: tuple[str, ...], form: Format) -> KeyRoles:
    check_size(len(keys))
    spelling = {key.lower(): key for key in keys}

    def find(chosen: Keys | None, usual: tuple[str, ...] = ()) -> list[str]:
        wanted = usual if chosen is None else (chosen,) if isinstance(chosen, str) else chosen
        return [spelling[key] for key in map(str.lower, wanted) if key in spelling]

    def first(chosen: Keys | None, usual: tuple[str, ...] = ()) -> str | None:
        return next(iter(find(chosen, usual)), None)

    name, value = first(form.name, _NAME), first(form.value, _VALUE)
    time = first(form.time, _RECORD_TIME if value else TIME_KEYS)
    failures = find(form.error, ("errors",))
    checks = [_quality(key, form) for key in find(form.quality, _RECORD_QUALITY if value else _QUALITY)]
    if form.quality is None:
        checks += [(key, partial(check_status, key)) for key in find(_STATUS) if key not in dict(checks)]
        checks += [(key, partial(check_qualifier, key)) for key in find(_QUALIFIER)]
    checks += [(key, partial(_own_error if key in failures else check_error, key)) for key in find(form.error, _ERROR)]
    about_value = {name, value, time, *find(("unit", "units")), *(key for key, _ in checks)}
    return KeyRoles(
        name=name,
        value=value,
        time=time,
        labels=first(form.labels),
        records=find(form.records, _RECORDS),
        fields=find(form.fields),
        failures=failures,
        checks=checks,
        field_checks=[] if form.quality == () else _field_checks(keys, form),
        is_one_value=value is not None and about_value.issuperset(keys),
        is_opcua=is_variant(keys) or is_status(keys),
    )


def _own_error(key: str, mark: object) -> Flag | None:
    return None if isinstance(mark, dict) else check_error(key, mark)


def _quality(key: str, form: Format) -> Check:
    if form.good is None and key.lower() == "statuscode":
        return key, lambda mark: None if mark in (0, "0") and mark is not False else check_quality(key, mark)
    return key, partial(check_quality, key, good=form.good)


def _field_checks(keys: tuple[str, ...], form: Format) -> list[tuple[str, Check]]:
    present = set(keys)
    checks: list[tuple[str, Check]] = []
    for match in filter(None, map(_MARK_OF_FIELD.fullmatch, keys)):
        key, field, kind = match[0], match[1] or match[3] + match[4], (match[2] or "st").lower()
        if field in present:
            special = _FIELD_FAULTS.get(kind)
            checks.append((field, (key, partial(special, key)) if special else _quality(key, form)))
    return checks


class DocumentDecoder:
    """A depth-first walk that gives a frame for each object, and hands time and quality down to what is inside it.

    A value answers to two names. Its `path` is the literal one, as in `data.0.value`. Its `prefix` leaves out keys
    that only hold records, and puts a record's own name in place of its position, so the same value is also `ph`.
    """

    def __init__(self, form: Format, time_parser: TimeParser) -> None:
        self._time_parser = time_parser
        self._roles = Memo(partial(find_key_roles, form=form))
        # Inside `fields` every key is a measurement's name, though one may be a quality, as Telegraf's is.
        inner = replace(form, name=(), value=(), time=(), fields=(), labels=())
        if form.quality:
            inner = replace(inner, quality=None, good=None)
        self._field_roles = Memo(partial(find_key_roles, form=inner))
        self._frames: list[Frame] = []
        self._visited = 0
        self._wanted: Wanted | None = None

    def decode(self, document: JsonObject | list[Any], wanted: Wanted | None = None) -> list[Frame]:
        frames = self._frames = []
        self._visited, self._wanted = 0, wanted
        try:
            if isinstance(document, dict):
                self._object(document, self._roles[tuple(document)], "", "", _NO_METADATA, 1)
            else:
                self._list(document, "", "", "", _NO_METADATA, 1)
        finally:
            self._frames = []
        return frames

    def _enter(self, prefix: str, path: str, depth: int, count: int = 1) -> None:
        self._visited += count
        check_size(self._visited, depth)
        if len(prefix) > MAX_NAME or len(path) > MAX_NAME:
            raise UndecodableError(f"it holds a name of more than {MAX_NAME} characters")

    def _list(self, items: list[Any], shared: str, prefix: str, path: str, meta: Metadata, depth: int) -> None:
        """An item with a name or a time has the prefix `shared`. Any other is known by its position."""
        self._enter(prefix, path, depth)
        if self._alike_records(items, shared, meta, depth):
            return
        plain: JsonObject = {}
        for index, item in enumerate(items):
            if type(item) is list:
                self._list(item, f"{prefix}{index}.", f"{prefix}{index}.", f"{path}{index}.", meta, depth + 1)
            elif type(item) is not dict:
                self._enter(prefix, path, depth)
                plain[str(index)] = item
            else:
                roles = self._roles[tuple(item)]
                name = _name(item, roles)
                if roles.fields:
                    inner_prefix = shared
                elif name is not None:
                    inner_prefix = f"{shared}{name}."
                else:
                    inner_prefix = shared if roles.time else f"{prefix}{index}."
                self._object(item, roles, inner_prefix, f"{path}{index}.", meta, depth + 1, listed=True)
        if plain:
            self._frames.append(Frame(plain, meta, prefix, path))

    def _alike_records(self, items: list[Any], shared: str, meta: Metadata, depth: int) -> bool:
        """A fast path for named values that all have the same keys: a frame for each run with one time and quality."""
        if self._wanted is None or len(items) < 2 or type(first := items[0]) is not dict:
            return False
        roles = self._roles[tuple(first)]
        if not (roles.name and roles.value and roles.is_one_value and self._wanted.endings.isdisjoint(first)):
            return False
        marks = [key for key in first if key not in (roles.name, roles.value)]
        try:
            values = dict(map(itemgetter(roles.name, roles.value), items))
            names = "".join(values)
            runs = [list(run) for _, run in groupby(items, itemgetter(*marks))] if marks else [items]
        except (KeyError, TypeError):
            return False
        is_regular = len(values) == len(items) and sum(map(len, items)) == len(first) * len(items)
        is_padded = not names.isprintable() or (" " in names and any(name != name.strip() for name in values))
        if is_padded or not is_regular or not _NESTED.isdisjoint(map(type, values.values())):
            return False
        self._enter(shared, "", depth + 1, len(items))
        for run in runs:
            part = values if len(runs) == 1 else dict(map(itemgetter(roles.name, roles.value), run))
            self._frames.append(Frame(part, self._metadata(run[0], roles, meta), shared))
        return True

    def _opcua_field(self, node: JsonObject, prefix: str, path: str, meta: Metadata) -> None:
        raw, flag, changed = unwrap(node)
        meta = self._time_parser.parse(changed, worse(meta.flag, flag)) if changed else meta.flagged(flag)
        self._frames.append(Frame({prefix[:-1]: raw}, meta))
        self._frames.append(Frame(dict.fromkeys(node.keys() & {"Value", "Body"}, raw), meta, None, path))

    def _object(
        self,
        node: JsonObject,
        roles: KeyRoles,
        prefix: str,
        path: str,
        meta: Metadata,
        depth: int,
        listed: bool = False,
    ) -> None:
        self._enter(prefix, path, depth)
        if roles.is_opcua:
            self._opcua_field(node, prefix, path, meta)
            if is_variant(tuple(node)):
                return
        meta = self._metadata(node, roles, meta)
        plain = node
        if not _NESTED.isdisjoint(map(type, node.values())):
            plain = {key: raw for key, raw in node.items() if type(raw) not in _NESTED or not raw}
            if list in map(type, node.values()):
                plain |= {key: raw[0] for key, raw in node.items() if _is_lone_item(raw)}
            self._children(node, roles, prefix, path, meta, depth + 1, listed)
        for field, (key, check) in roles.field_checks:
            if field in plain and (flag := check(node[key])):
                plain = dict(plain) if plain is node else plain
                self._frames.append(Frame({field: plain.pop(field)}, meta.flagged(flag), prefix, path))
        self._frames.append(Frame(plain, meta, None if roles.is_one_value else prefix, path))
        if roles.value in plain or (meta.flag and meta.flag.fault and roles.checks):  # a failed one may lack it
            self._record(plain.get(roles.value or ""), prefix, None if listed else _name(node, roles), meta)

    def _record(self, raw: object, prefix: str, name: str | None, meta: Metadata) -> None:
        """An object with a `value` answers to its key, and to its `name` if it has one. One of the two is an alias."""
        place = Frame({prefix[:-1]: raw}, meta)
        self._frames.append(place)
        if name is not None:
            named = Frame({prefix + name: raw}, meta)
            self._frames.append(named)
            second = named if prefix else place
            second.prefix, second.alias = None, ""

    def _children(
        self, node: JsonObject, roles: KeyRoles, prefix: str, path: str, meta: Metadata, depth: int, listed: bool
    ) -> None:
        for key, child in node.items():
            if type(child) not in _NESTED or key == roles.labels:
                continue
            inner_prefix, inner_path = prefix if key == roles.value else f"{prefix}{key}.", f"{path}{key}."
            if type(child) is list:
                shared = prefix if key in roles.records else inner_prefix
                self._list(child, shared, inner_prefix, inner_path, meta, depth)
            elif key in roles.fields:
                name, labels = _name(node, roles), node.get(roles.labels or "")
                if name is not None and isinstance(labels, dict):
                    inner_prefix = prefix + series_prefix(name, labels.items())
                else:
                    inner_prefix, inner_path = prefix, f"{name}:" if listed and name is not None else inner_path
                self._object(child, self._field_roles[tuple(child)], inner_prefix, inner_path, meta, depth)
            elif key in roles.failures:
                self._enter(prefix, path, depth, len(child))
                faults = ((name, check_error("its error", code)) for name, code in child.items())
                self._frames += (Frame({name: None}, meta.flagged(flag), prefix) for name, flag in faults if flag)
            else:
                self._object(child, self._roles[tuple(child)], inner_prefix, inner_path, meta, depth)

    def _metadata(self, node: JsonObject, roles: KeyRoles, inherited: Metadata) -> Metadata:
        flag = inherited.flag
        for key, check in roles.checks:
            if found := check(node[key]):
                flag = worse(flag, found)
        if roles.time is not None and node[roles.time] is not None:
            return self._time_parser.parse(node[roles.time], flag)
        return inherited if flag is inherited.flag else replace(inherited, flag=flag)


def _is_lone_item(raw: object) -> bool:
    """Some panels wrap every value in a list."""
    return type(raw) is list and len(raw) == 1 and type(raw[0]) not in _NESTED


def _name(node: JsonObject, roles: KeyRoles) -> str | None:
    name = None if roles.name is None else node[roles.name]
    # Controllers pad their strings to a fixed width.
    return str(name).strip("\0 \t\xa0") if type(name) is str or type(name) is int else None
