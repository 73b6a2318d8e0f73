"""A simulated month of 50 tags at a 1-minute step, on a clock that runs fast: memory, and bytes written a day.

    python -m benchmarks.month [--days 30]

The service, its models, its disk and Mosquitto are real. Readings are handed to it directly, three times a step.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.plants import Plant
from outfall.service.loop import Service
from outfall.site import load_site
from outfall.times import DAY, MINUTE
from tests.rig import ManualClock, Mosquitto, outfall

PLANT = Plant(tags=50, predictions=1, detectors=1, inputs=6)
STEPS_A_DAY = DAY // MINUTE


def counter(file, name):
    return int(Path("/proc/self", file).read_text().split(f"{name}:")[1].split()[0])


def bytes_written():
    """What the kernel sent to the disk or what was handed to it, whichever is more: a fast clock merges writes."""
    return np.array([counter("io", "write_bytes"), counter("io", "wchar")])


def live(folder, days):
    clock = ManualClock()
    service = Service(load_site(folder / "site.toml"), folder / "state", folder / "model", replay=False, clock=clock)
    service.start()
    record = []
    for day in range(days):
        before, values = bytes_written(), PLANT.values(STEPS_A_DAY, seed=day + 1)
        values[700:730, :2] += 30  # an event and a breach every day
        service.on_message("plant/lab0", b"%f" % PLANT.lab_value(values[0], 0), False)
        for row in values:
            frame = json.dumps(dict(zip(PLANT.sensors, row.tolist(), strict=True))).encode()
            for _ in range(3):
                clock.advance(MINUTE // 3)
                service.on_message("plant/frame", frame, False)
                service.turn()
        record.append({"rss_mb": counter("status", "VmRSS") / 1024, "written_mb": max(bytes_written() - before) / 1e6})
    changes = service.store.alarms.sequence - clock.start_ms
    service.stop()
    return {"days": record, "alert_changes": changes}


def run(folder, days):
    broker = Mosquitto(folder).start()
    try:
        site = PLANT.write_site(folder / "site.toml", broker.port)
        outfall("train", site, PLANT.write_history(folder / "history.csv", 4000), "-o", folder / "model")
        command = [sys.executable, "-m", "benchmarks.month", "--days", str(days), "--inside", folder]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=environment))
    finally:
        broker.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--inside", type=Path, help="the measured process itself")
    arguments = parser.parse_args()
    if arguments.inside:
        print(json.dumps(live(arguments.inside, arguments.days), default=float))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            found = run(Path(scratch), arguments.days)
        for number, day in enumerate(found["days"], 1):
            growth = day["rss_mb"] - found["days"][0]["rss_mb"]
            print(f"day {number:2}: {growth:+.1f} MB of memory, {day['written_mb']:.1f} MB written")
        print(f"{found['alert_changes']} alert changes")
