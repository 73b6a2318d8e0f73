"""Publishing all that is only of use while it is fresh. Alerts go through the outbox."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from math import isfinite, nan
from typing import TYPE_CHECKING

import msgspec

from outfall.engine.blocks import Estimates
from outfall.engine.model import Model
from outfall.engine.stage import Outputs
from outfall.protocol.messages import Alert, Estimate, LabEntry, Learning, PermitFigure, Score, Status
from outfall.protocol.requests import Reply
from outfall.protocol.topics import Topics
from outfall.readings import LabResult
from outfall.service.link import Link
from outfall.site import Site
from outfall.times import SECOND, format_time

if TYPE_CHECKING:
    from outfall.service.home_assistant import HomeAssistant
    from outfall.service.plain import PlainTopics

_encode = msgspec.json.Encoder().encode  # writes NaN as null


class Publisher:
    def __init__(self, site: Site, topics: Topics, link: Link) -> None:
        self._site, self._topics, self._link = site, topics, link
        self._score_every = 1 if topics.replay else site.steps_in(SECOND)  # scores are for trends only
        self._screens = list(_screens(site, topics, link))
        self._prediction_topics = {name: topics.of("predictions", name) for name in site.predictions}
        self._limits = {
            name: [key for key, limit in site.limits.items() if limit.of == name] for name in site.predictions
        }

    def connected(self) -> None:
        for screen in self._screens:
            screen.connected()

    def steps(self, outputs: Outputs, model: Model, learning: Mapping[str, Learning]) -> None:
        for row, time in enumerate(outputs.signals.times.tolist()):
            stamp = format_time(time)
            for name in self._site.predictions:
                estimate = self._estimate(name, outputs, row, time, stamp, model)
                if learning and (progress := learning.get(f"predictions.{name}")):
                    estimate.reason = f"there is no model yet, so it is learning: {progress}"
                self._link.publish(self._prediction_topics[name], _encode(estimate))
                for screen in self._screens:
                    screen.estimate(name, estimate)
            if model.id and (outputs.signals.first + row) % self._score_every == 0:
                for name, scores in outputs.scores.items():
                    score = Score(stamp, _known(scores[row]), model.detectors[name].hrl, model.id)
                    self._link.publish(self._topics.of("detections", name), _encode(score))
                    for screen in self._screens:
                        screen.score(name, score)

    def permits(self, figures: Iterable[PermitFigure]) -> None:
        """Only the running figure is retained. It carries the last final one, for whoever was away."""
        for figure in figures:
            self._link.publish(self._topics.of("permits", figure.limit), _encode(figure), retain=not figure.final)

    def lab_result(self, result: LabResult, *, is_newest: bool) -> None:
        times, unit = map(format_time, (result.known, result.sampled)), self._site.tags[result.tag].unit
        entry = LabEntry(
            next(times), next(times), result.value, unit, result.censored, result.withdrawn or msgspec.UNSET
        )
        self._link.publish(self._topics.of("labs", result.tag), _encode(entry), retain=is_newest)

    def retain_instead(self, tag: str, result: LabResult | None) -> None:
        """In place of a result that has been withdrawn."""
        if result:
            self.lab_result(result, is_newest=True)
        else:
            self._link.publish(self._topics.of("labs", tag), b"", retain=True)

    def reply(self, reply: Reply) -> None:
        payload = _encode(reply)
        if reply.data and len(payload) > self._link.largest_payload:  # the broker would end the link
            payload = _encode(Reply(reply.id, False, "the answer is over the broker's packet limit; raise that limit"))
        self._link.publish(self._topics.of("replies", reply.id), payload)

    def status(self, status: Status, alerts: Collection[Alert]) -> None:
        for screen in self._screens:
            screen.status(status, alerts)
        if len(payload := _encode(status)) > self._link.largest_payload:
            status = msgspec.structs.replace(status, tags={}, rejections={}, permits=[], problems=status.problems[:1])
            while len(payload := _encode(status)) > self._link.largest_payload and status.alarms:
                status.alarms, status.more_alarms = status.alarms[:-1], status.more_alarms + 1
        self._link.publish(self._topics.of("status"), payload, qos=1, retain=True)

    def alert(self, alert: Alert) -> None:
        for screen in self._screens:
            screen.alert(alert)

    def _estimate(self, name: str, outputs: Outputs, row: int, time: int, stamp: str, model: Model) -> Estimate:
        prediction = self._site.predictions[name]
        about = format_time(time + prediction.horizon) if prediction.horizon else stamp
        estimate = Estimate(stamp, about, None, None, None, self._site.tags[prediction.target].unit, None)
        found: Estimates | None = outputs.estimates.get(name)
        if found is None:
            estimate.reason = "the model does not fit the site file" if model.id else "there is no model"
            return estimate
        estimate.model, estimate.value = model.id, _known(found.value[row])
        if estimate.value is not None:
            estimate.low, estimate.high = _known(found.low[row]), _known(found.high[row])
            estimate.degraded = bool(found.degraded[row])
            chances = (
                (key, outputs.chances[key][row] if key in outputs.chances else nan) for key in self._limits[name]
            )
            estimate.chances = {key: round(float(chance), 4) for key, chance in chances if isfinite(chance)}
        if estimate.value is None or estimate.degraded:
            estimate.reason = found.reason(row)
        return estimate


def _screens(site: Site, topics: Topics, link: Link) -> "Iterator[PlainTopics | HomeAssistant]":
    """The plant's other screens, which get the same in forms of their own."""
    if site.broker.plain_topics:
        from outfall.service.plain import PlainTopics

        yield PlainTopics(topics, link)
    if site.broker.home_assistant and not topics.replay:
        from outfall.service.home_assistant import HomeAssistant

        yield HomeAssistant(site, topics, link)


def _known(value: float) -> float | None:
    return float(value) if isfinite(value) else None
