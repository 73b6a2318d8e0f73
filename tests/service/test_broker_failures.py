"""The real service, while its broker and its gateway misbehave."""

import signal
import socket

import pytest

from outfall.engine.blocks import Level
from outfall.site import Site, Tag
from outfall.store.alerts import AlertStore
from outfall.store.folder import StateFolder
from outfall.times import Duration
from tests.rig import outfall, restart, wait_until, write_site

PERMIT = "alerts/limit/flow_permit"


def predicts(plant):
    return plant.hear.next("predictions/cod_now", lambda estimate: estimate["value"] is not None)


def logged(plant, text):
    return wait_until(lambda: text in plant.device.log.read_text(), text)


def test_it_boots_with_the_broker_down_and_outlasts_one_that_forgets_everything(plant):
    plant.broker.stop()
    plant.gateway.overrides["flow"] = 200
    plant.device.start()
    logged(plant, "No link to the broker")
    plant.broker.start()
    alert = plant.hear.expect(PERMIT, active=True)
    plant.broker.stop()
    heard = len(plant.hear.heard)
    plant.broker.start()
    assert plant.hear.expect(PERMIT, since=heard)["id"] == alert["id"]
    assert predicts(plant)


def test_a_broker_that_answers_with_garbage_does_not_end_the_link_for_good(plant):
    plant.broker.stop()
    plant.hear.client.loop_stop()
    with socket.create_server(("127.0.0.1", plant.broker.port)) as impostor:
        impostor.settimeout(60)
        plant.device.start()
        for garbage in b"\x20\x03\x00\x63\x00", b"\x30\x02\xff\xff", b"HTTP/1.1 400 Bad Request\r\n\r\n" * 9:
            with impostor.accept()[0] as connection:
                connection.recv(1000)
                connection.sendall(garbage)
    plant.broker.start()
    plant.hear.client.loop_start()
    assert predicts(plant)


def test_one_lost_gateway_is_one_alarm_and_the_service_says_that_it_is_blind(plant):
    plant.device.start()
    plant.hear.expect("status", health="ok")
    plant.gateway.paused = True
    assert plant.hear.expect("alerts/system/inputs")["evidence"]["tags"] == ["ph", "nh4", "flow", "cond"]
    wait_until(lambda: plant.hear.bodies("status")[-1]["health"] == "blind")
    assert "stale" in plant.hear.next("predictions/cod_now", value=None)["reason"]
    assert "blind" in outfall("status", plant.site, ok=False).stdout
    plant.gateway.paused = False
    plant.hear.expect("alerts/system/inputs", active=False)
    assert {topic.split("/", 3)[3] for topic, _ in plant.hear.heard if "/alerts/" in topic} == {"system/inputs"}


def test_a_retained_reading_with_no_time_raises_nothing(plant):
    plant.gateway.paused = True
    plant.hear.publish("plant/frame", {"flow": 999}, retain=True).wait_for_publish()
    plant.device.start()
    plant.hear.expect("alerts/system/inputs")
    assert not plant.hear.bodies(PERMIT)


def test_garbage_a_flood_and_a_far_future_reading_are_survived_and_counted(plant):
    plant.device.start()
    predicts(plant)
    for payload in b"\xff\xfe", b'{"ph":', b"[" * 50_000, b"7" * 3_000_000:
        plant.hear.publish("plant/frame", payload)
    plant.hear.publish("plant/frame", {"ph": {"value": 100, "time": "2099-01-01T00:00:00Z"}})
    for _ in range(5000):
        plant.hear.publish("plant/frame", {"ph": 100}, qos=0)
    plant.hear.expect("alerts/system/timestamps", active=True)
    assert plant.hear.expect("status", lambda status: status["rejected"] >= 4)["rejections"]["plant/frame"]
    assert predicts(plant)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_denied_alert_waits_until_it_is_accepted_and_holds_up_no_other(plant, tmp_path, protocol):
    write_site(plant.site, plant.broker.port, broker=f'protocol = "{protocol}"')
    access = tmp_path / "access"
    access.write_text("topic readwrite #\ntopic deny outfall/works/alerts/limit/#\n")
    plant.broker.configure(f"allow_anonymous true\nacl_file {access}")
    plant.broker.stop()
    plant.broker.start()
    plant.gateway.overrides["flow"] = 200
    plant.device.start()
    assert "access list" in plant.hear.expect("alerts/system/broker", active=True)["message"]
    plant.gateway.overrides.clear()
    logged(plant, "limit/flow_permit is returned")
    access.write_text("topic readwrite #\n")
    plant.broker.process.send_signal(signal.SIGHUP)
    plant.hear.expect("alerts/system/broker", active=False)
    changes = {alert["sequence"]: alert["state"] for alert in plant.hear.bodies(PERMIT)}
    assert list(changes.values()) == ["unacknowledged", "returned"]


def store_alerts(state, count, **evidence):
    folder = StateFolder(state)
    alert_store = AlertStore(folder, Site("works", Duration(100), {"ph": Tag()}), 0)
    for number in range(count):
        alert_store.alarms.report("backlog", Level.WARNING, f"change {number}", 2**41, **evidence)
    alert_store.commit()
    alert_store.database.close()
    folder.close()


def test_five_thousand_stored_alerts_drain_in_order_while_readings_arrive(plant):
    plant.broker.configure("allow_anonymous true\nmax_queued_messages 0")
    plant.broker.stop()
    plant.broker.start()
    wait_until(plant.hear.subscribed.is_set)
    store_alerts(plant.device.state, 5000)
    plant.device.start()
    predicts(plant)
    wait_until(lambda: len(plant.hear.bodies("alerts/system/backlog")) >= 5000)
    assert [alert["sequence"] for alert in plant.hear.bodies("alerts/system/backlog")][:5000] == list(range(1, 5001))


def test_an_alert_over_the_brokers_packet_limit_gets_through_without_its_evidence(plant):
    plant.broker.configure("allow_anonymous true\nmax_packet_size 2000")
    plant.broker.stop()
    plant.broker.start()
    store_alerts(plant.device.state, 1, bulk="x" * 10_000)
    plant.device.start()
    assert plant.hear.expect("alerts/system/backlog")["evidence"] == {"left_out": "too large"}


def test_a_lab_result_waits_for_the_device_and_a_dropped_topic_is_unsubscribed(plant):
    write_site(plant.site, plant.broker.port, extra='[tags.old]\ntopic = "plant/old"\nlab_delay = "1d"')
    plant.gateway.paused = True
    plant.device.start()
    plant.hear.expect("status", state="online")
    write_site(plant.site, plant.broker.port)
    restart(plant, lambda: plant.hear.publish("plant/lab/cod", "48").wait_for_publish())
    plant.hear.expect("labs/cod", value=48)
    plant.hear.publish("plant/old", "1")
    plant.hear.publish("plant/lab/cod", "49")
    plant.hear.expect("labs/cod", value=49)
    assert plant.hear.next("status")["received"] == 2
