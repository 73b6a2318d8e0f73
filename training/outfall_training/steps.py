"""A history as the engine takes it."""

from collections.abc import Iterable, Mapping

import numpy as np

from outfall.engine.blocks import Block, Mark, Revealed, Signals
from outfall.engine.grid import step_of
from outfall.engine.pipeline import BLOCK_STEPS
from outfall.engine.profile import TagProfile
from outfall.engine.sensors import Sensors
from outfall.errors import OutfallError
from outfall.readings import LabResult
from outfall.site import Site
from outfall.times import format_time
from outfall_training.history import History

MAX_CELLS = 600_000_000  # steps × tags: two years of 500 tags at a 1-minute step fit
MAX_STEPS = 50_000_000


def lab_results(site: Site, history: History) -> list[LabResult]:
    """In the order in which they came back from the lab."""
    results = []
    for name, tag in site.tags.items():
        if tag.lab_delay is not None:
            series = history.readings[name]
            good = np.isfinite(series.values)
            for stamped, value in zip(series.times[good].tolist(), series.values[good].tolist(), strict=True):
                sampled = site.sampling_time(name, stamped)
                results.append(LabResult(name, sampled, value, sampled + tag.lab_delay))
    return sorted(results, key=lambda result: result.known)


def to_block(site: Site, history: History) -> Block:
    """Every step from the first reading to the last. Lab results that come back after that are left out."""
    first, last = extent(site, history)
    block = Block.empty(first, last - first + 1, len(site.tags))
    for column, (name, tag) in enumerate(site.tags.items()):
        series = history.readings[name]
        if tag.is_lab or not len(series.times):
            continue
        rows, (low, high) = step_of(series.times, site.step) - first, tag.bounds
        good = (series.values >= low) & (series.values <= high)
        counts = np.bincount(rows[good], minlength=len(block))
        with np.errstate(invalid="ignore"):
            block.values[:, column] = np.bincount(rows[good], series.values[good], len(block)) / counts
        ends_step = np.diff(rows, append=len(block)) > 0
        refused = ends_step & ~good
        block.marks[rows[refused], column] = np.where(np.isnan(series.values[refused]), Mark.BAD, Mark.OUT_OF_RANGE)
        if tag.on_change:  # its last word holds in the silence that follows, not the step's mean
            carried = (np.diff(rows, append=len(block)) > 1) & good & (counts[rows] > 1)
            block.values[rows[carried] + 1, column] = series.values[carried]
            block.marks[rows[carried] + 1, column] = Mark.LATE
    revealed = (Revealed(max(step_of(lab.known, site.step) - first, 0), lab) for lab in lab_results(site, history))
    block.labs.extend(lab for lab in revealed if lab.row < len(block))
    return block


def check_sensors(site: Site, block: Block, profiles: Mapping[str, TagProfile]) -> Signals:
    sensors = Sensors(site, profiles)
    return join_signals(block, (sensors.advance(part)[0] for part in block.split(BLOCK_STEPS)))


def join_signals(block: Block, parts: Iterable[Signals]) -> Signals:
    """The signals of a block's consecutive parts, as one."""
    steps = len(block)
    times, wet = np.empty(steps, np.int64), np.empty(steps, bool)
    values, measured, faults = np.empty_like(block.values), np.empty_like(block.values), np.empty_like(block.marks)
    for part in parts:
        rows = slice(part.first - block.first, part.first - block.first + len(part))
        times[rows], values[rows], measured[rows] = part.times, part.values, part.measured
        faults[rows], wet[rows] = part.faults, part.wet
    return Signals(block.first, times, values, measured, faults, wet, block.labs)


def rows_before(since: int | None, site: Site, first: int, last: int) -> int:
    """How many of the steps from `first` to `last` come before a command's --from."""
    start = first if since is None else max(step_of(since, site.step), first)
    if start > last:
        raise OutfallError(f"the history ends at {format_time(last * site.step)}; choose an earlier --from")
    return start - first


def extent(site: Site, history: History) -> tuple[int, int]:
    """The first step and the last."""
    ends = [int(series.times[end]) for series in history.readings.values() if len(series.times) for end in (0, -1)]
    if not ends:
        raise OutfallError("the history holds no readings of the site's tags in the period asked for")
    first, last = step_of(min(ends), site.step), step_of(max(ends), site.step)
    if last - first > min(MAX_STEPS, MAX_CELLS // len(site.tags)):
        raise OutfallError(
            f"the history runs from {format_time(min(ends))} to {format_time(max(ends))}, which is {last - first:,} "
            f"steps of {site.step} for {len(site.tags)} tags, too many to hold; use a longer step or a shorter history"
        )
    return first, last
