"""Which tags each topic feeds, and what to subscribe to for them."""

from collections.abc import Collection
from functools import cache

from paho.mqtt.matcher import MQTTMatcher

from outfall.errors import OutfallError, suggest
from outfall.payloads.bindings import Binding, Index, index_by_prefix
from outfall.payloads.filters import check_filter, sparkplug_source, without_overlaps
from outfall.site import SPARKPLUG, Tag


class Routes:
    def __init__(self, tags: dict[str, Tag], formats: Collection[str]) -> None:
        self.rebirth_nodes: set[tuple[str, str]] = set()
        self._by_filter: dict[str, list[Binding]] = {}
        subscriptions = []
        for name, tag in tags.items():
            if tag.topic is not None:
                _check_format(name, tag, formats)
                try:
                    subscriptions.append(self._add(tag.topic, Binding(name, tag)))
                except ValueError as error:
                    raise OutfallError(f"tags.{name}.topic: {error}") from None
        self.filters = without_overlaps(subscriptions)
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        for topic in self._by_filter:
            self._matcher[topic] = topic
        self._indexes = cache(self._index)  # by filters, not topics: wildcards may match topics without end

    def by_format(self, topic: str) -> list[tuple[str | None, Index]]:
        return self._indexes(self._matching(topic))

    def tags_on(self, topic: str) -> list[str]:
        return [binding.name for found in self._matching(topic) for binding in self._by_filter[found]]

    def _matching(self, topic: str) -> tuple[str, ...]:
        """A plain `#` does not reach into Sparkplug."""
        filters = self._matcher.iter_match(topic)  # type: ignore[no-untyped-call]
        return tuple(dict.fromkeys(f for f in filters if f.startswith(SPARKPLUG) == topic.startswith(SPARKPLUG)))

    def _index(self, filters: tuple[str, ...]) -> list[tuple[str | None, Index]]:
        groups: dict[str | None, list[Binding]] = {}
        for found in filters:
            for binding in self._by_filter[found]:
                groups.setdefault(binding.tag.format, []).append(binding)
        return [(form, index_by_prefix(bindings)) for form, bindings in groups.items()]

    def _add(self, topic: str, binding: Binding) -> str:
        """Returns the filter to subscribe to."""
        check_filter(topic)
        subscription = topic
        if binding.tag.is_sparkplug:
            topic, (group, node) = sparkplug_source(topic)
            subscription = f"{SPARKPLUG}{group}/+/{node}/#"  # a node numbers its devices' messages in one sequence
            if binding.tag.rebirth:
                self.rebirth_nodes.add((group, node))
        self._by_filter.setdefault(topic, []).append(binding)
        return subscription


def _check_format(name: str, tag: Tag, formats: Collection[str]) -> None:
    if tag.is_sparkplug and not tag.field:
        raise OutfallError(f"tags.{name}: a Sparkplug tag needs its metric's name; set field")
    if tag.format is None or (tag.format == "sparkplug" and tag.is_sparkplug):
        return
    if tag.is_sparkplug or tag.format == "sparkplug":
        raise OutfallError(f'tags.{name}.format: a topic that starts with {SPARKPLUG} goes with "sparkplug" alone')
    if tag.format not in formats:
        raise OutfallError(f"tags.{name}.format: there is no format {tag.format!r}; {suggest(tag.format, formats)}")
