"""Following a site: its view, and what it has published since the console started."""

import time
from collections import defaultdict, deque
from contextlib import suppress
from threading import Event, RLock
from typing import NamedTuple

from outfall.client.session import Session
from outfall.client.view import SiteView
from outfall.console.wording import sentence
from outfall.errors import OutfallError
from outfall.protocol.messages import Alert, Estimate, LabEntry, Message, Score, Status
from outfall.site import Site
from outfall.times import SECOND, parse_time

_MOST_POINTS = 2880  # of each series: a shift of heartbeats
_MOST_RESULTS = 500
_RETRY_S = 1
_POLL_S = 0.2  # shorter than a Session takes to reconnect, so that no loss of the link goes unseen


class Point(NamedTuple):
    time: int
    value: float | None  # None breaks the line
    low: float | None = None
    high: float | None = None


class Feed:
    """`follow` writes, on its own thread. Readers hold `lock`.

    A series is named as in a query: `tags/NAME`, `predictions/NAME` or `detections/NAME`.
    """

    def __init__(self, site: Site, replay: bool) -> None:
        self.site, self.replay, self.lock = site, replay, RLock()
        self.view = SiteView(site, replay=replay)
        self.link_error = f"Connecting to {site.broker.url}."  # shown while the view has no link
        self.status: Status | None = None  # the last while online: it outlives the last will and the link
        self.points: defaultdict[str, deque[Point]] = defaultdict(lambda: deque(maxlen=_MOST_POINTS))
        self.latest: dict[str, Estimate | Score] = {}  # by series
        self.results: dict[tuple[str, int], LabEntry] = {}  # by tag and sampling time
        self.operated: dict[str, Alert] = {}  # by KIND/NAME: the last change that a person made
        self.alert_changes = self.lab_changes = 0  # counts, by which a reader sees that what it has is out of date
        self._status_sent: float | None = None  # by the monotonic clock
        self._device_time: int | None = None  # when it was sent
        self._newest_step = 0

    @property
    def status_age_s(self) -> float | None:
        return None if self._status_sent is None else time.monotonic() - self._status_sent

    @property
    def now(self) -> int:
        """By the device's clock, which is the one that its record goes by. A rehearsal's is that of its readings."""
        if self.replay and self._newest_step:
            return self._newest_step
        if self._device_time is None or (age := self.status_age_s) is None:
            return round(time.time() * SECOND)
        return self._device_time + round(age * SECOND)

    @property
    def is_old_device(self) -> bool:
        """Release 0.1.0 answers no queries, and knows an alert only as KIND/NAME."""
        return self.status is not None and self.status.alarms is None

    def follow(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                with Session(self.site, replay=self.replay) as session:
                    labs = filter(self.site.is_lab, self.site.tags)
                    self.view.subscribe(session, "predictions", "detections", lab_tags=labs)
                    self.link_error = f"The link to {self.site.broker.url} dropped."
                    self._listen(session, stop)
            except (OutfallError, OSError) as error:
                self.link_error = sentence(str(error))
            stop.wait(_RETRY_S)

    def add(self, series: str, point: Point) -> None:
        points = self.points[series]
        while points and points[-1].time >= point.time:  # the device's clock went back, or a replay began again
            points.pop()
        points.append(point)

    def _listen(self, session: Session, stop: Event) -> None:
        while session.connected and not stop.is_set():
            if delivery := session.receive(_POLL_S):
                with self.lock:
                    for name, message in self.view.take(delivery):
                        with suppress(ValueError, OverflowError):  # after an unreadable time, values show as old
                            self._take(name, message)

    def _take(self, name: str, message: Message) -> None:
        match message:
            case Alert():
                self.alert_changes += 1
                if message.by:
                    self.operated[message.key] = message
            case LabEntry():
                self.lab_changes += 1
                self.results[name, parse_time(message.sampled)] = message
                if message.withdrawn:
                    del self.results[name, parse_time(message.sampled)]
                elif len(self.results) > _MOST_RESULTS:
                    del self.results[next(iter(self.results))]
            case Estimate():
                self._take_step(f"predictions/{name}", message, message.value, message.low, message.high)
            case Score():
                self._take_step(f"detections/{name}", message, message.score)
            case Status(state="online"):
                self._take_status(message)

    def _take_step(self, series: str, message: Estimate | Score, *values: float | None) -> None:
        self._newest_step = parse_time(message.time)
        self.latest[series] = message
        self.add(series, Point(self._newest_step, *values))

    def _take_status(self, status: Status) -> None:
        age = self.view.age_s
        self.status, self._status_sent, self._device_time = status, None, None
        self._device_time = parse_time(status.time or "")
        self._status_sent = None if age is None else time.monotonic() - age
        self._newest_step = max(self._newest_step, parse_time(status.last_step) if status.last_step else 0)
        sent = self.now if self.replay else self._device_time
        for tag, reading in status.tags.items():
            if tag in self.site.tags and not self.site.is_lab(tag):
                is_usable = reading.state == "ok" and reading.age_s is not None
                read = sent - round((reading.age_s or 0) * SECOND)
                self._take_reading(f"tags/{tag}", Point(read, reading.value) if is_usable else Point(sent, None))

    def _take_reading(self, series: str, point: Point) -> None:
        """Every status repeats a silent sensor's last reading, which is one point however often it is told."""
        last = self.points[series][-1] if self.points[series] else None
        if not (last and last.value == point.value and (last.value is None or abs(point.time - last.time) < SECOND)):
            self.add(series, point)
