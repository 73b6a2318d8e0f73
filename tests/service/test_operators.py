"""What operators and SCADA see and do, through Mosquitto and the real service."""

import json
from pathlib import Path

import jsonschema
import pytest

from outfall.times import format_time, parse_time
from tests.rig import Listener, outfall, restart, wait_until, write_site

PERMIT = "alerts/limit/flow_permit"
SCHEMAS = Path(__file__).parents[2] / "docs/schemas"


@pytest.fixture
def breached(plant):
    plant.gateway.overrides["flow"] = 200
    plant.device.start()
    plant.alert = plant.hear.expect(PERMIT, active=True)
    return plant


def test_an_acknowledged_alarm_keeps_its_id_and_state_over_two_restarts(breached):
    assert "acknowledged" in outfall("ack", breached.site, "limit/flow_permit", "--by", "night shift").stdout
    for _ in range(2):
        again = breached.hear.expect(PERMIT, since=restart(breached))
        assert (again["id"], again["state"], again["by"]) == (breached.alert["id"], "acknowledged", "night shift")
    status = outfall("status", breached.site, "--audit", ok=None).stdout
    assert "night shift: ack: limit/flow_permit is acknowledged" in status


def test_an_alarm_that_ends_while_the_subscriber_is_away_leaves_an_explicit_state(breached, cleanup):
    breached.gateway.overrides.clear()
    breached.hear.expect(PERMIT, active=False)
    latecomer = Listener(breached.broker.port)
    cleanup.callback(latecomer.close)
    assert latecomer.expect(PERMIT)["state"] == "returned"
    assert "limit/flow_permit (returned)" in outfall("watch", breached.site, "--for", "2s").stdout


def test_a_shelved_alarm_comes_back_by_itself(breached):
    outfall("shelve", breached.site, "limit/flow_permit", "--for", "1s")
    shelved = breached.hear.expect(PERMIT, state="shelved")
    back = breached.hear.expect(PERMIT, lambda alert: alert["sequence"] > shelved["sequence"])
    assert (back["state"], back["id"]) == ("unacknowledged", breached.alert["id"])
    assert "did you mean 'limit/flow_permit'" in outfall("ack", breached.site, "limit/flow", ok=False).stderr


def test_a_retained_or_repeated_command_does_nothing(breached):
    hear = breached.hear

    def ask(action, request_id, retain=False, **fields):
        heard = len(hear.heard)
        hear.publish(
            f"outfall/works/commands/{action}",
            {"id": request_id, "alert": "limit/flow_permit", **fields},
            retain=retain,
        )
        return None if retain else hear.expect(f"replies/{request_id}", since=heard)

    ask("ack", "kept", retain=True)
    first = ask("shelve", "once", seconds=3600)
    ask("shelve", "undo", seconds=0)
    heard = restart(breached)
    assert ask("shelve", "once", seconds=3600) == first
    assert hear.expect(PERMIT, since=heard)["state"] == "unacknowledged"
    assert [alert["state"] for alert in hear.bodies(PERMIT)].count("shelved") == 1
    assert not hear.bodies("replies/kept")


def test_a_sensor_in_maintenance_raises_nothing_and_degrades_the_prediction(plant):
    plant.device.start()
    plant.hear.expect("predictions/cod_now", lambda estimate: estimate["value"] is not None)
    outfall("maintain", plant.site, "flow", "--for", "30min")
    plant.gateway.overrides["flow"] = 900
    first = plant.hear.next("predictions/cod_now", degraded=True)
    plant.hear.next("predictions/cod_now", lambda later: parse_time(later["time"]) > parse_time(first["time"]) + 2000)
    assert "flow" in first["reason"]
    assert not plant.hear.bodies(PERMIT)
    outfall("maintain", plant.site, "flow", "--end")
    plant.hear.expect(PERMIT, active=True)


def test_lab_results_come_by_mqtt_by_hand_or_from_a_sheet_and_a_correction_stands(plant, tmp_path):
    plant.device.start()
    sampled = format_time(parse_time(plant.hear.expect("status", state="online")["time"]) // 1000 * 1000 - 60_000)
    plant.hear.publish("plant/lab/cod", {"value": 510, "time": sampled}, retain=True)
    plant.hear.expect("labs/cod", value=510, sampled=sampled)
    assert "(it was 510)" in outfall("lab", plant.site, "cod", "51", "--sampled", sampled).stdout
    plant.hear.expect("labs/cod", value=51)
    restart(plant)  # the broker hands it the retained 510 again
    (tmp_path / "lab.csv").write_text(f"time,cod\n{sampled},510\n2026-03-02T08:00:00Z,<25\n")
    assert "Stored 1 new" in outfall("lab", plant.site, tmp_path / "lab.csv").stdout
    plant.hear.expect("labs/cod", value=12.5)
    assert [entry["value"] for entry in plant.hear.bodies("works/labs/cod")].count(510) == 1
    assert "check the date" in outfall("lab", plant.site, "cod", "5", "--sampled", "2999-01-01", ok=False).stderr


def test_messages_fit_their_schemas_and_scada_gets_plain_numbers(plant):
    write_site(plant.site, plant.broker.port, broker="plain_topics = true")
    plant.gateway.overrides["flow"] = 200
    plant.device.start()
    wait_until(lambda: plant.hear.bodies("plain/alerts/limit/flow_permit")[-1:] == [1])
    outfall("lab", plant.site, "cod", "51", "--sampled", "2026-03-02")
    assert isinstance(plant.hear.expect("plain/predictions/cod_now/value"), float)
    plant.hear.expect("labs/cod")
    plant.hear.expect("detections/outlet")
    plant.device.kill()
    plant.hear.expect("status", state="offline")
    for topic, body in list(plant.hear.heard):
        group, _, action = topic.removeprefix("outfall/works/").partition("/")
        if group != "plain":
            schema = SCHEMAS / (f"commands-{action}.json" if group == "commands" else f"{group}.json")
            jsonschema.validate(body, json.loads(schema.read_text()))
