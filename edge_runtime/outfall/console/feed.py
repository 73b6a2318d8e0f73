"""Following a site for the page: its view, and the trends since the console started."""

import time
from collections import defaultdict, deque
from contextlib import suppress
from threading import Event, Lock

from msgspec import Struct

from outfall.client.session import Session
from outfall.client.view import SiteView
from outfall.errors import OutfallError
from outfall.protocol.messages import Estimate, LabEntry, Message, Score, Status
from outfall.site import Site
from outfall.times import parse_time

_POINTS = 4320  # of each trend: three days at a 1-minute step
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
        self.view = SiteView(site, replay=replay)
        self.link_error = f"Connecting to {site.broker.url}."  # shown while the view has no link
        self.predictions: dict[str, Trend] = {}
        self.detections: dict[str, Trend] = {}
        self.measured: defaultdict[str, dict[int, float | None]] = defaultdict(dict)  # by tag, then time
        plotted = {one.target for one in site.predictions.values()} | {one.of for one in site.limits.values()}
        self._lab_tags = set(filter(site.is_lab, plotted))
        self._probes = (plotted & site.tags.keys()) - self._lab_tags

    def follow(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                with Session(self.site, replay=self.replay) as session:
                    self.view.subscribe(session, "predictions", "detections", lab_tags=self._lab_tags)
                    self.link_error = f"The link to {self.site.broker.url} dropped."
                    self._listen(session, stop)
            except (OutfallError, OSError) as error:
                self.link_error = f"{str(error)[:1].upper()}{str(error)[1:]}."
            stop.wait(_RETRY_S)

    def _listen(self, session: Session, stop: Event) -> None:
        while session.connected and not stop.is_set():
            if delivery := session.receive(_POLL_S):
                with self.lock, suppress(ValueError, OverflowError):  # after an unreadable time, the trend shows as old
                    for name, message in self.view.take(delivery):
                        self._plot(name, message)

    def _plot(self, name: str, message: Message) -> None:
        match message:
            case LabEntry():
                self._measure(name, parse_time(message.sampled), message.value)
            case Estimate():
                point = parse_time(message.about), message.value, message.low, message.high
                _extend(self.predictions, name, point, message)
            case Score():
                _extend(self.detections, name, (parse_time(message.time), message.score), message)
            case Status(last_step=str(step), tags=tags):
                for probe in self._probes & tags.keys():
                    self._measure(probe, parse_time(step), tags[probe].value if tags[probe].state == "ok" else None)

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
