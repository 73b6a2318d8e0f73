"""One occurrence of an alarm: what has been heard of it, and what each rule has told of it."""

from bisect import bisect_left
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from outfall.protocol.messages import Alert, AlertState, Severity
from outfall.times import parse_time

Phase = Literal["unacknowledged", "acknowledged", "set aside", "over"]
Origin = Literal["device", "outage", "failure"]  # the notifier raises the last two itself

RANKS: dict[Severity, int] = {"info": 1, "warning": 2, "alarm": 3}
_SET_ASIDE = "shelved", "suppressed", "out_of_service"
_MOST_TRANSITIONS = 100


class Transition(Struct, array_like=True):
    sequence: int
    time: int  # by the device's clock
    heard: int  # by the notifier's, which times the rules: the two need not agree
    state: AlertState
    severity: Severity
    is_refresh: bool
    by: str | None


class Wait(Struct):
    """A time during which the alarm was unacknowledged, and at some severity or above."""

    start: int
    heard: int
    news: int  # the sequence of its last change that a person should hear of
    end: int | None = None


class Told(Struct, array_like=True):
    sequence: int
    phase: Phase
    time: int


class Occurrence(Struct):
    """Changes come twice, late and out of order: from the broker's queue, the status and the device's record.

    So they are kept in order of sequence, and all else is worked out from them.
    """

    alert: Alert  # the newest
    origin: Origin
    transitions: list[Transition] = []
    told: dict[str, Told] = {}  # by rule
    gone: int | None = None  # when it was found to be over, if its end was never heard
    is_settled: bool = False  # it is over, and no rule has more to say

    @property
    def phase(self) -> Phase:
        if self.gone is not None or not self.alert.active:
            return "over"
        if self.alert.state in _SET_ASIDE:
            return "set aside"
        return "unacknowledged" if self.alert.state == "unacknowledged" else "acknowledged"

    @property
    def worst(self) -> Severity:
        return max((one.severity for one in self.transitions), key=RANKS.__getitem__)

    @property
    def acknowledged_by(self) -> str | None:
        return next((one.by for one in reversed(self.transitions) if one.by and one.state not in _SET_ASIDE), None)

    @property
    def ended(self) -> int | None:
        return next((one.time for one in self.transitions if one.state in ("returned", "normal")), None)

    def take(self, alert: Alert, heard: int) -> bool:
        """False if that changed nothing worth storing."""
        if alert.sequence >= self.alert.sequence:
            self.gone = self.gone if alert.sequence == self.alert.sequence else None
            self.alert = replace(alert, evidence={k: v for k, v in alert.evidence.items() if k == "description"})
        place = bisect_left(self.transitions, alert.sequence, key=lambda one: one.sequence)
        if any(one.sequence == alert.sequence for one in self.transitions[place : place + 1]):
            return False
        before = self.transitions[place - 1] if place else None
        if alert.refresh and before and (before.state, before.severity) == (alert.state, alert.severity):
            return False
        time, is_refresh = parse_time(alert.time), bool(alert.refresh)
        self.transitions.insert(
            place, Transition(alert.sequence, time, heard, alert.state, alert.severity, is_refresh, alert.by)
        )
        del self.transitions[1:-_MOST_TRANSITIONS]
        self.is_settled &= alert.state != "unacknowledged"
        return True

    def waits(self, lowest: Severity) -> list[Wait]:
        """Oldest first. Setting an alarm aside cancels those before."""
        first, waits, rank = self.transitions[0], [], 0
        if first.state == "returned":  # which says that nobody acknowledged it while it lasted
            waits = [Wait(parse_time(self.alert.raised), first.heard, first.sequence, first.time)]
            waits *= RANKS[first.severity] >= RANKS[lowest]
        for one in self.transitions:
            running = waits[-1] if waits and waits[-1].end is None else None
            if one.state in _SET_ASIDE:
                waits = []
            elif one.state != "unacknowledged" or RANKS[one.severity] < RANKS[lowest]:
                if running:
                    running.end = one.time
            elif not running:
                waits.append(Wait(one.time, one.heard, one.sequence))
            elif not one.is_refresh and RANKS[one.severity] >= rank:
                running.news = one.sequence
            rank = RANKS[one.severity]
        if waits and waits[-1].end is None:
            waits[-1].end = self.gone
        return waits

    def shift_timers(self, jump: int, now: int) -> None:
        for one in self.transitions:
            one.heard = min(one.heard + jump, now)
        for told in self.told.values():
            told.time = min(told.time + jump, now)
