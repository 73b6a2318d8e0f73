"""Prediction accuracy on public plant records: train on the first 70% of each, and backtest on the rest.

    python -m benchmarks.effluent FOLDER [TASK ...]

docs/predictions.md says where the records are published. Each is a gzipped CSV file in FOLDER, with the time first.
Every task is run twice: as recorded, and with the probe that the model relies on most dead for the whole backtest.
"""

import sys
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from outfall.encoding import decode_custom
from outfall.site import Site
from outfall.times import DAY, HOUR
from outfall_training.backtest import backtest
from outfall_training.history import History, Series, read_history
from outfall_training.prediction.classic_method import classic_answers
from outfall_training.prediction.evaluation import PredictionReport
from outfall_training.prediction.task import prediction_task
from outfall_training.training import train
from outfall_training.training_set import training_period


class Task(Struct):
    record: str
    step: str
    inputs: str
    target: str
    lab_delay: str | None = None
    horizon: str = "0s"
    every: int = 1  # the model is shown every nth lab result, and scored on them all


MANRESA = (
    "Q-E ZN-E PH-E DQO-E SS-E SSV-E SED-E COND-E PH-P SS-P SSV-P SED-P COND-P "
    "PH-D DQO-D SS-D SSV-D SED-D COND-D PH-S COND-S"
)
DITCH = "inf_q inf_nh4 inf_cod inf_tn inf_tp mlss do orp"
TILBURG = "Q_inf Q_air_1 Q_air_2 Q_air_3 Q_air_4 Q_air_5 Temp DO_1 DO_2 DO_3"
EINDHOVEN = "Flow_total Flow_line2 Flow_line3 CODtot_line2 CODsol_line2 TSS_line2 NH3_line3 NH4_efflPST PO4_efflPST"
BSM2 = "inf_q inf_temp r3_do r4_do r5_do r2_no3 r5_tss"
TASKS = {
    "Manresa COD": Task("manresa", "1d", MANRESA, "DQO-S", "1d"),
    "Manresa solids": Task("manresa", "1d", MANRESA, "SS-S", "1d"),
    "Manresa BOD": Task("manresa", "1d", f"{MANRESA} DQO-S SS-S", "DBO-S", "5d"),
    "Manresa BOD, weekly": Task("manresa", "1d", f"{MANRESA} DQO-S SS-S", "DBO-S", "5d", every=6),
    "Ditch COD": Task("oxidation_ditch", "1d", DITCH, "eff_cod", "1d"),
    "Ditch nitrogen": Task("oxidation_ditch", "1d", DITCH, "eff_tn", "1d"),
    "Ditch phosphorus": Task("oxidation_ditch", "1d", DITCH, "eff_tp", "1d"),
    "Tilburg ammonium, grabs": Task("tilburg", "15min", TILBURG, "NH4", "1d"),
    "Tilburg nitrate, grabs": Task("tilburg", "15min", TILBURG, "NO3", "1d"),
    "Tilburg ammonium, 1 h ahead": Task("tilburg", "15min", f"{TILBURG} NO3 NH4", "NH4", horizon="1h"),
    "Eindhoven ammonium, 2 h ahead": Task("eindhoven", "5min", EINDHOVEN, "NH4_efflPST", horizon="2h"),
    "BSM2 nitrogen, grabs": Task("bsm2_simulated", "15min", BSM2, "eff_tn", "1d"),
    "BSM2 ammonium, 4 h ahead": Task("bsm2_simulated", "15min", f"{BSM2} eff_nh4", "eff_nh4", horizon="4h"),
}
COLUMNS = ["Task", "RMSE", "× classic", "× no model", "Coverage", "Dead probe", "× no model", "Coverage"]


def site_of(task: Task, as_lab: bool) -> Site:
    tags = {tag: {"stale_after": "45d" if task.step == "1d" else "12h"} for tag in (*task.inputs.split(), task.target)}
    if as_lab and task.lab_delay:
        tags[task.target] = {"lab_delay": task.lab_delay}
    prediction = {"target": task.target, "inputs": task.inputs.split(), "horizon": task.horizon}
    raw = {"name": "benchmark", "step": task.step, "tags": tags, "predictions": {"p": prediction}}
    return msgspec.convert(raw, Site, dec_hook=decode_custom)


def pick(series: Series, chosen: np.ndarray) -> Series:
    return Series(series.times[chosen], series.values[chosen])


def lab_results(task: Task, series: Series) -> Series:
    """Where the record has an analyser, one of its readings between 07:00 and 17:00 stands in for each day's grab."""
    rows = np.arange(len(series.times))
    if task.step != "1d":
        rows = np.random.default_rng(0).permutation(rows[np.abs(series.times % DAY - 12 * HOUR) <= 5 * HOUR])
        rows = rows[np.unique(series.times[rows] // DAY, return_index=True)[1]]
    return pick(series, rows[:: task.every])


def measure(task: Task, folder: Path) -> list[float | str]:
    site = site_of(task, as_lab=True)
    readings = read_history(site_of(task, as_lab=False), [folder / f"{task.record}.csv.gz"]).readings
    readings = {tag: pick(series, ~np.isnan(series.values)) for tag, series in readings.items()}
    truth = readings[task.target]
    start = int(truth.times[len(truth.times) * 7 // 10])
    truth = pick(truth, truth.times >= start + site.predictions["p"].horizon)
    if task.lab_delay:
        readings[task.target] = lab_results(task, readings[task.target])

    def cut_at_start(tags: list[str]) -> History:
        return History(readings | {tag: pick(readings[tag], readings[tag].times < start) for tag in tags})

    bundle = train(site, cut_at_start(list(readings))).bundle
    spec, run = bundle.model.predictors["p"], backtest(site, bundle, History(readings), start)
    rows = -(-(truth.times - site.predictions["p"].horizon) // site.step) - run.signals.first
    scored = rows < len(run.signals)
    rows, measured = rows[scored], truth.values[scored]

    def judge(predicted) -> tuple[float, float]:
        covered = (predicted.low[rows] <= measured) & (measured <= predicted.high[rows])
        return rmse(predicted.value[rows]), covered.mean()

    def rmse(values: np.ndarray) -> float:
        return np.sqrt(np.mean((values - measured) ** 2))

    period = training_period(run)
    classic = rmse(classic_answers(prediction_task(site, "p", period), len(period), run.signals, rows))
    naive = rmse(PredictionReport(site, "p", run.signals, run.predicted["p"], 0.0).no_model(rows)[1])
    reliance = dict(zip(spec.ensemble.inputs.tags, np.abs(spec.reliance), strict=True)) | {task.target: -1}
    probe = max(reliance, key=reliance.get)
    readings[probe].values[readings[probe].times >= start - 3 * site.step] = np.nan  # reported as bad, so never held
    own, coverage = judge(run.predicted["p"])
    degraded, degraded_coverage = judge(backtest(site, bundle, History(readings), start).predicted["p"])
    return [own, own / classic, own / naive, coverage, probe, degraded / naive, degraded_coverage]


def main(folder: str, *names: str) -> None:
    def show(*cells: float | str) -> None:
        print("|", " | ".join(cell if isinstance(cell, str) else f"{cell:#.3g}" for cell in cells), "|", flush=True)

    show(*COLUMNS)
    show(*["---"] * len(COLUMNS))
    results = []
    for name in names or TASKS:
        row = measure(TASKS[name], Path(folder))
        show(name, *row)
        results.append([cell for cell in row[1:] if not isinstance(cell, str)])
    means = np.exp(np.log(results).mean(axis=0))
    show("Geometric mean", "", *means[:3], "", *means[3:])


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
