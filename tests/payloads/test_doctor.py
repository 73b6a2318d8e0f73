import json
import shutil

import pytest

from outfall.doctor.machine import check_clock, check_disk
from outfall.doctor.tags import TagListener, TagReport
from outfall.engine.model import TagProfile
from outfall.times import HOUR, MINUTE, WEEK
from tests.payloads.gateway import T, site
from tests.rig import outfall, write_site

FLOW = TagProfile(low=200, high=900, median=400, interval=MINUTE)


def verdicts(done):
    return {line[6:21].strip(): line[:6].strip() for line in done.stdout.splitlines()}


def test_a_healthy_installation(plant, trained):
    (plant.device.state / "models").mkdir(parents=True)
    shutil.copy(trained.model, plant.device.state / "models")
    done = outfall("doctor", plant.site, "--state", plant.device.state, "--listen", "2s")
    found = verdicts(done)
    assert {found[subject] for subject in ("site file", "model", "broker", "tag ph", "tag flow")} == {"ok"}, done.stdout
    assert found["tag cod"] == "note"


def test_faults_are_named_and_fail_the_command(plant, trained):
    plant.gateway.overrides = {"flow": 0.1, "ph": "Bad Input", "cond": None, "Cond": 100}
    done = outfall("doctor", plant.site, "--model", trained.model, "--listen", "2s", ok=False)
    assert [subject for subject, verdict in verdicts(done).items() if verdict == "FAIL"] == [
        "tag ph",
        "tag flow",
        "tag cond",
    ]
    assert "seen in training; check its unit" in done.stdout
    assert "did you mean 'Cond'?" in done.stdout
    assert "tag ph: rejected: 'Bad Input' is not a number (and 2 more" in done.stderr


@pytest.mark.parametrize(("right", "complaint"), [("read", "did not let us publish"), ("write", "did not come back")])
def test_half_of_the_rights_are_not_enough(mosquitto, tmp_path, right, complaint):
    (tmp_path / "acl").write_text(f"topic {right} outfall/#\n")
    mosquitto.stop()
    mosquitto.configure(f"allow_anonymous true\nacl_file {tmp_path / 'acl'}")
    done = outfall("doctor", write_site(tmp_path / "site.toml", mosquitto.start().port), "--listen", "0s", ok=False)
    assert complaint in done.stderr


def test_one_failure_does_not_hide_the_next(mosquitto, tmp_path):
    mosquitto.stop()
    path = write_site(tmp_path / "site.toml", mosquitto.port)
    found = verdicts(outfall("doctor", path, "--model", path, "--state", path, ok=False))
    assert [found[subject] for subject in ("model", "disk", "broker")] == ["FAIL"] * 3


def test_a_clock_from_before_the_release_or_the_model():
    assert [check_clock(*times).verdict for times in [(0, None), (T, T + WEEK)]] == ["FAIL", "FAIL"]
    assert check_clock(T, T - WEEK).verdict != "FAIL"


def test_a_journal_that_would_not_fit(tmp_path):
    result = check_disk(site({"x": {}}, device={"journal_mb": 10**12}), tmp_path / "new")
    assert (result.verdict, "journal_mb" in result.text) == ("warn", True)
    assert not (tmp_path / "new").exists()


def retained(message):
    return "a/flow", message, True


@pytest.mark.parametrize(
    ("tag", "heard", "verdict", "words"),
    [
        ({"unit": "m3/h"}, [400, 1200], "ok", "seen 2×, last 1200 m3/h"),
        ({}, [retained(400), 400], "ok", "seen 1×"),
        ({}, [400, 400, 99_999], "ok", "seen 3×"),
        ({}, [400, None], "warn", "1 more had no usable value"),
        ({}, [9600], "FAIL", "far from the 200 to 900"),
        ({}, [12], "FAIL", "is it in mA?"),
        ({"sensor_range": [0, 300]}, [400], "FAIL", "outside its sensor_range"),
        (
            {},
            [{"value": 400, "time": T - 2 * HOUR}],
            "FAIL",
            "stamped 2 h ago, which is stale; check the gateway's clock",
        ),
        ({}, [{"value": 400, "time": T + HOUR}], "warn", "1 h ahead"),
        ({}, [{"value": 400, "time": 5}], "warn", "never set"),
        ({}, [retained({"value": 400, "time": T})], "warn", "only a retained message"),
        ({"topic": "+/flow"}, [400, ("b/flow", 400, False)], "warn", "mixes 2 topics"),
        ({}, [retained(400)], "FAIL", "rejected: a retained message with no time"),
        ({}, [{"value": 400, "q": False}], "FAIL", "rejected: q is False"),
        ({}, [-9999], "FAIL", "rejected: it sends null"),
        ({"field": "flow"}, [400], "FAIL", "rejected: it is a bare value"),
        ({"field": "flow"}, [{"pumps": {"flow": 400}}], "FAIL", "no field 'flow'"),
        ({}, [], "FAIL", "silent: nothing on a/flow in 30 s; check the topic, or --listen for longer"),
        ({"topic": "spBv1.0/g/NDATA/n", "field": "f"}, [], "FAIL", "rebirth = true"),
        ({"lab_delay": "1d"}, [], "note", "silent"),
        ({"topic": None}, [], "warn", "no topic"),
    ],
)
def test_what_is_said_of_a_tag(tag, heard, verdict, words):
    works = site({"flow": {"topic": "a/flow", **tag}})
    listener = TagListener(works)
    for entry in heard:
        topic, message, is_retained = entry if isinstance(entry, tuple) else ("a/flow", entry, False)
        listener.hear(topic, json.dumps(message).encode(), is_retained, T)
    (result,) = TagReport(works, listener, {"flow": FLOW}, 30_000).results()
    assert (result.verdict, words in result.text) == (verdict, True), result
