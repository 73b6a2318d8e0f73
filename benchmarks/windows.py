"""What a year's window on a probe costs the service at a 1-minute step, beside a day's: memory, and time in a step.

    python -m benchmarks.windows

The readings are simulated; the service, its disk and Mosquitto are real. Each service starts from a checkpoint with
over a year of readings, runs through a midnight and a checkpoint, and has a process of its own. They take turns, so
that all meet the same load on the machine.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.month import counter
from outfall.engine.blocks import Block
from outfall.engine.plant import BLOCK_ROWS
from outfall.service.loop import Service
from outfall.site import load_site
from outfall.times import DAY, HOUR, MINUTE, parse_time
from tests.rig import ManualClock, Mosquitto

START = parse_time("2026-12-29T20:00:00Z")
TURNS, STEPS_A_TURN = 20, 30
LIMITS = {
    "a day's mean": 'over = "day"',
    "a year's mean": 'over = "year"',
    "a year's p95": 'over = "year"\nstatistic = "p95"',
    "a rolling year's mean": 'rolling = "365d"',
    "a rolling year's p95": 'rolling = "365d"\nstatistic = "p95"',
    "a rolling year's mean, by flow": 'rolling = "365d"\nflow = "flow"',
}
SITE = """name = "{name}"
step = "1min"
broker.url = "mqtt://127.0.0.1:{port}"
tags.nh4.topic = "plant/nh4"
tags.flow.topic = "plant/flow"
[limits.permit]
of = "nh4"
max = 10
{limit}
"""


def service_in(folder, clock):
    return Service(load_site(folder / "site.toml"), folder / "state", None, replay=False, clock=clock)


def fill(folder):
    service, random = service_in(folder, ManualClock(START)), np.random.default_rng(0)
    rows = 420 * DAY // MINUTE
    year = Block.empty(START // MINUTE - rows + 1, rows, 2, MINUTE)
    year.values[:], year.counts[:] = random.uniform(1, 9, year.values.shape), 1
    for block in year.split(BLOCK_ROWS):
        service.plant.advance(block)
    service.deployment.checkpoint()
    service.stop()


def live(folder, pipe):
    clock, random, spent = ManualClock(START), np.random.default_rng(1), []
    service = service_in(folder, clock)
    service.start()
    while pipe.recv():
        for _ in range(STEPS_A_TURN):
            before = time.process_time()
            for _ in range(3):
                clock.advance(MINUTE // 3)
                for topic in "plant/nh4", "plant/flow":
                    service.on_message(topic, b"%f" % random.uniform(1, 9), False)
                service.turn()
            spent.append(time.process_time() - before)
        pipe.send(None)
    memory = [counter("status", name) / 1024 for name in ("VmRSS", "VmHWM")]
    [figure] = service.plant.permits(clock.now())
    pipe.send((np.array([*memory, np.mean(spent), np.median(spent), np.max(spent)]), figure.samples))
    service.stop()


def run(scratch, port):
    context, pipes = multiprocessing.get_context("spawn"), {}
    for number, (name, limit) in enumerate(LIMITS.items()):
        (folder := scratch / f"works{number}").mkdir()
        (folder / "site.toml").write_text(SITE.format(name=folder.name, port=port, limit=limit), encoding="utf-8")
        fill(folder)
        pipes[name], theirs = context.Pipe()
        context.Process(target=live, args=(folder, theirs), daemon=True).start()
    for goes_on in [True] * TURNS + [False]:
        found = {name: pipe.send(goes_on) or pipe.recv() for name, pipe in pipes.items()}
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        broker = Mosquitto(Path(scratch)).start()
        try:
            found = run(Path(scratch), broker.port)
        finally:
            broker.stop()
    day, _ = found["a day's mean"]
    print(
        f"Over {TURNS * STEPS_A_TURN * MINUTE // HOUR} hours. A day's mean takes {1000 * day[2]:.1f} ms of CPU a step."
    )
    for name, (figures, samples) in found.items():
        (held, peak), (mean, median) = (figures - day)[:2], (figures / day)[2:4]
        print(
            f"{name}, {samples:,} readings: {held:+.1f} MB, peak {peak:+.1f} MB; "
            f"a step takes {mean:.2f} times as long (median {median:.2f}), and at most {1000 * figures[4]:.0f} ms"
        )
