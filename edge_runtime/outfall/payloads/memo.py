"""A cache that a sender cannot grow without end."""

from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_BUDGET = 300_000  # characters of keys


class Memo(dict[K, V]):
    """`memo[key]` is `compute(key)`, at the speed of a dict. When it is full, it starts again."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute
        self._used = 0

    def __missing__(self, key: K) -> V:
        size = len(str(key)) + 100
        if self._used + size > _BUDGET:
            self.clear()
            self._used = 0
        self._used += size
        self[key] = value = self._compute(key)
        return value
