"""Acknowledging, judging and shelving: which alert is meant, and what is remembered of it."""

from msgspec import UNSET
from msgspec.structs import replace

from outfall.engine import commands
from outfall.engine.alarms import Alarm
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert
from outfall.protocol.requests import Acknowledge, AcknowledgeSeveral, Shelve
from outfall.store.alerts import AlertStore
from outfall.store.history import Remark
from outfall.times import WEEK, format_time, parse_time

_STILL_IN_MIND = WEEK  # an unjudged event that ended this long before the latest began may be the one that is meant
_MOST_NAMED, _MOST_AT_ONCE = 5, 1000
_TO_ACKNOWLEDGE = "unacknowledged", "returned", "acknowledged"  # a second operator is told that it was done


def acknowledge(store: AlertStore, request: Acknowledge, now: int) -> str:
    meant, remark = _meant(store, request.alert), Remark(request.note, request.real)
    if request.real is not None:
        if meant.kind != "event" or meant.severity == "info":
            raise OutfallError("a verdict is for an event that has been raised")
        if request.alert != meant.id and isinstance(meant, Alarm):
            _refuse_if_ambiguous(store, meant)
    if request.alert != meant.id and request.real is None and meant.state not in _TO_ACKNOWLEDGE:
        raise OutfallError(f"{meant.key} is {meant.state.replace('_', ' ')}, so there is nothing to acknowledge")
    if isinstance(meant, Alarm) and request.alert != meant.id:  # the name covers other windows' unseen breaches too
        for earlier in filter(None, [store.history.last_change(one["id"]) for one in meant.earlier]):
            _acknowledge(store, earlier, request.by, Remark(), now)
    outcome = "is acknowledged"
    if not _acknowledge(store, meant, request.by, remark, now):
        outcome = f"was already {meant.state.replace('_', ' ') if isinstance(meant, Alarm) else 'over'}"
    if request.real is not None:
        outcome += ", and judged real" if request.real else ", and judged a false alarm"
        ended = (None if meant.level else meant.ended) if isinstance(meant, Alarm) else store.history.ended(meant.id)
        store.record_verdict(meant.id, meant.name, _raised(meant), ended, remark)
    return commands.noted(f"{meant.key} {outcome} (id {_identity(store, meant)})", request.note)


def acknowledge_several(store: AlertStore, request: AcknowledgeSeveral, now: int) -> str:
    meant = [_meant(store, alert) for alert in request.alerts]
    if request.ended:
        store.store_pending()
        present = {alarm.id: alarm for alarm in store.alarms.by_key.values()}
        meant += [alarm for alarm in present.values() if alarm.state == "returned"]
        meant += [one for one in store.history.unseen(_MOST_AT_ONCE) if one.id not in present]
    distinct = {one.id: one for one in meant if one.id}.values()
    done = [one for one in distinct if _acknowledge(store, one, request.by, Remark(request.note), now)]
    if not done:
        return "Nothing needed acknowledging"
    named = "; ".join(f"{one.key} (id {_identity(store, one)})" for one in done[:_MOST_NAMED])
    more = f"; and {len(done) - _MOST_NAMED} more" if done[_MOST_NAMED:] else ""
    return commands.noted(
        f"{len(done)} {'alerts are' if done[1:] else 'alert is'} acknowledged: {named}{more}", request.note
    )


def shelve(store: AlertStore, request: Shelve, now: int) -> str:
    outcome = commands.shelve(store.alarms, request, now)
    store.remark_on_last(Remark(request.note))
    return outcome


def _meant(store: AlertStore, name: str) -> Alarm | Alert:
    """An alarm in its present occurrence, or else the last change of a past one."""
    if present := next((alarm for alarm in store.alarms.by_key.values() if name and alarm.id == name), None):
        return present
    if "/" in name:
        return commands.find_alarm(store.alarms, name)
    store.store_pending()
    if past := store.history.last_change(name):
        return past
    raise OutfallError(f"there is no alert {name!r}; give KIND/NAME, or an id from `outfall alerts`")


def _acknowledge(store: AlertStore, meant: Alarm | Alert, by: str, remark: Remark, now: int) -> bool:
    """False if it needed none. The remark is kept either way."""
    if isinstance(meant, Alarm):
        if store.alarms.operate(meant, "ack", now, by):
            store.remark_on_last(remark)
            return True
        store.store_pending()
    last = store.latest[meant.key] if isinstance(meant, Alarm) else meant
    if was_unseen := last.state == "returned":
        alarm = store.alarms.get(last.kind, last.name)
        alarm.earlier = [one for one in alarm.earlier if one["id"] != last.id]
    if was_unseen or remark != Remark():
        state = "normal" if was_unseen else last.state
        store.remember(replace(last, time=format_time(now), state=state, by=by, refresh=UNSET), remark)
    return was_unseen


def _refuse_if_ambiguous(store: AlertStore, latest: Alarm) -> None:
    store.store_pending()
    unjudged = store.history.unjudged(latest.key, latest.raised - _STILL_IN_MIND)
    if others := [one for one in unjudged if one.id != latest.id and one.severity != "info"]:
        events = "; ".join([_identity(store, latest), *(_identity(store, one) for one in others[::-1][:_MOST_NAMED])])
        raise OutfallError(
            f"{latest.key} could mean {len(others) + 1} events; give the id of one in its place: {events}"
        )


def _identity(store: AlertStore, one: Alarm | Alert) -> str:
    return f"{one.id}, raised {store.alarms.site.local(_raised(one))}"


def _raised(one: Alarm | Alert) -> int:
    return one.raised if isinstance(one, Alarm) else parse_time(one.raised)
