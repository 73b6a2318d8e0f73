"""From signals to the network's scores."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from outfall.engine.blocks import Bools, Fault, Floats, Signals
from outfall.engine.detection.features import Features
from outfall.engine.detection.spec import TO_BASELINE, DetectorSpec
from outfall.engine.graphs import Graph
from outfall.site import Site

CHUNK_STEPS = 256  # bounds the network's working memory
_FROZEN_STEPS = 5


class ScorerState(Struct):
    features: Features | None
    measured: Floats  # the readings of the last few steps


class Scored(Struct, frozen=True):
    """A row for each step; NaN where no sensor can be judged."""

    score: Floats
    confirmed: Floats  # where the score passes the HRL: the part of it that may raise an event
    lasting: Floats
    shares: Floats  # of the score, by sensor
    changes: Floats  # from each sensor's baseline
    sizes: Floats  # the same, in units of its usual variation


class Scorer:
    def __init__(self, site: Site, name: str, spec: DetectorSpec, graph: Graph) -> None:
        inputs = site.detectors[name].inputs
        self._spec, self._graph, self._columns = spec, graph, np.array(site.columns(inputs))
        self._silent_when_steady = np.array([site.tags[tag].on_change or site.tags[tag].is_lab for tag in inputs])
        self.state = ScorerState(
            Features.cold(spec.features) if spec.features else None, np.full((_FROZEN_STEPS - 1, len(inputs)), np.nan)
        )

    def score(self, signals: Signals) -> Scored:
        values, measured = signals.values.take(self._columns, 1), signals.measured.take(self._columns, 1)
        if len(values) <= CHUNK_STEPS and not np.count_nonzero(signals.faults):
            return self._score(signals.first, values, measured)
        parts = [self._score(signals.first + a, values[a:b], measured[a:b]) for a, b in self._stretches(signals)]
        return Scored(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))

    def _stretches(self, signals: Signals) -> Iterator[tuple[int, int]]:
        """Rows to score in one go. Before each stretch, the sensors that start afresh in it are forgotten."""
        restarts: dict[int, list[int]] = {}
        if spec := self._spec.features:
            faults = signals.faults[:, self._columns]
            away = faults == Fault.STUCK
            away[:, spec.restarts] |= faults[:, spec.restarts] == Fault.MAINTENANCE
            away[1:] &= ~away[:-1]
            for row, sensor in np.argwhere(away).tolist():
                restarts.setdefault(row, []).append(sensor)
        for start, stop in pairwise(sorted({*range(0, len(signals), CHUNK_STEPS), *restarts, len(signals)})):
            if start in restarts and self.state.features:
                self.state.features.forget(restarts[start])
            yield start, stop

    def _score(self, first: int, values: Floats, measured: Floats) -> Scored:
        spec, features = self._spec.features, self.state.features
        if spec is None or features is None:
            return self._score_raw(values)
        residuals = features.residuals(spec, first, features.without_rhythm(first, values))
        sizes = (residuals / features.scales(spec, first, residuals)).astype(np.float32)
        scores, shares = self._graph.run({"features": sizes.reshape(len(values), -1)})
        readings = np.concatenate([self.state.measured, measured])
        self.state.measured = readings[len(values) :]
        score = confirmed = scores[:, 0]
        if np.count_nonzero(score > self._spec.hrl):
            confirmed = (shares * self._alive(readings)).sum(axis=1)
        return Scored(score, confirmed, scores[:, 1], shares, residuals[..., TO_BASELINE], sizes[..., TO_BASELINE])

    def _score_raw(self, values: Floats) -> Scored:
        means, spreads = np.transpose(self._spec.usual)
        changes = values - means
        score = self._graph.run({"values": values.astype(np.float32)})[0][:, 0]
        return Scored(score, score, score, np.nan_to_num(changes / spreads) ** 2, changes, changes / spreads)

    def _alive(self, readings: Floats) -> Bools:
        """A probe that is silent or frozen may be failing, and it is too soon for the sensor checks to know."""
        now = readings[_FROZEN_STEPS - 1 :]
        frozen = np.logical_and.reduce([readings[ago : ago + len(now)] == now for ago in range(_FROZEN_STEPS - 1)])
        alive: Bools = self._silent_when_steady | ~(np.isnan(now) | frozen)
        return alive
