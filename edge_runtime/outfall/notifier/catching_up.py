"""Asking the device for the changes that the notifier missed, and that the broker may not have kept for it."""

import logging
from concurrent.futures import Future
from contextlib import suppress

import msgspec

from outfall.client import past
from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.notifier.background import in_background
from outfall.notifier.tracker import Tracker
from outfall.protocol.messages import Alert, Status
from outfall.times import DAY, HOUR, MINUTE, SECOND, Clock, parse_time

log = logging.getLogger("outfall")
_FIRST_RETRY, _LONGEST_RETRY = SECOND, HOUR  # an older device, or a login that may not ask, never answers
_BACKDATING = 7 * DAY  # a late reading dates its alert in the past, and so does a clock that is behind


class CatchUp:
    def __init__(self, tracker: Tracker, clock: Clock, *, replay: bool) -> None:
        self._tracker, self._notes, self._clock, self._replay = tracker, tracker.notes, clock, replay
        self._asking: Future[list[Alert]] | None = None
        self._passed: tuple[int, Status] | None = None
        self._ask_at, self._retry, self._is_done = 0, _FIRST_RETRY, False

    def start(self) -> None:
        """Call at each new connection."""
        self._asking = self._passed = None
        self._ask_at, self._retry, self._is_done = 0, _FIRST_RETRY, False

    def tend(self, is_live: bool) -> None:
        if self._asking is None:
            if is_live and not self._is_done and self._clock.elapsed() >= self._ask_at:
                self._asking = in_background(self._ask)
        elif self._asking.done():
            answer, self._asking = self._asking, None
            try:
                missed = answer.result()
            except (OutfallError, OSError, ValueError, msgspec.ValidationError) as error:
                log.warning("Cannot ask for the alerts that the broker may have lost: %s", error)
                self._ask_at, self._retry = self._clock.elapsed() + self._retry, min(2 * self._retry, _LONGEST_RETRY)
                return
            self._is_done = True
            for alert in missed:
                with suppress(ValueError):
                    self._tracker.take(alert, self._clock.now())

    def note(self, status: Status) -> None:
        """Moves the point from which the next catching up starts. A status may overtake alerts, so it trails."""
        if not self._is_done or status.outbox:
            return
        now = self._clock.elapsed()
        if self._passed and now - self._passed[0] >= MINUTE:
            passed, self._passed = self._passed[1], None
            if passed.sequence > (self._notes.heard_sequence or 0):
                self._notes.heard_time, self._notes.heard_sequence = parse_time(passed.time or ""), passed.sequence
        self._passed = self._passed or (now, status)

    def _ask(self) -> list[Alert]:
        """Over a session of its own, since a request passes over all else that arrives."""
        time, sequence = self._notes.heard_time, self._notes.heard_sequence
        with Session(self._tracker.site, replay=self._replay) as session:
            changes = list(past.changes(session, max(time - _BACKDATING, 0)))
        if sequence is None:  # what came before the notifier's first start is not its business
            return [change for change in changes if parse_time(change.time) >= time]
        return [change for change in changes if change.sequence > sequence]
