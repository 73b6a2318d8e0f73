"""What a client knows of a site. `status`, `watch`, the console and the demo all judge a device by this."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from outfall.client.session import Delivery, Session
from outfall.errors import OutfallError
from outfall.protocol.messages import (
    HEARTBEAT_S,
    MISSED_HEARTBEATS,
    Alert,
    Estimate,
    Health,
    LabEntry,
    NotifierStatus,
    Score,
    Status,
    decode,
)
from outfall.protocol.topics import Topics, as_rewritten
from outfall.site import Site
from outfall.times import SECOND, parse_time

Standing = Literal["no link", "no status", "offline", "silent"] | Health
Update = tuple[str, Status | Alert | Estimate | Score | LabEntry]  # a message, and the name of what it is about

_MOST_ALERTS = 5000
_LARGEST_MESSAGE = 2_000_000
_RETAINED_S = 3  # for a retained status to come
_QUIET_S, _LONGEST_LISTEN_S = 0.5, 10  # only a pause shows that the last retained alert has come


class SiteView:
    """The alarms come from the status and from the alerts, whichever is newer.

    Retained alerts alone would not do: RabbitMQ and AWS IoT give them only to a client that knows their exact topics.
    """

    def __init__(self, site: Site, *, replay: bool = False) -> None:
        self.site, self._topics = site, Topics(site.name, replay)
        self.status: Status | None = None
        self.notifier: NotifierStatus | None = None
        self.unreadable: set[str] = set()  # alerts' topics
        self._session: Session | None = None
        self._status_sent: float | None = None  # by the monotonic clock
        self._notifier_sent: float | None = None
        self._alerts: dict[str, Alert] = {}  # by topic
        self._reported: dict[str, int] = {}  # by topic: the sequence that `take` last gave out
        self._gets_retained_alerts = False
        groups = {"predictions": site.predictions.keys(), "detections": site.detectors.keys(), "labs": site.tags.keys()}
        self._names = {self._topic(group, name): (group, name) for group, names in groups.items() for name in names}

    @property
    def alarms(self) -> list[Alert]:
        """The last change of every alarm that is not `normal`, most urgent first."""
        return sorted(self._alerts.values(), key=lambda alert: alert.priority)

    @property
    def unlisted_alarms(self) -> int | None:
        """How many more there are. None if that cannot be known: release 0.1.0's status does not name them."""
        if self.status is None or self.status.alarms is None:
            return 0 if self._gets_retained_alerts else None
        more = self.status.more_alarms
        return more and max(len(self.status.alarms) + more - len(self._alerts), 0)

    @property
    def age_s(self) -> float | None:
        """Of the status. None if that cannot be told."""
        return None if self._status_sent is None else max(time.monotonic() - self._status_sent, 0)

    @property
    def standing(self) -> Standing:
        if not (self._session and self._session.connected):
            return "no link"
        if self.status is None:
            return "no status"
        if self.status.state == "offline":
            return "offline"
        return "silent" if (age := self.age_s) is None or age > _silence_s(self.status) else self.status.health

    @property
    def is_live(self) -> bool:
        """If not, all that is known is only the last that was heard."""
        return self.standing in ("ok", "degraded", "blind")

    @property
    def notifier_standing(self) -> Literal["unheard", "offline", "silent", "failing", "ok"]:
        if (notifier := self.notifier) is None:
            return "unheard"
        if notifier.state == "offline":
            return "offline"
        if self._notifier_sent is None or time.monotonic() - self._notifier_sent > _silence_s(notifier):
            return "silent"
        return "failing" if notifier.problems or any(rule.failure for rule in notifier.rules.values()) else "ok"

    def subscribe(self, session: Session, *groups: str, lab_tags: Iterable[str] = ()) -> None:
        """To the status and alerts, and to `groups` such as "predictions". The caller passes what comes to `take`."""
        topics, self.status = self._topics, None
        labs = (topics.of("labs", tag) for tag in lab_tags)
        with suppress(OutfallError):  # a display's login may be older than this topic
            session.subscribe(topics.of("notifier"))
        for topic_filter in *map(topics.under, ("alerts", *groups)), *labs, topics.of("status"):
            session.subscribe(topic_filter)
        self._session = session

    def take(self, delivery: Delivery) -> list[Update]:
        """Returns what is new in it. From a status, that includes the alarms whose alerts have not come."""
        topic, payload = as_rewritten(delivery.topic), delivery.payload[:_LARGEST_MESSAGE]
        if topic == self._topic("status"):
            return self._take_status(decode(payload, Status), delivery.retain)
        if topic.startswith(self._topic("alerts") + "/"):
            return self._take_alert(topic, payload, delivery.retain)
        if topic == self._topic("notifier"):
            self.notifier = decode(payload, NotifierStatus)
            self._notifier_sent = _sent_at(self.notifier) if self.notifier and delivery.retain else time.monotonic()
        group, name = self._names.get(topic, ("", ""))
        message: Estimate | Score | LabEntry | None = None
        if group == "labs":
            message = decode(payload, LabEntry)
        elif group and not delivery.retain:
            message = decode(payload, Estimate) if group == "predictions" else decode(payload, Score)
        return [(name, message)] if message else []

    def _topic(self, *levels: str) -> str:
        """In the form that is the same from every broker."""
        return as_rewritten(self._topics.of(*levels))

    def _take_status(self, status: Status | None, retained: bool) -> list[Update]:
        self.status = status
        if status is None:
            return []
        self._status_sent = _sent_at(status) if retained else time.monotonic()
        if status.alarms is None:
            return [(self.site.name, status)]
        held = self._alerts
        newer = {topic: alert for topic, alert in held.items() if retained and alert.sequence > status.sequence}
        self._alerts = dict(held) if status.more_alarms else {}
        updates = []
        for alert in status.alarms:
            topic = self._topic("alerts", alert.kind, alert.name)
            if retained and self._reported.get(topic, 0) > status.sequence:
                continue
            has_evidence = topic in held and held[topic].sequence == alert.sequence
            self._alerts[topic] = held[topic] if has_evidence else alert
            updates += self._report(topic, alert)
        self._alerts |= newer
        return [*updates, (self.site.name, status)]

    def _take_alert(self, topic: str, payload: bytes, retained: bool) -> list[Update]:
        self._gets_retained_alerts |= retained
        self.unreadable.discard(topic)
        if (alert := decode(payload, Alert)) is None or len(self._alerts) >= _MOST_ALERTS:
            self._alerts.pop(topic, None)
            if payload and len(self.unreadable) < _MOST_ALERTS:
                self.unreadable.add(topic)
            return []
        if not self._is_outdated(topic, alert):
            self._alerts[topic] = alert
            if alert.state == "normal":
                del self._alerts[topic]
        updates = self._report(topic, alert)
        if retained:
            return updates if self._alerts.get(topic) is alert else []
        return [(alert.key, alert)]

    def _is_outdated(self, topic: str, alert: Alert) -> bool:
        """The status overtakes the changes that wait in the device's outbox."""
        status = self.status
        if status is None or status.alarms is None or alert.sequence > status.sequence:
            return False
        return alert.sequence < self._alerts[topic].sequence if topic in self._alerts else not status.more_alarms

    def _report(self, topic: str, alert: Alert) -> list[Update]:
        if self._reported.get(topic) == alert.sequence:
            return []
        self._reported[topic] = alert.sequence
        if len(self._reported) > 2 * _MOST_ALERTS:
            del self._reported[next(iter(self._reported))]
        return [(alert.key, alert)]


