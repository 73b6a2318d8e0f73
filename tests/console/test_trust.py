"""The page in a real browser, when devices, links and messages fail. A test plays the devices, on a real broker."""

import re
import subprocess
import time
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from outfall.console import serve_console
from outfall.protocol.messages import Alert, Estimate, Status, TagStatus
from outfall.protocol.topics import Topics
from outfall.site import load_site
from outfall.times import HOUR, format_time
from tests.rig import OUTFALL, Listener, wait_until, write_site

MARKUP = "<img src=x onerror=alert(1)>/+"
EXTRA = f"""
[tags."{MARKUP}"]
unit = "<b>"
[limits.marked]
of = "{MARKUP}"
max = 5
"""


@pytest.fixture
def works(tmp_path, mosquitto, page, cleanup):
    """A site whose device is played by `say`, and whose page `open` shows."""
    path = write_site(tmp_path / "site.toml", mosquitto.port, extra=EXTRA)
    device = Listener(mosquitto.port, "outfall/+/commands/#")
    cleanup.callback(device.close)

    def say(message, *levels, retain=True, site="works"):
        payload = message if isinstance(message, bytes) else msgspec.json.encode(message)
        device.publish(Topics(site).of(*levels), payload, retain=retain).wait_for_publish()

    def open_page(*sites):
        page.open(cleanup.enter_context(serve_console(sites or [load_site(path)])))

    return SimpleNamespace(path=path, site=load_site(path), device=device, say=say, open=open_page)


def now():
    return round(time.time() * 1000)


def status(ago=0, **fields):
    usual = {"state": "online", "model": "3f9a", "heartbeat_s": 60, "health": "ok", "time": format_time(now() - ago)}
    return Status(**usual | {"alarms": []} | fields)


def alert(name, severity="alarm", state="unacknowledged", **fields):
    usual = {"id": name, "sequence": 1, "kind": "limit", "time": format_time(0), "raised": format_time(0)}
    usual |= {"active": state not in ("returned", "normal"), "message": "Too high", "evidence": {}}
    return Alert(name=name, severity=severity, state=state, **usual | fields)


def test_an_old_device_gets_a_live_page_and_a_name_is_enough_on_an_anonymous_broker(works, page):
    """Its status names no alarms, and it knows an alert only as KIND/NAME. Its markup stays text."""
    evidence = {"source": "probe", "value": 7, "unit": "<b>", "drivers": [{"tag": MARKUP, "value": 1, "effect": 2}]}
    works.say(status(alarms=None, tags={MARKUP: TagStatus("ok", 7, 1)}), "status")
    works.say(alert(MARKUP, id="1-1", message=MARKUP, evidence=evidence), "alerts", "limit", MARKUP)
    works.open()
    page.sees(".lack", "too old to tell its past")
    moment = format_time(now())
    works.say(Estimate(moment, moment, 51, 44, 60, "", "3f9a"), "predictions", "cod_now", retain=False)
    assert "44 to 60" in page.sees(".trend", "51")
    assert [value for _, value, *_ in page.chart(MARKUP)["line"]] == [7]
    page.press(MARKUP, ".alert")
    page.sees(".evidence", f"{MARKUP}, at 1 <b>, raises the prediction by 2 <b>.")
    assert page.read("main img, .evidence b") == []
    page.press("Acknowledge")
    page.submit(name="Bo")
    request = works.device.expect("ack", alert=f"limit/{MARKUP}", by="Bo")
    works.say({"id": request["id"], "ok": False, "message": MARKUP}, "replies", request["id"], retain=False)
    page.sees("#outcome", f"Not done. Works refused: {MARKUP}")


def test_a_fleet_puts_trouble_first_labels_its_zones_and_never_looks_well_unless_it_knows(works, page):
    stored = {
        "calm": status(),
        "shelved": status(alarms=[alert("high", state="shelved")]),
        "stale": status(ago=HOUR),
        "ahead": status(ago=-HOUR),
        "undated": status(time="yesterday"),
        "stopped": Status(state="offline"),
        "blinded": status(health="blind"),
        "garbled": b"[]",
        "alarming": status(alarms=[alert("high")]),
    }
    for name, message in stored.items():
        works.say(message, "status", site=name)
    zones = {"calm": "Asia/Tokyo"}
    works.open(*(replace(works.site, name=name, timezone=zones.get(name, "UTC")) for name in stored))
    standings = ["OLD DATA"] * 3 + ["OFFLINE", "BLIND", "NO STATUS"]
    wait_until(lambda: page.read(".site .untrusted") == standings)
    assert page.read(".site h3") == ["alarming", *list(stored)[2:-1], "shelved", "calm"]
    assert [card.split()[0] for card in page.read(".site") if "No active alarms" in card] == ["calm"]
    assert page.sees(".site", "calm").endswith("GMT+9") and "1 silenced" in page.sees(".site", "shelved")
    page.press("stopped")
    page.sees(".banner", "OFFLINE stopped")
    page.sees("#alarms", "not known")
    page.sees(".others", "5 NOT WATCHED")


def test_the_last_known_alarm_outlives_a_dead_device_and_an_emptied_broker(works, page, mosquitto):
    works.say(status(alarms=[alert("high")], tags={"flow": TagStatus("ok", 90, 1)}), "status")
    works.open()
    page.sees(".alert", "Too high")
    mosquitto.stop()
    page.sees(".banner", "NO LINK")
    mosquitto.start()
    page.sees(".banner", "NO STATUS")
    page.sees(".alert.old", "Too high")
    assert "s ago" in page.sees(".trend.old .is-old", "90")
    wait_until(works.device.subscribed.is_set)
    works.say(status(ago=HOUR, heartbeat_s=0.6, sequence=2), "status")  # a live one counts, whatever its clock
    page.sees("#alarms", "No active alarms")
    page.sees(".banner", "OLD DATA")


def test_the_command_serves_a_folder_and_its_end_shows(works, page, cleanup):
    command = [*OUTFALL, "console", works.path.parent, works.path, "--port", "0"]
    process = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(process.kill)
    page.open(re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0])
    page.sees("h1", "works")
    process.kill()
    page.sees(".banner", "lost its server")
    assert page.browser.title.startswith("NOT LIVE")
