"""The life cycle of an alarm, after ISA-18.2.

Several stages may speak to one alarm, as a limit's prediction and its probe do. Each holds a level of its own, and the
alarm has the highest, so none can end what another has raised. A stage that is not running says nothing, and its level
stays. So each stage's conditions are first followed alone, and the changes are then applied in the order of time.
"""

from collections.abc import Collection, Iterable
from typing import Any, Literal

import numpy as np
from msgspec import UNSET, Struct
from msgspec.structs import replace

from outfall.engine.blocks import Condition, Level
from outfall.engine.claims import Claim, ClaimChange, Findings, follow
from outfall.protocol.messages import Alert, AlertState, Kind, Severity
from outfall.site import Site
from outfall.times import format_time, parse_time

Event = Literal["raise", "clear", "ack", "shelve", "unshelve", "suppress", "unsuppress", "remove"]

# From a state, by an event, to a state. "resume" is `unacknowledged` if the condition holds, and `normal` if not.
# An event that is not listed leaves the state as it is.
_SET_ASIDE: dict[Event, AlertState] = {"shelve": "shelved", "remove": "out_of_service"}
LIFE_CYCLE: dict[AlertState, dict[Event, AlertState | Literal["resume"]]] = {
    "normal": {"raise": "unacknowledged", **_SET_ASIDE},
    "unacknowledged": {"ack": "acknowledged", "clear": "returned", "suppress": "suppressed", **_SET_ASIDE},
    "acknowledged": {"raise": "unacknowledged", "clear": "normal", "suppress": "suppressed", **_SET_ASIDE},
    "returned": {"raise": "unacknowledged", "ack": "normal", **_SET_ASIDE},
    "suppressed": {"raise": "unacknowledged", "unsuppress": "resume", "clear": "normal", **_SET_ASIDE},
    "shelved": {"unshelve": "resume", **_SET_ASIDE},
    "out_of_service": {"unshelve": "resume"},
}
SERVICE = "service"  # stands for a stage's name, in the alarms that the service raises about itself

_SEVERITIES: dict[int, Severity] = {Level.INFO: "info", Level.WARNING: "warning", Level.ALARM: "alarm"}
_WORTH_A_SENTENCE = 0.2  # of the excess
_MOST_EARLIER = 12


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
    claims: dict[str, Claim] = {}  # by stage
    lead: str = ""  # the stage whose message it carries
    window: int | None = None
    earlier: list[dict[str, str]] = []  # other windows' breaches that nobody has acknowledged

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    def infer_claim(self) -> None:
        """For an alarm that is known only as it was published."""
        of_sensor = "spikes" if self.evidence.get("fault") == "spiking" else "sensors"
        self.lead = {
            "event": f"detectors.{self.name}",
            "model": f"predictions.{self.name.rpartition('.')[0]}",
            "limit": f"limits.{self.name}.{self.evidence.get('source', 'prediction')}",
            "sensor": "labs" if self.name.endswith((".overdue", ".query")) else of_sensor,
            "system": "sensors" if self.name == "inputs" else SERVICE,
        }[self.kind]
        self.claims = {self.lead: Claim(self.level, self.message, self.evidence)} if self.level else {}


