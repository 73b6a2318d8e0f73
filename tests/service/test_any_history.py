"""Whatever the step, and however readings arrive, the service judges and records them as a backtest does."""

import json
import time
from random import Random

import numpy as np
import polars as pl
import pytest

from outfall.times import HOUR, MINUTE
from tests.rig import SENSORS, Device, Listener, outfall, troubled_plant, write_site
from tests.service.scenario import PH

STEPS = ["1s", "7s", "1min", "90s", "15min", "1h", "1d"]
EDITS = ['tags.added.topic = "plant/added"\n' + PH, PH.replace("min = 6", "min = 5.5"), PH + 'tags.ph.unit = "pH"']


@pytest.mark.parametrize("seed", range(21))
def test_no_sustained_breach_is_without_an_alarm_and_no_reading_is_missing_from_the_record(scenario, seed):
    random, works = Random(seed), scenario(STEPS[seed % len(STEPS)], PH)
    scan, sent = works.site.scan, {}
    works.wait(scan - works.now % scan, every=scan - works.now % scan)
    quiet = min(15 * works.site.step, HOUR) // scan + 5

    def deliver(values):
        """In stretches: live, as one late batch, or as a backfill after a restart. Each may be repeated."""
        while values:
            size, way = random.randint(1, 12), random.choice(["live", "live", "batch", "restart", "edit", "power"])
            stretch, values = values[:size], values[size:]
            readings = [(works.now + scan * row, value) for row, value in enumerate(stretch, 1)]
            sent.update(readings)
            if way == "live":
                for reading in readings:
                    works.clock.advance(scan)
                    works.batch("ph", [reading])
                    works.service.turn()
                continue
            if way == "batch":
                works.wait(len(readings) * scan, every=scan)
            elif way == "power":
                works.service._flush()  # a power cut may cost the last third of a scan
                works.cut_power(len(readings) * scan)
            else:
                works.restart(len(readings) * scan, random.choice(EDITS) if way == "edit" else None)
            random.shuffle(readings)
            for _ in range(random.randint(1, 2)):
                works.batch("ph", readings)

    def around(level, count):
        return [level + random.randrange(100) / 256 for _ in range(count)]

    for _ in range(2):
        deliver(around(7, quiet))
        works.wait(random.choice([0, 3, 40]) * scan, every=scan)
        deliver(around(7, 3))
        before, breach = (
            len(works.alerts),
            around(3, max(min(works.site.step, 2 * MINUTE) // scan, 1) + random.randint(1, 9)),
        )
        deliver(breach + around(7, 3))
        works.wait(3 * scan, every=scan)
        assert any(one.key == "limit/acid" and one.state == "unacknowledged" for one in works.alerts[before:])
    assert len(works.raised("limit/acid")) <= 2
    assert dict(works.recorded("ph")) == sent


def test_a_backtest_of_the_record_gives_what_the_service_said(mosquitto, trained, tmp_path, cleanup):
    """The gateway's messages come late, twice and out of order, and then as a logger's batches."""
    site, hear, random = write_site(tmp_path / "site.toml", mosquitto.port), Listener(mosquitto.port), Random(0)
    device, columns, held = Device(site, tmp_path / "state", trained.model), troubled_plant(), []
    cleanup.callback(hear.close)
    cleanup.callback(device.start().kill)
    hear.expect("status", state="online")
    columns["cond"][30:45] += 30
    columns["flow"][55:75] += 80
    for row in range(110):
        time.sleep(0.1 - time.time() % 0.1)
        now = int(time.time() * 1000)
        held.append({"time": now, **{name: columns[name][row] for name in SENSORS}})
        if row % 20 == 10:
            hear.publish("plant/lab/cod", {"time": now - 1000, "value": 50 + row / 20})
        if row % 10 == 9 or (row < 80 and random.random() < 0.7):
            random.shuffle(held)
            for frame in held + held[: row % 2]:
                hear.publish("plant/frame", frame)
            held = []
    hear.expect("alerts/system/inputs", active=True)
    assert device.terminate() == 0
    hear.expect("status", state="offline")

    outfall("pull", site, "--state", device.state, "-o", tmp_path / "works.record")
    outfall("backtest", site, trained.model, tmp_path / "works.record", "-o", tmp_path / "out")
    live = pl.DataFrame(hear.bodies("predictions/cod_now"), infer_schema_length=None).drop_nulls("value")
    again = pl.read_csv(tmp_path / "out/predictions.csv", infer_schema_length=None).drop_nulls("value")
    assert len(live) > 100
    assert live["time"].to_list() == again["time"].to_list()
    np.testing.assert_allclose(live["value", "low", "high"], again["value", "low", "high"], rtol=1e-4)

    def story(alerts):
        keys = "kind", "name", "time", "state", "severity", "message"
        told = {alert["sequence"]: alert for alert in alerts if alert["kind"] != "system" or alert["name"] == "inputs"}
        return [[alert[key] for key in keys] for _, alert in sorted(told.items()) if not alert.get("refresh")]

    said = story(body for topic, body in hear.heard if "/alerts/" in topic)
    assert said == story(map(json.loads, (tmp_path / "out/alerts.jsonl").read_text().splitlines()))
    assert {"event", "limit", "system"} <= {kind for kind, *_ in said}