def snapshot(session: Session) -> SiteView:
    """The site as it is now. Where the broker's stored status cannot tell, it waits for the device's next one."""
    view, started = SiteView(session.site, replay=session.topics.replay), time.monotonic()
    view.subscribe(session)
    while view.standing in ("no status", "silent"):
        patience = _RETAINED_S + HEARTBEAT_S * (view.standing == "silent" or not session.capabilities.retains)
        if not (delivery := session.receive(started + patience - time.monotonic())) or _is_past(started + patience):
            break
        view.take(delivery)
    deadline = time.monotonic() + _LONGEST_LISTEN_S
    is_complete = view.status and view.status.alarms is not None and not view.status.more_alarms
    while not (is_complete or _is_past(deadline)) and (delivery := session.receive(_QUIET_S)):
        view.take(delivery)
    return view


def _is_past(deadline: float) -> bool:
    return time.monotonic() > deadline


def _silence_s(status: Status | NotifierStatus) -> float:
    return MISSED_HEARTBEATS * min(status.heartbeat_s or HEARTBEAT_S, HEARTBEAT_S)


def _sent_at(stored: Status | NotifierStatus) -> float | None:
    """A live status is timed by its arrival. Only one that the broker had stored depends on two clocks agreeing."""
    try:
        age = time.time() - parse_time(stored.time or "") / SECOND
    except (ValueError, OverflowError):
        return None
    return time.monotonic() - max(age, 0) if age > -_silence_s(stored) else None
