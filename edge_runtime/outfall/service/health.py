"""How the service judges itself: its `system` alerts."""

from collections.abc import Sequence

from outfall.engine.blocks import Fault, Level, Scans
from outfall.engine.grid import MOST_LATE
from outfall.models.deployment import Deployment
from outfall.payloads import Router
from outfall.service.link import Link
from outfall.service.outbox import Outbox
from outfall.store.alerts import MOST_WAITING, AlertStore
from outfall.store.database import Database
from outfall.store.folder import StateFolder
from outfall.times import MINUTE, Clock

_NOTICE = 10 * MINUTE  # how long something that happened once stays active
_OUTAGE = MINUTE  # a shorter loss of the broker raises nothing
_LASTING = "broker", "model", "disk", "inputs"
_CHECK_CLOCKS = "check the gateway's clock and ours"


class SelfCheck:
    def __init__(
        self,
        folder: StateFolder,
        databases: Sequence[Database],
        store: AlertStore,
        deployment: Deployment,
        link: Link,
        outbox: Outbox,
        clock: Clock,
    ) -> None:
        self._folder, self._databases, self._store, self._alarms = folder, databases, store, store.alarms
        self._deployment, self._link, self._outbox, self._clock = deployment, link, outbox, clock
        self._noticed: dict[str, int] = {}
        self._linked = clock.elapsed()

    def review(self, now: int, scans: Scans | None, router: Router) -> None:
        self._notice_mishaps(now)
        if refusal := router.refused_result:
            self.notice("labs", f"A lab result was refused ({refusal}); send it again, or use `outfall lab`", now)
            router.refused_result = None
        self._notice_timestamps(now, scans)
        self._hold("model", self._deployment.problem, now)
        self._hold("disk", self._disk_problem(), now)
        self._review_link(now)
        self._end_old_notices(now)

    def notice(self, name: str, message: str, now: int) -> None:
        """Something that happened, and is over. It stays as `returned` until someone acknowledges it."""
        self._noticed[name] = now
        self._alarms.report(name, Level.WARNING, message, now)

    def check_session(self, now: int) -> None:
        """Call on connecting, if the broker should have kept lab results for us."""
        if self._link.lost_session:
            lost = "The broker kept no session for this device, so any lab results sent while it was away are lost"
            self.notice("session", f"{lost}; send them again", now)

    def _hold(self, name: str, problem: str | None, now: int) -> None:
        """An alarm for as long as there is a problem."""
        if problem:
            self._alarms.report(name, Level.ALARM, problem, now)
        else:
            self._alarms.withdraw(name, now)

    def _notice_mishaps(self, now: int) -> None:
        if damaged := self._folder.damaged:
            self.notice("state", f"Damaged state files were set aside: {', '.join(damaged)}", now)
            damaged.clear()
        if self._outbox.was_outdated:
            older = "The stored alarms were older than the broker's, as after restoring a backup"
            self.notice("state", f"{older}. The broker's have been taken over; check the lab results since", now)
            self._outbox.was_outdated = False
        while fallbacks := self._deployment.notices:
            self.notice("fallback", fallbacks.pop(0), now)
        while undone := self._deployment.settings.notices:
            self.notice("settings", undone.pop(0), now)
        if self._store.overflowed:
            self.notice("outbox", f"Over {MOST_WAITING:,} alerts were waiting, and the oldest were dropped", now)
            self._store.overflowed = False

    def _notice_timestamps(self, now: int, scans: Scans | None) -> None:
        grid = self._deployment.plant.grid
        if grid.refused:
            refused = f"Over {MOST_LATE:,} late readings came within one scan, and the rest were refused"
            self.notice("backfill", f"{refused}; send them again, more slowly", now)
        if grid.from_the_future:
            self.notice("timestamps", f"Readings are dated in the future; {_CHECK_CLOCKS}", now)
        elif scans and any(scans.faults[-1, column] == Fault.STALE for column in grid.too_old):
            self.notice("timestamps", f"Readings are too old to be current when they arrive; {_CHECK_CLOCKS}", now)
        grid.from_the_future = grid.refused = 0
        grid.too_old.clear()

    def _disk_problem(self) -> str | None:
        failures = (database.failure for database in self._databases if not database.is_sound())
        failure = next(failures, self._deployment.store.failure)
        return failure and f"Cannot store data: {failure}"

    def _review_link(self, now: int) -> None:
        if self._link.ready:
            self._linked = self._clock.elapsed()
        if self._link.keeps_dropping:
            self._hold("broker", f"The link to the broker keeps dropping: {self._link.last_drop}", now)
        elif self._link.ready:
            self._hold("broker", self._link.problem or self._outbox.denial, now)
        elif self._clock.elapsed() - self._linked > _OUTAGE:
            self._hold("broker", "The broker cannot be reached, so readings and alerts do not get through", now)

    def _end_old_notices(self, now: int) -> None:
        for alarm in self._alarms.by_key.values():
            is_notice = alarm.level and alarm.kind == "system" and alarm.name not in _LASTING
            if is_notice and abs(now - self._noticed.get(alarm.name, alarm.raised)) > _NOTICE:
                self._alarms.withdraw(alarm.name, now)
