"""Every command as a user calls it, on small and on large inputs."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from benchmarks.plants import Plant
from tests.rig import OUTFALL, Device, Listener

SMALL = Plant(tags=25, predictions=1, detectors=1, inputs=24)
WIDE = Plant(tags=500, predictions=20, detectors=10, inputs=12)
TWO_YEARS = 2 * 365 * 1440
MEMBRANES = Path(__file__).parents[1] / "models/membranes"
# A process of its own, since Linux counts a parent's memory towards its child's peak.
STOPWATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(status, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(*command):
    """Seconds, and the peak memory in MB."""
    done = subprocess.run([sys.executable, "-c", STOPWATCH, *map(str, command)], capture_output=True, text=True)
    status, seconds, peak_kb = map(float, done.stdout.split()[-3:])
    assert status == 0 or command[3] in ("retrain", "status", "doctor"), done.stderr  # theirs is a verdict
    return seconds, peak_kb / 1024


def outfall(*arguments):
    return timed(*OUTFALL, *arguments)


def on_files(folder, plant, steps, size):
    site, history = plant.write_site(folder / "site.toml"), plant.write_history(folder / "history.csv", steps)
    yield "init", size, outfall("init", history, "-o", folder / "draft.toml", "--force")
    yield "tidy", size, outfall("tidy", site, history, "-o", folder / "tidy.csv")
    yield "train", size, outfall("train", site, history, "-o", folder / "model.outfall")
    yield "backtest", size, outfall("backtest", site, folder / "model.outfall", history, "-o", folder / "backtest")


def on_a_workbook(folder, rows):
    table = pl.DataFrame(SMALL.columns(rows)).fill_nan(None)
    table.with_columns(pl.col("time").cast(pl.Datetime("ms"))).write_excel(folder / "history.xlsx")
    site = SMALL.write_site(folder / "site.toml")
    yield (
        "tidy",
        f"a workbook of {rows:,} rows",
        outfall("tidy", site, folder / "history.xlsx", "-o", folder / "tidy.csv"),
    )


def on_a_device(folder, plant, port, steps, size):
    """A rehearsal with the model that `on_files` left, which then has `steps` more of record to pull."""
    key, model, later = folder / "key", folder / "model.outfall", folder / "later.csv"
    yield "keygen", "", outfall("keygen", "-o", key)
    site = plant.write_site(
        folder / "site.toml", port, f'updates.trusted_keys = ["{Path(f"{key}.pub").read_text().strip()}"]'
    )
    plant.write_history(later, steps, seed=1, start=steps)
    with ExitStack() as cleanup:
        hear = Listener(port, "outfall-replay/bench/status")
        cleanup.callback(hear.close)
        cleanup.callback(Device(site, folder / "state", model, "--replay").start().kill)
        hear.expect("status", state="online")
        yield "replay", size, outfall("replay", site, later, "--speed", "1e9")
        challenger, signed = folder / "challenger.outfall", ["--key", key]
        for command, *rest in [
            ["status"],
            ["watch", "--for", "0s"],
            ["lab", "lab0", "50", "--sampled", "2024-01-02"],
            ["maintain", "s1", "--for", "1min"],
            ["shelve", "event/d0", "--for", "1h"],
            ["pull", "-o", folder / "record.csv"],
            ["retrain", folder / "history.csv", "--keep", "-o", challenger],
            ["flash", challenger, "--shadow", *signed],
            ["promote", *signed],
            ["rollback", *signed],
        ]:
            yield command, size, outfall(command, site, *rest, "--replay")
    yield "doctor", size, outfall("doctor", site, "--model", model, "--listen", "0s")


def on_a_study(folder):
    targets = "--target", "bsa_rejection", "--target", "flux"
    yield "study", "68 trials", outfall("study", MEMBRANES / "membranes.csv", *targets, "-o", folder)
    yield "predict", "68 trials", outfall("predict", folder, MEMBRANES / "recipes.csv", "-o", folder / "predicted.csv")
    yield "optimize", "68 trials", outfall("optimize", folder, "--maximize", "flux", "--maximize", "bsa_rejection")
