"""Choosing the points of a long trace that a chart can show. No peak is lost."""

import numpy as np

from outfall.engine.blocks import Floats, Ints

COLUMNS = 600  # about one for each pair of pixels
_ROWS = 100


def column_starts(x: Floats) -> Ints:
    """Where each column of the chart begins in sorted `x`."""
    if len(x) <= 2 * COLUMNS:
        return np.arange(len(x))
    return np.flatnonzero(np.diff(_cells(x, COLUMNS), prepend=-1))


def thin_line(x: Floats, y: Floats) -> Ints:
    """The lowest and highest point of each column. A column with no number keeps one NaN, and so its gap."""
    starts = column_starts(x)
    counts = np.diff(starts, append=len(x))
    chosen = []
    for extreme in np.fmin, np.fmax:
        extremes = np.repeat(extreme.reduceat(y, starts), counts)
        hits = np.flatnonzero((y == extremes) | np.isnan(extremes))
        chosen.append(hits[np.searchsorted(hits, starts)])
    return np.union1d(*chosen)


def thin_dots(x: Floats, y: Floats) -> Ints:
    """One dot for each cell of a grid about as fine as the dots, and the two extremes."""
    known = np.flatnonzero(~np.isnan(y))
    if len(known) <= 2 * COLUMNS:
        return known
    x, y = x[known], y[known]
    chosen = np.full((COLUMNS // 2 + 1, _ROWS + 1), y.argmax())
    chosen[_cells(x, COLUMNS // 2), _cells(y, _ROWS)] = np.arange(len(y))
    return known[np.union1d(chosen, [y.argmin(), y.argmax()])]


def _cells(values: Floats, count: int) -> Ints:
    cells: Ints = ((values - values.min()) * (count / (np.ptp(values) or 1))).astype(int)
    return cells
