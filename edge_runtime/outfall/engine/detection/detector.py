"""The detector stage: the scores, when they amount to an event, and what its alert says."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from outfall.engine.blocks import Bools, Condition, Fault, Floats, Gauge, Level, Signals
from outfall.engine.detection.features import CYCLE_DAYS, Features
from outfall.engine.detection.spec import TO_BASELINE, DetectorSpec
from outfall.engine.graphs import Graph
from outfall.site import Site
from outfall.times import format_time

_CHUNK_STEPS = 256  # bounds the network's working memory
_FROZEN_STEPS = 5  # chosen: equal readings in a row. With fewer, a coarse probe could seldom raise an event
_LEAST_SHARE = 0.15  # of the leading sensor's, for another to be named. Chosen: with less, noise is named too
_LEAST_SIMILARITY = 0.9  # cosine; an event that moves one more sensor as far, beside two, has 0.82 and is not alike
_SENSORS_IN_MESSAGE = 4  # more would not be read


class DetectorState(Struct):
    features: Features | None
    measured: Floats  # the readings of the last few steps


class EventScores(Struct, frozen=True):
    """A row for each step; NaN where no sensor can be judged."""

    score: Floats
    confirmed: Floats  # where the score passes the HRL: the part of it from probes that are seen to be working
    lasting: Floats  # the second score, which keeps an event up
    shares: Floats  # of the score, by sensor
    changes: Floats  # from each sensor's baseline
    sizes: Floats  # the same, in units of its usual variation

    def hysteresis(self, hrl: float, release: float) -> tuple[Bools, Bools]:
        """The rows that raise an event, and those that end one. Any other row, even a blind one, leaves it as it is."""
        return self.confirmed > hrl, (self.lasting <= release) & (self.score <= hrl)

    def signature(self, row: int) -> Floats:
        """A unit vector of how the sensors moved, with 0 for those that did not."""
        shares = self.shares[row]
        moves = np.nan_to_num(np.arcsinh(self.sizes[row])) * (shares >= _LEAST_SHARE * shares.max())
        unit: Floats = moves / (np.linalg.norm(moves) or 1)
        return unit


class EventDetector:
    def __init__(self, site: Site, name: str, spec: DetectorSpec, graphs: Mapping[str, Graph]) -> None:
        self._site, self._name, self._spec, self._graph = site, name, spec, graphs[spec.graph]
        self._tags = tags = site.detectors[name].inputs
        self._columns = np.array(site.columns(tags))
        self._silent_when_steady = np.array([site.tags[tag].on_change or site.tags[tag].is_lab for tag in tags])
        self.state, self.memory = DetectorState(None, np.full((_FROZEN_STEPS - 1, len(tags)), np.nan)), 1
        if features := spec.features:
            day = 0 if features.daily_cycle is None else len(features.daily_cycle)
            self.state.features, self.memory = Features.cold(features), max(features.scale.steps, CYCLE_DAYS * day)

    def advance(self, signals: Signals) -> tuple[Floats, list[Condition]]:
        scores = self.score(signals)
        raises, ends = scores.hysteresis(self._spec.hrl, self._spec.release)
        if np.count_nonzero(ends) == len(ends):
            return scores.score, []
        level = np.where(signals.wet, Level.WARNING, Level.ALARM)
        keep = np.where(np.isnan(scores.score), Level.ALARM, level * ~ends)
        paused = (signals.faults[:, self._columns] == Fault.MAINTENANCE).all(axis=1)
        describe = partial(self._describe, signals, scores)
        # A score is worth telling again when it has doubled or halved; one under the HRL describes no event.
        above = np.where(scores.score > self._spec.hrl, scores.score, np.nan)
        gauge = Gauge(above, np.log2(np.maximum(above, 1e-9)), "as a score")
        return scores.score, [Condition("event", self._name, level * raises, keep, describe, paused, gauge=gauge)]

    def score(self, signals: Signals) -> EventScores:
        values, measured = signals.values.take(self._columns, 1), signals.measured.take(self._columns, 1)
        if len(values) <= _CHUNK_STEPS and not np.count_nonzero(signals.faults):
            return self._score(signals.first, values, measured)
        parts = [self._score(signals.first + a, values[a:b], measured[a:b]) for a, b in self._chunks(signals)]
        return EventScores(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))

    def _chunks(self, signals: Signals) -> Iterator[tuple[int, int]]:
        """Rows to score in one go. A sensor that sticks or goes into maintenance starts one, and loses its baseline."""
        restarts: dict[int, list[int]] = {}
        if spec := self._spec.features:
            faults = signals.faults[:, self._columns]
            away = faults == Fault.STUCK
            serviced = faults == Fault.MAINTENANCE if signals.serviced is None else signals.serviced[:, self._columns]
            away[:, spec.restarts] |= serviced[:, spec.restarts]
            away[1:] &= ~away[:-1]
            for row, sensor in np.argwhere(away).tolist():
                restarts.setdefault(row, []).append(sensor)
        for start, stop in pairwise(sorted({*range(0, len(signals), _CHUNK_STEPS), *restarts, len(signals)})):
            if start in restarts and self.state.features:
                self.state.features.forget(restarts[start])
            yield start, stop

    def _score(self, first: int, values: Floats, measured: Floats) -> EventScores:
        spec, features = self._spec.features, self.state.features
        if spec is None or features is None:
            return self._score_classic(values)
        residuals = features.residuals(spec, first, features.without_cycle(first, values))
        sizes = (residuals / features.scales(spec, first, residuals)).astype(np.float32)
        scores, shares = self._graph.run({"features": sizes.reshape(len(values), -1)})
        readings = np.concatenate([self.state.measured, measured])
        self.state.measured = readings[len(values) :]
        score = confirmed = scores[:, 0]
        if np.count_nonzero(score > self._spec.hrl):
            confirmed = (shares * self._is_working(readings)).sum(axis=1)
        return EventScores(score, confirmed, scores[:, 1], shares, residuals[..., TO_BASELINE], sizes[..., TO_BASELINE])

    def _score_classic(self, values: Floats) -> EventScores:
        means, spreads = np.transpose(self._spec.usual)
        changes = values - means
        score = self._graph.run({"values": values.astype(np.float32)})[0][:, 0]
        return EventScores(score, score, score, np.nan_to_num(changes / spreads) ** 2, changes, changes / spreads)

    def _is_working(self, readings: Floats) -> Bools:
        """A probe that is silent or frozen may be failing, and it is too soon for the sensor checks to know."""
        now = readings[_FROZEN_STEPS - 1 :]
        frozen = np.logical_and.reduce([readings[ago : ago + len(now)] == now for ago in range(_FROZEN_STEPS - 1)])
        working: Bools = self._silent_when_steady | ~(np.isnan(now) | frozen)
        return working

    def _describe(self, signals: Signals, scores: EventScores, row: int) -> tuple[str, dict[str, Any]]:
        """Which sensors moved, which way and how far, and the known event that this one is most like."""
        values, moves, wet = signals.values[row, self._columns], scores.signature(row), bool(signals.wet[row])
        moved = [
            {
                "tag": self._tags[sensor],
                "direction": "up" if moves[sensor] > 0 else "down",
                "value": _rounded(values[sensor], 7),
                "baseline": _rounded(values[sensor] - scores.changes[row, sensor], 7),
                "change": _rounded(scores.changes[row, sensor], 3),
                "unit": self._site.tags[self._tags[sensor]].unit,
                "times_usual": _rounded(abs(scores.sizes[row, sensor]), 2),
            }
            for sensor in np.argsort(-scores.shares[row], kind="stable")
            if moves[sensor]
        ]
        alike = [event for event in self._spec.known if moves @ event.signature >= _LEAST_SIMILARITY]
        known = max(alike, key=lambda event: float(moves @ event.signature), default=None)
        evidence = {
            "score": _rounded(scores.score[row], 4),
            "hrl": _rounded(self._spec.hrl, 4),
            "sensors": moved,
            "missing": [tag for tag, size in zip(self._tags, scores.sizes[row], strict=True) if np.isnan(size)],
            "resembles": known and {"name": known.name or None, "time": format_time(known.start)},
            "wet_weather": wet,
        }
        message = f"Water quality event{' in wet weather' * wet}: {_in_words(self._site, moved)}"
        if known:
            message += f". It resembles {known.name or 'the event'} of {format_time(known.start)}"
        return message, evidence


def _in_words(site: Site, moved: list[dict[str, Any]]) -> str:
    phrases = [
        f"{site.title(one['tag'])} {one['direction']} by {abs(one['change']):g} {one['unit']}".rstrip()
        + f" (now {one['value']:.4g})"
        for one in moved[:_SENSORS_IN_MESSAGE]
    ]
    more = f" and {len(moved) - len(phrases)} more" if len(moved) > len(phrases) else ""
    return ", ".join(phrases) + more or "the sensors changed faster than usual"


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
