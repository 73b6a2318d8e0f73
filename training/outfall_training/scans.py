"""A history as the plant takes it: blocks of scans, and the steps that come of them.

`to_block` does for whole arrays what the device's grid does for each reading. A property test holds the two equal.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from itertools import filterfalse

import numpy as np
from msgspec.structs import replace

from outfall.engine.blocks import Block, Bools, Floats, Ints, Mark, Revealed, Signals, join_blocks, step_of
from outfall.engine.formulas import evaluate
from outfall.engine.model import Model, TagProfile
from outfall.engine.plant import BLOCK_ROWS, Plant
from outfall.engine.sensors.checks import SensorChecks
from outfall.errors import OutfallError
from outfall.site import Site, Tag
from outfall.times import DAY, format_time
from outfall_training.history import History, Series

MAX_CELLS = 600_000_000  # rows × tags: two years of 500 tags at a 1-minute step fit
MAX_STEPS = 50_000_000
_LONGEST_BLOCK = 200 * DAY  # a limit's window keeps each of a block's days until the next block


def extent(site: Site, history: History) -> range:
    """The numbers of the steps from the first reading to the last."""
    series = (one for name, one in history.readings.items() if not (history.recorded and site.is_lab(name)))
    ends = [int(one.times[end]) for one in series if len(one.times) for end in (0, -1)]
    ends += [end for block in history.recorded for end in (block.start + 1, block.end)]
    if not ends:
        raise OutfallError("the history holds no readings of the site's tags in the period asked for")
    first, last = step_of(min(ends), site.step), step_of(max(ends), site.step)
    if last - first > min(MAX_STEPS, MAX_CELLS // len(site.tags)):
        raise OutfallError(
            f"the history runs from {format_time(min(ends))} to {format_time(max(ends))}, which is {last - first:,} "
            f"steps of {site.step} for {len(site.tags)} tags, too many to hold; use a longer step or a shorter history"
        )
    return range(first, last + 1)


def steps_between(site: Site, steps: range, since: int | None) -> range:
    """Those of the steps that come after a command's --from."""
    if since is not None and step_of(since, site.step) > steps[-1]:
        raise OutfallError(f"the history ends at {format_time(steps[-1] * site.step)}; choose an earlier --from")
    return steps if since is None else range(max(step_of(since, site.step), steps.start), steps.stop)


