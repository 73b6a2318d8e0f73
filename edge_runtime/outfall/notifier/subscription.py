"""One site's link to its broker, feeding that site's tracker."""

import logging
from concurrent.futures import Future
from contextlib import ExitStack

import msgspec

from outfall.client.lasting import LastingSession
from outfall.client.view import SiteView
from outfall.errors import OutfallError
from outfall.notifier.background import in_background
from outfall.notifier.catching_up import CatchUp
from outfall.notifier.tracker import Tracker
from outfall.protocol.connection import new_client
from outfall.protocol.messages import HEARTBEAT_S, Alert, NotifierStatus, Status
from outfall.times import SECOND, Clock, format_time

log = logging.getLogger("outfall")
_RECONNECT = SECOND


class Subscription:
    def __init__(self, tracker: Tracker, clock: Clock, *, replay: bool) -> None:
        self.tracker, self._site, self._clock, self._replay = tracker, tracker.site, clock, replay
        new_client(self._site.broker)  # a fault in the login is for whoever starts the notifier to see
        self._view, self._catch_up = SiteView(self._site, replay=replay), CatchUp(tracker, clock, replay=replay)
        self._session: LastingSession | None = None
        self._connecting: Future[tuple[LastingSession, SiteView]] | None = None
        self._connect_at, self._refusal = clock.elapsed(), ""
        self._reported: tuple[int, NotifierStatus] | None = None

    def tend(self) -> None:
        """Takes in all that has come. It never waits for the network."""
        self._keep_connected()
        now = self._clock.now()
        for delivery in self._session.take_all() if self._session else ():
            for _, message in self._view.take(delivery):
                try:
                    self._take(message, now)
                except (ValueError, OverflowError) as error:
                    log.warning("%s: a message on %r cannot be read: %s", self._site.name, delivery.topic, error)
        view = self._view
        self._catch_up.tend(view.is_live)
        problems = view.status.problems if view.status and view.standing == "blind" else []
        detail = self._refusal if view.standing == "no link" else "; ".join(problems[:3])
        self.tracker.observe(view.standing, detail[:1].upper() + detail[1:], now)

    def acknowledge(self) -> None:
        """Call once what `tend` took in has been stored."""
        if self._session:
            self._session.acknowledge()

    def report(self, status: NotifierStatus) -> None:
        """At every heartbeat, and when it changes."""
        elapsed, session = self._clock.elapsed(), self._session
        if self._reported and self._reported[1] == status and elapsed - self._reported[0] < HEARTBEAT_S * SECOND:
            return
        if session and session.connected:
            self._reported = elapsed, status
            dated = msgspec.structs.replace(status, time=format_time(self._clock.wall()))
            session.retain(session.topics.of("notifier"), msgspec.json.encode(dated))

    def close(self) -> None:
        if self._session:
            self._session.__exit__()

    def _take(self, message: object, now: int) -> None:
        if isinstance(message, Alert) and message.sequence:  # 0 is the doctor's test
            self.tracker.take(message, now)
        elif isinstance(message, Status) and self._view.is_live:
            if self._view.unlisted_alarms == 0:
                self.tracker.close_absent(message, self._view.alarms, now)
            self._catch_up.note(message)

    def _keep_connected(self) -> None:
        if self._session and not self._session.connected:
            log.warning("%s: the link to the broker is lost", self._site.name)
            in_background(self._session.__exit__)
            self._session, self._connect_at = None, self._clock.elapsed() + _RECONNECT
        if self._connecting and self._connecting.done():
            attempt, self._connecting, self._connect_at = self._connecting, None, self._clock.elapsed() + _RECONNECT
            try:
                self._session, self._view = attempt.result()
            except (OutfallError, OSError) as error:
                if str(error) != self._refusal:
                    log.warning("%s: %s", self._site.name, error)
                self._refusal = str(error)
            else:
                log.info("%s: connected to %s", self._site.name, self._site.broker.url)
                self._refusal, self._reported = "", None
                self._catch_up.start()
        if not (self._session or self._connecting) and self._clock.elapsed() >= self._connect_at:
            self._connecting = in_background(self._connect)

    def _connect(self) -> tuple[LastingSession, SiteView]:
        view = SiteView(self._site, replay=self._replay)
        with ExitStack() as stack:
            session = LastingSession(self._site, replay=self._replay, client_id=self.tracker.notes.client_id)
            view.subscribe(stack.enter_context(session))
            stack.pop_all()
        return session, view
