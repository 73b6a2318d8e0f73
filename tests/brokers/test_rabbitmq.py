"""The real service through RabbitMQ, which rewrites dots, queues QoS 0, and retains nothing for a wildcard."""

import json
import re
import secrets
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from outfall.client.session import Session
from outfall.console import serve_console
from outfall.site import Broker, load_site
from outfall_training.demo.printer import Printer
from outfall_training.demo.scenario import open_demo
from tests.payloads.gateway import DOUBLE, metric, payload, session
from tests.rig import Device, Listener, RabbitMQ, outfall, restart, wait_until

pytestmark = pytest.mark.xdist_group("rabbitmq")

SITE = """
name = "north.{id}"
step = "100ms"
timezone = "Asia/Tokyo"
[broker]
url = "mqtt://127.0.0.1:{port}"
protocol = "{protocol}"
[tags.ph]
topic = "{id}/tank.1/ph"
stale_after = "1h"
[tags.level]
topic = "spBv1.0/{id}/DDATA/node.1/pump.2"
field = "level"
[tags.cod]
topic = "{id}/lab/cod"
lab_delay = "1s"
lab_every = "1d"
[limits."ph.low"]
of = "ph"
min = 6
"""
ACID = "alerts/limit/ph/low"  # as RabbitMQ delivers it


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    broker = RabbitMQ(tmp_path_factory.mktemp("rabbitmq"))
    try:
        yield broker.start()
    finally:
        broker.stop()


@pytest.fixture(params=["5", "3.1.1"])
def works(request, rabbitmq, tmp_path, cleanup):
    """A running site with a dot in every kind of name, and with topics that no other test has used."""
    name, site = secrets.token_hex(4), tmp_path / "site.toml"
    site.write_text(SITE.format(id=name, port=rabbitmq.port, protocol=request.param))
    hear, device = Listener(rabbitmq.port, f"outfall/north.{name}/#"), Device(site, tmp_path / "state")
    cleanup.callback(hear.close)
    cleanup.callback(device.kill)
    device.start()
    hear.expect("status", state="online")

    def measure(ph, until):
        return wait_until(lambda: hear.publish(f"{name}/tank.1/ph", ph).wait_for_publish() or until())

    return SimpleNamespace(id=name, site=site, hear=hear, device=device, measure=measure)


def statuses(works, holds):
    return [status for status in works.hear.bodies("status") if holds(status)]


def test_an_alarm_from_before_they_started_is_shown_by_status_watch_and_the_console(works):
    works.measure(3, lambda: statuses(works, lambda status: status["alarms"] and not status["outbox"]))
    assert len(works.hear.bodies(ACID)) == 1
    headline, alarm, *_ = outfall("status", works.site).stdout.splitlines()
    assert "online, 1 alarm ACTIVE" in headline
    assert re.match(r"  \d{4}-\d\d-\d\d \d\d:\d\d:\d\d JST  ALARM limit/ph\.low \(unacknowledged\)", alarm)
    assert "ALARM limit/ph.low" in outfall("watch", works.site, "--for", "1s").stdout
    with serve_console([load_site(works.site)]) as address:
        (alert,) = wait_until(lambda: json.load(urlopen(f"{address}api/state"))["sites"][0]["alarms"])
    assert alert["key"] == "limit/ph.low"
    assert "is acknowledged" in outfall("ack", works.site, "limit/ph.low").stdout
    again = works.hear.expect(ACID, since=restart(works))
    assert (again["id"], again["state"]) == (alert["id"], "acknowledged")
    assert not works.hear.bodies("alerts/system/broker")


def test_of_what_was_queued_only_lab_results_are_used(works):
    def meanwhile():
        for _ in range(300):
            works.hear.publish(f"{works.id}/tank.1/ph", 3, qos=0)
        shelve = {"id": "late", "alert": "limit/ph.low", "seconds": 3600}
        works.hear.publish(f"outfall/north.{works.id}/commands/shelve", shelve)
        works.hear.publish(f"{works.id}/lab/cod", 48).wait_for_publish()

    restart(works, meanwhile)
    works.hear.expect("labs/cod", value=48)
    assert "tag ph: waiting, never heard" in outfall("status", works.site, ok=None).stdout
    works.measure(7, lambda: statuses(works, lambda status: status["tags"].get("ph", {}).get("value") == 7))
    assert not works.hear.bodies(ACID) + works.hear.bodies("replies/late") + works.hear.bodies("alerts/system/session")


def test_sparkplug_is_heard(works):
    works.hear.publish(f"spBv1.0/{works.id}/NBIRTH/node.1", payload(session(1), seq=0, time=None))
    birth = payload(metric("level", 4.5, kind=DOUBLE), seq=1, time=None)
    works.hear.publish(f"spBv1.0/{works.id}/DBIRTH/node.1/pump.2", birth)
    works.hear.expect("status", lambda status: status["tags"]["level"]["value"] == 4.5)


def test_the_doctor_passes_it_and_tells_how_long_it_keeps_lab_results(rabbitmq, tmp_path):
    (site := tmp_path / "site.toml").write_text(SITE.format(id="doctor", port=rabbitmq.port, protocol="5"))
    said = outfall("doctor", site, "--state", tmp_path, "--listen", "0s").stdout
    assert re.search(r"(?m)^ok +broker .*\n^warn +broker limit .* for only 1 d$", said), said
    assert "device login" not in said


def test_the_demo_runs_through_it_and_status_shows_its_alarms(rabbitmq):
    with open_demo(Printer(), speed=50, broker=Broker(f"mqtt://127.0.0.1:{rabbitmq.port}")) as scenario:
        scenario.play()
        said = outfall("status", scenario.workspace.folder / "site.toml", "--replay").stdout
        with Session(scenario.workspace.site, replay=True) as late:
            late.subscribe(late.topics.under("alerts"))
            assert late.receive(0.5) is None, "RabbitMQ now retains for wildcards, so this shows nothing"
    assert re.match(r"riverside: online, \d+ alarms? ", said), said
    for key in "sensor/temperature", "limit/cod_permit", "model/cod_now.error":
        assert f" {key} (" in said
