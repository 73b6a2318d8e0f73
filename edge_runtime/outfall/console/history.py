"""What has happened: past alerts, one alert's story, lab results and operators' actions.

Where the device cannot be asked, each gives what the console has heard itself, and says so in `lack`.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec import UNSET, Struct
from msgspec.structs import asdict

from outfall.client import past
from outfall.client.past import Occurrence
from outfall.client.session import Session
from outfall.console.charts import Charts, charts_of, is_known
from outfall.console.feed import Feed
from outfall.console.permits import series_of
from outfall.console.present import Alarm, listed
from outfall.console.record import NoRecordError, Record
from outfall.console.wording import evidence_in_words, in_local_time, sentence
from outfall.errors import OutfallError
from outfall.protocol.connection import Login
from outfall.protocol.messages import Alert, Kind
from outfall.protocol.queries import Change, Result
from outfall.protocol.requests import AuditEntry
from outfall.site import Site
from outfall.times import DAY, HOUR, parse_time

T = TypeVar("T")

MOST_LISTED = 100
_RESULTS_SPAN = 90 * DAY
_MARGIN, _MARGIN_STEPS = 3 * HOUR, 24  # a story's charts reach this far to either side, whichever is longer
_MOST_CHARTS = 6
_ARTICLED = {"alarm": "an alarm", "warning": "a warning", "info": "a notice"}


class Listing(Struct, Generic[T]):
    items: list[T]  # newest first
    lack: str = ""


class Turn(Struct):
    """One line of a story."""

    time: str
    what: str
    by: str | None
    detail: str  # the operator's note, or the alert's new words


class Story(Struct):
    alarm: Alarm
    evidence: list[str]
    turns: list[Turn]
    charts: Charts
    lack: str


def past_alerts(feed: Feed, record: Record, start: int, end: int, kind: Kind | None) -> Listing[Alarm]:
    try:
        found = record.ask(lambda session: past.alerts(session, start, end, kind=kind, newest=MOST_LISTED))
        lack = f"Only the newest {MOST_LISTED} are listed; narrow the dates to see others." * (
            len(found) >= MOST_LISTED
        )
    except NoRecordError as error:
        found = [one for one in _standing(feed) if kind in (None, one.last.kind) and one.raised <= end]
        lack = sentence(f"only the alarms that stand are listed, as {error}")
    return Listing([_listed(feed.site, one) for one in sorted(found, key=lambda one: -one.raised)], lack)


def story_of(feed: Feed, record: Record, alert_id: str) -> Story:
    site = feed.site
    try:
        found, lack = record.ask(lambda session: past.alerts(session, alert=alert_id)), ""
    except NoRecordError as error:
        found, lack = [], sentence(f"its earlier changes cannot be shown, as {error}")
    if not (found := found or [one for one in _standing(feed) if one.last.id == alert_id]):
        raise OutfallError(lack or "The device has no record of this alert.")
    occurrence = found[-1]
    told = next((change for change in reversed(occurrence.changes) if change.evidence), occurrence.last)
    margin = max(_MARGIN, _MARGIN_STEPS * site.step)
    start = min(occurrence.raised, _sampled(told) or occurrence.raised) - margin
    end = min(feed.now, (occurrence.ended or feed.now) + margin)
    series = list(dict.fromkeys(one for one in _series(site, told) if is_known(site, one)))[:_MOST_CHARTS]
    charts = charts_of(feed, record, series, start, max(end, occurrence.raised))
    return Story(_listed(site, occurrence), evidence_in_words(site, told), list(_turns(site, occurrence)), charts, lack)


def lab_results(feed: Feed, record: Record, until: int | None) -> Listing[Result]:
    """Of the 90 days up to then, or since 90 days ago: a composite sample can be dated ahead."""
    start, end = max((until or feed.now) - _RESULTS_SPAN, 0), until or feed.now + 2 * DAY
    try:
        return Listing(record.ask(lambda session: past.lab_results(session, start, end))[::-1])
    except NoRecordError as error:
        with feed.lock:
            heard = [Result(tag, time, one.value, time, one.censored) for (tag, time), one in feed.results.items()]
        lack = sentence(f"only the results that the console has heard are listed, as {error}")
        return Listing(sorted(heard, key=lambda one: -one.sampled), lack)


def actions(feed: Feed, record: Record, start: int, end: int, login: Login | None) -> Listing[AuditEntry]:
    """The audit trail is given only to a login that may act, which the console's own need not be."""
    try:
        trail = record.ask(Session.audit_trail, login)
    except NoRecordError as error:
        return Listing([], sentence(f"actions cannot be listed, as {error}"))
    entries = [entry for entry in reversed(trail) if start < parse_time(entry.time) <= end]
    for entry in entries:
        entry.message = in_local_time(feed.site, entry.message)
    return Listing(sorted(entries, key=lambda entry: -parse_time(entry.time)))


