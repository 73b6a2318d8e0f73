"""The time, and its jumps."""

import time

from outfall.times import SECOND

JUMP = 5 * SECOND  # a smaller change is drift


class Clock:
    """Runs with the monotonic clock, and is set to the wall clock only by `synchronise`."""

    def __init__(self) -> None:
        self._offset = self.wall() - self.elapsed()

    def wall(self) -> int:
        return time.time_ns() // 1_000_000

    def elapsed(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def now(self) -> int:
        return self.elapsed() + self._offset

    def synchronise(self) -> int:
        """Returns how far the wall clock has jumped, or 0 if it has only drifted."""
        drift = self.wall() - self.now()
        self._offset += drift
        return drift if abs(drift) > JUMP else 0
