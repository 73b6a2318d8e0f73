"""Asking a device about its past, under the console's own login, without wearing it out."""

import time
from collections.abc import Callable, Sequence
from threading import RLock
from typing import TypeVar

import msgspec
from msgspec import Struct

from outfall.client import past
from outfall.client.session import NoAnswerError, Session
from outfall.console.feed import Feed
from outfall.errors import OutfallError
from outfall.protocol.connection import Login
from outfall.protocol.queries import Trend
from outfall.times import MINUTE

T = TypeVar("T")

BUCKETS = 400  # about one for every two pixels of a wide chart
_RETRY_S = 30  # each question that goes unanswered holds one of the server's threads
_MOST_KEPT = 16
_SHORTEST_KEEP_S = 2
_LONGEST_KEEP = 5 * MINUTE
_KEEP_SHARE = 2000  # a trend is asked for again once its span has moved on by one part in so many


class NoRecordError(OutfallError):
    """The past cannot be had. The page goes on with what is live, and says why."""


class _Kept(Struct):
    trends: dict[str, Trend]
    end: int
    lab_changes: int
    asked: float  # by the monotonic clock


class Record:
    def __init__(self, feed: Feed) -> None:
        self._feed, self._lock = feed, RLock()
        self._unanswered, self._retry_at = "", 0.0
        self._kept: dict[tuple[tuple[str, ...], int], _Kept] = {}  # by series and span

    def ask(self, question: Callable[[Session], T], login: Login | None = None) -> T:
        """One question at a time."""
        feed = self._feed
        with self._lock:
            if feed.is_old_device:
                raise NoRecordError("the device's Outfall is too old to tell its past; upgrade it")
            if not feed.view.is_live:
                raise NoRecordError("the device cannot be reached")
            if time.monotonic() < self._retry_at:
                raise NoRecordError(self._unanswered)
            try:
                with Session(feed.site, replay=feed.replay, login=login) as session:
                    return question(session)
            except NoAnswerError as error:
                if login is None:  # one person's missing right must not cost everyone the past
                    self._unanswered, self._retry_at = str(error), time.monotonic() + _RETRY_S
                raise NoRecordError(str(error)) from None
            except (OutfallError, msgspec.ValidationError) as error:
                raise NoRecordError(str(error)) from None

    def trends(self, series: Sequence[str], start: int, end: int) -> tuple[dict[str, Trend], str]:
        """Shared by all who look. If the device cannot be asked, it is the last answer or nothing, and the reason."""
        key, lab_changes = (tuple(series), end - start), self._feed.lab_changes
        with self._lock:
            kept = self._kept.get(key)
            if kept and kept.lab_changes == lab_changes and self._is_fresh(kept, start, end):
                return kept.trends, ""
            try:
                trends = self.ask(lambda session: past.trends(session, series, max(start, 0), end, BUCKETS))
            except NoRecordError as error:
                return kept.trends if kept else {}, str(error)
            self._kept.pop(key, None)
            self._kept[key] = _Kept(trends, end, lab_changes, time.monotonic())
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            return trends, ""

    def _is_fresh(self, kept: _Kept, start: int, end: int) -> bool:
        moved, waited_s = abs(end - kept.end), time.monotonic() - kept.asked
        if self._feed.replay:  # its time runs fast, or stands still
            return waited_s < _SHORTEST_KEEP_S and moved < end - start
        return max(moved, waited_s * 1000) < min((end - start) / _KEEP_SHARE, _LONGEST_KEEP)
