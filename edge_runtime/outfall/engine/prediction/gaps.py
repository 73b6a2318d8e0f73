"""Standing in for inputs that have failed."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Self

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.delays import LONG_AGO, changes, hold, streak
from outfall.engine.prediction.spec import InputsSpec

_WILD = 10.0  # standard deviations; a reading beyond it says no more about the other inputs


class GapState(Struct):
    last: Floats  # each input's last reading
    missing_for: Ints | None = None  # None: none is missing
    at_failure: Floats | None = None  # for each missing input, a row of every input's last reading before it failed

    @classmethod
    def fresh(cls, inputs: int) -> Self:
        return cls(np.zeros(inputs), np.full(inputs, LONG_AGO))


class Outage(Struct, frozen=True):
    """Rows that lack the same inputs."""

    rows: slice
    lost: Bools
    covariance: Floats  # of the lost inputs, given the others
    doubt: Floats  # for each row and lost input: from 0 while its last reading holds, to 1 when that says nothing


class Loss(Struct, frozen=True):
    """What the missing inputs cost each row."""

    degraded: Bools
    blind: Bools
    variance: Floats  # that the stand-ins add to the error


class Gaps(Struct, frozen=True):
    missing: Bools
    outages: list[Outage]

    def loss(self, reliance: Floats) -> Loss:
        """A row is blind when most inputs are gone, and with them most of what the model relies on."""
        variance, share = np.zeros(len(self.missing)), self.missing.mean(axis=1)
        for outage in self.outages:
            exposure = outage.doubt * reliance[outage.lost]
            variance[outage.rows] = (exposure @ outage.covariance * exposure).sum(axis=1)
        blind = (share == 1) | ((share > 0.5) & (self.missing @ reliance**2 > reliance @ reliance / 2))
        return Loss((share > 0) & ~blind, blind, variance)


def fill_gaps(spec: InputsSpec, state: GapState, values: Floats) -> tuple[Floats, Gaps | None]:
    """A missing input is what the others suggest, plus a fading share of how far it was from that when it failed."""
    missing = np.isnan(values)
    age = streak(missing, 0 if state.missing_for is None else state.missing_for)
    held = np.vstack((state.last, hold(values, age, state.last)))
    at_failure = np.zeros(spec.covariance.shape) if state.at_failure is None else state.at_failure
    filled, outages = values.copy(), []
    for rows, lost in _patterns(missing):
        at_failure[age[rows.start] == 1] = held[rows.start].clip(-_WILD, _WILD)
        covariance, left = spec.covariance, ~lost
        slopes = np.linalg.solve(covariance[left][:, left], covariance[left][:, lost])
        offsets = at_failure.diagonal()[lost] - (at_failure[lost][:, left] * slopes.T).sum(axis=1)
        share = spec.persistence[lost] ** age[rows, lost]
        filled[rows, lost] = values[rows, left].clip(-_WILD, _WILD) @ slopes + share * offsets
        unexplained = covariance[lost][:, lost] - covariance[lost][:, left] @ slopes
        outages.append(Outage(rows, lost, unexplained, np.sqrt(1 - share**2)))
    state.last, state.missing_for, state.at_failure = held[-1].copy(), age[-1].copy(), at_failure
    return filled, Gaps(missing, outages) if outages else None


def _patterns(missing: Bools) -> Iterator[tuple[slice, Bools]]:
    for start, stop in pairwise([*changes(missing), len(missing)]):
        if missing[start].any():
            yield slice(start, stop), missing[start]
