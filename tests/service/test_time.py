"""The service on a clock that the test moves, with a real broker and a real disk."""

import json

import numpy as np
import pytest

from outfall.engine.blocks import Block
from outfall.times import DAY, HOUR, MINUTE, SECOND
from tests.rig import Listener, simulate, wait_until, write_site
from tests.service.inprocess import Bench

SITE = """
name = "works"
step = "1min"
broker.url = "mqtt://127.0.0.1:{port}"
device.journal_mb = 1
tags.ph.topic = "plant/ph"
limits.acid = {{ of = "ph", min = 6, on_delay = "{on_delay}" }}
"""


@pytest.fixture
def bench(tmp_path, mosquitto, cleanup):
    (tmp_path / "site.toml").write_text(SITE.format(port=mosquitto.port, on_delay="0s"))
    bench = Bench(tmp_path / "site.toml", tmp_path / "state")
    cleanup.callback(lambda: bench.service.stop())
    return bench


def test_a_power_cut_in_the_middle_of_a_step_keeps_its_readings(bench):
    bench.live(40 * SECOND, b"7")
    bench.cut_power()
    bench.live(20 * SECOND, b"10")
    bench.live(20 * SECOND, b"0")
    assert bench.service.heartbeat.scans.values[-1, 0] == 8


def test_the_clock_steps_back_an_hour_and_forward_a_week(bench, mosquitto, cleanup):
    hear, ids = Listener(mosquitto.port), []
    cleanup.callback(hear.close)
    for jump in 0, -HOUR, 7 * DAY:
        bench.clock.error += jump
        bench.live(30 * MINUTE, b"7")
        bench.live(5 * MINUTE, b"3")
        assert bench.alarm("limit/acid").active
        ids.append(bench.alarm("limit/acid").id)
        bench.live(25 * MINUTE, b"7")
    assert len(set(ids)) == 3
    assert "forward by 7 d" in bench.alarm("system/clock").message
    assert set(bench.service.store.latest) == {"limit/acid", "system/clock"}
    assert 175 <= sum(len(entry.block) for entry in bench.service.journal.entries(0)) <= 183
    wait_until(lambda: bench.live(SECOND, b"7", every=SECOND) or len(hear.bodies("alerts/system/clock")) >= 4)


@pytest.mark.parametrize("at_boot", [False, True])
def test_a_shelf_lasts_as_long_as_was_asked_whatever_the_clock_does(bench, at_boot):
    bench.live(5 * MINUTE, b"3")
    request = json.dumps({"id": "a", "alert": "limit/acid", "seconds": 3600}).encode()
    bench.service.on_message("outfall/works/commands/shelve", request, False)
    bench.wait(SECOND, every=SECOND)
    bench.clock.error -= 365 * DAY
    if at_boot:  # it starts in the past, and then learns the time
        bench.clock.synchronise()
        bench.cut_power()
        bench.clock.error = 0
    bench.live(55 * MINUTE, b"3")
    assert bench.alarm("limit/acid").state == "shelved"
    bench.live(10 * MINUTE, b"3")
    assert bench.alarm("limit/acid").state == "unacknowledged"


def test_booting_in_the_past_is_reported_and_steps_go_on(bench):
    bench.live(5 * MINUTE, b"7")
    bench.clock.error -= 30 * DAY
    bench.clock.synchronise()
    bench.cut_power()
    bench.live(5 * MINUTE, b"3")
    assert bench.alarm("system/clock").active
    assert bench.alarm("limit/acid").active


def test_a_long_outage_is_one_alarm_and_the_link_comes_back(bench, mosquitto):
    mosquitto.stop()
    bench.live(10 * MINUTE, b"7")
    assert bench.alarm("system/broker").active
    mosquitto.start()
    wait_until(lambda: bench.live(SECOND, b"7", every=SECOND) or not bench.alarm("system/broker").active)


def test_the_journal_stays_within_its_size(bench):
    journal, random = bench.service.journal, np.random.default_rng(0)
    for first in range(0, 250_000, 200):
        journal.append(Block(first, random.random((200, 1)), np.zeros((200, 1), np.uint8), scan=MINUTE), 0)
        journal.flush(bench.service.plant.grid.state)
    entries = list(journal.entries(0))
    assert entries[0].position > 100_000
    assert entries[-1].position == journal.position
    assert journal.database.path.stat().st_size < 1.3 * 2**20


def test_a_gateway_whose_clock_is_hours_behind_is_named_as_the_cause(bench):
    for _ in range(20):
        bench.live(MINUTE, json.dumps({"value": 7, "time": bench.clock.now() - 2 * HOUR}).encode(), every=MINUTE)
    assert "too old" in bench.alarm("system/timestamps").message


def test_a_power_cut_in_the_middle_of_an_on_delay_does_not_start_it_again(tmp_path, mosquitto):
    (tmp_path / "site.toml").write_text(SITE.format(port=mosquitto.port, on_delay="10min"))
    bench = Bench(tmp_path / "site.toml", tmp_path / "state")
    bench.live(7 * MINUTE, b"3")
    bench.cut_power()
    assert bench.alarm("limit/acid") is None
    bench.live(6 * MINUTE, b"3")
    assert bench.alarm("limit/acid").active
    bench.service.stop()


def test_power_cuts_change_no_output(tmp_path, mosquitto, trained):
    def outputs(name, cuts):
        bench, plant, seen = (
            Bench(write_site(tmp_path / "site.toml", mosquitto.port), tmp_path / name, trained.model),
            simulate(400, 3),
            [],
        )
        for row in range(400):
            if row % 20 == 0:
                bench.service.on_message("plant/lab/cod", b"%f" % (plant["cod"][row] + 5), False)
            frame = {tag: plant[tag][row] for tag in ("ph", "nh4", "flow", "cond")}
            bench.clock.advance(125 if row == 0 else 100)
            bench.service.on_message("plant/frame", json.dumps(frame).encode(), False)
            bench.service.turn()
            found = bench.service.heartbeat.steps
            seen += [
                found.estimates["cod_now"].value[-1],
                found.estimates["cod_now"].high[-1],
                found.scores["outlet"][-1],
            ]
            if row in cuts:
                bench.service.deployment.flush()
                bench.cut_power()
        bench.service.stop()
        return seen

    assert outputs("cut", {7, 133, 134, 290}) == pytest.approx(outputs("steady", ()), rel=1e-3, abs=1e-4, nan_ok=True)
