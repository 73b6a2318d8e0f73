"""What operators can do to a plant's alarms and sensors. Each answers in words, or refuses with an OutfallError."""

from typing import cast

from outfall.engine.alarms import Alarm, Alarms
from outfall.engine.plant import Plant
from outfall.errors import OutfallError, suggest
from outfall.protocol.messages import Kind
from outfall.protocol.requests import Maintain, Shelve
from outfall.times import DAY, SECOND, Duration, format_time

LONGEST_SHELF = Duration(7 * DAY)


def shelve(alarms: Alarms, request: Shelve, now: int) -> str:
    alarm = find_alarm(alarms, request.alert)
    if request.seconds is None:
        changed, outcome = alarms.operate(alarm, "remove", now, request.by), "is out of service"
    elif request.seconds == 0:
        changed, outcome = alarms.operate(alarm, "unshelve", now, request.by), "is back in service"
    elif request.seconds * SECOND > LONGEST_SHELF:
        raise OutfallError(f"an alert can be shelved for at most {LONGEST_SHELF}; use --out-of-service for longer")
    else:
        until = now + round(request.seconds * SECOND)
        changed, outcome = (
            alarms.operate(alarm, "shelve", now, request.by, until),
            f"is shelved until {format_time(until)}",
        )
    if not changed:
        raise OutfallError(f"{alarm.key} is {alarm.state.replace('_', ' ')}, so that does not apply")
    return noted(f"{alarm.key} {outcome}", request.note)


def maintain(plant: Plant, request: Maintain, now: int) -> str:
    site = plant.site
    sensors = [name for name, tag in site.tags.items() if tag.is_sensor]
    if request.tag not in sensors:
        raise OutfallError(f"there is no sensor {request.tag!r}; {suggest(request.tag, sensors)}")
    if not request.seconds and plant.maintenance.get(request.tag, now) <= now:  # or it would cost the open scan
        return f"{request.tag} is not in maintenance"
    until = plant.maintenance[request.tag] = now + round(request.seconds * SECOND)
    settle = Duration(site.settle(site.tags[request.tag].settle))
    if not request.seconds:
        return f"{request.tag} is back from maintenance, and settles for {settle}"
    return f"{request.tag} is in maintenance until {format_time(until)}, and then settles for {settle}"


def shift_deadlines(plant: Plant, alarms: Alarms, jump: int, now: int) -> None:
    """A shelf or maintenance lasts as long as was asked, whatever the clock does."""
    plant.maintenance.update({tag: until + jump for tag, until in plant.maintenance.items()})
    for alarm in alarms.by_key.values():
        if alarm.shelved_until is not None:
            alarms.operate(alarm, "shelve", now, None, alarm.shelved_until + jump)


def find_alarm(alarms: Alarms, key: str) -> Alarm:
    """One that has been raised before, or one that the site file makes possible."""
    site = alarms.site
    possible = {"event": site.detectors.keys(), "limit": site.limits.keys(), "sensor": site.tags.keys()}
    known = [*alarms.by_key, *(f"{kind}/{name}" for kind, names in possible.items() for name in names)]
    if key not in known:
        raise OutfallError(f"there is no alert {key!r}; {suggest(key, known)}")
    kind, name = key.split("/", 1)
    return alarms.get(cast(Kind, kind), name)


def noted(outcome: str, note: str) -> str:
    return f"{outcome}: {note}" if note else outcome
