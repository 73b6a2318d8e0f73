"""Kills the service and stops its broker at seeded moments, while alerts are being raised.

    python -m benchmarks.chaos [--kills 200] [--outages 20] [--seed 0]

Every change that was ever on the device's disk must reach a subscriber, in order, and no alarm may change its id.
"""

import argparse
import json
import random
import shutil
import sqlite3
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from itertools import groupby, pairwise
from pathlib import Path

from tests.rig import Device, Listener, Mosquitto, wait_until

TAGS = ["a", "b", "c"]
SITE = 'name = "chaos"\nstep = "100ms"\nbroker.url = "mqtt://127.0.0.1:PORT"\n' + "".join(
    f'tags.{tag} = {{ topic = "plant", field = "{tag}" }}\n'
    f'limits.{tag} = {{ of = "{tag}", max = 1, on_delay = "0s", off_delay = "0s" }}\n'
    for tag in TAGS
)


def stored_changes(state):
    """Read from a copy, so that the service itself meets whatever the kill left behind."""
    with tempfile.TemporaryDirectory() as copy:
        if not [shutil.copy(file, copy) for file in state.glob("alerts.db*")]:
            return {}
        with closing(sqlite3.connect(f"{copy}/alerts.db")) as database:
            rows = database.execute("SELECT alert FROM outbox UNION SELECT alert FROM alarms").fetchall()
    return {alert["sequence"]: alert for alert in (json.loads(text) for (text,) in rows)}


def flap(listener, seed, stop):
    """Takes each tag over its limit and back a few times a second."""
    chance, frame = random.Random(seed), dict.fromkeys(TAGS, 0)
    while not stop.wait(0.05):
        frame = {tag: 100 - value if chance.random() < 0.15 else value for tag, value in frame.items()}
        listener.publish("plant", frame, qos=0)


def judge(stored, heard):
    first_copies = {}
    altered = sum(first_copies.setdefault(alert["sequence"], alert) != alert for alert in heard)
    order = list(first_copies)
    neighbours = [(a, b) for a, b in pairwise(sorted(order)) if b - a < 100]  # a restart skips many more numbers
    skipped = [number for before, after in neighbours for number in range(before, after)]
    by_alarm = groupby(sorted(first_copies.values(), key=lambda alert: alert["name"]), lambda alert: alert["name"])
    pairs = [pair for _, alerts in by_alarm for pair in pairwise(alerts)]
    return {
        "changes": len(order),
        "duplicates": len(heard) - len(order),
        "lost": len({*stored, *skipped} - set(order)),
        "altered": altered + sum(first_copies.get(number, alert) != alert for number, alert in stored.items()),
        "out of order": sum(later < earlier for earlier, later in pairwise(order)),
        "ids changed": sum(before["active"] and before["id"] != after["id"] for before, after in pairs),
    }


def run(folder, kills, outages, seed):
    chance, stored, stop = random.Random(seed), {}, threading.Event()
    with ExitStack() as cleanup:
        # The broker keeps the subscriber's session across its outages: what is lost is then the device's fault.
        lasting = f"allow_anonymous true\npersistence true\npersistence_location {folder}/\nmax_queued_messages 0"
        broker = Mosquitto(folder, lasting).start()
        cleanup.callback(broker.stop)
        listener = Listener(broker.port, "outfall/chaos/#", session="subscriber")
        cleanup.callback(listener.close)
        (folder / "site.toml").write_text(SITE.replace("PORT", str(broker.port)))
        device = Device(folder / "site.toml", folder / "state")
        cleanup.callback(device.kill)
        threading.Thread(target=flap, args=[listener, seed, stop], daemon=True).start()
        cleanup.callback(stop.set)
        with_outage = set(chance.sample(range(kills), outages))
        for kill in range(kills):
            heard = len(listener.heard)
            device.start()
            if kill in with_outage or chance.random() < 0.85:  # the other kills strike while it starts
                listener.expect("status", since=heard, state="online")
            time.sleep(chance.uniform(0, 0.7))
            if kill in with_outage:
                broker.process.terminate()
                broker.process.wait()
                time.sleep(chance.uniform(0.1, 0.7))
                if chance.random() < 0.5:
                    device.kill()
                broker.start()
                time.sleep(chance.uniform(0, 0.7))
            device.kill()
            stored |= stored_changes(device.state)
        stop.set()
        heard = len(listener.heard)
        device.start()
        listener.expect("status", since=heard, state="online", outbox=0)
        wait_until(lambda: max(stored) in {body.get("sequence") for _, body in listener.heard})
        assert not list(device.state.rglob("*.damaged-*"))
        return judge(stored, [body for topic, body in listener.heard if "/alerts/" in topic])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"kills": 200, "outages": 20, "seed": 0}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        print(run(Path(scratch), **vars(parser.parse_args())))