class Alarms:
    """Alerts collect until the caller takes them."""

    def __init__(self, site: Site, alarms: Iterable[Alarm] = (), sequence: int = 0) -> None:
        self.site, self.sequence = site, sequence
        self.by_key = {alarm.key: alarm for alarm in alarms}
        self._alerts: list[Alert] = []

    def take_alerts(self) -> list[Alert]:
        alerts, self._alerts = self._alerts, []
        return alerts

    def get(self, kind: Kind, name: str) -> Alarm:
        return self.by_key.get(f"{kind}/{name}") or self.by_key.setdefault(f"{kind}/{name}", Alarm(kind, name))

    def advance(self, findings: list[Findings]) -> None:
        """Changes are made in order of time and then of key, so that any split into blocks gives the same alerts."""
        claims: dict[tuple[Kind, str, str], Claim] = {}
        latest: dict[tuple[Kind, str, str], int] = {}  # a late reading's change stays behind the one before it
        pending: list[tuple[int, Kind, str, str, int, ClaimChange]] = []
        for found in findings:
            for condition in (*found.conditions, *self._unmentioned(found, claims)):
                whose = condition.kind, condition.name, found.stage
                if whose not in claims:
                    alarm = self.by_key.get(f"{condition.kind}/{condition.name}")
                    claims[whose] = (
                        replace(alarm.claims[found.stage]) if alarm and found.stage in alarm.claims else Claim()
                    )
                for change in follow(claims[whose], condition, found):
                    latest[whose] = max(latest.get(whose, change.time), change.time)
                    pending.append((latest[whose], *whose, len(pending), change))
        for _, kind, name, stage, _, change in sorted(pending):
            self._apply(self.get(kind, name), stage, change)

    def keep_only(self, stages: Collection[str], time: int) -> None:
        """Ends what was raised by stages that the site file no longer has."""
        for alarm in self.by_key.values():
            for stage in alarm.claims.keys() - {SERVICE, *stages}:
                self._apply(alarm, stage, ClaimChange(time, "fall", replace(alarm.claims[stage], level=0)))

    def follow_renames(self, time: int) -> None:
        """A renamed tag's alarms keep their ids and states. What the broker retains under the old name is closed."""
        names = {earlier: name for name, tag in self.site.tags.items() for earlier in tag.earlier_names}
        for old in [alarm for alarm in self.by_key.values() if alarm.kind == "sensor" and alarm.state != "normal"]:
            tag = old.name if old.name in names else old.name.removesuffix(".overdue").removesuffix(".query")
            if tag in names and old.name not in self.site.tags:
                new = replace(old, name=names[tag] + old.name.removeprefix(tag))
                closed = Alarm(old.kind, old.name, message=f"Renamed to {new.key}")
                self.by_key |= {old.key: closed, new.key: new}
                self._publish(closed, None, time)
                self._publish(new, None, time, is_refresh=True)

    def report(self, name: str, level: Level, message: str, time: int, **evidence: object) -> None:
        """Raise a `system` alarm that no stage knows of. A new message needs acknowledging again."""
        alarm = self.get("system", name)
        if alarm.level != level or alarm.message != message:
            self._apply(alarm, SERVICE, ClaimChange(time, "news", Claim(int(level), message, evidence)))

    def withdraw(self, name: str, time: int) -> None:
        if (alarm := self.by_key.get(f"system/{name}")) and SERVICE in alarm.claims:
            self._apply(alarm, SERVICE, ClaimChange(time, "fall", replace(alarm.claims[SERVICE], level=0)))

    def operate(self, alarm: Alarm, event: Event, time: int, by: str | None, until: int | None = None) -> bool:
        """An operator's action. False if it does not apply in the alarm's state."""
        if event not in LIFE_CYCLE[alarm.state]:
            return False
        alarm.shelved_until = until
        if event == "ack":
            alarm.earlier = []
        self._publish(alarm, event, time, by)
        return True

    def expire_shelves(self, time: int) -> None:
        for alarm in self.by_key.values():
            if alarm.shelved_until is not None and alarm.shelved_until <= time:
                self.operate(alarm, "unshelve", time, None)

    def close_unknown(self, retained: Alert, time: int) -> None:
        """End an alert that the broker still retains, if its alarm's state has been lost."""
        if not (alarm := self.get(retained.kind, retained.name)).id:
            alarm.id, alarm.raised, alarm.message = retained.id, time, "Closed: the device no longer knows this alert"
            self._publish(alarm, "clear", time)

    def adopt(self, retained: Alert, time: int) -> None:
        """Take over an alert that the broker retains, if it is newer than what was stored."""
        alarm, self.sequence = self.get(retained.kind, retained.name), max(self.sequence, retained.sequence)
        level = Level[retained.severity.upper()] * retained.active
        alarm.id, alarm.state, alarm.raised = retained.id, retained.state, parse_time(retained.raised)
        alarm.severity, alarm.message, alarm.evidence = retained.severity, retained.message, retained.evidence
        alarm.shelved_until = parse_time(retained.shelved_until) if retained.shelved_until else None
        alarm.level, alarm.window = int(level), None
        alarm.infer_claim()
        self._publish(alarm, None, time, retained.by, is_refresh=True)

    def _unmentioned(self, found: Findings, claims: dict[tuple[Kind, str, str], Claim]) -> list[Condition]:
        """A condition that is clear in every row, for each alarm that the stage holds and has left out."""
        held = {(alarm.kind, alarm.name) for alarm in self.by_key.values() if found.stage in alarm.claims}
        held.update(whose[:2] for whose, claim in claims.items() if whose[2] == found.stage and claim.level)
        if held:
            held -= {(condition.kind, condition.name) for condition in found.conditions}
        clear = np.zeros(len(found.times) if held else 0, int)
        return [Condition(kind, name, clear, clear, lambda _: ("", {})) for kind, name in sorted(held)]

    def _apply(self, alarm: Alarm, stage: str, change: ClaimChange) -> None:
        claim, time = change.claim, change.time
        if change.what in ("suppress", "unsuppress"):
            self.operate(alarm, "suppress" if change.what == "suppress" else "unsuppress", time, None)
            return
        alarm.claims[stage] = claim
        if not claim.level:
            del alarm.claims[stage]
        if change.what in ("rise", "news"):
            is_other_window = None not in (claim.window, alarm.window) and claim.window != alarm.window
            is_known = change.is_secondary and claim.level == alarm.level and stage != alarm.lead
            if is_other_window or (claim.level >= alarm.level and not is_known):
                self._raise(alarm, stage, time, anew=is_other_window)
            elif stage == alarm.lead:
                self._raise(alarm, stage, time, anew=False)
        elif stage == alarm.lead and alarm.level and change.what != "worse":
            self._follow_lead(alarm, claim, time)

    def _raise(self, alarm: Alarm, stage: str, time: int, *, anew: bool) -> None:
        if anew and alarm.level:
            self._end(alarm, time)
        if not alarm.level:
            if anew and alarm.state == "returned":
                unseen = {"id": alarm.id, "raised": format_time(alarm.raised), "message": alarm.message}
                alarm.earlier = [*alarm.earlier, unseen][-_MOST_EARLIER:]
            alarm.id, alarm.raised = self._new_id(time), time
        alarm.lead, alarm.window = stage, alarm.claims[stage].window
        self._show(alarm, alarm.claims[stage])
        self._publish(alarm, "raise", time)

    def _follow_lead(self, alarm: Alarm, claim: Claim, time: int) -> None:
        """The stage whose message the alarm carries has something new to say, or has come down."""
        window = alarm.window
        same = [stage for stage, one in alarm.claims.items() if one.window in (window, None) or window is None]
        if same:
            level = alarm.level
            alarm.lead = max(same, key=lambda stage: (alarm.claims[stage].level, stage == alarm.lead))
            self._show(alarm, alarm.claims[alarm.lead])
            self._publish(alarm, None, time, is_refresh=alarm.level == level)
            return
        self._show(alarm, replace(claim, level=alarm.level))
        self._end(alarm, time)
        if later := [stage for stage, one in alarm.claims.items() if (one.window or 0) > (window or 0)]:
            self._raise(alarm, max(later, key=lambda stage: alarm.claims[stage].level), time, anew=True)

    def _end(self, alarm: Alarm, time: int) -> None:
        alarm.level, alarm.message, alarm.ended = 0, f"Ended: {alarm.message}", time
        self._publish(alarm, "clear", time)

    def _show(self, alarm: Alarm, claim: Claim) -> None:
        alarm.level, alarm.severity = claim.level, _SEVERITIES[claim.level]
        alarm.message, alarm.evidence = claim.message, dict(claim.evidence)
        if claim.told and claim.worst:
            worst = float(f"{claim.worst.value:.6g}")
            alarm.evidence["time"] = format_time(claim.told.time)
            alarm.evidence["worst"] = {"value": worst, "time": format_time(claim.worst.time)}
            if claim.worst.excess > claim.told.excess + _WORTH_A_SENTENCE:
                amount = f"{float(f'{worst:.4g}'):.10g} {claim.unit}".rstrip()
                alarm.message = (
                    f"{claim.message.rstrip('.')}. The worst was {amount}, at {self.site.local(claim.worst.time)}."
                )
        if alarm.earlier:
            alarm.evidence["earlier"] = alarm.earlier

    def _publish(
        self, alarm: Alarm, event: Event | None, time: int, by: str | None = None, *, is_refresh: bool = False
    ) -> None:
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
                refresh=is_refresh or UNSET,
            )
        )

    def _new_id(self, time: int) -> str:
        """The sequence keeps ids apart when the clock goes back, and the time does when the sequence is lost."""
        return f"{time:x}-{self.sequence + 1}"