def scan_of(site: Site, history: History) -> int:
    """The site's own, or a longer one if every reading falls on its end: the scans between would all be empty."""
    common = int(site.step)
    for name, series in history.readings.items():
        if common > site.scan and not site.is_lab(name):
            common = int(np.gcd.reduce(series.times % site.step, initial=common))
    is_too_fine = len(extent(site, history)) * (site.step // site.scan) * len(site.tags) > MAX_CELLS
    return int(site.step) if is_too_fine and common <= site.scan else max(common, site.scan)


def history_blocks(site: Site, history: History, steps: range) -> Iterator[Block]:
    """With hindsight: every reading is in its own scan."""
    scan = scan_of(site, history)
    first, stop = (steps.start - 1) * site.step // scan + 1, (steps.stop - 1) * site.step // scan + 1
    size, results, told = min(BLOCK_ROWS, _LONGEST_BLOCK // scan), history.lab_results(site), 0
    for start in range(first, stop, size):
        block = to_block(site, history, start, min(size, stop - start), scan)
        known = bisect_right(results, block.end, key=lambda result: result.known)
        block.labs.extend(Revealed(max(step_of(one.known, scan) - start, 0), one) for one in results[told:known])
        told = known
        yield block


def recorded_blocks(site: Site, history: History) -> Iterator[Block]:
    """As they reached the device, after any exports from before its record."""
    steps, first = extent(site, history), history.recorded[0]
    own = {lab.result for block in history.recorded for lab in block.labs}
    earlier = replace(
        history, results=[one for one in history.lab_results(site) if one.known <= first.start and one not in own]
    )
    before = range(steps.start, first.start // site.step + 1) if history.has_exports else range(0)
    yield from history_blocks(site, earlier, before) if before else ()
    waiting = [
        Revealed(0, one) for one in earlier.lab_results(site) if not before or one.known > before[-1] * site.step
    ]
    yield from join_blocks([replace(first, labs=waiting + first.labs), *history.recorded[1:]], BLOCK_ROWS)


def to_block(site: Site, history: History, first: int, rows: int, scan: int) -> Block:
    """The sensors' columns."""
    block = Block.empty(first - 1, rows + 1, len(site.tags), scan)  # a change may be carried over from the row before
    for column, (name, tag) in enumerate(site.tags.items()):
        if not tag.is_lab:
            _fill(block, column, tag, history.readings[name], scan == site.step)
        for start, end in history.maintenance.get(name, ()):
            if start < block.end and end > block.start:
                block.marks[max(start // scan - block.first + 1, 0) : step_of(end, scan) - block.first + 1, column] = (
                    Mark.MAINTENANCE
                )
    return block.rows(1, rows + 1)


def _fill(block: Block, column: int, tag: Tag, series: Series, is_step: bool) -> None:
    start, stop = series.times.searchsorted([block.start, block.end], "right")
    times, values, (low, high) = series.times[start:stop], series.values[start:stop], tag.bounds
    if not len(times) or block.counts is None:
        return
    rows, good = step_of(times, block.scan) - block.first, (values >= low) & (values <= high)
    block.counts[:, column] = counts = np.bincount(rows[good], minlength=len(block))
    with np.errstate(invalid="ignore"):
        block.values[:, column] = np.bincount(rows[good], values[good], len(block)) / counts
    ends_scan = np.diff(rows, append=len(block)) > 0
    if not good.all() or series.censored is not None:
        at_least = series.censored is not None and series.censored[start:stop] > 0
        marks = np.select([values > high, values < low, ~good, at_least & good], _MARKS)
        block.marks[rows[ends_scan], column] = marks[ends_scan]
    if tag.on_change:
        before = series.values[start - 1] if start and low <= series.values[start - 1] <= high else np.nan
        means = _means_over_time(block, rows, times, np.where(good, values, np.nan), before, is_step)
        block.values[counts > 0, column] = means[counts > 0]
        carried: Bools = (np.diff(rows, append=len(block)) > 1) & good  # its last word holds, not the scan's mean
        block.values[rows[carried] + 1, column], block.marks[rows[carried] + 1, column] = values[carried], Mark.CARRIED


_MARKS = [Mark.OVER_RANGE, Mark.UNDER_RANGE, Mark.BAD, Mark.AT_LEAST]


def _means_over_time(block: Block, rows: Ints, times: Ints, values: Floats, before: float, is_step: bool) -> Floats:
    """Each value counts for as long as it held. A lone one that is stamped with its step's end is that step's."""
    ends, starts_scan = (block.first + rows) * block.scan, np.diff(rows, prepend=-1) > 0
    own = np.minimum(np.append(times[1:], ends[-1] + 1), ends + 1) - times
    inherited = (times - (ends - block.scan + 1)) * starts_scan * ~(is_step & (times == ends) & (own > 0))
    held, lengths = np.append(np.append(before, values[:-1]), values), np.append(inherited, own)
    cells, lengths = np.tile(rows, 2), lengths * ~np.isnan(held)
    with np.errstate(invalid="ignore"):
        return np.bincount(cells, np.nan_to_num(held) * lengths, len(block)) / np.bincount(cells, lengths, len(block))


class StepSignals:
    """Collects steps in one set of arrays. A step that is run again replaces the first."""

    def __init__(self, site: Site, steps: range) -> None:
        shape, self._steps = (len(steps), len(site.tags)), steps
        self.signals = Signals(
            steps.start,
            np.arange(steps.start, steps.stop) * site.step,
            np.full(shape, np.nan),
            np.full(shape, np.nan),
            np.zeros(shape, np.uint8),
            np.zeros(len(steps), bool),
            [],
        )

    def add(self, part: Signals) -> tuple[slice, slice]:
        """Gives the rows that it went to, and those of the part that they came from."""
        whole, offset = self.signals, part.first - self._steps.start
        taken = slice(min(max(-offset, 0), len(part)), max(min(len(part), len(whole) - offset), 0))
        rows = slice(max(offset + taken.start, 0), max(offset + taken.stop, 0))
        for name in "values", "measured", "faults", "wet":
            getattr(whole, name)[rows] = getattr(part, name)[taken]
        whole.labs.extend(Revealed(min(max(lab.row + offset, 0), len(whole) - 1), lab.result) for lab in part.labs)
        return rows, taken


def check_sensors(site: Site, history: History, profiles: Mapping[str, TagProfile]) -> Signals:
    """The history's steps, as models would get them."""
    steps, plant = extent(site, history), Plant(site, Model(profiles=dict(profiles)), kinds=())
    collected = StepSignals(site, steps)
    for block in history_blocks(site, history, steps):
        for outputs in (outputs for progress in plant.advance(block) for outputs in progress.steps):
            collected.add(outputs.signals)
    return collected.signals


def step_means(site: Site, history: History) -> Block:
    """Only what was read in each step. Lab results stand in the step in which they were sampled."""
    steps, names = extent(site, history), list(site.tags)
    plain = {
        name: Tag(sensor_range=tag.sensor_range, on_change=tag.on_change and not tag.is_lab)
        for name, tag in site.tags.items()
    }
    block = to_block(Site(site.name, site.step, plain), history, steps.start, len(steps), int(site.step))
    block.values[block.weights == 0] = np.nan
    if not site.formulas():
        return block
    measured, checks = check_sensors(site, history, {}).measured, SensorChecks(site, {})
    for result in checks.with_formulas(history.lab_results(site)):
        if site.tags[result.tag].formula:
            block.values[step_of(result.sampled, site.step) - steps.start, names.index(result.tag)] = result.value
    for name in filterfalse(site.is_lab, site.formulas()):
        # The device works it out at each scan, from held values. Here, an input that was not read has none.
        column, values = names.index(name), np.where([site.is_lab(tag) for tag in names], np.nan, block.values)
        read = [one for one in site.inputs_of(name) if not (site.is_lab(one) or site.tags[one].on_change)]
        is_whole = ~np.isnan(values[:, site.columns(read)]).any(axis=1)
        block.values[:, column] = np.where(
            is_whole,
            measured[:, column],
            evaluate(site.tags[name].formula or "", dict(zip(names, values.T, strict=True))),
        )
    return block


def as_block(site: Site, signals: Signals) -> Block:
    """Steps, as if each were one scan."""
    marks = np.zeros(signals.faults.shape, np.uint8)
    return Block(signals.first, signals.measured.copy(), marks, signals.labs, int(site.step))
