"""Each tag as seen, silent or rejected, and why."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from statistics import median

from msgspec import Struct, field

from outfall.doctor import CheckResult, Verdict
from outfall.engine.grid import FAR_FUTURE
from outfall.engine.model import TagProfile
from outfall.errors import suggest
from outfall.payloads import Router
from outfall.payloads.discovery import Survey
from outfall.payloads.router import UNKNOWN_AGE
from outfall.site import Site, Tag
from outfall.times import roughly

Remark = tuple[Verdict, str]

_KEPT = 1000  # of a tag's latest values


class Received(Struct):
    good: int = 0
    bad: int = 0
    values: deque[float] = field(default_factory=lambda: deque(maxlen=_KEPT))
    age: int | None = None  # of the freshest reading that had a time, on arrival; negative if from the future
    retained_only: bool = True
    topics: set[str] = set()


class TagListener:
    """Decodes messages as the service would, and keeps what each tag received."""

    def __init__(self, site: Site) -> None:
        self.router = Router(site)
        self.survey = Survey(site.zone)
        self.received = {name: Received() for name in site.tags}
        self.refusals: dict[str, str] = {}  # by tag: why a whole message on its topic was refused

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


class TagReport:
    def __init__(self, site: Site, listener: TagListener, profiles: Mapping[str, TagProfile], duration: int) -> None:
        self._site, self._listener, self._profiles, self._duration = site, listener, profiles, duration
        router = listener.router
        self._faults = listener.refusals | router.faults
        fields: dict[str, list[str]] = {}
        for found in listener.survey.fields():
            fields.setdefault(found.topic, []).append(found.field or "")
        self._offered = {name: names for topic, names in fields.items() for name in router.routes.tags_on(topic)}
        self._needed = {*site.modelled_tags(), *(limit.of for limit in site.limits.values())}

    def results(self) -> Iterator[CheckResult]:
        for name, tag in self._site.tags.items():
            received = self._listener.received[name]
            if tag.topic is None:
                verdict, text = self._unrouted(name, tag)
            elif received.good:
                verdict, text = self._seen(name, tag, received)
            elif received.bad or name in self._faults:
                verdict, text = "FAIL", f"rejected: {self._faults.get(name, 'it sends null, NaN or a `missing` code')}"
            else:
                verdict, text = self._silent(name, tag)
            yield CheckResult(verdict, f"tag {name}", text)

    def _unrouted(self, name: str, tag: Tag) -> Remark:
        if tag.formula:
            return "ok", f"computed as {tag.formula}"
        if tag.is_lab:
            return "ok", "no topic; its results are entered with `outfall lab`"
        if name in self._needed:
            return "FAIL", "no topic, though a model or a limit needs it; set its topic"
        return "warn", "no topic, so it will have no readings"

    def _silent(self, name: str, tag: Tag) -> Remark:
        offered = self._offered.get(name)
        if offered and tag.field not in offered and tag.format not in self._site.formats:
            hint = suggest(tag.field or "", filter(None, offered))
            return "warn" if tag.is_lab else "FAIL", f"silent: its topic's messages had no field {tag.field!r}; {hint}"
        if tag.is_lab:
            return "note", "silent, as a lab mostly is"
        usual = self._profiles[name].interval if name in self._profiles else self._site.step
        if tag.is_sparkplug and not tag.rebirth:
            hint = "a Sparkplug node speaks only on change; restart it, or set rebirth = true"
        elif tag.on_change or usual > self._duration:
            hint = "check the topic, or --listen for longer"
        else:
            hint = "check the topic, and that this login may read it"
        return "FAIL", f"silent: nothing on {tag.topic} in {roughly(self._duration)}; {hint}"

    def _seen(self, name: str, tag: Tag, received: Received) -> Remark:
        remarks = [*self._about_values(name, tag, median(received.values)), *self._about_times(name, tag, received)]
        if received.bad:
            remarks.append(("warn", f"{received.bad} more had no usable value"))
        if self._faults.get(name, UNKNOWN_AGE) != UNKNOWN_AGE:  # live messages have made up for that one
            remarks.append(("warn", self._faults[name]))
        if len(received.topics) > 1:
            remarks.append(("warn", f"it mixes {len(received.topics)} topics, such as {min(received.topics)!r}"))
        verdicts = {verdict for verdict, _ in remarks}
        seen = f"seen {received.good}×, last {received.values[-1]:g} {tag.unit}".rstrip()
        text = "; ".join([seen, *(remark for _, remark in remarks)])
        return "FAIL" if "FAIL" in verdicts else "warn" if verdicts else "ok", text

    def _about_values(self, name: str, tag: Tag, value: float) -> Iterator[Remark]:
        low, high = tag.bounds
        profile = self._profiles.get(name)
        hint = "is it in mA? Set scale" if 4 <= value <= 20 and not tag.scale else "check its unit and scale"
        if not low <= value <= high:
            yield "FAIL", f"outside its sensor_range of {low:g} to {high:g}; {hint}"
        elif profile and (verdict := _distance(value, profile)):
            yield verdict, f"far from the {profile.low:.4g} to {profile.high:.4g} seen in training; {hint}"

    def _about_times(self, name: str, tag: Tag, received: Received) -> Iterator[Remark]:
        age, stale_after = received.age or 0, tag.stale_after or self._site.oldest_current
        hint = "check the gateway's clock, and timezone"
        if age < -FAR_FUTURE:
            yield "warn", f"stamped {roughly(-age)} ahead, so the time of arrival is used; {hint}"
        elif age > stale_after and not (tag.is_lab or tag.on_change):
            cause = "only a retained message came" if received.retained_only else hint
            yield "FAIL", f"stamped {roughly(age)} ago, which is stale; {cause}"
        elif received.retained_only and not (tag.is_lab or tag.on_change):
            yield "warn", "only a retained message came"


def _distance(value: float, profile: TagProfile) -> Verdict | None:
    """A wrong unit is a factor, so a value can be far below the range and yet close to it."""
    margin = max(profile.high - profile.low, abs(profile.median) / 10)
    if not profile.low - margin <= value <= profile.high + margin:
        return "FAIL" if margin else "warn"  # a tag that was nearly always 0, such as rain, has no scale
    if profile.low > 0 and value < profile.low / 3:
        return "FAIL"
    return "warn" if 0 < value < profile.median / 100 else None
