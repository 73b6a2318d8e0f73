"""One site's alarms as the notifier knows them, and the notices that are due. It has no clock, file or socket."""

from collections.abc import Collection
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from outfall.client.view import Standing
from outfall.notifier.occurrences import Occurrence, Origin, Phase, Told
from outfall.notifier.outages import Outage, Outages
from outfall.notifier.rules import Reason, last_daily, reason_to_tell
from outfall.protocol.messages import Alert, Status
from outfall.site import Site
from outfall.times import MINUTE, format_time, parse_time, to_datetime

_MOST_SETTLED = 2000  # they are kept so that a late copy of a change is known for one
_FAILURE = "notify."  # with a rule's name, the name of its alarm
_OUTAGES: dict[Standing, str] = {
    "no link": "The notifier has lost the broker, so no alarm can reach you",
    "no status": "The broker has nothing from the device, so the plant may be unwatched",
    "offline": "The device is offline, so the plant may be unwatched",
    "silent": "The device has gone silent, so the plant may be unwatched",
    "blind": "The device is blind: it has no usable sensor, or no answer from a model",
}


class Notes(Struct):
    """What is stored of a site, besides its occurrences."""

    client_id: str
    heard_time: int  # every change up to this time and sequence has been heard
    heard_sequence: int | None = None
    daily: dict[str, str] = {}  # by rule: the local date of its last daily message


class Notice(Struct, frozen=True):
    """One thing for one rule to say."""

    tracker: "Tracker"
    rule: str
    reason: Reason
    occurrence: Occurrence | None = None
    as_of: tuple[int, Phase] = 0, "over"  # the occurrence may change while the message is on its way


