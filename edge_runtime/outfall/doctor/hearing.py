"""Listening to a site's topics as the service would, and keeping what each tag received."""

import math
import time
from collections import deque

from msgspec import Struct, field

from outfall.client.session import Session
from outfall.doctor.findings import Finding
from outfall.errors import OutfallError
from outfall.payloads import Router
from outfall.payloads.discovery import Survey
from outfall.site import Site
from outfall.times import SECOND

_KEPT = 1000  # of a tag's latest values


class Received(Struct):
    good: int = 0
    bad: int = 0
    values: deque[float] = field(default_factory=lambda: deque(maxlen=_KEPT))
    age: int | None = None  # of the freshest reading that had a time, on arrival; negative if from the future
    retained_only: bool = True
    topics: set[str] = set()


class Hearing:
    def __init__(self, site: Site, router: Router) -> None:
        self.router = router
        self.survey = Survey(site.zone)
        self.received = {name: Received() for name in site.tags}
        self.refusals: dict[str, str] = {}  # by tag: why a whole message on its topic was refused

    def listen(self, session: Session, duration: int) -> list[Finding]:
        """Returns what went wrong with the link itself."""
        troubles: list[str] = []
        for topic_filter in self.router.filters:
            try:
                session.subscribe(topic_filter)
            except OutfallError as error:
                troubles.append(str(error))
        deadline = time.monotonic() + duration / SECOND
        while (left := deadline - time.monotonic()) > 0:
            if not session.connected:
                troubles.append("the connection dropped while listening")
            try:
                for topic, payload in self.router.outgoing():
                    session.publish(topic, payload)
            except OutfallError as error:
                troubles.append(str(error))
            for message in session.listen(min(left, 1)):
                self.hear(message.topic, bytes(message.payload), message.retain, round(time.time() * SECOND))
        return [Finding("FAIL", "broker", text) for text in dict.fromkeys(troubles)]

    def hear(self, topic: str, payload: bytes, retained: bool, now: int) -> None:
        self.survey.hear(topic, payload)
        rejected = self.router.rejected
        readings = self.router.decode(topic, payload, retained)
        if self.router.rejected > rejected and not readings:
            latest = next(reversed(self.router.rejections.values()))
            self.refusals.update(dict.fromkeys(self.router.routes.tags_on(topic), latest.last))
        for reading in readings:
            received = self.received[reading.tag]
            if math.isnan(reading.value):
                received.bad += 1
            elif not reading.historical:
                received.good += 1
                received.values.append(reading.value)
                received.retained_only &= retained
                received.topics.add(topic.replace("BIRTH/", "DATA/"))
                if reading.time is not None:
                    age = now - reading.time
                    received.age = age if received.age is None else min(received.age, age)
