"""Gateways' times, in whichever unit or zone they come."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo

from outfall.payloads.frames import Flag, Stamp, quote
from outfall.times import SECOND, from_datetime

Clock = Callable[[], float]  # seconds since the Unix epoch

# Controllers that have lost the time start again from a date such as 1970, 2000 or 2012.
_EARLIEST = from_datetime(datetime(2013, 1, 1, tzinfo=UTC))
_LATEST = from_datetime(datetime(9000, 1, 1, tzinfo=UTC))
_COUNT = re.compile(r"\d{9,20}(\.\d{1,9})?|\d{1,7}|/Date\((\d{1,15})(?:[+-]\d{4})?\)/", re.ASCII)


class Stamper:
    def __init__(self, zone: tzinfo, clock: Clock = time.time, replay: bool = False) -> None:
        self._zone = zone
        self._clock = clock
        self._last: tuple[object, Stamp] = object(), Stamp()
        self._earliest = -_LATEST if replay else _EARLIEST

    def stamp(self, raw: object, flag: Flag | None = None) -> Stamp:
        last_raw, stamp = self._last
        if raw != last_raw or flag != stamp.flag:  # the records of one message mostly share a time
            stamp = self._stamp(raw, flag)
            self._last = raw, stamp
        return stamp

    def _stamp(self, raw: object, flag: Flag | None) -> Stamp:
        try:
            moment = self._parse(raw.strip()) if isinstance(raw, str) else _from_count(raw)
        except (ValueError, OverflowError):
            moment = _LATEST
        if moment >= _LATEST:
            return Stamp(None, f"{quote(raw)} is not an ISO 8601 or Unix time", flag)
        if moment < self._earliest:
            return Stamp(None, f"the time {quote(raw)} is from a clock that was never set", flag)
        return Stamp(moment, None, flag)

    def _parse(self, text: str) -> int:
        if count := _COUNT.fullmatch(text):
            return _from_count(float(text) if count[1] else int(count[2] or text))
        moment = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
        if moment.tzinfo:
            return from_datetime(moment)
        # An hour comes twice when the clocks go back; a live message means the nearer one.
        first, second = (from_datetime(moment.replace(tzinfo=self._zone, fold=fold)) for fold in (0, 1))
        return second if first < second and self._clock() * SECOND > (first + second) / 2 else first


def _from_count(count: object) -> int:
    """Seconds, ms, µs or ns since 1970: for any date after 1973, the size tells which."""
    if isinstance(count, bool) or not isinstance(count, int | float):
        raise ValueError
    if count < 1e11:
        return round(count * SECOND)
    return int(count // (1 if count < 1e14 else 1000 if count < 1e17 else 1_000_000))