def _standing(feed: Feed) -> list[Occurrence]:
    with feed.lock:
        return [Occurrence([Change(**asdict(alert))]) for alert in feed.view.alarms]


def _listed(site: Site, occurrence: Occurrence) -> Alarm:
    last = occurrence.last
    operators = (one.by for one in reversed(occurrence.changes) if one.by and one.state == last.state)
    acknowledged = occurrence.acknowledgement if last.state == "normal" else None
    alarm = listed(site, last, acknowledged.by if acknowledged else next(operators, None))
    alarm.severity, alarm.ended, alarm.real = occurrence.severity, occurrence.ended, occurrence.real
    return alarm


def _sampled(alert: Alert) -> int | None:
    """A lab's alarm comes long after the water that it is about."""
    with suppress(KeyError, AttributeError, ValueError):
        return parse_time(alert.evidence["sampled"])
    return None


def _series(site: Site, alert: Alert) -> Iterator[str]:
    """What the alert is about, and then the sensors that have a part in it. Not all of them need exist."""
    facts = alert.evidence
    if alert.kind == "event":
        yield f"detections/{alert.name}"
    elif alert.kind == "limit" and (limit := site.limits.get(alert.name)):
        yield series_of(site, limit)
        yield from (f"tags/{tag}" for tag in site.tags_of(limit)[1:])
    elif alert.kind == "model":
        yield from (
            f"predictions/{name}" for name in site.predictions if alert.name.startswith((f"{name}.", f"{name}-"))
        )
    elif alert.kind == "sensor":
        yield f"tags/{facts.get('tag', alert.name)}"
    with suppress(KeyError, TypeError):
        yield from (f"tags/{one['tag']}" for key in ("sensors", "drivers") for one in facts.get(key, ()))
        yield from (f"tags/{tag}" for key in ("tags", "inputs") for tag in facts.get(key, ()))
    if alert.kind == "event" and alert.name in site.detectors:
        yield from (f"tags/{tag}" for tag in site.detectors[alert.name].inputs)


def _turns(site: Site, occurrence: Occurrence) -> Iterator[Turn]:
    before: Change | None = None
    for change in occurrence.changes:
        is_reworded = change.active and (before is None or before.message != change.message)
        detail = change.note or (change.message if is_reworded and not change.by else "")
        yield Turn(change.time, in_local_time(site, _what(before, change)), change.by, in_local_time(site, detail))
        before = change


def _what(before: Change | None, change: Change) -> str:
    verdict = "" if change.real is UNSET else "judged real" if change.real else "judged a false alarm"
    said = " and ".join(filter(None, (_move(before, change), verdict))) or ("noted" if change.by else "updated")
    return said[0].upper() + said[1:]


def _move(before: Change | None, change: Change) -> str:
    was = before.state if before else "normal"
    if change.state == "shelved" and (was != "shelved" or change.by):
        return f"shelved until {change.shelved_until}"
    if change.state != was and change.state in ("out_of_service", "suppressed"):
        return "taken out of service" if change.state == "out_of_service" else "set aside, as another cause explains it"
    if change.state != was and was in ("shelved", "out_of_service"):
        return "back in service"
    if change.state != was and change.by:
        return "acknowledged"
    if change.active != bool(before and before.active):
        return f"raised as {_ARTICLED[change.severity]}" if change.active else "ended"
    if before and change.severity != before.severity:
        return f"became {_ARTICLED[change.severity]}"
    return "raised again" if change.state == "unacknowledged" != was else ""
