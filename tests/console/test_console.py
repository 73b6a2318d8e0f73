"""The page in a real browser, fed through a real broker."""

import re
import subprocess
import time
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import msgspec
import pytest

from outfall.console import serve_console
from outfall.protocol.messages import Alert, Estimate, LabEntry, Score, Status, TagStatus
from outfall.protocol.topics import Topics
from outfall.site import load_site
from outfall.times import HOUR, format_time
from tests.console.browsing import open_browser
from tests.rig import OUTFALL, Listener, outfall, wait_until, write_site

MARKUP = "<img src=x onerror=alert(1)>/+"
EXTRA = f"""
[tags."{MARKUP}"]
unit = "<b>"
[limits.marked]
of = "{MARKUP}"
max = 5
[limits.permit]
of = "cod_now"
max = 125
"""


@pytest.fixture(scope="module")
def browser():
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def works(tmp_path, mosquitto, browser, cleanup):
    """A site whose device is played by `say`, and whose page `open` shows."""
    path = write_site(tmp_path / "site.toml", mosquitto.port, extra=EXTRA)
    device = Listener(mosquitto.port, "nothing")
    cleanup.callback(device.close)

    def say(message, *levels, retain=True, site="works", replay=False):
        payload = message if isinstance(message, bytes) else msgspec.json.encode(message)
        device.publish(Topics(site, replay).of(*levels), payload, retain=retain).wait_for_publish()

    def open_page(*more, **options):
        browser.get(cleanup.enter_context(serve_console([load_site(path), *more], **options)))

    def read(selector):
        script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return browser.execute_script(script + ".map(e => e.textContent)", selector)

    def sees(selector, text):
        return wait_until(lambda: any(text in one for one in read(selector)), f"{text!r} in {selector}")

    browser.get("about:blank")
    browser.get_log("browser")
    return SimpleNamespace(path=path, device=device, say=say, open=open_page, read=read, sees=sees)


def now():
    return round(time.time() * 1000)


def status(ago=0, **fields):
    usual = {"state": "online", "model": "3f9a", "heartbeat_s": 60, "health": "ok", "time": format_time(now() - ago)}
    return Status(**usual | {"alarms": []} | fields)


def alert(name, severity="alarm", state="unacknowledged", **fields):
    usual = {"id": "1", "sequence": 1, "kind": "limit", "time": format_time(0), "raised": format_time(0)}
    usual |= {"active": state not in ("returned", "normal"), "message": "Too high", "evidence": {}}
    return Alert(name=name, severity=severity, state=state, **usual | fields)


def test_a_calm_plant_is_grey_and_shows_its_trends(works, browser):
    works.say(status(), "status")
    works.open()
    works.sees("#alerts", "No alarms")
    works.say(LabEntry(time=format_time(now()), sampled=format_time(now()), value=47.5, unit=""), "labs", "cod")
    for moment in map(format_time, range(now(), now() + 300, 100)):
        estimate = Estimate(time=moment, about=moment, value=51, low=44, high=60, unit="", model="3f9a")
        works.say(msgspec.structs.replace(estimate, chances={"permit": 0.02}), "predictions", "cod_now", retain=False)
        works.say(Score(time=moment, score=0.125, hrl=0.5, model="3f9a"), "detections", "outlet", retain=False)
    works.sees(".summary", "0.125")
    assert "44 to 60 · permit: 2% chance" in works.read(".summary")[0]
    assert "Lab: 47.5" in works.read(".key")[0]
    assert "3f9a" in works.read("#health")[0]
    assert works.read(".banner, .badge") == []
    state = browser.execute_script("return fetch('state').then(response => response.json())")
    assert [panel["levels"] for panel in state["panels"][:2]] == [{"permit: max 125": 125}, {"HRL 0.5": 0.5}]
    works.sees(".panel.old", "Old: nothing new")
    assert browser.get_log("browser") == []


