"""Asking nodes to announce their metrics again. That writes to the plant, so it is opt-in, and rare."""

from collections.abc import Iterable

from msgspec import Struct

from outfall.payloads.filters import has_wildcard
from outfall.payloads.sparkplug.nodes import Node, NodeId, Nodes
from outfall.payloads.sparkplug.wire import rebirth_request
from outfall.payloads.stamps import Clock
from outfall.site import SPARKPLUG
from outfall.times import HOUR, MINUTE, SECOND

_REORDER_WAIT = 5 * SECOND  # a message that seems lost may only have been overtaken


class _Asking(Struct):
    last: int | None = None
    unanswered: int = 0
    gap_since: int | None = None


class Rebirths:
    """At most one request a minute to a node. While none is answered, the wait doubles, up to an hour."""

    def __init__(self, nodes: Nodes, allowed: Iterable[NodeId], clock: Clock) -> None:
        self._nodes = nodes
        self._allowed = set(allowed)  # `+` stands for any group or node
        self._named = {identity for identity in self._allowed if not has_wildcard("".join(identity))}
        self._clock = clock
        self._asking: dict[NodeId, _Asking] = {}

    def due(self) -> list[tuple[str, bytes]]:
        now = round(self._clock() * SECOND)
        return [
            (f"{SPARKPLUG}{group}/NCMD/{node}", rebirth_request(now))
            for group, node in sorted(self._named.union(filter(self._may_ask, self._nodes.known)))
            if self._is_due((group, node), now)
        ]

    def hurry(self) -> None:
        """Requests went unanswered because the link was down."""
        for asking in self._asking.values():
            asking.unanswered = 0

    def _may_ask(self, identity: NodeId) -> bool:
        group, node = identity
        return not self._allowed.isdisjoint([(group, "+"), ("+", node), ("+", "+")])

    def _is_due(self, identity: NodeId, now: int) -> bool:
        node = self._nodes.known.get(identity) or Node()
        asking = self._asking.setdefault(identity, _Asking())
        asking.gap_since = min(asking.gap_since or now, now) if node.lost else None
        if not node.needs_birth and now - (asking.gap_since or now) < _REORDER_WAIT:
            asking.unanswered = 0
            return False
        wait = min(MINUTE << max(asking.unanswered - 1, 0), HOUR)
        if asking.last is not None and abs(now - asking.last) < wait:  # the clock may have been set back
            return False
        asking.last, asking.unanswered = now, min(asking.unanswered + 1, 10)
        return True
