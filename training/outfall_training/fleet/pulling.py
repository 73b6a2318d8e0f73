"""Getting a device's record, over MQTT or from a copy of its state folder, and writing it as a table of steps."""

import json
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import tomli_w
from msgspec.structs import replace

from outfall.client.pages import download, read_settings
from outfall.client.session import NoAnswerError, Session
from outfall.engine.blocks import Block, Mark
from outfall.engine.plant import Plant
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.models.roles import ModelStore
from outfall.models.settings import Settings
from outfall.protocol.transfer import Fetch, Part, SettingsPage
from outfall.readings import standing_results
from outfall.site import Device, Site
from outfall.site.settings import FLASHED_KEYS
from outfall.store.alerts import AlertStore, Verdict
from outfall.store.folder import FolderView
from outfall.store.journal import Journal
from outfall.store.labs import LabStore
from outfall.store.record import RecordPages, ScansPage
from outfall.times import Duration, format_time
from outfall_training.history.record import Record, SiteRecord, read_page
from outfall_training.history.sources import VERDICT_SUFFIX
from outfall_training.tables import counted, write_csv

Pages = Callable[[Part, int], bytes]

_TIME = "\0time"  # no tag has this name
_READINGS = pl.Schema({_TIME: pl.Int64, "tag": pl.String, "value": pl.Float64})


@contextmanager
def open_pages(site: Site, state: Path | None, *, replay: bool) -> Iterator[Pages]:
    if state is None:
        with Session(site, replay=replay) as session:
            session.request(Fetch("steps", after=2**61))  # so that a device which is not there shows quickly
            yield partial(download, session)
        return
    for name in "journal.db", "labs.db", "alerts.db":
        if not (state / name).is_file():
            raise OutfallError(f"{state} has no {name}; copy the whole folder that `outfall run --state` names")
    settings = Settings(site, ModelStore(folder := FolderView(state)))
    journal, labs, alerts = Journal(folder, site), LabStore(folder, site), AlertStore(folder, site, 0)
    pages = RecordPages(journal, labs, alerts, settings.page)
    databases = journal.database, labs.database, alerts.database

    def page(part: Part, after: int) -> bytes:
        found = pages.page(part, after)
        if failure := next((database.failure for database in databases if database.failure), None):
            raise OutfallError(f"cannot read {state} ({failure}); SQLite needs a copy that it may write to")
        return found

    try:
        yield page
    finally:
        for database in databases:
            database.close()


def pull(site: Site, pages: Pages) -> Record:
    """Up to where the journal ended when we began. The open scans are asked for before that, so none is missed."""
    scans = [pages("steps", 0)]
    results, page = pages("results", 0), read_page(scans[0], ScansPage)
    end = read_page(pages("steps", 2**61), ScansPage).end
    while page.stretches and page.position < end:
        scans.append(pages("steps", page.position))
        page = read_page(scans[-1], ScansPage)
    running = settings_page(pages)
    return Record(site.name, scans, results, running.lineage if running else {})


def settings_page(pages: Pages) -> SettingsPage | None:
    """None from a device whose release cannot tell."""
    try:
        return read_settings(pages("settings", 0))
    except NoAnswerError:
        raise
    except OutfallError:
        return None


def save_settings(site_file: Path, pages: Pages, path: Path) -> None:
    """As a whole site file. What no flash changes, such as the broker, is copied from `site_file`."""
    if (running := settings_page(pages)) is None:
        raise OutfallError("the device does not tell its settings; upgrade Outfall on it")
    own = {
        key: value for key, value in tomllib.loads(site_file.read_text("utf-8-sig")).items() if key not in FLASHED_KEYS
    }
    write_atomically(path, tomli_w.dumps(own | json.loads(running.settings)).encode())


def save_record(site: Site, record: Record, path: Path) -> list[str]:
    """Without loss, or as CSV unless the name ends in .record. Returns what it holds, and then what it left out."""
    found = SiteRecord(site, record)
    table, steps = _step_table(site, found)
    samples = len(standing_results(found.results))
    counts = ", ".join(
        [counted(steps, "step"), counted(samples, "lab result"), counted(len(found.verdicts), "verdict")]
    )
    if not table.is_empty():
        counts += f", from {format_time(table[_TIME][0])} to {format_time(table[_TIME][-1])}"
    if path.suffix.lower() == ".record":
        record.save(path)
        return [counts]
    if table.is_empty():
        raise OutfallError(
            ". ".join([f"{site.name} has recorded no readings yet; see `outfall status`", *found.left_out])
        )
    if "time" in site.tags:
        raise OutfallError("a tag is named `time`, as the record's first column is; rename the tag")
    table = _with_verdicts(table, found.verdicts)
    write_csv(path, {"time" if column.name == _TIME else column.name: column for column in table}, times=["time"])
    return [counts, *found.left_out]


def _step_table(site: Site, record: SiteRecord) -> tuple[pl.DataFrame, int]:
    """A row for each step, late reading and lab sample; and the number of steps. The later word on a time counts.

    The sensor checks run again here, as only they know how long maintenance took to settle.
    """
    bare, names = replace(site.as_modelled(), predictions={}, detectors={}, device=Device()), list(site.tags)
    plant, steps, late = (
        Plant(bare, kinds=()),
        [pl.DataFrame(schema={_TIME: pl.Int64, **dict.fromkeys(names, pl.Float64)})],
        [],
    )
    for block, is_closed in [(one, True) for one in record.blocks] + [(one, False) for one in record.open]:
        if (step := max(site.step, block.scan)) != plant.site.step:  # it was recorded at a longer one
            plant = Plant(replace(bare, step=Duration(step)), kinds=())
        for progress in plant.advance(_without_late_copies(site, block)):
            scans = progress.scans.scans
            if scans.late_paused is not None:
                readings = scans.block.late_readings
                readings = readings[~scans.late_paused & np.isin(readings["mark"], (Mark.NONE, Mark.AT_LEAST))]
                late.append(
                    pl.DataFrame(
                        [readings["time"], pl.Series(names).gather(readings["column"]), readings["value"]], _READINGS
                    )
                )
            for signals in (outputs.signals for outputs in progress.steps if is_closed):
                filled = ~np.isnan(signals.measured).all(axis=1)
                table = pl.DataFrame(signals.measured[filled], names, orient="row").fill_nan(None)
                steps.append(table.with_columns(pl.Series(_TIME, signals.times[filled], pl.Int64)))
    results = pl.DataFrame(
        [(one.sampled, one.tag, one.value) for one in standing_results(record.results)], _READINGS, orient="row"
    )
    wide = pl.concat([*late, results]).pivot("tag", index=_TIME, values="value", aggregate_function="last")
    table = pl.concat([*steps, wide], how="diagonal").group_by(_TIME).agg(pl.all().drop_nulls().last()).sort(_TIME)
    return table, pl.concat([one[_TIME] for one in steps]).n_unique()


def _without_late_copies(site: Site, block: Block) -> Block:
    """A late reading stands under its own time, and not also in the scan that it was carried to."""
    copies = (block.marks == Mark.CARRIED) & [not tag.on_change for tag in site.tags.values()]
    return replace(block, values=np.where(copies, np.nan, block.values))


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
