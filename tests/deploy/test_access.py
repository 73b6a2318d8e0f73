"""What each login may do, and that it is enough for the service and its operators."""

import os
from contextlib import nullcontext

import pytest

from outfall.client import past
from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.requests import Acknowledge
from outfall.service.link import LARGEST_INBOUND
from outfall.site import load_site
from tests.rig import Device, Gateway, outfall, simulate, wait_until, write_history

PLANT = ["plant/outlet/ph", "spBv1.0/g/NBIRTH/n", "spBv1.0/g/DDATA/n/d", "spBv1.0/g/NDEATH/n"]
COMMANDS = ["outfall/works/commands/ack", "outfall-replay/works/commands/ack"]
COMMANDS += ["outfall/works/queries/alerts", "outfall-replay/works/queries/alerts"]
OUTPUTS = ["outfall/works/status", "outfall/works/alerts/limit/x", "outfall-replay/works/status"]
NOBODYS = ["outfall/other/status", "outfall/other/commands/ack", "spBv1.0/g/DCMD/n/d", "spBv1.0/g/NCMD/n", "office"]
WRITES = {"works": COMMANDS + OUTPUTS, "operator": COMMANDS, "gateway": PLANT}
EVERY_TOPIC = PLANT + COMMANDS + OUTPUTS + NOBODYS


def login_site(broker, login):
    password = f"{login}.password"
    return broker.site(login, broker.tls_port, ca_file="ca.crt", username=login, password_file=password)


def writable(broker, login):
    accepted = []
    with Session(load_site(login_site(broker, login))) as session:
        for topic in EVERY_TOPIC:
            try:
                session.publish(topic, b"1")
                accepted.append(topic)
            except OutfallError as error:
                assert "Not authorized" in str(error)
    return accepted


def restart(broker):
    broker.process.terminate()
    broker.process.wait()
    broker.start()


@pytest.mark.parametrize("login", WRITES)
def test_a_login_writes_only_its_own_topics(secured, login):
    assert writable(secured.broker, login) == WRITES[login]


def test_the_notifier_may_listen_ask_and_report_but_not_act(secured):
    reader, device = secured.login("notifier"), secured.login("works")
    allowed = ["outfall/works/queries/alerts", "outfall/works/notifier"]
    for topic in *COMMANDS, *OUTPUTS, *PLANT, allowed[-1]:
        reader.publish(topic, 1)
    wait_until(lambda: (allowed[-1], 1) in device.heard)
    assert [topic for topic, _ in device.heard] == allowed
    device.publish("outfall/works/alerts/limit/x", 2)
    reader.expect("alerts/limit/x")


def test_a_rebirth_is_allowed_by_one_line(secured):
    acl = secured.broker.acl
    acl.write_text(acl.read_text().replace("# topic write spBv1.0", "topic write spBv1.0"))
    restart(secured.broker)
    assert writable(secured.broker, "works") == [*WRITES["works"], "spBv1.0/g/NCMD/n"]


@pytest.mark.parametrize("login", WRITES)
def test_a_login_reads_only_its_own_topics(secured, login):
    broker = secured.broker
    with broker.acl.open("a") as acl:
        acl.write("user works\ntopic write #\n")
    restart(broker)
    reader, writer = secured.login(login), secured.login("works", "unused")
    last = "spBv1.0/g/NCMD/last"  # everyone may read it
    for topic in [*EVERY_TOPIC, last]:
        writer.publish(topic, 1)
    wait_until(lambda: (last, 1) in reader.heard)
    readable = [] if login == "gateway" else [*PLANT, *COMMANDS, *OUTPUTS, "spBv1.0/g/DCMD/n/d"]
    assert [topic for topic, _ in reader.heard] == [*readable, "spBv1.0/g/NCMD/n", last]


def test_the_service_and_an_operator_have_all_that_they_need(secured, trained, tmp_path, cleanup):
    broker, hear = secured.broker, secured.login("operator", "outfall/#")
    gateway = Gateway(secured.login("gateway"))
    cleanup.callback(gateway.close)
    site = broker.site("device", broker.certificate_port, ca_file="ca.crt", cert_file="works.crt", key_file="works.key")
    device = Device(site, tmp_path / "state", trained.model).start()
    cleanup.callback(device.kill)
    hear.expect("predictions/cod_now", lambda body: body["value"] is not None)
    gateway.overrides["flow"] = 200
    raised = hear.expect("alerts/limit/flow_permit", active=True)

    files = {"OUTFALL_CERT_FILE": "operator.crt", "OUTFALL_KEY_FILE": "operator.key"}
    as_operator = os.environ | {name: str(broker.secrets / file) for name, file in files.items()}
    outfall("ack", site, "limit/flow_permit", env=as_operator)
    hear.expect("alerts/limit/flow_permit", id=raised["id"], state="acknowledged")
    assert "works: online" in outfall("status", site, env=as_operator).stdout
    assert "round trip" in outfall("doctor", site, "--listen", "0s", env=as_operator).stdout
    device.kill()
    hear.expect("status", state="offline")


@pytest.mark.parametrize("lacks", ["commands", "queries"], ids=["a display", "an older access list"])
def test_either_topic_is_enough_to_ask(secured, tmp_path, cleanup, lacks):
    broker = secured.broker
    broker.acl.write_text(broker.acl.read_text().replace(f"topic write outfall/works/{lacks}/#", ""))
    restart(broker)
    hear = secured.login("operator")
    cleanup.callback(Device(login_site(broker, "works"), tmp_path / "state").start().kill)
    raised = hear.expect("alerts/system/inputs")
    with Session(load_site(login_site(broker, "operator"))) as session:
        assert [one.last.id for one in past.alerts(session, alert="system/inputs")] == [raised["id"]]
        with pytest.raises(OutfallError, match="Not authorized") if lacks == "commands" else nullcontext():
            session.request(Acknowledge(raised["id"]))


def test_an_operator_can_rehearse(secured, tmp_path, cleanup):
    broker, hear = secured.broker, secured.login("operator")
    device = Device(login_site(broker, "works"), tmp_path / "state", None, "--replay").start()
    cleanup.callback(device.kill)
    outfall("replay", login_site(broker, "operator"), write_history(tmp_path / "history.csv", simulate(100)))
    wait_until(lambda: len(hear.bodies("predictions/cod_now")) == 100)


def test_a_restart_keeps_retained_alerts_and_more_than_mosquittos_usual_queue(secured):
    broker, results = secured.broker, 1500
    secured.login("works", "plant/lab/#", "away").close()
    gateway, device = secured.login("gateway"), secured.login("works", "unused")
    for result in range(results):
        sent = gateway.publish("plant/lab/cod", result)
    sent.wait_for_publish()
    device.publish("outfall/works/alerts/limit/x", {"active": True}, retain=True).wait_for_publish()
    restart(broker)
    secured.login("operator").expect("alerts/limit/x", active=True)
    back = secured.login("works", "plant/lab/#", "away")
    wait_until(lambda: back.bodies("lab/cod") == list(range(results)))


def test_the_broker_takes_what_the_service_takes(secured):
    assert f"\nmax_packet_size {LARGEST_INBOUND}\n" in secured.broker.config.read_text()
