"""Trends from a device that holds a simulated year: `python -m benchmarks.past`."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.service import cpu_s, peak_mb, start
from outfall.client import past
from outfall.client.session import Session
from outfall.engine.blocks import Block, step_of
from outfall.engine.grid import Grid
from outfall.site import load_site
from outfall.store.folder import StateFolder
from outfall.store.journal import Journal
from outfall.store.published import Published
from outfall.times import DAY, MINUTE, SECOND, WEEK
from tests.rig import OUTFALL, Listener, Mosquitto

YEAR = 365 * DAY
TAGS, ROWS = 25, 256


def write_site(path, port):
    sensors = "".join(f'[tags.s{n}]\ntopic = "plant/frame"\nfield = "s{n}"\n' for n in range(TAGS))
    path.write_text(
        f'name = "bench"\nstep = "1min"\n[broker]\nurl = "mqtt://127.0.0.1:{port}"\n{sensors}'
        '[predictions.soon]\ntarget = "s0"\ninputs = ["s1", "s2"]\nhorizon = "10min"\n'
        '[detectors.outlet]\ninputs = ["s0", "s1", "s2"]\n'
        '[limits.s0]\nof = "s0"\nmax = 150\n'
    )
    return path


def noise(random, *shape):
    """Every digit is random, which is the worst case for compression."""
    return 100 + random.normal(0, 1, shape)


def fill_year(site, state):
    """Returns the record's end, and the highest reading of s0."""
    folder, random, blocks = StateFolder(state), np.random.default_rng(0), YEAR // MINUTE // ROWS + 1
    journal, first = Journal(folder, site), step_of(int(time.time() * SECOND), MINUTE) - blocks * ROWS
    grid, highest = Grid(site, first + blocks * ROWS).state, 0
    for number in range(blocks):
        block = Block.empty(first + ROWS * number, ROWS, len(site.tags), MINUTE)
        block.values[:], block.counts[:] = noise(random, *block.values.shape), 1
        series = {
            name: np.column_stack((block.times, noise(random, ROWS, columns)))
            for name, columns in (("predictions/soon", 3), ("detections/outlet", 2))
        }
        journal.append(block, 0, Published(block.counts > 0, None, series))
        journal.flush(grid)
        highest = max(highest, block.values[:, 0].max()) if number else 0
    journal.database.close()
    folder.close()
    return block.end, highest


def measure_trends(folder, port):
    path = write_site(folder / "year.toml", port)
    site, hear = load_site(path), Listener(port, "outfall/bench/status")
    end, highest = fill_year(site, folder / "year")
    print(f"A year of 25 tags takes {(folder / 'year/journal.db').stat().st_size / 2**20:.0f} MB")
    command = [*OUTFALL, "run", path, "--state", folder / "year"]
    first, _ = start(command, hear)
    first.terminate()  # it leaves a checkpoint, as the memory that a warm-up frees would hide what queries take
    first.wait()
    process, _ = start(command, hear)
    series = [*(f"tags/{tag}" for tag in site.tags), "predictions/soon", "detections/outlet"]
    try:
        with Session(site) as session:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # resets the peak, which the start has set
            memory = peak_mb(process)
            for name, span in ("week", WEEK), ("year", YEAR):
                for wanted in series[:1], series:
                    runs = []
                    for _ in range(3):
                        before = cpu_s(process)
                        trends = past.trends(session, wanted, end - span, end)
                        runs.append(cpu_s(process) - before)
                    print(f"A {name} of {len(wanted)} series: {statistics.median(runs):.2f} s of the device's CPU")
            assert max(trends["tags/s0"].values) == highest
            print(f"Peak memory rose by {peak_mb(process) - memory:.1f} MB")
    finally:
        process.kill()
        process.wait()
        hear.close()


def main():
    with tempfile.TemporaryDirectory() as folder:
        broker = Mosquitto(folder).start()
        try:
            measure_trends(Path(folder), broker.port)
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
