"""What a site's broker has said. It only listens."""

import time
from collections import defaultdict, deque
from threading import Event, Lock

from msgspec import Struct
from paho.mqtt.client import MQTTMessage

from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert, Estimate, LabEntry, Score, Status, decode
from outfall.protocol.topics import Topics
from outfall.site import Site
from outfall.times import SECOND, parse_time

_POINTS = 4320  # of each trend: three days at a 1-minute step
_MOST_ALERTS = 5000
_LARGEST_MESSAGE = 2_000_000
_RETRY_S = 1
_POLL_S = 0.2  # shorter than a Session takes to reconnect, so that no loss of the link goes unseen

Point = tuple[int, *tuple[float | None, ...]]


class Trend(Struct):
    points: deque[Point]
    heard: float  # by the monotonic clock
    last: Estimate | Score


class Feed:
    """`follow` writes, on its own thread. Readers hold `lock`."""

    def __init__(self, site: Site, replay: bool) -> None:
        self.site, self.replay, self.lock = site, replay, Lock()
        self.link_error: str | None = f"Connecting to {site.broker.url}."
        self.status: Status | None = None
        self.status_sent: float | None = None  # by the monotonic clock; None if that cannot be told
        self.alerts: dict[str, Alert] = {}  # by topic
        self.unreadable: set[str] = set()  # alerts' topics
        self.predictions: dict[str, Trend] = {}
        self.detections: dict[str, Trend] = {}
        self.measured: defaultdict[str, dict[int, float | None]] = defaultdict(dict)  # by tag, then time
        self._topics = topics = Topics(site.name, replay)
        plotted = {one.target for one in site.predictions.values()} | {one.of for one in site.limits.values()}
        self._probes = {name for name, tag in site.tags.items() if name in plotted and not tag.is_lab}
        groups = {"predictions": [*site.predictions], "detections": [*site.detectors], "labs": [*site.tags]}
        self._names = {topics.of(group, name): (group, name) for group, names in groups.items() for name in names}

    def follow(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                with Session(self.site, replay=self.replay) as session:
                    self._listen(session, stop)
                self.link_error = f"The link to {self.site.broker.url} dropped."
            except (OutfallError, OSError) as error:
                self.link_error = f"{str(error)[:1].upper()}{str(error)[1:]}."
            finally:  # whatever ends the listening, the page must not look live
                self.link_error = self.link_error or "The console has stopped listening; start it again."
            stop.wait(_RETRY_S)

    def _listen(self, session: Session, stop: Event) -> None:
        for group in "alerts", "labs", "predictions", "detections", "status":
            session.subscribe(self._topics.under(group))
        with self.lock:  # the broker now sends all that still holds
            self.status, self.alerts, self.unreadable, self.link_error = None, {}, set(), None
        while session.connected and not stop.is_set():
            if message := session.receive(_POLL_S):
                with self.lock:
                    self._take(message)

    def _take(self, message: MQTTMessage) -> None:
        payload = bytes(message.payload) if len(message.payload) <= _LARGEST_MESSAGE else b"?"
        group, name = self._names.get(message.topic, ("", ""))
        try:
            if message.topic == self._topics.of("status"):
                self._take_status(decode(payload, Status), message.retain)
            elif message.topic.startswith(self._topics.of("alerts") + "/"):
                self._take_alert(message.topic, payload)
            elif group == "labs" and (entry := decode(payload, LabEntry)):
                self._measure(name, parse_time(entry.sampled), entry.value)
            elif group == "predictions" and not message.retain and (estimate := decode(payload, Estimate)):
                point = parse_time(estimate.about), estimate.value, estimate.low, estimate.high
                _extend(self.predictions, name, point, estimate)
            elif group == "detections" and not message.retain and (score := decode(payload, Score)):
                _extend(self.detections, name, (parse_time(score.time), score.score), score)
        except (ValueError, OverflowError):  # a time that is none: what it belongs to shows as old
            return

    def _take_status(self, status: Status | None, retained: bool) -> None:
        """A live status is timed by its arrival. Only a retained one depends on the two clocks agreeing."""
        self.status, self.status_sent = status, None if retained else time.monotonic()
        if status is None:
            return
        if retained and status.time and (age := time.time() - parse_time(status.time) / SECOND) > -1:
            self.status_sent = time.monotonic() - age
        for name, tag in status.tags.items():
            if status.last_step and name in self._probes:
                self._measure(name, parse_time(status.last_step), tag.value if tag.state == "ok" else None)

    def _take_alert(self, topic: str, payload: bytes) -> None:
        alert = decode(payload, Alert)
        self.alerts.pop(topic, None)
        self.unreadable.discard(topic)
        if alert and len(self.alerts) < _MOST_ALERTS:
            if alert.state != "normal":
                self.alerts[topic] = alert
        elif payload and len(self.unreadable) < _MOST_ALERTS:
            self.unreadable.add(topic)

    def _measure(self, tag: str, moment: int, value: float | None) -> None:
        values = self.measured[tag]
        values[moment] = value
        if len(values) > _POINTS:
            del values[next(iter(values))]


def _extend(trends: dict[str, Trend], name: str, point: Point, message: Estimate | Score) -> None:
    points = trends[name].points if name in trends else deque(maxlen=_POINTS)
    while points and points[-1][0] >= point[0]:  # the device's clock went back, or a replay began again
        points.pop()
    points.append(point)
    trends[name] = Trend(points, time.monotonic(), message)
