"""What is known of each edge node: its births, its sequence numbers, and whether it lives."""

import zlib
from collections.abc import Container

from google.protobuf.message import DecodeError
from msgspec import Struct

from outfall.payloads.frames import Flag, Frame, Stamp, UndecodableError, check_size
from outfall.payloads.sparkplug.metrics import MetricReader, Source
from outfall.payloads.sparkplug.wire import Message, Metric, parse_payload, value_of
from outfall.payloads.stamps import Stamper

MAX_SOURCES = 5000  # nodes and devices

_LEVELS = {"NBIRTH": 4, "NDATA": 4, "NDEATH": 4, "DBIRTH": 5, "DDATA": 5, "DDEATH": 5}
_NO_BIRTH = "no birth has been heard, so its aliases are unknown; restart the node, or set rebirth = true on the tag"

NodeId = tuple[str, str]  # group and node


class Node(Struct):
    sources: dict[str, Source] = {}  # by the topic of their data
    session: int | None = None  # bdSeq, which ties a death to its birth
    sequence: int | None = None
    lost: set[int] = set()
    needs_birth: bool = True


class Heard(Struct):
    frames: dict[str, list[Frame]] = {}  # by the topic of their source's data: a death reaches several
    fault: str | None = None


class Nodes:
    def __init__(self, stamper: Stamper, wanted: Container[str] | None = None) -> None:
        self.known: dict[NodeId, Node] = {}
        self._stamper = stamper
        self._wanted = wanted

    def decode(self, topic: str, data: bytes) -> Heard:
        levels = topic.split("/")
        if len(levels) < 4 or _LEVELS.get(levels[2]) != len(levels):  # a command, or a host's STATE
            return Heard()
        kind, levels[2] = levels[2], levels[2][0] + "DATA"
        origin = "/".join(levels)
        node = self._node((levels[1], levels[3]), origin)
        try:
            return self._apply(node, kind, origin, parse_payload(data))
        except (DecodeError, zlib.error, UndecodableError) as error:
            fault = str(error) if isinstance(error, UndecodableError) else "it is not a Sparkplug B payload"
        if kind.endswith("DATA"):
            return Heard(fault=fault)
        # Whatever this birth or death said, the old aliases and values no longer hold.
        return Heard(_bury(node, _reach(node, kind, origin), Stamp(flag=Flag(fault))), fault)

    def _node(self, identity: NodeId, origin: str) -> Node:
        """Past the limit, what is new is read but not remembered."""
        node = self.known.get(identity)
        if node and origin in node.sources:
            return node
        if sum(len(other.sources) or 1 for other in self.known.values()) < MAX_SOURCES:
            return self.known.setdefault(identity, Node())
        return node if node and origin.split("/")[2] == "NDATA" else Node()

    def _apply(self, node: Node, kind: str, origin: str, payload: Message) -> Heard:
        if kind in ("NBIRTH", "NDEATH"):
            session = _session(payload)
            if kind == "NDEATH" and None not in (session, node.session) and session != node.session:
                return Heard()  # the will of an earlier connection
            node.session = session if kind == "NBIRTH" else None
            node.sequence, node.lost, node.needs_birth = None, set(), False
        numbered = payload.HasField("seq") and kind != "NDEATH"
        fault = _follow_sequence(node, payload.seq % 256) if numbered else None
        if kind.endswith("DEATH"):
            stamp = Stamp(flag=Flag(f"its Sparkplug {'node' if kind == 'NDEATH' else 'device'} is offline"))
            return Heard(_bury(node, _reach(node, kind, origin), stamp), fault)
        if kind.endswith("BIRTH"):
            return Heard(self._birth(node, kind, origin, payload), fault)
        source = node.sources.setdefault(origin, Source())
        node.needs_birth |= not source.born
        reader = MetricReader(source, self._wanted, self._stamper, is_birth=False)
        reader.read(payload.metrics, payload.timestamp)
        return Heard({origin: reader.frames}, _NO_BIRTH if reader.needs_birth else fault)

    def _birth(self, node: Node, kind: str, origin: str, payload: Message) -> dict[str, list[Frame]]:
        """What was known before is void just ahead of the birth, so that a metric that is gone is not held."""
        source = Source(born=True)
        reader = MetricReader(source, self._wanted, self._stamper, is_birth=True)
        reader.read(payload.metrics, payload.timestamp)
        for name in source.datatypes if origin in node.sources else ():
            node.sources[origin].datatypes.pop(name, None)
        frames = _bury(node, _reach(node, kind, origin), Stamp(self._stamper.stamp(payload.timestamp - 1).time))
        node.sources[origin] = source
        return frames | {origin: frames.get(origin, []) + reader.frames}


def _reach(node: Node, kind: str, origin: str) -> list[str]:
    """A node's birth or death ends what was known of its devices too."""
    return list(node.sources) if kind.startswith("N") else [origin]


def _bury(node: Node, origins: list[str], stamp: Stamp) -> dict[str, list[Frame]]:
    dead = {origin: node.sources.pop(origin) for origin in origins if origin in node.sources}
    return {origin: [Frame(dict.fromkeys(source.datatypes), stamp)] for origin, source in dead.items()}


def _session(payload: Message) -> int | None:
    check_size(len(payload.metrics))
    numbers = (value_of(metric) for metric in map(Metric.FromString, payload.metrics) if metric.name == b"bdSeq")
    return next(numbers, None)


def _follow_sequence(node: Node, number: int) -> str | None:
    skipped = 0 if node.sequence in (None, number) else (number - (node.sequence or 0) - 1) % 256
    if skipped and number in node.lost:  # it was only overtaken
        node.lost.remove(number)
        return None
    node.lost.update((number - back) % 256 for back in range(1, skipped + 1))
    node.sequence = number
    return f"{skipped} earlier message(s) went missing, so held values may be out of date" if skipped else None
