"""Slow steps, breaks in the link and odd messages: the service must neither cry wolf nor look better than it is."""

import errno
import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from outfall.engine.blocks import Block, Fault
from outfall.engine.grid import Grid
from outfall.site import Site, Tag
from outfall.store.alerts import AlertStore
from outfall.store.folder import StateFolder
from outfall.store.journal import Journal
from outfall.times import DAY, HOUR, MINUTE, SECOND, Duration
from tests.rig import Listener, wait_until
from tests.service.inprocess import Bench

SITE = """
name = "works"
step = "{step}"
broker.url = "mqtt://127.0.0.1:{port}"
tags.ph = {{ topic = "plant/ph", on_change = {on_change} }}
tags.flow.topic = "{flow}"
tags.cod = {{ topic = "plant/lab/cod", lab_delay = "1h" }}
limits.acid = {{ of = "ph", min = 6 }}
limits.flood = {{ of = "flow", max = 150 }}
limits.permit = {{ of = "cod", max = 125 }}
"""


@pytest.fixture
def start(tmp_path, mosquitto, cleanup):
    def start(step="1min", on_change="false", flow="plant/flow"):
        (tmp_path / "site.toml").write_text(SITE.format(port=mosquitto.port, step=step, on_change=on_change, flow=flow))
        bench = Bench(tmp_path / "site.toml", tmp_path / "state")
        cleanup.callback(lambda: bench.service.stop())
        return bench

    return start


@pytest.fixture
def hear(mosquitto, cleanup):
    listener = Listener(mosquitto.port)
    cleanup.callback(listener.close)
    return listener


def command(bench, action, **fields):
    bench.service.on_message(f"outfall/works/commands/{action}", json.dumps(fields).encode(), False)
    bench.wait(SECOND, every=SECOND)


