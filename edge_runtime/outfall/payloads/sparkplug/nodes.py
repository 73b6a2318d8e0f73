"""What is known of each edge node: its births, its sequence numbers and whether it lives; and asking for a rebirth."""

import zlib
from collections.abc import Container, Iterable

from google.protobuf.message import DecodeError
from msgspec import Struct

from outfall.payloads.frames import Flag, Frame, Metadata, TimeParser, TimeSource, UndecodableError, check_size
from outfall.payloads.routes import has_wildcard
from outfall.payloads.sparkplug.metrics import (
    Message,
    MetricReader,
    MetricSource,
    parse_payload,
    rebirth_request,
    value_of,
)
from outfall.payloads.sparkplug.sparkplug_b_pb2 import Metric
from outfall.site import SPARKPLUG
from outfall.times import HOUR, MINUTE, SECOND

MAX_SOURCES = 5000  # nodes and devices, so that a wildcard cannot fill the memory

_LEVELS = {"NBIRTH": 4, "NDATA": 4, "NDEATH": 4, "DBIRTH": 5, "DDATA": 5, "DDEATH": 5}
_NO_BIRTH = "no birth has been heard, so its aliases are unknown; restart the node, or set rebirth = true on the tag"

NodeId = tuple[str, str]  # group and node

_REORDER_WAIT = 5 * SECOND  # a message that seems lost may only have been overtaken


class EdgeNode(Struct):
    sources: dict[str, MetricSource] = {}  # by the topic of their data
    session: int | None = None  # bdSeq, which ties a death to its birth
    sequence: int | None = None
    lost: set[int] = set()
    needs_birth: bool = True


class Decoded(Struct):
    frames: dict[str, list[Frame]] = {}  # by the topic of their source's data: a death reaches several
    fault: str | None = None


class SparkplugDecoder:
    def __init__(self, time_parser: TimeParser, wanted: Container[str] | None = None) -> None:
        self.known: dict[NodeId, EdgeNode] = {}
        self._time_parser = time_parser
        self._wanted = wanted

    def decode(self, topic: str, data: bytes) -> Decoded:
        levels = topic.split("/")
        if len(levels) < 4 or _LEVELS.get(levels[2]) != len(levels):  # a command, or a host's STATE
            return Decoded()
        kind, levels[2] = levels[2], levels[2][0] + "DATA"
        origin = "/".join(levels)
        node = self._node((levels[1], levels[3]), origin)
        try:
            return self._apply(node, kind, origin, data)
        except (DecodeError, zlib.error, UndecodableError) as error:
            fault = str(error) if isinstance(error, UndecodableError) else "it is not a Sparkplug B payload"
        if kind.endswith("DATA"):
            return Decoded(fault=fault)
        # Whatever this birth or death said, the old aliases and values no longer hold.
        return Decoded(_forget(node, _affected_sources(node, kind, origin), Metadata(flag=Flag(fault))), fault)

    def _node(self, identity: NodeId, origin: str) -> EdgeNode:
        """Past the limit, what is new is read but not remembered."""
        node = self.known.get(identity)
        if node and origin in node.sources:
            return node
        if sum(len(other.sources) or 1 for other in self.known.values()) < MAX_SOURCES:
            return self.known.setdefault(identity, EdgeNode())
        return node if node and origin.split("/")[2] == "NDATA" else EdgeNode()

    def _apply(self, node: EdgeNode, kind: str, origin: str, data: bytes) -> Decoded:
        payload = parse_payload(data)
        if kind in ("NBIRTH", "NDEATH"):
            session = _session(payload)
            if kind == "NDEATH" and None not in (session, node.session) and session != node.session:
                return Decoded()  # the will of an earlier connection
            node.session = session if kind == "NBIRTH" else None
            node.sequence, node.lost, node.needs_birth = None, set(), False
        numbered = payload.HasField("seq") and kind != "NDEATH"
        fault = _follow_sequence(node, payload.seq % 256) if numbered else None
        if kind.endswith("DEATH"):
            meta = Metadata(flag=Flag(f"its Sparkplug {'node' if kind == 'NDEATH' else 'device'} is offline"))
            return Decoded(_forget(node, _affected_sources(node, kind, origin), meta), fault)
        if kind.endswith("BIRTH"):
            return Decoded(self._birth(node, kind, origin, payload), fault)
        source = node.sources.setdefault(origin, MetricSource())
        node.needs_birth |= not source.born
        reader = MetricReader(source, self._wanted, self._time_parser, is_birth=False)
        if not reader.read_floats(payload, data):
            reader.read(payload.metrics, payload.timestamp)
        return Decoded({origin: reader.frames}, _NO_BIRTH if reader.needs_birth else fault)

    def _birth(self, node: EdgeNode, kind: str, origin: str, payload: Message) -> dict[str, list[Frame]]:
        """A metric that the birth leaves out loses its value a millisecond before it, so that it is not held."""
        source = MetricSource(born=True)
        reader = MetricReader(source, self._wanted, self._time_parser, is_birth=True)
        reader.read(payload.metrics, payload.timestamp)
        for name in source.datatypes if origin in node.sources else ():
            node.sources[origin].datatypes.pop(name, None)
        just_before = Metadata(self._time_parser.parse(payload.timestamp - 1).time)
        frames = _forget(node, _affected_sources(node, kind, origin), just_before)
        node.sources[origin] = source
        return frames | {origin: frames.get(origin, []) + reader.frames}


