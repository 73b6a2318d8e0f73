"""One address, with all the rules that send to it. A flood across a fleet is then one digest too."""

import logging
from collections.abc import Callable
from concurrent.futures import Future

from msgspec import Struct

from outfall.notifier.background import in_background
from outfall.notifier.pacing import Pace
from outfall.notifier.tracker import Notice, Tracker
from outfall.notifier.wording import Message, compose, failure_message
from outfall.times import SECOND, Clock

log = logging.getLogger("outfall")
LONGEST_SEND = 90 * SECOND  # a service that trickles its answer never meets a socket's timeout
_FAILURES_TO_REPORT = 3


class _Attempt(Struct):
    notices: list[Notice]
    title: str
    started: int
    outcome: Future[str | None]


class Recipient:
    def __init__(self, send: Callable[[Message], str | None], clock: Clock, *, rehearsal: bool = False) -> None:
        self.rules: list[tuple[Tracker, str]] = []
        self.failure: str | None = None  # of the last attempt
        self.last_sent: int | None = None
        self._send, self._clock, self._rehearsal = send, clock, rehearsal
        self._pace = Pace()
        self._attempt: _Attempt | None = None

    @property
    def sending(self) -> Future[str | None] | None:
        return self._attempt.outcome if self._attempt else None

    def offer(self, notices: list[Notice]) -> None:
        """Call at every turn, with all that is due. What cannot go yet is due again at the next."""
        now = self._clock.elapsed()
        if not self._attempt and self._pace.allows(len(notices), now):
            message = compose(notices, rehearsal=self._rehearsal)
            self._attempt = _Attempt(notices, message.title, now, in_background(lambda: self._send(message)))

    def collect(self) -> None:
        """Takes the outcome of the message that is on its way, once there is one."""
        if (attempt := self._attempt) is None:
            return
        if attempt.outcome.done():
            self.failure = outcome_of(attempt.outcome)
        elif self._clock.elapsed() - attempt.started >= LONGEST_SEND:
            self.failure = "the service hangs"
        else:
            return
        self._attempt = None
        names = ", ".join(sorted({notice.rule for notice in attempt.notices}))
        if self.failure:
            log.warning("%s could not send %r: %s", names, attempt.title, self.failure)
            self._failed(attempt.notices, self.failure)
        else:
            log.info("%s sent %r", names, attempt.title)
            self._sent(attempt.notices)

    def _sent(self, notices: list[Notice]) -> None:
        self.last_sent = now = self._clock.now()
        self._pace.sent(self._clock.elapsed(), is_repeat=all(notice.reason == "repeat" for notice in notices))
        for notice in notices:
            notice.tracker.mark_told(notice, now)
        for tracker, rule in self.rules:
            tracker.end_failure(rule, now)

    def _failed(self, notices: list[Notice], why: str) -> None:
        self._pace.failed(self._clock.elapsed())
        for tracker, rule in self.rules if self._pace.failures >= _FAILURES_TO_REPORT else ():
            if waiting := [notice for notice in notices if notice.tracker is tracker]:
                tracker.report_failure(rule, failure_message(rule, why, waiting), self._clock.now())


def outcome_of(sending: Future[str | None]) -> str | None:
    """Why it failed, if it did. An exception's own text might quote the URL."""
    error = sending.exception()
    return f"Apprise failed with {type(error).__name__}" if error else sending.result()
