"""Times and durations. Inside Outfall both are whole milliseconds, and times count from the Unix epoch."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from time import monotonic_ns, time_ns
from typing import Self

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
JUMP = 5 * SECOND  # a smaller change of the clock is drift

_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1}
_DURATION = re.compile(r"\s*(\d{1,9}(?:\.\d{1,9})?)\s*(ms|s|min|h|d)\s*", re.IGNORECASE)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST = 36_500 * DAY


class Duration(int):
    """Milliseconds that are read and written as `90s` or `4h`."""

    @classmethod
    def parse(cls, text: object) -> Self:
        match = _DURATION.fullmatch(text) if isinstance(text, str) else None
        if not match:
            raise ValueError(f'{text!r} is not a duration; write a number and ms, s, min, h or d, such as "10min"')
        length = round(float(match[1]) * _UNITS[match[2].lower()])
        if length > _LONGEST:
            raise ValueError(f"{text!r} is more than a hundred years")
        return cls(length)

    def __str__(self) -> str:
        unit = next(unit for unit, length in _UNITS.items() if self % length == 0) if self else "s"
        return f"{self // _UNITS[unit]}{unit}"


def roughly(duration: float) -> str:
    """A duration for a person to read, such as `2.5 h`."""
    unit = next((unit for unit, length in _UNITS.items() if abs(duration) >= length), "s")
    return f"{round(duration / _UNITS[unit], 1):g} {unit}"


def to_datetime(time: int, zone: tzinfo = UTC) -> datetime:
    return (_EPOCH + time * _MILLISECOND).astimezone(zone)


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def format_time(time: int) -> str:
    """RFC 3339, in UTC."""
    return to_datetime(time).isoformat(timespec="milliseconds" if time % SECOND else "seconds")[:-6] + "Z"


def parse_time(text: str, zone: tzinfo = UTC) -> int:
    """An ISO 8601 time or date; `zone` applies if it carries none."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a time; write it like 2026-03-02T08:30") from None
    return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=zone))


class Clock:
    """Runs with the monotonic clock, and is set to the wall clock only by `synchronise`."""

    def __init__(self) -> None:
        self._offset = self.wall() - self.elapsed()

    def wall(self) -> int:
        return time_ns() // 1_000_000

    def elapsed(self) -> int:
        return monotonic_ns() // 1_000_000

    def now(self) -> int:
        return self.elapsed() + self._offset

    def synchronise(self) -> int:
        """Returns how far the wall clock has jumped, or 0 if it has only drifted."""
        drift = self.wall() - self.now()
        self._offset += drift
        return drift if abs(drift) > JUMP else 0
