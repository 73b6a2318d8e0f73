"""The detection figures in docs/events.md: python -m benchmarks.events FOLDER [TASK ...]

FOLDER holds the public records that the page lists, as CSV with the time in the first column.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from outfall.site import Detector, Site, Tag
from outfall.times import DAY, Duration, parse_time
from outfall_training.backtest import backtest
from outfall_training.detection.evaluation import review_detector
from outfall_training.detection.false_alarms import count_false_alarms, weeks_in
from outfall_training.detection.synthetic_events import plume
from outfall_training.history import History, Series, read_history
from outfall_training.training import train

DRINKING_WATER = "Cl", "pH", "Redox", "Leit", "Trueb", "Cl_2"
NETWORK = "B_CL2_VAL", "B_TURB_VAL", "B_PH_VAL", "B_TOC_VAL", "B_COND_VAL"
SEEDS = 5


class Task(NamedTuple):
    files: tuple[str, ...]
    step: str
    detector: Detector
    split: str  # it trains on what comes before, and is judged on the rest
    since: str = "1970-01-01"
    truth: str | None = None  # the column of labels; without one, plumes are added
    plume_steps: tuple[int, int] = 12, 24  # the shortest and the longest
    plume_height: float = 4  # in median daily standard deviations


GECCO = Task(("gecco2017", "gecco2018"), "1min", Detector(DRINKING_WATER), "2016-08-03T09:49", truth="EVENT")
TASKS = {
    "gecco_no_labels": GECCO,
    "gecco_labels": GECCO._replace(detector=Detector(DRINKING_WATER, labels="EVENT")),
    "gecco_classic": GECCO._replace(detector=Detector(DRINKING_WATER, labels="EVENT", method="classic")),
    "gecco_slow": GECCO._replace(truth=None, plume_steps=(120, 120)),
    "gecco_slow_high": GECCO._replace(truth=None, plume_steps=(120, 120), plume_height=8),
    "river": Task(("logan_river",), "15min", Detector(("cond", "ph", "do", "turb"), 2), "2019-05-28T23:45"),
    "station_b": Task(("canary_station_b",), "20min", Detector(NETWORK, 2), "2006-04-30T18:00", "2006-03-30T12:00"),
    "eindhoven": Task(
        ("eindhoven",),
        "5min",
        Detector(("TSS_efflRBT", "NO3_efflRBT", "CODsol_efflRBT", "NH4_efflPST", "PO4_efflPST"), 2),
        "2013-01-16",
    ),
}


def between(history: History, start: int, stop: int, labelled: bool = True) -> History:
    rows = {tag: slice(*np.searchsorted(series.times, [start, stop])) for tag, series in history.readings.items()}
    readings = {tag: Series(one.times[rows[tag]], one.values[rows[tag]]) for tag, one in history.readings.items()}
    return History(readings, history.labels if labelled else {})


def daily_spread(series: Series) -> float:
    good = np.isfinite(series.values)
    days = np.split(series.values[good], np.flatnonzero(np.diff(series.times[good] // DAY)) + 1)
    return float(np.median([day.std() for day in days]))


def add_plumes(history: History, heights: dict[str, float], task: Task, seed: int) -> tuple[History, list]:
    """One about every three days, on two sensors."""
    random, events = np.random.default_rng(seed), []
    split, step = parse_time(task.split), Duration.parse(task.step)
    readings = {tag: Series(series.times, series.values.copy()) for tag, series in history.readings.items()}
    end = min(int(series.times[-1]) for series in readings.values())
    for slot in range(split, end - 3 * DAY, 3 * DAY):
        start = slot + int(random.integers(2 * DAY // step)) * step
        shape = plume(int(random.integers(*task.plume_steps, endpoint=True)))
        for tag in random.choice(list(readings), 2, replace=False):
            added = np.interp(readings[tag].times, start + step * np.arange(len(shape)), shape, left=0, right=0)
            readings[tag].values[:] += added * heights[tag] * random.choice([-1, 1])
        events.append((start, start + step * len(shape)))
    return History(readings), events


def measure(task: Task, folder: Path) -> str:
    tags = {tag: Tag() for tag in task.detector.inputs}
    site = Site("benchmark", Duration.parse(task.step), tags, detectors={"d": task.detector})
    with_truth = replace(site, detectors={"d": replace(task.detector, labels=task.truth)})
    files = [next(folder.glob(f"{name}.csv*")) for name in task.files]
    history, split = between(read_history(with_truth, files), parse_time(task.since), 2**62), parse_time(task.split)
    earlier, began = between(history, 0, split, labelled=bool(task.detector.labels)), time.process_time()
    bundle = train(site, earlier).bundle
    seconds, run = time.process_time() - began, backtest(site, bundle, history, split)
    active, weeks = run.active("event", "d"), weeks_in(np.isfinite(run.scores["d"][run.start :]), site.step)
    probes = len({alert.id for alert in run.alerts if alert.kind == "sensor"}) / weeks
    if task.truth:
        section = review_detector("d", run)
        figures = section.figures
        caught, events, false = figures["caught"], figures["events"], figures["false_alarms_per_week"]
        more = f"F1 {figures['f1']:.2f}, median delay {figures['median_delay_s']} s"
        more += "".join(f", {part.rows}" for part in section.parts if getattr(part, "title", "").startswith("Caught"))
    else:
        heights, hits = {tag: task.plume_height * daily_spread(series) for tag, series in earlier.readings.items()}, []
        for seed in range(SEEDS):
            planted, spans = add_plumes(history, heights, task, seed)
            new = backtest(site, bundle, planted, split).active("event", "d") & ~active
            hits += [new[slice(*np.searchsorted(run.signals.times, span))].any() for span in spans]
        caught, events, more = sum(hits), len(hits), "plumes added"
        false = count_false_alarms(active, np.zeros_like(active), site.step) / weeks
    return (
        f"caught {caught}/{events}, {false:.1f} false alarms a week (budget {task.detector.false_alarms_per_week:g}), "
        f"{probes:.1f} sensor alerts a week, trained in {seconds:.0f} s of CPU, {more}"
    )


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(TASKS):
        sys.exit(f"{__doc__}\nTasks: {', '.join(TASKS)}")
    for name in sys.argv[2:] or TASKS:
        print(f"{name}: {measure(TASKS[name], Path(sys.argv[1]))}", flush=True)