def _affected_sources(node: EdgeNode, kind: str, origin: str) -> list[str]:
    """A node's birth or death ends what was known of its devices too."""
    return list(node.sources) if kind.startswith("N") else [origin]


def _forget(node: EdgeNode, origins: list[str], meta: Metadata) -> dict[str, list[Frame]]:
    dead = {origin: node.sources.pop(origin) for origin in origins if origin in node.sources}
    return {origin: [Frame(dict.fromkeys(source.datatypes), meta)] for origin, source in dead.items()}


def _session(payload: Message) -> int | None:
    check_size(len(payload.metrics))
    numbers = (value_of(metric) for metric in map(Metric.FromString, payload.metrics) if metric.name == b"bdSeq")
    return next(numbers, None)


def _follow_sequence(node: EdgeNode, number: int) -> str | None:
    skipped = 0 if node.sequence in (None, number) else (number - (node.sequence or 0) - 1) % 256
    if skipped and number in node.lost:  # it was only overtaken
        node.lost.remove(number)
        return None
    node.lost.update((number - back) % 256 for back in range(1, skipped + 1))
    node.sequence = number
    return f"{skipped} earlier message(s) went missing, so held values may be out of date" if skipped else None


class _Backoff(Struct):
    last: int | None = None
    unanswered: int = 0
    gap_since: int | None = None


class RebirthRequester:
    """Asks nodes to announce their metrics again. That writes to the plant, so it is opt-in, and rare.

    A node gets at most one request a minute. While none is answered, the wait doubles, up to an hour.
    """

    def __init__(self, nodes: SparkplugDecoder, allowed: Iterable[NodeId], clock: TimeSource) -> None:
        self._nodes = nodes
        self._allowed = set(allowed)  # `+` stands for any group or node
        self._named = {identity for identity in self._allowed if not has_wildcard("".join(identity))}
        self._clock = clock
        self._backoffs: dict[NodeId, _Backoff] = {}

    def due(self) -> list[tuple[str, bytes]]:
        now = round(self._clock() * SECOND)
        return [
            (f"{SPARKPLUG}{group}/NCMD/{node}", rebirth_request(now))
            for group, node in sorted(self._named.union(filter(self._may_ask, self._nodes.known)))
            if self._is_due((group, node), now)
        ]

    def reset_backoff(self) -> None:
        """For requests that went unanswered only because the link was down."""
        for backoff in self._backoffs.values():
            backoff.unanswered = 0

    def _may_ask(self, identity: NodeId) -> bool:
        group, node = identity
        return not self._allowed.isdisjoint([(group, "+"), ("+", node), ("+", "+")])

    def _is_due(self, identity: NodeId, now: int) -> bool:
        node = self._nodes.known.get(identity) or EdgeNode()
        backoff = self._backoffs.setdefault(identity, _Backoff())
        backoff.gap_since = min(backoff.gap_since or now, now) if node.lost else None
        if not node.needs_birth and now - (backoff.gap_since or now) < _REORDER_WAIT:
            backoff.unanswered = 0
            return False
        wait = min(MINUTE << max(backoff.unanswered - 1, 0), HOUR)
        if backoff.last is not None and abs(now - backoff.last) < wait:  # the clock may have been set back
            return False
        backoff.last, backoff.unanswered = now, min(backoff.unanswered + 1, 10)
        return True
