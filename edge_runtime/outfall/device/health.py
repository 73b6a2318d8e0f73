"""How the service judges itself: its `system` alerts."""

from outfall.device.clock import Clock
from outfall.device.folder import StateFolder
from outfall.device.ledger import MOST_WAITING, Ledger
from outfall.device.link import Link
from outfall.device.monitor import Monitor
from outfall.device.outbox import Outbox
from outfall.engine.blocks import Fault, Level
from outfall.times import MINUTE

_NOTICE = 10 * MINUTE  # how long something that happened once stays active
_OUTAGE = MINUTE  # a shorter loss of the broker raises nothing
_LASTING = "broker", "model", "disk"
_CHECK_CLOCKS = "check the gateway's clock and ours"


class SelfCheck:
    def __init__(
        self, folder: StateFolder, ledger: Ledger, monitor: Monitor, link: Link, outbox: Outbox, clock: Clock
    ) -> None:
        self._folder, self._ledger, self._alarms, self._monitor = folder, ledger, ledger.alarms, monitor
        self._link, self._outbox, self._clock = link, outbox, clock
        self._noticed: dict[str, int] = {}
        self._linked = clock.elapsed()

    def review(self, now: int) -> None:
        self._notice_mishaps(now)
        self._notice_timestamps(now)
        self._hold("model", self._monitor.deployment.problem, now)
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
        while fallbacks := self._monitor.deployment.notices:
            self.notice("fallback", fallbacks.pop(0), now)
        if self._ledger.overflowed:
            self.notice("outbox", f"Over {MOST_WAITING:,} alerts were waiting, and the oldest were dropped", now)
            self._ledger.overflowed = False

    def _notice_timestamps(self, now: int) -> None:
        grid, outputs = self._monitor.grid, self._monitor.outputs
        if grid.from_the_future:
            self.notice("timestamps", f"Readings are dated in the future; {_CHECK_CLOCKS}", now)
        elif grid.too_old and outputs and (outputs.signals.faults[-1] == Fault.STALE).any():
            self.notice("timestamps", f"Readings are too old to use when they arrive; {_CHECK_CLOCKS}", now)
        grid.from_the_future = grid.too_old = 0

    def _disk_problem(self) -> str | None:
        databases = self._ledger.database, *self._monitor.databases
        failures = (database.failure for database in databases if not database.is_sound())
        failure = next(failures, self._monitor.deployment.store.failure)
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
            is_notice = alarm.level and not alarm.from_engine and alarm.name not in _LASTING
            if is_notice and abs(now - self._noticed.get(alarm.name, alarm.raised)) > _NOTICE:
                self._alarms.withdraw(alarm.name, now)