def test_alerts_come_by_priority_with_evidence_and_markup_stays_text(works, browser):
    works.say(status(tags={MARKUP: TagStatus("ok", 7, 1)}, last_step=format_time(now())), "status")
    evidence = {MARKUP: 3.14159, "drivers": [{"tag": MARKUP, "effect": 2}]}
    alerts = [
        alert(MARKUP, message=MARKUP, evidence=evidence),
        alert("seen", state="acknowledged"),
        alert("likely", "warning"),
        alert("over", state="returned"),
        alert("aside", state="shelved"),
    ]
    for one in *reversed(alerts), alert("gone", state="normal"):
        works.say(one, "alerts", "limit", one.name)
    works.open()
    works.sees("#health table", f"{MARKUP}7 <b>")
    assert works.read(".alert .name") == [one.key for one in alerts]
    assert works.read(".evidence dd") == ["3.142", f"{MARKUP} (effect 2)"]
    assert MARKUP in works.read("h3")
    assert browser.find_elements("css selector", "img, b") == []
    works.say(alert(MARKUP, state="normal"), "alerts", "limit", MARKUP)
    works.say(b"{", "alerts", "limit", "seen")
    works.sees("#health", "An alert cannot be shown")
    assert works.read(".alert .name")[0] == "limit/likely"


@pytest.mark.parametrize(
    ("stored", "standing"),
    [
        (lambda: status(ago=HOUR), "old data"),
        (lambda: status(ago=-HOUR), "old data"),
        (lambda: status(time="yesterday"), "old data"),
        (lambda: Status(state="offline"), "offline"),
        (lambda: status(health="blind"), "blind"),
        (lambda: b"[]", "no status"),
    ],
)
def test_it_never_looks_well_unless_it_knows(works, browser, stored, standing):
    works.say(stored(), "status")
    works.open()
    works.sees(".banner strong", standing)
    assert works.read("#alerts p") == ["Unknown at works."]
    assert browser.title.startswith(standing.upper())


def test_a_live_status_counts_whatever_its_clock_and_then_grows_old(works):
    works.open()
    works.sees(".banner", "no status")
    works.say(status(ago=HOUR, heartbeat_s=1), "status")
    works.sees("#alerts", "No alarms")
    works.sees(".banner", "old data")


def test_a_lost_link_shows_and_mends(works, mosquitto):
    works.say(status(), "status")
    works.say(alert("high"), "alerts", "limit", "high")
    works.open()
    works.sees(".alert", "Too high")
    mosquitto.stop()
    works.sees(".banner", "no link")
    assert len(works.read(".alert.old")) == 1
    mosquitto.start()
    works.sees(".banner", "no status")
    wait_until(works.device.subscribed.is_set)
    works.say(status(), "status")
    works.sees("#alerts", "No alarms")


def test_a_fleet_in_replay_shows_every_plant_s_alerts_and_nothing_live(works, browser):
    works.say(status(), "status")
    works.say(status(), "status", site="south", replay=True)
    works.say(alert("high"), "alerts", "limit", "high", site="south", replay=True)
    works.open(msgspec.structs.replace(load_site(works.path), name="south"), replay=True)
    works.sees(".alert .name", "south · limit/high")
    works.sees(".banner", "no status works")
    browser.get(browser.current_url + "#1")
    works.sees("#chosen", "south")


def test_the_command_serves_a_folder_to_this_machine_only_and_its_end_shows(works, browser, cleanup):
    command = [*OUTFALL, "console", works.path.parent, works.path, "--port", "0"]
    process = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(process.kill)
    address = re.search(r"http://127\.0\.0\.1:\d+/", process.stdout.readline())[0]

    def ask(method, path, host):
        connection = HTTPConnection(urlsplit(address).netloc)
        cleanup.callback(connection.close)
        connection.request(method, path, headers={"Host": host})
        return connection.getresponse()

    assert "default-src 'none'" in ask("GET", "/", "localhost:1").headers["Content-Security-Policy"]
    assert [ask("GET", path, "rebound.example").status for path in ("/", "/state", "/static/text.js")] == [400] * 3
    assert ask("POST", "/state", "localhost").status == 405
    assert "choose another" in outfall("console", works.path, "--port", urlsplit(address).port, ok=False).stderr
    browser.get(address)
    works.sees("#plants", "works")
    assert len(works.read("#plants a")) == 1
    process.kill()
    works.sees(".banner", "lost its server")
