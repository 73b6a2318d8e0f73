"""Running the engine's input stage over a history."""

from collections.abc import Iterator

import numpy as np

from outfall.engine.blocks import Floats, Ints, Revealed, Signals
from outfall.engine.pipeline import BLOCK_STEPS
from outfall.engine.prediction.inputs import Inputs
from outfall.engine.prediction.spec import InputsSpec
from outfall.site import Site


def blocks_of(signals: Signals, start: int, stop: int) -> Iterator[tuple[slice, Signals]]:
    """Lab results from before `start` come with its row, as they do in a warm-up."""
    for first in range(start, stop, BLOCK_STEPS):
        rows = slice(first, min(first + BLOCK_STEPS, stop))
        since = 0 if first == start else first
        labs = [Revealed(max(lab.row - first, 0), lab.result) for lab in signals.labs if since <= lab.row < rows.stop]
        arrays = signals.times[rows], signals.values[rows], signals.measured[rows], signals.faults[rows]
        yield rows, Signals(signals.first + first, *arrays, signals.wet[rows], labs)


def gather(site: Site, name: str, spec: InputsSpec, signals: Signals, rows: Ints) -> Floats:
    """The graph's table at some rows, which are in order."""
    inputs, parts = Inputs(site, name, spec), []
    state = inputs.fresh_state()
    for span, part in blocks_of(signals, 0, int(rows[-1]) + 1):
        wanted = rows[slice(*np.searchsorted(rows, [span.start, span.stop]))]
        parts.append(inputs.advance(state, part).cells[wanted - span.start])
    return np.concatenate(parts)
