"""The one JSON decoder: a walk that names each value, and hands time and quality down from object to object."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from outfall.payloads.frames import (
    MAX_NAME,
    MAX_RECORDS,
    Frame,
    Stamp,
    UndecodableError,
    check_size,
    series_prefix,
)
from outfall.payloads.layout import Layout, work_out
from outfall.payloads.memo import Memo
from outfall.payloads.quality import error_fault
from outfall.payloads.stamps import Stamper
from outfall.site.formats import Format

Node = dict[str, Any]
_NESTED = frozenset((dict, list))
_UNSTAMPED = Stamp()


class DocumentDecoder:
    """While it walks, `prefix` is the start of the fields' names, and `path` is the plain way there, as `data.0.`."""

    def __init__(self, form: Format, stamper: Stamper) -> None:
        self._stamper = stamper
        self._layouts = Memo(partial(work_out, form=form, may_be_record=True))
        self._field_layouts = Memo(partial(work_out, form=Format(value=()), may_be_record=False))
        self._frames: list[Frame] = []
        self._visited = 0

    def decode(self, document: Node | list[Any]) -> list[Frame]:
        self._frames, self._visited = [], 0
        if isinstance(document, dict):
            self._object(document, self._layouts[tuple(document)], "", "", _UNSTAMPED, 1)
        else:
            self._list(document, "", "", _UNSTAMPED, 1)
        frames, self._frames = self._frames, []
        return frames

    def _enter(self, name: str, depth: int) -> None:
        self._visited += 1
        check_size(self._visited, depth)
        if len(name) > MAX_NAME:
            raise UndecodableError(f"it holds a name of more than {MAX_NAME} characters")

    def _list(
        self, items: list[Any], prefix: str, path: str, stamp: Stamp, depth: int, records: str | None = None
    ) -> None:
        """Items go by their name, or as a series if they have times, or else by their position."""
        self._enter(max(prefix, path, key=len), depth)
        shared = prefix if records is None else records
        plain: Node = {}
        for index, item in enumerate(items):
            if type(item) is dict:
                layout = self._layouts[tuple(item)]
                if layout.name is not None and layout.value is not None:
                    start = shared
                elif type(name := item.get(layout.name)) is str and not layout.fields:
                    start = f"{shared}{name}."
                else:
                    start = shared if layout.time or layout.fields else f"{prefix}{index}."
                self._object(item, layout, start, f"{path}{index}.", stamp, depth + 1, listed=True)
            elif type(item) is list:
                self._list(item, f"{prefix}{index}.", f"{path}{index}.", stamp, depth + 1)
            elif index < MAX_RECORDS:
                plain[str(index)] = item
        if plain:
            self._frames.append(Frame(plain, stamp, prefix, path))

    def _object(
        self, node: Node, layout: Layout, prefix: str, path: str, stamp: Stamp, depth: int, listed: bool = False
    ) -> None:
        self._enter(prefix if len(prefix) > len(path) else path, depth)
        stamp = self._stamp(node, layout, stamp)
        plain = node
        if not _NESTED.isdisjoint(map(type, node.values())):
            plain = {key: raw for key, raw in node.items() if type(raw) not in _NESTED or not raw}
            self._children(node, layout, prefix, path, stamp, depth + 1)
        if layout.field_checks:
            plain = self._without_bad_fields(plain, node, layout, prefix, path, stamp)
        if layout.value is not None:
            self._record(node, layout, prefix, stamp, listed)
            self._frames.append(Frame(plain, stamp, None, path))
            return
        if stamp.bad and (layout.checks or layout.errors):  # a failed record may have no value at all
            self._frames.append(Frame({prefix[:-1]: None}, stamp))
        self._frames.append(Frame(plain, stamp, prefix, path))

    def _record(self, node: Node, layout: Layout, prefix: str, stamp: Stamp, listed: bool) -> None:
        assert layout.value is not None
        raw = node[layout.value]
        if type(raw) in _NESTED and raw:
            return
        name = node.get(layout.name) if layout.name else None
        if type(name) not in (str, int):
            self._frames.append(Frame({prefix[:-1]: raw}, stamp))
        elif listed:
            self._frames.append(Frame({f"{prefix}{name}": raw}, stamp))
        else:
            self._frames += Frame({f"{prefix}{name}": raw}, stamp), Frame({prefix[:-1]: raw}, stamp, None, "")

    def _children(self, node: Node, layout: Layout, prefix: str, path: str, stamp: Stamp, depth: int) -> None:
        for key, child in node.items():
            if type(child) not in _NESTED:
                continue
            start, way = prefix if key == layout.value else f"{prefix}{key}.", f"{path}{key}."
            if type(child) is list:
                self._list(child, start, way, stamp, depth, prefix if key in layout.records else None)
            elif key in layout.fields:
                start = prefix + _series(node, layout)
                self._object(child, self._field_layouts[tuple(child)], start, way, stamp, depth)
            elif key in layout.errors:
                self._failures(child, prefix, stamp)
            elif key != layout.labels:
                self._object(child, self._layouts[tuple(child)], start, way, stamp, depth)

    def _failures(self, errors: Node, prefix: str, stamp: Stamp) -> None:
        for name, code in errors.items():
            self._enter(name, 0)
            if bad := error_fault("its error", code):
                self._frames.append(Frame({name: None}, replace(stamp, bad=bad), prefix))

    def _stamp(self, node: Node, layout: Layout, inherited: Stamp) -> Stamp:
        bad = inherited.bad
        for key, check in layout.checks:
            bad = bad or check(node[key])
        for key in layout.errors:
            if layout.value is not None or type(node[key]) is not dict:
                bad = bad or error_fault(key, node[key])
        if layout.time is not None and node[layout.time] is not None:
            return self._stamper.stamp(node[layout.time], bad)
        return inherited if bad is inherited.bad else replace(inherited, bad=bad)

    def _without_bad_fields(
        self, plain: Node, node: Node, layout: Layout, prefix: str, path: str, stamp: Stamp
    ) -> Node:
        plain = dict(plain)
        for field, (key, check) in layout.field_checks:
            if field in plain and (bad := check(node[key])):
                self._frames.append(Frame({field: plain.pop(field)}, replace(stamp, bad=bad), prefix, path))
        return plain


def _series(node: Node, layout: Layout) -> str:
    labels = node.get(layout.labels) if layout.labels else None
    if layout.name is None or not isinstance(labels, dict):
        return ""
    return series_prefix(str(node[layout.name]), labels.items())
