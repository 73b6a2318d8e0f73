"""The time to flash ten local devices, and to pull one's record.

    python -m benchmarks.flash_fleet [--devices 10] [--days 14]

Each device is a real service on Mosquitto, with a simulated plant of 25 tags in its journal at a 1-minute step.
"""

import argparse
import os
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.plants import Plant
from outfall.engine.blocks import Block
from outfall.engine.grid import Grid
from outfall.site import load_site
from outfall.store.folder import StateFolder
from outfall.store.journal import Journal
from outfall.times import DAY, MINUTE, SECOND
from outfall_training.fleet.signing import write_key
from tests.rig import Device, Listener, Mosquitto, outfall

PLANT = Plant(tags=25, predictions=1, detectors=1, inputs=24)
RUNS = {"one at a time": 1, "four at once": 4}


def write_journal(site, state, steps):
    """A row a step, as the service writes it."""
    folder = StateFolder(state)
    journal, grid = Journal(folder, site), Grid(site, 0)
    block = Block.empty(int(time.time() * SECOND) // MINUTE - steps, steps, PLANT.tags, MINUTE)
    block.values[:, : len(PLANT.sensors)] = PLANT.values(steps, seed=9)
    block.counts[:] = ~np.isnan(block.values)
    for step in block.split(1):
        journal.append(step, 0)
        journal.flush(grid.state)
    journal.database.close()
    folder.close()


def processor_time(devices):
    """Of the devices and their trials, and of the commands that have ended."""
    fields = [Path(f"/proc/{device.process.pid}/stat").read_text().split()[13:17] for device in devices]
    return np.array(fields, float).sum() / os.sysconf("SC_CLK_TCK") + sum(os.times()[2:4])


def timed(what, devices, *command):
    started, used = time.monotonic(), processor_time(devices)
    outfall(*command)
    print(f"{what}: {time.monotonic() - started:.1f} s, with {processor_time(devices) - used:.1f} s of CPU in all")


def measure(folder, count, days, stack):
    stack.callback((broker := Mosquitto(folder).start()).stop)
    stack.callback((hear := Listener(broker.port, "outfall/+/status")).close)
    site = PLANT.write_site(folder / "site", broker.port, f'updates.trusted_keys = ["{write_key(folder / "key")}"]')
    models = [folder / f"{seed}.outfall" for seed in range(1 + len(RUNS))]
    for seed, model in enumerate(models):
        outfall("train", site, PLANT.write_history(folder / "history.csv", 10_000, seed), "-o", model)
    write_journal(load_site(site), folder / "state", days * DAY // MINUTE)
    devices = []
    for name in (f"site{number}" for number in range(count)):
        (file := folder / f"{name}.toml").write_text(site.read_text().replace('"bench"', f'"{name}"'))
        devices.append(Device(file, shutil.copytree(folder / "state", folder / name), models[0]).start())
        stack.callback(devices[-1].kill)
        hear.expect(f"{name}/status", state="online")
    print(f"{count} devices, a bundle of {models[1].stat().st_size // 1000} kB, a journal of {days} days")
    for model, (what, at_once) in zip(models[1:], RUNS.items(), strict=True):
        options = "--key", folder / "key", "--soak", "0s", "--at-once", at_once
        timed(f"flash, {what}", devices, "flash", folder, model, *options)
    timed("pull", devices, "pull", devices[0].site, "-o", folder / "record.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=10)
    parser.add_argument("--days", type=int, default=14)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        measure(Path(scratch), arguments.devices, arguments.days, cleanup)
