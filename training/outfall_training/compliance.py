"""What was measured against each limit, with hindsight: every correction is in, and every window is closed."""

from pathlib import Path

import numpy as np
import polars as pl
from msgspec import Struct

from outfall.engine.blocks import Bools, Floats, Ints, Signals
from outfall.engine.limits import limit_stages
from outfall.engine.limits.permit import Permit
from outfall.engine.plant import BLOCK_ROWS, Plant
from outfall.engine.stage import Judged, Outputs
from outfall.protocol.messages import PermitFigure
from outfall.site import Site
from outfall.times import HOUR, parse_time
from outfall_training.scans import as_block
from outfall_training.tables import write_csv


class Measured(Struct, frozen=True):
    """An entry for each reading, sample or window, in order of time."""

    start: Ints
    end: Ints
    known: Ints
    value: Floats
    excess: Floats
    is_sparse: bool  # measured now and then, not all the time

    @property
    def passed(self) -> Bools:
        return self.excess > 0


class MeasuredBreach(Struct, frozen=True):
    start: int
    end: int
    known: int
    value: float


class Compliance:
    """Collects what a plant's limits find."""

    def __init__(self, site: Site) -> None:
        self._judged: dict[str, list[Judged]] = {name: [] for name in site.limits}
        self._windows: dict[str, dict[int, PermitFigure]] = {name: {} for name in site.limits}  # by their ends
        self._known: dict[tuple[str, int], int] = {}  # when each lab result first came

    @classmethod
    def of_steps(cls, site: Site, signals: Signals) -> "Compliance":
        compliance, plant = cls(site), Plant(site, kinds=[limit_stages])
        for block in as_block(site, signals).split(BLOCK_ROWS):
            for progress in plant.advance(block):
                compliance.add(progress.scans)
        compliance.add(plant.finish([], progress))
        return compliance

    def add(self, outputs: Outputs) -> None:
        for judged in outputs.judged:
            self._judged[judged.limit].append(judged)
        for figure in outputs.permits:
            self._windows[figure.limit][parse_time(figure.end)] = figure
        for lab in outputs.signals.labs:
            self._known.setdefault((lab.result.tag, lab.result.sampled), lab.result.known)

    def figures(self, name: str, since: int) -> list[PermitFigure]:
        return [figure for end, figure in sorted(self._windows[name].items()) if end >= since]

    def measured(self, permit: Permit, since: int) -> Measured:
        tag = permit.site.tags[permit.tag]
        delay = tag.lab_delay or 0
        if permit.window:
            figures = [figure for figure in self.figures(permit.name, since) if figure.value is not None]
            start, end = (
                np.array([parse_time(getattr(one, edge)) for one in figures], np.int64) for edge in ("start", "end")
            )
            value, passed = (
                np.array([one.value for one in figures], float),
                np.array([one.breached for one in figures], float),
            )
            return Measured(np.maximum(start, np.append(0, end[:-1])), end, end + delay, value, passed, True)
        judged = [Judged("", np.empty(0, np.int64), np.empty(0), np.empty(0)), *self._judged[permit.name]]
        times, values, excess = (
            np.concatenate([getattr(one, key) for one in judged])[::-1] for key in ("times", "values", "excess")
        )
        _, rows = np.unique(times, return_index=True)  # the last word on each
        rows = rows[(times[rows] >= since) & ~np.isnan(values[rows])]
        end = known = times[rows]
        if tag.is_lab:
            known = np.array([self._known.get((permit.tag, time), time + delay) for time in end.tolist()], np.int64)
        start = end - round(tag.composite.hours * HOUR) if tag.composite else end
        return Measured(start, end, known, values[rows], excess[rows], tag.is_lab)


def breaches_in(permit: Permit, measured: Measured) -> list[MeasuredBreach]:
    """Each sample or window is a breach of its own. A probe's readings join up, as they do in its alarm."""
    rows = np.flatnonzero(measured.passed)
    apart = np.ones(len(rows), bool)
    if not measured.is_sparse:
        apart[1:] = (np.diff(measured.end[rows]) > permit.off_delay) & (np.diff(rows) > 1)
    breaches = []
    for group in np.split(rows, np.flatnonzero(apart))[1:]:
        times = measured.start[group[0]], measured.end[group[-1]], measured.known[group[0]]
        worst = measured.value[group[measured.excess[group].argmax()]]
        breaches.append(MeasuredBreach(int(times[0]), int(times[1]), int(times[2]), float(worst)))
    return breaches


def write_permits(path: Path, figures: list[PermitFigure], sites: list[str] | None = None) -> None:
    """For a fleet, `sites` has each figure's."""
    columns: dict[str, pl.Series] = {
        "limit": pl.Series([one.limit for one in figures], dtype=pl.String),
        **{
            edge: pl.Series([parse_time(getattr(one, edge)) for one in figures], dtype=pl.Int64)
            for edge in ("start", "end")
        },
        "value": pl.Series([one.value for one in figures], dtype=pl.Float64),
        "breached": pl.Series([one.breached for one in figures], dtype=pl.Boolean).cast(pl.Int8),
        "samples": pl.Series([one.samples for one in figures], dtype=pl.Int64),
    }
    if sites is not None:
        columns["site"] = pl.Series(sites, dtype=pl.String)
    write_csv(path, columns, times=["start", "end"])
