"""The one JSON decoder: a walk that names each value, and hands time and quality down from object to object."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from outfall.payloads.frames import MAX_NAME, Frame, Stamp, UndecodableError, check_size, series_prefix, worse
from outfall.payloads.layout import Layout, work_out
from outfall.payloads.memo import Memo
from outfall.payloads.quality import check_error
from outfall.payloads.stamps import Stamper
from outfall.site import Format

Node = dict[str, Any]
_NESTED = frozenset((dict, list))
_UNSTAMPED = Stamp()


class DocumentDecoder:
    """While it walks, `prefix` is the start of the fields' names, and `path` is the plain way there, as `data.0.`."""

    def __init__(self, form: Format, stamper: Stamper) -> None:
        self._stamper = stamper
        self._layouts = Memo(partial(work_out, form=form))
        # Inside `fields` every key is a measurement's name, though one may be a quality, as Telegraf's is.
        inner = replace(form, name=(), value=(), time=(), fields=(), labels=())
        if form.quality:
            inner = replace(inner, quality=None, good=None)
        self._field_layouts = Memo(partial(work_out, form=inner))
        self._frames: list[Frame] = []
        self._visited = 0

    def decode(self, document: Node | list[Any]) -> list[Frame]:
        frames = self._frames = []
        self._visited = 0
        try:
            if isinstance(document, dict):
                self._object(document, self._layouts[tuple(document)], "", "", _UNSTAMPED, 1)
            else:
                self._list(document, "", "", "", _UNSTAMPED, 1)
        finally:
            self._frames = []
        return frames

    def _enter(self, prefix: str, path: str, depth: int, count: int = 1) -> None:
        self._visited += count
        check_size(self._visited, depth)
        if len(prefix) > MAX_NAME or len(path) > MAX_NAME:
            raise UndecodableError(f"it holds a name of more than {MAX_NAME} characters")

    def _list(self, items: list[Any], shared: str, prefix: str, path: str, stamp: Stamp, depth: int) -> None:
        """Items go by their name, or as a series if they have times, under `shared`; or else by their position."""
        self._enter(prefix, path, depth)
        plain: Node = {}
        for index, item in enumerate(items):
            if type(item) is list:
                self._list(item, f"{prefix}{index}.", f"{prefix}{index}.", f"{path}{index}.", stamp, depth + 1)
            elif type(item) is not dict:
                self._enter(prefix, path, depth)
                plain[str(index)] = item
            else:
                layout = self._layouts[tuple(item)]
                name = _name(item, layout)
                if layout.fields:
                    start = shared
                elif name is not None:
                    start = f"{shared}{name}."
                else:
                    start = shared if layout.time else f"{prefix}{index}."
                self._object(item, layout, start, f"{path}{index}.", stamp, depth + 1, listed=True)
        if plain:
            self._frames.append(Frame(plain, stamp, prefix, path))

    def _object(
        self, node: Node, layout: Layout, prefix: str, path: str, stamp: Stamp, depth: int, listed: bool = False
    ) -> None:
        self._enter(prefix, path, depth)
        stamp = self._stamp(node, layout, stamp)
        plain = node
        if not _NESTED.isdisjoint(map(type, node.values())):
            plain = {key: raw for key, raw in node.items() if type(raw) not in _NESTED or not raw}
            self._children(node, layout, prefix, path, stamp, depth + 1, listed)
        for field, (key, check) in layout.field_checks:
            if field in plain and (flag := check(node[key])):
                plain = dict(plain) if plain is node else plain
                self._frames.append(
                    Frame({field: plain.pop(field)}, replace(stamp, flag=worse(stamp.flag, flag)), prefix, path)
                )
        self._frames.append(Frame(plain, stamp, None if layout.is_one_value else prefix, path))
        if layout.value in plain or (stamp.flag and stamp.flag.fault and layout.checks):  # a failed one may lack it
            self._record(plain.get(layout.value or ""), prefix, None if listed else _name(node, layout), stamp)

    def _record(self, raw: object, prefix: str, name: str | None, stamp: Stamp) -> None:
        """An object that is one value goes by its place, and also by its own name. At the top, that name leads."""
        place = Frame({prefix[:-1]: raw}, stamp)
        self._frames.append(place)
        if name is not None:
            named = Frame({prefix + name: raw}, stamp)
            self._frames.append(named)
            second = named if prefix else place
            second.prefix, second.alias = None, ""

    def _children(
        self, node: Node, layout: Layout, prefix: str, path: str, stamp: Stamp, depth: int, listed: bool
    ) -> None:
        for key, child in node.items():
            if type(child) not in _NESTED or key == layout.labels:
                continue
            start, way = prefix if key == layout.value else f"{prefix}{key}.", f"{path}{key}."
            if type(child) is list:
                self._list(child, prefix if key in layout.records else start, start, way, stamp, depth)
            elif key in layout.fields:
                name, labels = _name(node, layout), node.get(layout.labels or "")
                if name is not None and isinstance(labels, dict):
                    start = prefix + series_prefix(name, labels.items())
                else:
                    start, way = prefix, f"{name}:" if listed and name is not None else way
                self._object(child, self._field_layouts[tuple(child)], start, way, stamp, depth)
            elif key in layout.failures:
                self._enter(prefix, path, depth, len(child))
                faults = ((name, check_error("its error", code)) for name, code in child.items())
                self._frames += (Frame({name: None}, replace(stamp, flag=f), prefix) for name, f in faults if f)
            else:
                self._object(child, self._layouts[tuple(child)], start, way, stamp, depth)

    def _stamp(self, node: Node, layout: Layout, inherited: Stamp) -> Stamp:
        flag = inherited.flag
        for key, check in layout.checks:
            if found := check(node[key]):
                flag = worse(flag, found)
        if layout.time is not None and node[layout.time] is not None:
            return self._stamper.stamp(node[layout.time], flag)
        return inherited if flag is inherited.flag else replace(inherited, flag=flag)


def _name(node: Node, layout: Layout) -> str | None:
    name = None if layout.name is None else node[layout.name]
    # Controllers pad their strings to a fixed width.
    return str(name).strip("\0 \t\xa0") if type(name) is str or type(name) is int else None
