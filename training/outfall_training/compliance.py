"""What was measured against a limit, with hindsight: every correction is in, and every window is closed."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints, Signals
from outfall.engine.grid import step_of
from outfall.engine.limits.courses import Window
from outfall.engine.limits.means import Flows, Sums
from outfall.engine.limits.permit import Permit
from outfall.engine.limits.samples import Record, Samples
from outfall.engine.limits.tracks import Probe
from outfall.times import HOUR


class Measured(Struct, frozen=True):
    """An entry for each reading, sample or window, in order of time."""

    start: Ints
    end: Ints
    known: Ints
    value: Floats
    passed: Bools


class Breach(Struct, frozen=True):
    start: int
    end: int
    known: int
    value: float


def measure(permit: Permit, signals: Signals, flows: Flows | None, since: int) -> Measured:
    source = _samples if permit.site.tags[permit.tag].is_lab else _readings
    table = source(permit, signals, flows)
    table = table[(table[:, 1] >= since) & ~np.isnan(table[:, 3])]
    start, end, known = table[:, :3].T.astype(np.int64)
    return Measured(start, end, known, table[:, 3], table[:, 4] > 0)


def breaches_in(permit: Permit, measured: Measured) -> list[Breach]:
    """Each sample or window is a breach of its own. A probe's readings join up, as they do in its alarm."""
    rows = np.flatnonzero(measured.passed)
    apart = np.ones(len(rows), bool)
    if not permit.is_sparse:
        apart[1:] = np.diff(measured.end[rows]) > permit.off_steps * permit.site.step
    breaches = []
    for group in np.split(rows, np.flatnonzero(apart))[1:]:
        values, period = measured.value[group], permit.period(int(measured.start[group[0]]))
        worst = values[np.maximum(values - period.max, period.min - values).argmax()]
        times = measured.start[group[0]], measured.end[group[-1]], measured.known[group[0]]
        breaches.append(Breach(int(times[0]), int(times[1]), int(times[2]), float(worst)))
    return breaches


def _readings(permit: Permit, signals: Signals, flows: Flows | None) -> Floats:
    """Rows of `Measured`'s fields. A window that the history ends in is left out."""
    tables = [np.empty((0, 5))]
    for course in Probe(permit).courses(Sums(), signals, flows):
        period, times, values = course.period, signals.times[course.rows], course.so_far
        if not isinstance(course, Window):
            tables.append(np.column_stack((times, times, times, values, period.is_passed_by(values))))
        elif course.share[-1] == 1:
            tables.append(
                np.array([[period.start, period.end, period.end, values[-1], period.is_passed_by(values[-1])]])
            )
    return np.concatenate(tables)


def _samples(permit: Permit, signals: Signals, flows: Flows | None) -> Floats:
    site, samples = permit.site, Samples(permit)
    composite = site.tags[permit.tag].composite
    flow_results = [lab.result for lab in signals.labs if lab.result.tag == permit.limit.flow]
    windows: dict[int, list[int]] = {}
    for index, lab in enumerate(signals.labs):
        if lab.result.tag == permit.tag:
            windows.setdefault(samples.window(lab.result.sampled), []).append(index)
    rows = []
    for _, members in sorted(windows.items()):
        results, record = [signals.labs[index].result for index in members], Record()
        period, end = samples.period(results[0].sampled), results[0].sampled
        start = end - round(composite.hours * HOUR) if composite else end
        if permit.limit.over:
            start, end = period.start, period.end
        margin = 48 * HOUR  # wide enough for every sampling day of the window
        if flows and not flow_results:
            first, last = (max(step_of(edge, site.step) - signals.first, 0) for edge in (start - margin, end + margin))
            samples.add_flows(record, signals.first + first, flows.now[first:last])
        for result in (*(flow for flow in flow_results if start - margin < flow.sampled < end + margin), *results):
            samples.enter(record, result)
        level, finding = samples.judge(record, results[0].sampled, closed=True)
        known = max(result.known for result in results) if permit.limit.over else results[0].known
        if not permit.limit.over or end <= signals.times[-1]:
            rows.append((start, end, known, finding.value, level > 0))
    return np.array(rows, float).reshape(-1, 5)