class Tracker:
    def __init__(self, site: Site, notes: Notes, occurrences: dict[str, Occurrence], now: int) -> None:
        self.site, self.notes, self.occurrences = site, notes, occurrences
        self.changed: set[str] = set()  # keys that the store must write or delete
        self.standing: Standing = "no link"
        self._open = {key: one for key, one in occurrences.items() if not one.is_settled}
        self._started = now
        self._outages = Outages({cast(Outage, name): now for name in self._own("outage")})
        self.shift_timers(0, now)  # a Pi boots in the past
        for name in self.failing() - site.notify.keys():
            self.end_failure(name, now)
        dates = {name: last_daily(rule, site, now) for name, rule in site.notify.items()}
        notes.daily = {name: notes.daily.get(name, date) for name, date in dates.items() if date}

    def standing_alarms(self) -> list[Alert]:
        return [one.alert for one in self._open.values() if one.phase != "over"]

    def failing(self) -> set[str]:
        return {name.removeprefix(_FAILURE) for name in self._own("failure")}

    def take(self, alert: Alert, now: int, origin: Origin = "device") -> None:
        """A ValueError means that its times cannot be read."""
        time = _readable_time(alert.time)
        _readable_time(alert.raised)
        key = f"{alert.key}/{alert.id}"
        occurrence = self.occurrences.setdefault(key, Occurrence(alert, origin))
        if occurrence.take(alert, now):
            self._touch(key)
        if alert.active and origin == "device":
            for earlier, one in list(self._open.items()):
                if one.alert.key == alert.key and one.alert.sequence < alert.sequence and one is not occurrence:
                    self._close(earlier, time)

    def close_absent(self, status: Status, standing: Collection[Alert], now: int) -> None:
        """Ends the alarms that the device no longer has, though their ends never came."""
        present, time = {(alert.key, alert.id) for alert in standing}, _readable_time(status.time or "")
        for key, one in list(self._open.items()):
            alert = one.alert
            # The time decides where the sequence cannot: a device that has lost its state has none.
            is_later = status.sequence >= alert.sequence or now - one.transitions[-1].heard > MINUTE
            if one.origin == "device" and (alert.key, alert.id) not in present and is_later:
                self._close(key, time)

    def observe(self, standing: Standing, detail: str, now: int) -> None:
        """Call at every turn, with how the site stands and why."""
        self.standing = standing
        for outage, ended in self._outages.observe(standing, now).items():
            self._end("outage", outage, ended)
        if (current := self._outages.current) and current not in self._own("outage"):
            began = self._outages.began[current]
            if now - began >= min(rule.outage_after for rule in self.site.notify.values()):
                self._raise("outage", current, f"{_OUTAGES[standing]}. {detail}".rstrip(), began)

    def report_failure(self, rule: str, message: str, now: int) -> None:
        if rule not in self.failing():
            self._raise("failure", _FAILURE + rule, message, now)

    def end_failure(self, rule: str, now: int) -> None:
        self._end("failure", _FAILURE + rule, now)

    def notices(self, now: int) -> list[Notice]:
        failing, due = self.failing(), []
        for key, occurrence in list(self._open.items()):
            found = [
                Notice(self, name, reason, occurrence, (occurrence.alert.sequence, occurrence.phase))
                for name, rule in self.site.notify.items()
                if not (occurrence.origin == "failure" and name in failing and name not in occurrence.told)
                if (reason := reason_to_tell(occurrence, name, rule, now))
            ]
            due += found
            if not found and occurrence.phase == "over":
                self._settle(key)
        if self.standing in ("ok", "degraded") or now - self._started >= MINUTE:  # it has had time to look
            for name, date in self.notes.daily.items():
                if date < (last_daily(self.site.notify[name], self.site, now) or ""):
                    due.append(Notice(self, name, "daily"))
        return due + [Notice(self, name, "restored") for name in sorted(failing)]

    def mark_told(self, notice: Notice, now: int) -> None:
        if occurrence := notice.occurrence:
            key = f"{occurrence.alert.key}/{occurrence.alert.id}"
            occurrence.told[notice.rule], occurrence.is_settled = Told(*notice.as_of, now), False
            self.occurrences[key] = occurrence
            self._touch(key)
        elif notice.reason == "daily":
            self.notes.daily[notice.rule] = last_daily(self.site.notify[notice.rule], self.site, now) or ""

    def shift_timers(self, jump: int, now: int) -> None:
        """After a jump of the clock, every delay keeps its length."""
        self._started += jump
        self._outages.shift_timers(jump)
        for key, occurrence in self._open.items():
            occurrence.shift_timers(jump, now)
            self.changed.add(key)
        for name, date in self.notes.daily.items():  # or a clock that was once ahead would hold them all back
            self.notes.daily[name] = min(date, to_datetime(now, self.site.zone).date().isoformat())

    def _own(self, origin: Origin) -> dict[str, Alert]:
        """The notifier's own standing alarms, by name."""
        return {one.alert.name: one.alert for one in self._open.values() if one.origin == origin and one.alert.active}

    def _raise(self, origin: Origin, name: str, message: str, began: int) -> None:
        time = format_time(began)
        alert = Alert(f"{began:x}", 1, "system", name, time, time, True, "unacknowledged", "alarm", message, {})
        self.take(alert, began, origin)

    def _end(self, origin: Origin, name: str, time: int) -> None:
        if alert := self._own(origin).get(name):
            self.take(replace(alert, sequence=2, time=format_time(time), active=False, state="normal"), time, origin)

    def _close(self, key: str, time: int) -> None:
        if (occurrence := self._open[key]).phase != "over":
            occurrence.gone = time
            self._touch(key)

    def _touch(self, key: str) -> None:
        self.changed.add(key)
        if not self.occurrences[key].is_settled:
            self._open[key] = self.occurrences[key]

    def _settle(self, key: str) -> None:
        self._open.pop(key).is_settled = True
        self.changed.add(key)
        if len(self.occurrences) - len(self._open) > _MOST_SETTLED:
            # The broker and the status go on repeating each alarm's last occurrence, however old it is.
            settled = sorted((one.alert.sequence, key) for key, one in self.occurrences.items() if one.is_settled)
            last = set({self.occurrences[key].alert.key: key for _, key in settled}.values())
            for old in [key for _, key in settled if key not in last][: _MOST_SETTLED // 10]:
                del self.occurrences[old]
                self.changed.add(old)


def _readable_time(text: str) -> int:
    if not "1970" <= text < "9999":  # beyond that, some zones have no local time for it
        raise ValueError(f"{text[:40]!r} is not a time")
    return parse_time(text)
