"""What a rule has to say, and when."""

from datetime import timedelta
from typing import Literal

from outfall.notifier.occurrences import Occurrence
from outfall.site import Rule, Site
from outfall.times import to_datetime

Reason = Literal[
    "raised",  # or worse, or unacknowledged again
    "repeat",
    "answered",  # it is acknowledged or over, and this rule had told of it
    "missed",  # the same, before this rule could tell of it
    "daily",
    "restored",  # a failing rule has nothing else to try its service with
]


def reason_to_tell(occurrence: Occurrence, name: str, rule: Rule, now: int) -> Reason | None:
    told, phase = occurrence.told.get(name), occurrence.phase
    if told or _covers(rule, occurrence):
        delay = {"device": rule.after, "outage": rule.after + rule.outage_after, "failure": 0}[occurrence.origin]
        waits = occurrence.waits(rule.severity)
        untold = [wait for wait in waits if not told or wait.news > told.sequence]
        if untold and untold[-1].end is None and now - untold[-1].heard >= delay:
            return "raised"
        lengths = [max(wait.end - wait.start, 0) for wait in untold if wait.end is not None]
        if lengths and max(lengths) >= delay and occurrence.origin != "failure":
            return "missed"
        is_still_waiting = waits and waits[-1].end is None and not untold
        if told and is_still_waiting and rule.repeat and now - told.time >= rule.repeat:
            return "repeat"
    return "answered" if told and phase != told.phase and phase in ("acknowledged", "over") else None


def last_daily(rule: Rule, site: Site, now: int) -> str | None:
    """The local date of the last daily message that should have gone out."""
    if rule.daily is None:
        return None
    local = to_datetime(now, site.zone)
    return (local.date() - timedelta(days=f"{local:%H:%M}" < rule.daily)).isoformat()


def _covers(rule: Rule, occurrence: Occurrence) -> bool:
    """Everyone hears of a failing rule, since they may be all who are left."""
    return rule.kinds is None or occurrence.alert.kind in rule.kinds or occurrence.origin == "failure"
