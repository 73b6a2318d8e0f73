"""The running service beside its rivals, on one Mosquitto and the same messages."""

import json
import pickle
import statistics
import subprocess
import sys
import time
import warnings
import zlib
from pathlib import Path

from msgspec.structs import replace
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import GradientBoostingRegressor, StackingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from outfall.encoding import pack
from outfall.engine.blocks import Block
from outfall.engine.grid import Grid, step_of
from outfall.site import load_site
from outfall.store.folder import StateFolder
from outfall.store.journal import Journal
from outfall.times import parse_time
from tests.rig import wait_until

PACED_STEPS = 50
BURST = 5000  # messages of 25 tags, or as many readings


def pickle_stack(plant, path):
    values = plant.values(1500)
    learners = {"pls": PLSRegression(4), "svr": SVR(), "net": MLPRegressor(hidden_layer_sizes=[32], max_iter=100)}
    stack = StackingRegressor([*learners.items(), ("trees", GradientBoostingRegressor())], LinearRegression(), cv=3)
    with warnings.catch_warnings(action="ignore"):
        path.write_bytes(pickle.dumps(make_pipeline(StandardScaler(), stack).fit(values, plant.lab_value(values, 0))))
    return path


def rival(port, *stack):
    return [sys.executable, Path(__file__).with_name("rivals.py"), str(port), *stack]


def cpu_s(process):
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9


def peak_mb(process):
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def start(command, hear, patience_s=60):
    """The process, and the seconds until it said that it was online."""
    heard, started = len(hear.heard), time.perf_counter()
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    wait_until(lambda: any(body["state"] == "online" for body in hear.bodies("status", heard)), seconds=patience_s)
    return process, time.perf_counter() - started


def pace(hear, frames, step_s):
    for frame in frames:
        time.sleep(step_s - (time.time() - step_s / 2) % step_s)
        hear.publish("plant/frame", frame, qos=0)


def measure(command, plant, hear, step_s):
    frames = [json.dumps(dict(zip(plant.sensors, row, strict=True))) for row in plant.values(200, seed=9).tolist()]
    process, start_s = start(command, hear)
    try:
        pace(hear, frames[:PACED_STEPS], step_s)
        warm = cpu_s(process)
        pace(hear, frames[PACED_STEPS : 2 * PACED_STEPS], step_s)
        paced, began = cpu_s(process), time.perf_counter()
        burst = BURST * 25 // plant.tags
        for number in range(burst):
            hear.publish("plant/frame", frames[number % len(frames)], qos=0)
        step_cost, spent = (paced - warm) / PACED_STEPS, paced
        while time.sleep(1) or cpu_s(process) - spent > 0.02 + 2 * step_cost / step_s:
            spent = cpu_s(process)
        steps = (time.perf_counter() - began) / step_s if "run" in command else 0  # only Outfall works between messages
        return {
            "start-up, s": start_s,
            "peak memory, MB": peak_mb(process),
            "CPU a step, µs": step_cost * 1e6,
            "CPU a message in a burst, µs": (cpu_s(process) - paced - steps * step_cost) / burst * 1e6,
        }
    finally:
        process.kill()
        process.wait()


def alert_delay_ms(command, plant, hear, step_s):
    """From the end of the step that holds a breach to its alert at a subscriber: the median, and the worst."""
    calm, delays = dict.fromkeys(plant.sensors, 100), []

    def note(_client, _data, message):
        if not message.retain:
            delays.append(time.time() * 1000 - parse_time(json.loads(message.payload)["time"]))

    process, _ = start(command, hear)
    hear.client.subscribe("outfall/bench/alerts/limit/s0")
    hear.client.message_callback_add("outfall/bench/alerts/limit/s0", note)
    pace(hear, [json.dumps(calm | {"s0": 100 + 50 * (number // 2 % 2)}) for number in range(80)], step_s)
    hear.client.message_callback_remove("outfall/bench/alerts/limit/s0")
    process.kill()
    process.wait()
    return statistics.median(delays), max(delays)


def fill_journal(site_path, plant, state):
    """As the service packs it, until it is at its size limit. Returns the number of steps."""
    site, folder = load_site(site_path), StateFolder(state)
    journal, values = Journal(folder, site), plant.values(256 * 40).reshape(40, 256, -1)
    block = Block.empty(0, 256, plant.tags, site.scan)
    block.values[:, : len(plant.sensors)], block.counts[:, : len(plant.sensors)] = values[0], 1
    steps = site.device.journal_mb * 2**20 // len(zlib.compress(pack(block), 1)) * 256
    first = step_of(int(time.time() * 1000), site.step) - steps
    grid = Grid(site, first + steps).state
    for number in range(steps // 256):
        block.values[:, : len(plant.sensors)] = values[number % len(values)]
        journal.append(replace(block, first=first + 256 * number), 0)
        journal.flush(grid)
    journal.database.close()
    folder.close()
    return steps
