"""The life cycle of an alarm, after ISA-18.2."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from outfall.engine.blocks import Condition, Ints, Level
from outfall.engine.delays import changes
from outfall.protocol.messages import Alert, AlertState, Kind, Severity
from outfall.times import format_time

Event = Literal["raise", "clear", "ack", "shelve", "unshelve", "suppress", "unsuppress", "remove"]
Describe = Callable[[], tuple[str, dict[str, Any]]]

# From a state, by an event, to a state. "resume" is `unacknowledged` if the condition holds, and `normal` if not.
# An event that is not listed leaves the state as it is.
_SET_ASIDE: dict[Event, AlertState] = {"shelve": "shelved", "remove": "out_of_service"}
LIFE_CYCLE: dict[AlertState, dict[Event, AlertState | Literal["resume"]]] = {
    "normal": {"raise": "unacknowledged", **_SET_ASIDE},
    "unacknowledged": {"ack": "acknowledged", "clear": "returned", "suppress": "suppressed", **_SET_ASIDE},
    "acknowledged": {"raise": "unacknowledged", "clear": "normal", "suppress": "suppressed", **_SET_ASIDE},
    "returned": {"raise": "unacknowledged", "ack": "normal", **_SET_ASIDE},
    "suppressed": {"unsuppress": "resume", "clear": "normal", **_SET_ASIDE},
    "shelved": {"unshelve": "resume", **_SET_ASIDE},
    "out_of_service": {"unshelve": "resume"},
}
_SEVERITIES: dict[int, Severity] = {Level.INFO: "info", Level.WARNING: "warning", Level.ALARM: "alarm"}


class Alarm(Struct):
    kind: Kind
    name: str
    id: str = ""
    state: AlertState = "normal"
    level: int = 0
    severity: Severity = "info"  # stays as it last was once the condition has ended
    raised: int = 0
    ended: int = 0
    message: str = "Nothing is wrong"
    evidence: dict[str, Any] = {}
    shelved_until: int | None = None
    from_engine: bool = True  # if so, it clears when the engine no longer reports its condition

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"


class Alarms:
    """Changes collect until the caller takes them."""

    def __init__(self, alarms: Iterable[Alarm] = (), sequence: int = 0) -> None:
        self.by_key = {alarm.key: alarm for alarm in alarms}
        self.sequence = sequence
        self._alerts: list[Alert] = []

    def take_alerts(self) -> list[Alert]:
        alerts, self._alerts = self._alerts, []
        return alerts

    def advance(self, times: Ints, conditions: list[Condition]) -> None:
        """Changes are made in order of time and then of key, so that any split into blocks gives the same alerts."""
        reported = {f"{condition.kind}/{condition.name}": condition for condition in conditions}
        ended = [key for key, alarm in self.by_key.items() if alarm.level and alarm.from_engine and key not in reported]
        rows = [(0, key) for key in ended]
        for key, condition in reported.items():
            rows += [(row, key) for row in _rows_that_matter(condition)]
        for row, key in sorted(rows):
            if key in reported:
                self._follow(key, reported[key], row, int(times[row]))
            else:
                self._lower(self.by_key[key], Level.CLEAR, int(times[row]))

    def anticipate(self, condition: Condition, time: int) -> None:
        """Act on the first row of a step that has not closed: it can raise an alarm, but not lower one."""
        alarm, rise = self.get(condition.kind, condition.name), int(condition.rise[0])
        if _is_raised_by(alarm, condition, rise, 0):
            self._raise(alarm, max(rise, alarm.level), partial(condition.describe, 0), time)

    def report(self, name: str, level: Level, message: str, time: int, **evidence: object) -> None:
        """Raise a `system` alarm that the engine knows nothing of. A new message needs acknowledging again."""
        alarm = self.get("system", name)
        alarm.from_engine = False
        if alarm.level != level or alarm.message != message:
            self._raise(alarm, level, lambda: (message, evidence), time)

    def withdraw(self, name: str, time: int) -> None:
        if (alarm := self.by_key.get(f"system/{name}")) and alarm.level:
            self._lower(alarm, Level.CLEAR, time)

    def operate(self, alarm: Alarm, event: Event, time: int, by: str | None, until: int | None = None) -> bool:
        """An operator's action. False if it does not apply in the alarm's state."""
        if event not in LIFE_CYCLE[alarm.state]:
            return False
        alarm.shelved_until = until
        self._change(alarm, event, time, by)
        return True

    def expire_shelves(self, time: int) -> None:
        for alarm in self.by_key.values():
            if alarm.shelved_until is not None and alarm.shelved_until <= time:
                self.operate(alarm, "unshelve", time, None)

    def close_unknown(self, kind: Kind, name: str, alert_id: str, time: int) -> None:
        """End an alert that the broker still retains, if its alarm's state has been lost."""
        if (alarm := self.get(kind, name)).id:
            return
        alarm.id, alarm.raised, alarm.message = alert_id, time, "Closed: the device no longer knows this alert"
        self._change(alarm, "clear", time)

    def get(self, kind: Kind, name: str) -> Alarm:
        return self.by_key.setdefault(f"{kind}/{name}", Alarm(kind, name))

    def _follow(self, key: str, condition: Condition, row: int, time: int) -> None:
        suppressed = condition.suppressed is not None and condition.suppressed[row]
        rise = 0 if suppressed else int(condition.rise[row])
        if not rise and not (key in self.by_key and self.by_key[key].level):
            return
        alarm = self.get(condition.kind, condition.name)
        keep = max(rise, int(condition.keep[row]))
        if _is_raised_by(alarm, condition, rise, row):
            if alarm.state == "suppressed":
                alarm.state = "unacknowledged"
            self._raise(alarm, max(rise, min(alarm.level, keep)), partial(condition.describe, row), time)
        elif keep < alarm.level:
            self._lower(alarm, keep, time, partial(condition.describe, row) if keep and keep == rise else None)
        if suppressed:
            self.operate(alarm, "suppress", time, None, alarm.shelved_until)
        elif rise:  # not before: after maintenance, a probe gets its off-delay to show that it is mended
            self.operate(alarm, "unsuppress", time, None)

    def _raise(self, alarm: Alarm, level: int, describe: Describe, time: int) -> None:
        if not alarm.level:
            alarm.id, alarm.raised = self._new_id(time), time
        alarm.level, alarm.severity = int(level), _SEVERITIES[level]
        alarm.message, alarm.evidence = describe()
        self._change(alarm, "raise", time)

    def _lower(self, alarm: Alarm, level: int, time: int, describe: Describe | None = None) -> None:
        alarm.level, alarm.severity = int(level), _SEVERITIES.get(level, alarm.severity)
        if describe:
            alarm.message, alarm.evidence = describe()
        if not level:
            alarm.message, alarm.ended = f"Ended: {alarm.message}", time
        self._change(alarm, None if level else "clear", time)

    def _change(self, alarm: Alarm, event: Event | None, time: int, by: str | None = None) -> None:
        state = LIFE_CYCLE[alarm.state].get(event, alarm.state) if event else alarm.state
        alarm.state = ("unacknowledged" if alarm.level else "normal") if state == "resume" else state
        if not alarm.id:  # shelved before it was ever raised
            alarm.id, alarm.raised = self._new_id(time), time
        self.sequence += 1
        self._alerts.append(
            Alert(
                id=alarm.id,
                sequence=self.sequence,
                kind=alarm.kind,
                name=alarm.name,
                time=format_time(time),
                raised=format_time(alarm.raised),
                active=bool(alarm.level),
                state=alarm.state,
                severity=alarm.severity,
                message=alarm.message,
                evidence=alarm.evidence,
                by=by,
                shelved_until=None if alarm.shelved_until is None else format_time(alarm.shelved_until),
            )
        )

    def _new_id(self, time: int) -> str:
        """The sequence keeps ids apart when the clock goes back, and the time does when the sequence is lost."""
        return f"{time:x}-{self.sequence + 1}"


def _is_raised_by(alarm: Alarm, condition: Condition, rise: int, row: int) -> bool:
    return rise > alarm.level or bool(rise and condition.news is not None and condition.news[row])


def _rows_that_matter(condition: Condition) -> Iterable[int]:
    flags = [flag for flag in (condition.suppressed, condition.news) if flag is not None]
    rows = changes(condition.rise, condition.keep, *flags)
    return rows if condition.news is None else {*rows, *condition.news.nonzero()[0].tolist()}
