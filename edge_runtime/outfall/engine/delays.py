"""Counting rows and time across blocks, for on-delays, off-delays and ages."""

import numpy as np

from outfall.engine.blocks import Bools, Floats, Ints

LONG_AGO = 2**44  # a streak that no delay outlasts, in rows or in milliseconds


def streak(flags: Bools, before: Ints | int, each: Ints | int = 1) -> Ints:
    """For each row, how long `flags` has held without a break: in rows, or in time if `each` is a row's length.

    `before` is the last row of the previous answer.
    """
    if len(flags) == 1:
        return flags * (before + each)
    passed = np.broadcast_to(each, len(flags)).cumsum().reshape(-1, *[1] * (flags.ndim - 1))
    lengths: Ints = passed - np.maximum.accumulate(np.where(flags, -before, passed))
    return lengths


def tally(flags: Bools, pauses: Ints, longest_pause: int, before: Ints | int, each: Ints) -> Ints:
    """Like `streak`, but a shorter pause than the longest only stops the count. `pauses` is the streak of `~flags`."""
    counted = (flags.T * each).T.cumsum(axis=0)
    lengths: Ints = counted - np.maximum.accumulate(np.where(~flags & (pauses >= longest_pause), counted, -before))
    return lengths


def hold(values: Floats | Ints, age: Ints, before: Floats | Ints) -> Floats:
    """Each cell as it was `age` rows earlier in its column, or `before` if that is before the block."""
    source = np.arange(len(values))[:, None] - age
    return np.where(source < 0, before, values[np.maximum(source, 0), np.arange(values.shape[1])])


def changes(*series: Floats | Ints | Bools) -> list[int]:
    """The first row, and every row that differs from the one before it in any of the series."""
    rows = len(series[0])
    if rows == 1:
        return [0]
    differs = np.logical_or.reduce([(one[1:] != one[:-1]).reshape(rows - 1, -1).any(axis=1) for one in series])
    return [0, *(np.flatnonzero(differs) + 1).tolist()]


def runs(flags: Bools) -> Ints:
    """The start and the stop of each run, a row each."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
