"""Where a site's messages go."""

import re

from msgspec import Struct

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

    def of(self, *names: str) -> str:
        return "/".join((self.root, *map(level, names)))

    def under(self, *names: str) -> str:
        """A filter for every topic at or below these levels."""
        return self.of(*names) + "/#"
