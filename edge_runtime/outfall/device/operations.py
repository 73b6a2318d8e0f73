"""What operators can do to alarms and sensors."""

from collections.abc import Callable
from typing import cast

from outfall.device.desk import Answer, Desk
from outfall.device.ledger import Ledger
from outfall.engine.alarms import Alarm
from outfall.engine.blocks import Block, Mark
from outfall.errors import OutfallError, suggest
from outfall.protocol.messages import Kind
from outfall.protocol.requests import Acknowledge, Maintain, Shelve, ShowAudit
from outfall.site import Site
from outfall.times import DAY, SECOND, Duration, format_time

LONGEST_SHELF = Duration(7 * DAY)
_AUDIT_ENTRIES = 200


class Operations:
    def __init__(self, site: Site, ledger: Ledger, desk: Desk, now: Callable[[], int]) -> None:
        self._site, self._ledger, self._alarms, self._now = site, ledger, ledger.alarms, now
        desk.serve(Acknowledge, self._acknowledge)
        desk.serve(Shelve, self._shelve)
        desk.serve(Maintain, self._maintain)
        desk.serve(ShowAudit, self._audit)

    def mark_maintenance(self, block: Block) -> None:
        maintenance = self._ledger.notes.maintenance
        for tag, until in list(maintenance.items()):
            steps = self._site.steps_in(until) - block.first + 1
            if tag in self._site.tags and steps > 0:
                block.marks[:steps, self._site.columns([tag])] = Mark.MAINTENANCE
            else:
                del maintenance[tag]
                self._ledger.save_notes()

    def shift_deadlines(self, jump: int) -> None:
        """A shelf or maintenance lasts as long as was asked, whatever the clock does."""
        notes = self._ledger.notes
        notes.maintenance = {tag: until + jump for tag, until in notes.maintenance.items()}
        self._ledger.save_notes()
        for alarm in self._alarms.by_key.values():
            if alarm.shelved_until is not None:
                self._alarms.operate(alarm, "shelve", self._now(), None, alarm.shelved_until + jump)

    def _acknowledge(self, request: Acknowledge) -> Answer:
        alarm = self._find(request.alert)
        if request.real is not None and not (alarm.kind == "event" and alarm.severity != "info"):
            raise OutfallError("a verdict is for an event that has been raised")
        changed = self._alarms.operate(alarm, "ack", self._now(), request.by)
        if not changed and request.real is None and alarm.state != "acknowledged":
            raise OutfallError(f"{alarm.key} is {alarm.state.replace('_', ' ')}, so there is nothing to acknowledge")
        outcome = f"{alarm.key} is acknowledged" if changed else f"{alarm.key} was already {alarm.state}"
        if request.real is not None:
            self._ledger.record_verdict(alarm, request.real, request.note)
            outcome += ", and judged real" if request.real else ", and judged a false alarm"
        return _noted(outcome, request.note)

    def _shelve(self, request: Shelve) -> Answer:
        alarm, now, until = self._find(request.alert), self._now(), None
        if request.seconds is None:
            changed, outcome = self._alarms.operate(alarm, "remove", now, request.by), "is out of service"
        elif request.seconds == 0:
            changed, outcome = self._alarms.operate(alarm, "unshelve", now, request.by), "is back in service"
        elif request.seconds * SECOND > LONGEST_SHELF:
            raise OutfallError(f"an alert can be shelved for at most {LONGEST_SHELF}; use --out-of-service for longer")
        else:
            until = now + round(request.seconds * SECOND)
            changed = self._alarms.operate(alarm, "shelve", now, request.by, until)
            outcome = f"is shelved until {format_time(until)}"
        if not changed:
            raise OutfallError(f"{alarm.key} is {alarm.state.replace('_', ' ')}, so that does not apply")
        return _noted(f"{alarm.key} {outcome}", request.note)

    def _maintain(self, request: Maintain) -> Answer:
        sensors = [name for name, tag in self._site.tags.items() if not tag.is_lab]
        if request.tag not in sensors:
            raise OutfallError(f"there is no sensor {request.tag!r}; {suggest(request.tag, sensors)}")
        maintenance, now = self._ledger.notes.maintenance, self._now()
        if not request.seconds and maintenance.get(request.tag, now) <= now:  # or it would cost the open step
            return f"{request.tag} is not in maintenance"
        until = maintenance[request.tag] = now + round(request.seconds * SECOND)
        self._ledger.save_notes()
        settle = Duration(self._site.settle(self._site.tags[request.tag].settle))
        return f"{request.tag} is in maintenance until {format_time(until)}, and then settles for {settle}"

    def _audit(self, _: ShowAudit) -> Answer:
        return "The latest actions", self._ledger.audit_trail(_AUDIT_ENTRIES)

    def _find(self, key: str) -> Alarm:
        """An alarm that has been raised before, or one that the site file makes possible."""
        site = self._site
        possible = {"event": site.detectors.keys(), "limit": site.limits.keys(), "sensor": site.tags.keys()}
        known = [*self._alarms.by_key, *(f"{kind}/{name}" for kind, names in possible.items() for name in names)]
        if key not in known:
            raise OutfallError(f"there is no alert {key!r}; {suggest(key, known)}")
        kind, name = key.split("/", 1)
        return self._alarms.get(cast(Kind, kind), name)


def _noted(outcome: str, note: str) -> str:
    return f"{outcome}: {note}" if note else outcome
