"""Where a site's messages go."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import takewhile

from msgspec import Struct
from paho.mqtt.client import topic_matches_sub

_RESERVED = re.compile(r"[/+#%]")


def level(name: str) -> str:
    """A name as one topic level: MQTT's separator and wildcards are percent-encoded."""
    return _RESERVED.sub(lambda match: f"%{ord(match[0]):02X}", name)


class Topics(Struct, frozen=True):
    site: str
    replay: bool = False

    @property
    def root(self) -> str:
        return f"{'outfall-replay' if self.replay else 'outfall'}/{level(self.site)}"

    @property
    def client_id(self) -> str:
        """The service's."""
        return self.root.replace("/", "-")

    def of(self, *names: str) -> str:
        return "/".join((self.root, *map(level, names)))

    def under(self, *names: str) -> str:
        """A filter for every topic at or below these levels."""
        return self.of(*names) + "/#"


def as_rewritten(topic: str) -> str:
    """A topic as RabbitMQ delivers it. It routes by AMQP keys, in which `.` and `*` stand for MQTT's `/` and `+`."""
    return topic.replace(".", "/").replace("*", "+")


def topic_restorer(subscribed: list[str], expected: Iterable[str] = ()) -> Callable[[str], str]:
    """A function that undoes `as_rewritten`, by the filters that are `expected`, or else those `subscribed` to.

    It changes only a topic that fits no subscription, so on other brokers `a/b` is never mistaken for `a.b`.
    """
    if all(as_rewritten(one) == one for one in subscribed):
        return str
    patterns = [*expected, *subscribed]

    @lru_cache(4096)
    def restore(topic: str) -> str:
        if any(topic_matches_sub(one, topic) for one in subscribed):
            return topic
        pattern = next((one for one in patterns if topic_matches_sub(as_rewritten(one), topic)), "#")
        rest, restored = topic.split("/"), []
        for part in takewhile("#".__ne__, pattern.split("/")):
            restored.append(rest[0] if part == "+" else part)
            del rest[: part.count(".") + 1]
        return "/".join(restored + rest)

    return restore
