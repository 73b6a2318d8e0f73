"""Notices as plain text for a phone. The title alone says the plant, how bad, and what."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from outfall.notifier.occurrences import RANKS, Occurrence
from outfall.notifier.tracker import Notice, Tracker
from outfall.site import Site
from outfall.times import parse_time, to_datetime

Tone = Literal["failure", "warning", "info", "success"]  # Apprise's words; services show them as a colour or an icon

_TONES: dict[str, Tone] = {"alarm": "failure", "warning": "warning", "info": "info"}
_MOST_IN_FULL = 15  # a digest only names the rest
_LONGEST_TEXT = 1000


class Message(Struct, frozen=True):
    title: str
    body: str
    tone: Tone
    is_digest: bool = False


class _Item(Struct, frozen=True):
    site: str
    label: str  # how bad, or how it stands
    subject: str
    lines: list[str]
    tone: Tone
    urgency: int = 0


def compose(notices: list[Notice], *, rehearsal: bool = False) -> Message:
    """One message for them all. Where two rules share an address, what both say is said once."""
    distinct = {id(one.occurrence) if one.occurrence else (id(one.tracker), one.reason): one for one in notices}
    worth_saying = [one for one in distinct.values() if one.reason != "restored"] or notices[:1]
    items = sorted(map(_item, worth_saying), key=lambda item: -item.urgency)
    sites, first = {item.site for item in items}, items[0]
    lead = "REHEARSAL " * rehearsal + (first.site if len(sites) == 1 else f"{len(sites)} sites")
    if len(items) == 1:
        return _message(f"{lead}: {first.label} {first.subject}", first.lines, first.tone)
    counts = ", ".join(f"{count} {label}" for label, count in Counter(item.label for item in items).items())
    headings = [f"{item.site}: " * (len(sites) > 1) + f"{item.label} {item.subject}".rstrip() for item in items]
    lines = []
    for heading, item in zip(headings, items[:_MOST_IN_FULL], strict=False):
        lines += [heading, *item.lines, ""]
    if rest := headings[_MOST_IN_FULL:]:
        lines += [f"And {len(rest)} more:", *rest]
    return _message(f"{lead}: {counts}", lines, first.tone, is_digest=True)


def trial_message(site: Site, rule: str, now: int) -> Message:
    lines = [f"This is a test of the rule {rule}. There is nothing to do.", f"Sent {_local(site, now)}."]
    return _message(f"{site.name}: TEST", lines, "info")


def failure_message(rule: str, why: str, notices: list[Notice]) -> str:
    waiting = sorted({one.occurrence.alert.key for one in notices if one.occurrence})
    listed = f" Waiting to be told: {', '.join(waiting)}." if waiting else ""
    return f"The rule {rule} cannot send its messages: {why}.{listed}"


def _item(notice: Notice) -> _Item:
    site = notice.tracker.site
    if notice.occurrence:
        return _alarm_item(site, notice, notice.occurrence)
    if notice.reason == "daily":
        return _daily_item(notice.tracker)
    return _Item(site.name, "messages get through again", "", ["Sending to this address had been failing."], "success")


def _alarm_item(site: Site, notice: Notice, occurrence: Occurrence) -> _Item:
    alert, phase, is_missed = occurrence.alert, occurrence.phase, notice.reason == "missed"
    text, since = alert.message.removeprefix("Ended: ")[:_LONGEST_TEXT], _local(site, parse_time(alert.raised))
    limit = site.limits.get(alert.name) if alert.kind == "limit" else None
    description = str(alert.evidence.get("description", limit.description) or "") if limit else ""
    lines = [text] if description.rstrip(".") in text else [text, description]  # a message may have been cut short
    by = f" by {name}" if (name := occurrence.acknowledged_by) else ""
    rank = RANKS[occurrence.worst]
    if phase == "over":
        until = f" until {_local(site, occurrence.ended)}" if occurrence.ended else ""
        lines = [f"Ended: {text}", *lines[1:], f"{occurrence.worst.capitalize()} from {since}{until}."]
        lines += [f"Acknowledged{by}."] * bool(by)
        if is_missed:
            label = f"{occurrence.worst.upper()} came and went"
            return _Item(site.name, label, alert.key, lines, _TONES[occurrence.worst], 10 + rank)
        return _Item(site.name, "over", alert.key, lines, "success")
    if phase == "acknowledged":
        lines += [f"{alert.severity.capitalize()} since {since}.", f"Acknowledged{by}."]
        label = f"{occurrence.worst.upper()} already acknowledged" if is_missed else "acknowledged"
        return _Item(site.name, label, alert.key, lines, "info", 5 + rank)
    lines.append(f"Since {since}.")
    if occurrence.worst != alert.severity:
        lines.append(f"At its worst it was at the level {occurrence.worst}.")
    if occurrence.origin == "device" and (notice.reason == "repeat" or site.notify[notice.rule].after):
        lines.append("Nobody has responded yet.")
    label = "still " * (notice.reason == "repeat") + alert.severity.upper()
    return _Item(site.name, label, alert.key, lines, _TONES[alert.severity], 20 + RANKS[alert.severity])


def _daily_item(tracker: Tracker) -> _Item:
    """It says that all is well only if that is known."""
    name, standing = tracker.site.name, sorted(tracker.standing_alarms(), key=lambda alert: alert.priority)
    alarms = [f"{one.severity.upper()} {one.key} is {one.state}." for one in standing if one.is_annunciated]
    aside = [f"Alarms set aside: {len(standing) - len(alarms)}."] * (len(standing) > len(alarms))
    if tracker.standing == "ok" and not alarms:
        return _Item(name, "all is well", "", ["The device is online and healthy.", *aside], "success")
    device = {"no link": "unknown, as the broker is lost", "no status": "unknown"}.get(tracker.standing)
    lines = [f"The notifier is running. The device is {device or tracker.standing}.", *alarms, *aside]
    return _Item(name, "daily check", "needs a look", lines, "warning", 1)


def _local(site: Site, time: int) -> str:
    return f"{site.local(time)} {to_datetime(time, site.zone):%Z}"


def _message(title: str, lines: list[str], tone: Tone, *, is_digest: bool = False) -> Message:
    return Message(_one_line(title), "\n".join(map(_one_line, lines)).rstrip(), tone, is_digest)


def _one_line(text: str) -> str:
    """Text from the network must not add a header to an e-mail, or a line that looks like ours."""
    return "".join(character if character.isprintable() else " " for character in text).strip()
