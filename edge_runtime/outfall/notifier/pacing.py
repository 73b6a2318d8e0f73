"""When the next message may go to one address: bursts are gathered, floods held back, and failures tried again."""

from outfall.times import MINUTE, SECOND

_QUIET, _LONGEST_GATHERING = 2 * SECOND, 10 * SECOND  # one cause often raises several alarms
_BURST, _THEN_EVERY = 10, MINUTE  # ISA-18.2 calls more than ten alarms in ten minutes a flood
_FIRST_RETRY, _LONGEST_RETRY = 2 * SECOND, MINUTE


class Pace:
    """Floods are limited by a token bucket, kept as the time at which it will be full again."""

    def __init__(self) -> None:
        self.failures = 0  # in a row
        self._waiting = 0
        self._first_due = self._last_due = 0
        self._full_at = self._retry_at = 0

    def allows(self, waiting: int, now: int) -> bool:
        """Call at every turn, with the number of notices that are due."""
        if not self._waiting:
            self._first_due = now
        if waiting > self._waiting:
            self._last_due = now
        self._waiting = waiting
        is_gathered = now - self._last_due >= _QUIET or now - self._first_due >= _LONGEST_GATHERING
        has_token = self._full_at - now <= (_BURST - 1) * _THEN_EVERY
        return waiting > 0 and is_gathered and has_token and now >= self._retry_at

    def sent(self, now: int, *, is_repeat: bool) -> None:
        """Repeats come at the pace that the rule asks for, and must not hold a new alarm back."""
        self.failures = self._waiting = 0
        self._full_at = max(self._full_at, now) + (0 if is_repeat else _THEN_EVERY)

    def failed(self, now: int) -> None:
        self._retry_at = now + min(_FIRST_RETRY << self.failures, _LONGEST_RETRY)
        self.failures += 1
