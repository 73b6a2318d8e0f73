"""A device's record as one table that `train` reads."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Block, Fault, Ints
from outfall.engine.grid import step_of
from outfall.engine.pipeline import Engine
from outfall.errors import OutfallError
from outfall.site import Site
from outfall.times import Duration, format_time
from outfall.updates.record import Results, Steps, Stretch, Verdict
from outfall_training.fleet.fetching import Pages, read_page
from outfall_training.history.sources import VERDICT_SUFFIX
from outfall_training.tables import counted, write_csv

_TIME = "\0time"  # no tag has this name
_READINGS = pl.Schema({_TIME: pl.Int64, "tag": pl.String, "value": pl.Float64})


class Pulled(Struct, frozen=True):
    table: pl.DataFrame
    steps: Ints  # the end of each one in which something was read
    summary: str

    def save(self, path: Path) -> None:
        columns = {"time" if column.name == _TIME else column.name: column for column in self.table}
        write_csv(path, columns, times=["time"])


def pull(site: Site, pages: Pages) -> Pulled:
    if "time" in site.tags:
        raise OutfallError("a tag is named `time`, as the record's first column is; rename the tag")
    steps = _Steps(site)
    for stretch in _stretches(pages):
        steps.add(stretch)
    results = read_page(pages("results", 0), Results)
    labs = {(lab.sampled, lab.tag): lab.value for lab in results.labs if site.is_lab(lab.tag)}
    entered = pl.DataFrame([(*key, value) for key, value in labs.items()], _READINGS, orient="row")
    table = _merged(site, [*steps.tables, _wide(steps.late_readings()), _wide(entered)])
    if table.is_empty():
        raise OutfallError(f"{site.name} has recorded no readings yet; see `outfall status`")
    times = steps.times()
    counts = counted(len(times), "step"), counted(len(labs), "lab result"), counted(len(results.verdicts), "verdict")
    summary = f"{', '.join(counts)}, from {format_time(table[_TIME][0])} to {format_time(table[_TIME][-1])}"
    return Pulled(_with_verdicts(table, results.verdicts), times, summary)


def _stretches(pages: Pages) -> Iterator[Stretch]:
    """Up to where the journal ended when we began."""
    page = read_page(pages("steps", 0), Steps)
    end = page.end
    yield from page.stretches
    while page.stretches and page.position < end:
        page = read_page(pages("steps", page.position), Steps)
        yield from page.stretches


class _Steps:
    """The sensor checks run again here, as only they know how long maintenance took to settle."""

    def __init__(self, site: Site) -> None:
        self._site = site.as_modelled()
        self._engine = Engine(self._site)
        self.tables: list[pl.DataFrame] = []
        self._late = [pl.DataFrame(schema={**_READINGS, "end": pl.Int64})]  # each with the end of its step
        self._paused = [self._late[0].select("end", "tag")]

    def add(self, stretch: Stretch) -> None:
        site, layout = self._site, stretch.layout
        if layout.step != self._engine.site.step:
            self._engine = Engine(replace(site, step=Duration(layout.step)))
        units = zip(layout.tags, layout.units, strict=True)
        same = [tag for tag, unit in units if tag in site.tags and site.tags[tag].unit == unit]
        then, now = [layout.tags.index(tag) for tag in same], site.columns(same)
        for stored in stretch.blocks:
            block = Block.empty(stored.first, len(stored), len(site.tags))
            block.values[:, now], block.marks[:, now] = stored.values[:, then], stored.marks[:, then]
            self._add_block(block)
        late = pl.DataFrame([(one.time, one.tag, one.value) for one in stretch.late], _READINGS, orient="row")
        late = late.filter(pl.col("tag").is_in(same))
        self._late.append(late.with_columns(end=step_of(late[_TIME].to_numpy(), layout.step) * layout.step))

    def late_readings(self) -> pl.DataFrame:
        return pl.concat(self._late).join(pl.concat(self._paused), ["end", "tag"], "anti", maintain_order="left")

    def times(self) -> Ints:
        ends = [*(table[_TIME] for table in self.tables), *(late["end"] for late in self._late)]
        return pl.Series(np.concatenate(ends)).unique().sort().to_numpy()

    def _add_block(self, block: Block) -> None:
        signals, names = self._engine.advance(block).signals, list(self._site.tags)
        values = np.where(np.isnan(signals.measured), np.nan, block.own_values)
        filled = ~np.isnan(values).all(axis=1)
        table = pl.DataFrame(values[filled], names, orient="row").fill_nan(None)
        self.tables.append(table.with_columns(pl.Series(_TIME, signals.times[filled], pl.Int64)))
        rows, columns = np.nonzero(signals.faults == Fault.MAINTENANCE)
        self._paused.append(pl.DataFrame({"end": signals.times[rows], "tag": pl.Series(names).gather(columns)}))


def _wide(readings: pl.DataFrame) -> pl.DataFrame:
    return readings.pivot("tag", index=_TIME, values="value", aggregate_function="last")


def _merged(site: Site, tables: list[pl.DataFrame]) -> pl.DataFrame:
    """A row for each time. If the clock went back and a time came twice, the later word counts."""
    headings = pl.DataFrame(schema={_TIME: pl.Int64, **dict.fromkeys(site.tags, pl.Float64)})
    return pl.concat([headings, *tables], how="diagonal").group_by(_TIME).agg(pl.all().drop_nulls().last()).sort(_TIME)


def _with_verdicts(table: pl.DataFrame, verdicts: list[Verdict]) -> pl.DataFrame:
    times = table[_TIME].to_numpy()
    cells = {name: np.full(len(times), None) for name in dict.fromkeys(verdict.detector for verdict in verdicts)}
    for verdict in verdicts:
        end = len(times) if verdict.end is None else times.searchsorted(verdict.end, "right")
        real = f"real: {note}" if (note := " ".join(verdict.note.split())) else "real"
        cells[verdict.detector][times.searchsorted(verdict.start) : end] = real if verdict.real else "false alarm"
    return table.hstack(
        [pl.Series(name + VERDICT_SUFFIX, column.tolist(), pl.String) for name, column in cells.items()]
    )