def both_report(bench, duration):
    for _ in range(duration // MINUTE):
        bench.live(30 * SECOND, b"7", every=30 * SECOND)
        bench.live(30 * SECOND, b"100", "plant/flow", every=30 * SECOND)


def test_a_lab_breach_alarms_at_once_at_a_daily_step_and_is_acknowledged_once(start):
    bench = start("1d")
    bench.live(SECOND, b"300", "plant/lab/cod", every=SECOND)
    raised = bench.alarm("limit/permit")
    assert (raised.severity, raised.evidence["value"]) == ("alarm", 300)
    command(bench, "ack", id="a", alert="limit/permit")
    bench.cut_power()
    bench.wait(DAY, every=HOUR)
    assert bench.service.journal.labs_seen == 1
    assert (bench.alarm("limit/permit").id, bench.alarm("limit/permit").state) == (raised.id, "acknowledged")
    bench.live(SECOND, b"200", "plant/lab/cod", every=SECOND)
    assert (bench.alarm("limit/permit").evidence["value"], bench.alarm("limit/permit").state) == (200, "unacknowledged")


def test_a_breach_that_is_corrected_ends_at_once_and_is_not_raised_again(start):
    bench = start("1d")
    for value in 510, 51:
        bench.live(SECOND, b'{"value": %d, "time": %d}' % (value, bench.clock.start_ms), "plant/lab/cod", every=SECOND)
    ended = bench.alarm("limit/permit")
    bench.wait(DAY, every=HOUR)
    assert (ended.state, bench.alarm("limit/permit")) == ("returned", ended)


def test_before_the_first_step_closes_the_status_shows_what_is_heard(start, hear):
    bench = start("1d")
    assert bench.until(lambda: hear.bodies("status"))[0]["health"] == "blind"
    bench.live(MINUTE, b"7")
    bench.until(lambda: hear.bodies("status")[-1]["health"] == "degraded")
    tags = hear.bodies("status")[-1]["tags"]
    assert (tags["ph"]["value"], tags["flow"]["state"]) == (7, "waiting")


def test_a_small_jump_of_the_clock_over_a_steps_end_loses_no_step(start):
    bench = start("1h")
    bench.wait(MINUTE)
    bench.live(58 * MINUTE, b"7", every=MINUTE)
    bench.clock.error += 2 * MINUTE
    bench.live(MINUTE, b"7")
    assert bench.service.heartbeat.scans.measured[-1, 0] == 7


@pytest.mark.parametrize("returns", [True, False])
def test_after_a_long_power_cut_slow_sensors_get_their_stale_after(start, returns):
    bench = start()
    both_report(bench, 5 * MINUTE)
    bench.cut_power(lasting=2 * HOUR)
    bench.wait(10 * MINUTE)
    assert bench.service.heartbeat.scans.faults[-1, 0] == Fault.STALE
    both_report(bench, 7 * MINUTE) if returns else bench.wait(7 * MINUTE)
    assert list(bench.service.store.latest) == ([] if returns else ["system/inputs"])


def test_a_value_that_is_sent_on_change_is_not_trusted_over_a_restart(start):
    bench = start(on_change="true")
    both_report(bench, 5 * MINUTE)
    bench.cut_power()
    bench.live(5 * MINUTE, b"100", "plant/flow")
    assert bench.service.heartbeat.scans.faults[-1, 0] == Fault.BAD
    assert not bench.service.store.latest
    bench.live(15 * MINUTE, b"100", "plant/flow")
    assert list(bench.service.store.latest) == ["sensor/ph"]


def test_readings_that_were_queued_beside_lab_results_do_not_pass_for_new(start, hear):
    bench = start(flow="plant/+/cod")  # one filter then serves the sensor and the lab
    bench.service.stop()
    for _ in range(50):
        hear.publish("plant/meter/cod", "999")
    hear.publish("plant/lab/cod", "48").wait_for_publish()
    bench.boot()
    bench.until(lambda: hear.bodies("labs/cod"))
    assert bench.alarm("limit/flood") is None


def test_a_retained_message_from_the_future_is_of_unknown_age(start):
    bench = start()
    for topic, value in ("plant/ph", 3), ("plant/lab/cod", 300):
        bench.service.on_message(topic, b'{"value": %d, "time": "2099-01-01T00:00:00Z"}' % value, True)
    bench.wait(3 * MINUTE)
    assert list(bench.service.store.latest) == ["system/timestamps"]


def test_a_retained_alert_that_is_not_on_its_own_topic_is_ignored(start):
    bench = start()
    bench.live(2 * MINUTE, b"3")
    for name in "x" * 70_000, "a\0b":
        stray = msgspec.structs.replace(bench.alarm("limit/acid"), name=name)
        bench.service.on_message("outfall/works/alerts/limit/old", msgspec.json.encode(stray), True)
    bench.wait(MINUTE)
    assert list(bench.service.store.latest) == ["limit/acid"]


def test_a_command_with_odd_content_is_refused_and_the_link_stays(start, mosquitto, cleanup, caplog):
    bench, hear = start(), Listener(mosquitto.port, "outfall/works/replies/#")
    cleanup.callback(hear.close)
    hear.publish("outfall/works/commands/ack", b'{"id": "bytes", "alert": "\xff"}')
    hear.publish("outfall/works/commands/ack", {"id": "line\n", "alert": "limit/acid"})
    hear.publish("outfall/works/commands/ack", {"id": "long", "alert": "limit/acid", "by": "x" * 501})
    assert "malformed" in bench.until(lambda: hear.bodies("replies/long"))[0]["message"]
    assert not hear.bodies("replies/bytes")[0]["ok"]
    assert "No link" not in caplog.text


def test_an_answer_over_the_brokers_packet_limit_is_a_refusal_and_the_link_stays(start, mosquitto, hear, caplog):
    mosquitto.configure("allow_anonymous true\nmax_packet_size 2000\nmax_inflight_messages 5")
    mosquitto.stop()
    wait_until(lambda: not hear.subscribed.is_set())
    mosquitto.start()
    wait_until(hear.subscribed.is_set)
    bench = start()
    assert bench.service._link.capabilities.most_in_flight == 5
    for number in range(30):
        command(bench, "shelve", id=f"a{number}", alert="limit/acid", seconds=60)
    command(bench, "audit", id="audit")
    assert "packet limit" in bench.until(lambda: hear.bodies("replies/audit"))[0]["message"]
    assert "No link" not in caplog.text


def test_ending_a_maintenance_that_is_not_under_way_costs_no_step(start):
    bench = start("1h")
    bench.live(30 * MINUTE, b"7", every=MINUTE)
    command(bench, "maintain", id="a", tag="ph", seconds=0)
    bench.live(35 * MINUTE, b"7", every=MINUTE)
    assert bench.service.heartbeat.scans.values[-1, 0] == 7


def test_a_second_device_with_the_same_name_is_named_as_the_cause(start, mosquitto, cleanup):
    bench = start()
    cleanup.callback(Listener(mosquitto.port, session="outfall-works").close)
    wait_until(lambda: bench.wait(100, every=100) or bench.alarm("system/broker"))
    assert "keeps dropping" in bench.alarm("system/broker").message


def test_an_alert_in_flight_when_the_broker_goes_is_not_taken_for_denied(start, mosquitto, monkeypatch):
    monkeypatch.setattr("outfall.service.outbox._ECHO_S", 0)
    bench = start()
    mosquitto.process.send_signal(signal.SIGSTOP)
    bench.live(2 * MINUTE, b"3")
    assert list(bench.service.store.latest) == ["limit/acid"]
    assert bench.service.store.waiting


def test_steps_that_close_while_the_journal_cannot_be_opened_follow_the_stored_ones(tmp_path):
    site, folder = Site("works", Duration(MINUTE), {"ph": Tag()}), StateFolder(tmp_path)

    def store(journal, first):
        journal.append(Block.empty(first, 5, 1, MINUTE), 0)
        journal.flush(Grid(site, first + 5).state)

    store(journal := Journal(folder, site), 100)
    journal.database.close()
    with closing(sqlite3.connect(journal.database.path)) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        journal = Journal(folder, site)
    store(journal, 200)
    assert [(entry.position, entry.block.first) for entry in journal.entries(0)] == [(5, 100), (10, 200)]


def test_a_damaged_file_on_a_read_only_disk_is_reported_and_stops_nothing(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    (tmp_path / "alerts.db").write_bytes(b"\xff" * 5000)
    monkeypatch.setattr(Path, "rename", refuse)
    database = AlertStore(StateFolder(tmp_path), Site("works", Duration(MINUTE), {"ph": Tag()}), 0).database
    assert not database.is_sound()
    assert database.failure == "alerts.db is damaged, and cannot be set aside"
    assert [path.name for path in tmp_path.glob("alerts*")] == ["alerts.db"]
