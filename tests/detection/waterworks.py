"""A simulated outlet with a daily cycle, trained and backtested in this process."""

from functools import cache
from itertools import pairwise

import numpy as np
from msgspec.structs import replace
from scipy.signal import lfilter

from outfall.engine.alarms import Alarms
from outfall.engine.plant import Plant
from outfall.site import Detector, Site, Tag
from outfall.times import DAY, MINUTE, Duration, parse_time
from outfall_training.backtest import backtest
from outfall_training.history import Episode, History, Series
from outfall_training.scans import StepSignals
from outfall_training.training import train
from tests.engine.driving import steps_of, whole_block

STEP = 5 * MINUTE
START = parse_time("2026-01-05")
LEVELS = {"ph": 7.2, "cond": 800.0, "turb": 4.0}
NOISE = {"ph": 0.02, "cond": 3.0, "turb": 0.1}  # standard deviations; the daily cycle is 5 of them high
TAGS = {"ph": Tag(sensor_range=(0, 14)), "cond": Tag(unit="uS/cm"), "turb": Tag(unit="NTU"), "switch": Tag()}


def make_site(step=STEP, **detector):
    return Site("works", Duration(step), TAGS, detectors={"outlet": Detector(tuple(LEVELS), **detector)})


def water(steps, seed=1, step=STEP):
    random = np.random.default_rng(seed)
    columns = {"switch": np.zeros(steps)}
    for phase, name in enumerate(LEVELS):
        cycle = 5 * np.sin(2 * np.pi * np.arange(steps) * step / DAY + phase)
        columns[name] = LEVELS[name] + NOISE[name] * (cycle + lfilter([0.6], [1, -0.8], random.normal(size=steps)))
    return columns


def shift(columns, start, steps, **heights):
    """Heights are in standard deviations, and may be arrays."""
    for name, height in heights.items():
        columns[name][start : start + steps] += height * NOISE[name]
    return columns


def episode(start, steps, **more):
    return Episode(START + start * STEP, START + (start + steps - 1) * STEP, **more)


def as_history(columns, labels=(), step=STEP):
    """NaN is silence."""
    read = {name: np.flatnonzero(~np.isnan(values)) for name, values in columns.items()}
    readings = {name: Series(START + rows * step, columns[name][rows]) for name, rows in read.items()}
    return History(readings, {"outlet": list(labels)})


@cache
def unlabelled():
    """Trained on six calm weeks."""
    return train(make_site(), as_history(water(12_096, seed=0)))


def run(columns, trained=None, labels=(), **settings):
    bundle = (trained or unlabelled()).bundle
    site = replace(bundle.manifest.site, tags=TAGS, **settings)
    return backtest(site, bundle, as_history(columns, labels, site.step))


def raised(result, kind="event"):
    """The first message of each alert of a kind."""
    return list({alert.id: alert for alert in reversed(result.alerts) if alert.kind == kind}.values())[::-1]


def row_of(alert):
    return (parse_time(alert.time) - START) // STEP


def warnings(trained):
    return [part.text for part in trained.sections[0].parts if getattr(part, "warning", False)]


def in_pieces(site, model, columns, cuts, marks=None):
    """Everything that the plant says, with a restart from a snapshot at every 50th cut."""
    block, alarms, scores = whole_block(site, as_history(columns)), Alarms(site), []
    plant, collected = Plant(site, model, alarms), StepSignals(site, range(block.first, block.first + len(block)))
    if marks is not None:
        block.marks[:] = np.where(marks, marks, block.marks)
    for count, (start, stop) in enumerate(pairwise(sorted({0, *cuts, len(block)}))):
        if count % 50 == 1:
            snapshot, plant = plant.snapshot(), Plant(site, model, alarms)
            assert plant.restore(snapshot) == []
        outputs = steps_of(plant, block.rows(start, stop))
        collected.add(outputs.signals)
        scores.append(outputs.scores["outlet"])
    return collected.signals, np.concatenate(scores), alarms.take_alerts()
