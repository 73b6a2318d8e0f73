"""Kills the notifier, the service and the broker at seeded moments, while alarms come and go.

    python -m benchmarks.notifier_chaos [--rounds 40] [--seed 0]

The broker comes back empty, and the webhook sometimes fails. Every alarm that the device stored must be told, and so
must its end. Nothing may be told twice, but for one message for each kill of the notifier.
"""

import argparse
import json
import random
import re
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.requests import Acknowledge
from outfall.site import load_site
from tests.notifier.services import NotifierProcess, Webhook
from tests.rig import Device, Listener, Mosquitto, wait_until

FAULTS = "notifier", "broker", "device", "webhook"
MOMENTS = "at random", "sending", "before"  # of the notifier's death: the last is before the round's alarm
_PATIENCE_S = 150  # a flood or a failing webhook may hold a message back for a minute


def write_site(path, port, tags):
    limit = 'max = 1, on_delay = "0s", off_delay = "0s"'
    path.write_text(
        f'name = "chaos"\nstep = "250ms"\nbroker.url = "mqtt://127.0.0.1:{port}"\nnotify.duty.url_env = "DUTY"\n'
        + "".join(f'tags.{tag} = {{ topic = "plant", field = "{tag}" }}\n' for tag in tags)
        + "".join(f'limits.{tag} = {{ of = "{tag}", {limit} }}\n' for tag in tags)
    )
    return path


def feed(listener, frame, stop):
    while not stop.wait(0.1):
        listener.publish("plant", dict(frame), qos=0)


def is_stored(state, name):
    """Whether the device has raised this limit's alarm. Its database may be missing, or not yet recovered."""
    address = f"{(state / 'alerts.db').as_uri()}?mode=ro"
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as database:
        alerts = [json.loads(text) for (text,) in database.execute("SELECT alert FROM alarms")]
        return any((alert["kind"], alert["name"], alert["active"]) == ("limit", name, True) for alert in alerts)
    return False


def tellings(message):
    """Pairs of "raised" or "over", and a limit's name."""
    found = re.findall(
        r"(ALARM came and went|ALARM|over)(?: already acknowledged)? limit/(\w+)", f"{message.title}\n{message.body}"
    )
    meanings = {"ALARM": ["raised"], "over": ["over"], "ALARM came and went": ["raised", "over"]}
    return [(meaning, name) for label, name in found for meaning in meanings[label]]


def judge(raised, messages):
    told, repeated = set(), 0
    for message in messages:
        repeated += bool(told & set(tellings(message)))
        told.update(tellings(message))
    return {
        "alarms": len(raised),
        "messages": len(messages),
        "untold": sum(("raised", name) not in told for name in raised),
        "ends untold": sum(("over", name) not in told for name in raised),
        "messages repeated": repeated,
    }


def run(folder, rounds, seed):
    """Each round has an alarm of its own. Half are acknowledged too, after which only the device's record has them."""
    chance, kills, stop = random.Random(seed), Counter(), threading.Event()
    frame = {f"t{number}": 0 for number in range(rounds)}
    with ExitStack() as cleanup:
        broker, webhook = Mosquitto(folder).start(), cleanup.enter_context(closing(Webhook()))
        cleanup.callback(broker.stop)
        listener = cleanup.enter_context(closing(Listener(broker.port, "outfall/chaos/notifier")))
        site = write_site(folder / "site.toml", broker.port, frame)
        device = Device(site, folder / "state").start()
        notifier = NotifierProcess(site, folder / "told", {"DUTY": webhook.url("duty")}).start()
        for undo in device.kill, notifier.kill, stop.set:
            cleanup.callback(undo)
        threading.Thread(target=feed, args=[listener, frame, stop], daemon=True).start()
        listener.expect("notifier")

        for number, tag in enumerate(frame):
            faults = {FAULTS[number % len(FAULTS)], chance.choice(FAULTS)}
            kills.update(faults)
            moment = MOMENTS[kills["notifier"] % len(MOMENTS)] if "notifier" in faults else None
            webhook.faults["duty"] = 503 if "webhook" in faults and moment != "sending" else 200
            kills["sending"] += moment == "sending"
            if moment == "before":
                notifier.kill()
            elif moment == "sending":
                webhook.before_answer = notifier.kill
            frame[tag] = 100
            wait_until(lambda tag=tag: is_stored(device.state, tag), "the alarm")
            if moment == "sending":
                wait_until(lambda: notifier.process.poll() is not None, "a message", _PATIENCE_S)
                webhook.before_answer = lambda: None
            elif faults & {"notifier", "webhook"}:
                time.sleep(chance.uniform(0, 3))  # a message leaves about 2 s after its alarm
            else:  # so that there is something that a restart could repeat
                wait_until(lambda tag=tag: not judge([tag], webhook.received)["untold"], "a message", _PATIENCE_S)
            if moment:
                notifier.kill()
            frame[tag] = 0
            if chance.random() < 0.5:
                with suppress(OutfallError), Session(load_site(site)) as session:
                    session.request(Acknowledge(f"limit/{tag}"))
            if "broker" in faults:
                broker.stop()
                broker.start()
            if "device" in faults:
                device.kill()
                device.start()
            if "notifier" in faults:
                notifier.start()
        webhook.faults.clear()
        with suppress(AssertionError):  # the figures say what is missing
            wait_until(lambda: not judge(frame, webhook.received)["ends untold"], seconds=_PATIENCE_S)
        notifier.terminate()
        assert "Traceback" not in notifier.log.read_text()
        return judge(frame, webhook.received) | {f"{fault} kills": kills[fault] for fault in (*FAULTS[:3], "sending")}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"rounds": 40, "seed": 0}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        print(run(Path(scratch), **vars(parser.parse_args())))
