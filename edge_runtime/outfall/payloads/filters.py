"""MQTT topic filters: checking them, and merging those that overlap."""

from collections.abc import Iterable

from outfall.site import SPARKPLUG

_SPARKPLUG_LEVELS = {"+": (4, 5), "NBIRTH": (4,), "NDATA": (4,), "DBIRTH": (5,), "DDATA": (5,)}
_MOST_LEVELS = 200  # Mosquitto refuses more
_LONGEST = 65_535


def check_filter(text: str) -> None:
    levels = text.split("/")
    if not text or not text.isprintable() or len(text.encode()) > _LONGEST or len(levels) > _MOST_LEVELS:
        raise ValueError(f"it must be printable text, with at most {_MOST_LEVELS} levels")
    if "#" in levels[:-1] or any(len(level) > 1 and ("+" in level or "#" in level) for level in levels):
        raise ValueError("+ must stand for one whole level, and # for the last")
    if levels[0] == "$share":
        raise ValueError("a shared subscription would give Outfall only some of the readings; name the topic itself")


def sparkplug_source(text: str) -> tuple[str, tuple[str, str]]:
    """A filter for every type of message from a tag's source, and its group and node (`+` for any)."""
    levels = text.split("/")
    if levels[-1] == "#" and len(levels) <= 5:
        levels[-1:] = ["+"] * (5 - len(levels)) + ["#"]
    if len(levels) < 4 or len(levels) not in _SPARKPLUG_LEVELS.get(levels[2], ()):
        raise ValueError(f"write {SPARKPLUG}GROUP/DDATA/NODE/DEVICE, or {SPARKPLUG}GROUP/NDATA/NODE")
    levels[2] = "+"
    return "/".join(levels), (levels[1], levels[3])


def without_overlaps(filters: Iterable[str]) -> list[str]:
    """Filters that match all that these do, and no topic twice. Where two overlap, a wider one stands for both."""
    unique = dict.fromkeys(filters)
    wide: list[str] = []
    for new in filter(has_wildcard, unique):
        while overlapping := [old for old in wide if _union(old, new)]:
            wide.remove(overlapping[0])
            new = _union(overlapping[0], new) or new
        wide.append(new)
    return wide + [topic for topic in unique if not has_wildcard(topic) and not any(_union(topic, w) for w in wide)]


def has_wildcard(text: str) -> bool:
    return "+" in text or "#" in text


def _union(first: str, second: str) -> str | None:
    """The narrowest filter that covers both, or None if no topic matches both."""
    if first.startswith("$") != second.startswith("$"):  # wildcards do not match the broker's own topics
        return None
    ours, theirs = first.split("/"), second.split("/")
    merged: list[str] = []
    for one, other in zip(ours, theirs, strict=False):
        if "#" in (one, other):
            return "/".join([*merged, "#"])
        if one != other and "+" not in (one, other):
            return None
        merged.append(one if one == other else "+")
    rest = ours[len(merged) :] + theirs[len(merged) :]
    return "/".join(merged + rest) if rest in ([], ["#"]) else None
