"""Brokers that allow less than Mosquitto's defaults. Where no real one is at hand, a relay imitates its rule."""

import os
import re
import ssl
import subprocess
import time

import pytest

from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.site import load_site
from outfall_training.embedded import free_port
from tests.programs import need_program
from tests.rig import Packet, Relay, is_listening, outfall, restart, wait_until, write_site

PERMIT = "alerts/limit/flow_permit"


def reconfigure(plant, settings):
    plant.broker.stop()
    wait_until(lambda: not plant.hear.subscribed.is_set())
    plant.broker.configure(f"allow_anonymous true\n{settings}")
    plant.broker.start()
    wait_until(plant.hear.subscribed.is_set)


def doctor(site, *options, ok=True):
    return outfall("doctor", site, "--listen", "0s", *options, ok=ok).stdout


def unchanged(packet):
    return [packet]


@pytest.fixture
def relay(mosquitto, cleanup):
    def start(rules):
        cleanup.callback((started := Relay(mosquitto.port, rules)).close)
        return started.port

    return start


@pytest.mark.parametrize(
    ("setting", "warning"), [("retain_available false", "retains no messages"), ("max_qos 0", "only QoS 0")]
)
def test_the_service_does_without_what_the_broker_says_that_it_lacks(plant, setting, warning):
    reconfigure(plant, setting)
    plant.gateway.overrides["flow"] = 200
    plant.device.start()
    plant.hear.expect("status", lambda status: status["alarms"] and not status["outbox"])
    assert "ALARM limit/flow_permit" in outfall("status", plant.site).stdout
    assert "is acknowledged" in outfall("ack", plant.site, "limit/flow_permit").stdout
    assert warning in doctor(plant.site) and warning in plant.device.log.read_text()
    assert "No link" not in plant.device.log.read_text()
    plant.device.kill()
    plant.hear.expect("status", state="offline")


@pytest.mark.parametrize(
    ("protocol", "settings", "access", "cause"),
    [
        ("3.1.1", "retain_available false", "", "a retained last will"),
        ("5", "max_packet_size 600", "", "packet limit has no room"),
        ("5", "", "topic deny outfall/works/alerts/#", "did not let us publish to outfall/works/alerts/"),
        ("3.1.1", "", "topic deny outfall/works/replies/#", "outfall/works/replies/ping did not come back"),
    ],
)
def test_the_doctor_fails_what_the_service_would_fail_on(mosquitto, tmp_path, protocol, settings, access, cause):
    (tmp_path / "access").write_text(f"topic readwrite #\n{access}\n")
    mosquitto.stop()
    mosquitto.configure(f"allow_anonymous true\nacl_file {tmp_path / 'access'}\n{settings}")
    site = write_site(tmp_path / "site.toml", mosquitto.start().port, f'protocol = "{protocol}"')
    assert re.search(f"(?m)^FAIL .*{cause}", doctor(site, "--state", tmp_path, ok=False))


def test_the_doctor_names_the_wrong_protocol(embedded_port, tmp_path):
    assert 'set protocol = "3.1.1"' in doctor(write_site(tmp_path / "site.toml", embedded_port), ok=False)


def test_the_doctor_leaves_no_session_and_no_will_behind(plant, tmp_path):
    reconfigure(plant, "sys_interval 1")
    doctor(plant.site)
    with Session(load_site(plant.site)) as session:
        time.sleep(2.5)  # until Mosquitto has counted again
        session.subscribe("outfall/#")
        session.subscribe("$SYS/broker/clients/total")
        assert {(one.topic, one.payload) for one in session.listen(0.5)} == {("$SYS/broker/clients/total", b"2")}


def test_many_topics_are_subscribed_eight_at_a_time_as_aws_iot_demands(plant, relay):
    def at_most_eight(packet):
        if packet.kind == Packet.SUBSCRIBE and len(re.findall(b"plant/|outfall/", packet)) > 8:
            raise ConnectionError
        return [packet]

    tags = "".join(f'[tags.lab{n}]\ntopic = "plant/lab{n}"\nlab_delay = "1d"\n' for n in range(20))
    write_site(plant.site, relay(lambda: (at_most_eight, unchanged)), extra=tags)
    plant.device.start()
    plant.hear.expect("status", state="online")
    plant.hear.publish("plant/lab19", 5)
    plant.hear.expect("labs/lab19", value=5)


def test_a_broker_that_hangs_up_at_a_subscription_is_not_taken_for_a_second_device(plant, relay):
    def refuse(packet):
        if packet.kind == Packet.SUBSCRIBE and b"plant/frame" in packet:
            raise ConnectionError
        return [packet]

    write_site(plant.site, relay(lambda: (refuse, unchanged)))
    plant.device.start()
    assert "when we subscribed" in doctor(plant.site, ok=False)
    wait_until(lambda: "when we subscribed" in plant.device.log.read_text())
    assert "another device" not in plant.device.log.read_text()


def test_a_backlog_that_live_messages_overtake_is_still_old_as_on_aedes(plant, relay):
    def late_backlog():
        held = []

        def down(packet):
            if packet.kind == Packet.PUBLISH and b"999" in packet and b"plant/frame" in packet:
                held.append(packet)
                return []
            late = held.copy() if b"replies/ping" in packet else []
            del held[: len(late)]
            return [packet, *late]

        return unchanged, down

    lab = '[tags.tss]\ntopic = "plant/frame"\nfield = "tss"\nlab_delay = "1d"'
    write_site(plant.site, relay(late_backlog), extra=lab)
    plant.gateway.paused = True
    plant.device.start()
    plant.hear.expect("status", state="online")
    restart(plant, lambda: plant.hear.publish("plant/frame", {"flow": 999, "tss": 12}).wait_for_publish())
    plant.hear.expect("labs/tss", value=12)
    assert re.search("tag flow: .*never heard", outfall("status", plant.site, ok=None).stdout)
    plant.gateway.paused = False
    plant.hear.next("predictions/cod_now", lambda estimate: estimate["value"] is not None)
    assert not plant.hear.bodies(PERMIT)


def test_a_session_that_expired_is_reported(plant):
    plant.device.start()
    plant.hear.expect("status", health="ok")
    assert not plant.hear.expect("status", since=restart(plant), health="ok")["alarms"]
    restart(plant, lambda: reconfigure(plant, ""))
    assert "lab results sent while it was away are lost" in plant.hear.expect("alerts/system/session")["message"]


def test_a_read_only_login_sees_the_alarms_in_a_status_that_is_cut_to_fit(plant, tmp_path):
    (tmp_path / "access").write_text("topic readwrite #\nuser display\ntopic read outfall/works/status\n")
    reconfigure(plant, f"max_packet_size 2000\nacl_file {tmp_path / 'access'}")
    limits = "".join(f'[limits.high{n}]\nof = "flow"\nmax = {110 + n}\n' for n in range(9))
    write_site(plant.site, plant.broker.port, extra=limits)
    plant.gateway.overrides["flow"] = 200
    plant.device.start()
    plant.hear.expect("status", lambda status: len(status["alarms"]) + status["more_alarms"] == 10)
    headline = outfall("status", plant.site, env=os.environ | {"OUTFALL_USERNAME": "display"}).stdout.splitlines()[0]
    listed, unlisted = re.match(r"works: online, (\d) alarms ACTIVE, (\d) alarms not listed", headline).groups()
    assert int(listed) + int(unlisted) == 10


@pytest.fixture
def export(tmp_path):
    (path := tmp_path / "export.csv").write_text("time,ph\n2025-01-01,7\n2025-01-02,8\n")
    return path


def test_init_finds_out_that_a_broker_speaks_only_3_1_1(embedded_port, export):
    site = write_site(export.with_name("site.toml"), embedded_port, 'protocol = "3.1.1"')
    with Session(load_site(site)) as session:
        session.publish("plant/ph", b"7", retain=True)
    outfall("init", export, "-o", site, "--force", "--listen", f"mqtt://127.0.0.1:{embedded_port}", "--for", "1s")
    assert (load_site(site).broker.protocol, load_site(site).tags["ph"].topic) == ("3.1.1", "plant/ph")


def test_init_listens_to_named_topics_where_all_are_denied_as_on_emqx(plant, relay, export):
    def deny_everything():
        denied = set()

        def up(packet):
            if packet.kind == Packet.SUBSCRIBE and b"\x00\x01#" in packet:
                denied.add(packet.body[:2])
            return [packet]

        return up, lambda p: [p[:-1] + b"\x87" if p.kind == Packet.SUBACK and p.body[:2] in denied else p]

    site = export.with_name("draft.toml")
    command = "init", export, "-o", site, "--listen", f"mqtt://127.0.0.1:{relay(deny_everything)}", "--for", "1s"
    assert "Not authorized; check its access list; name the plant's topics" in outfall(*command, ok=False).stderr
    outfall(*command, "--topic", "plant/#")
    assert load_site(site).tags["ph"].topic == "plant/frame"


def test_a_plants_authority_needs_no_key_usage_and_tls_failures_name_their_cause(mosquitto, tmp_path, monkeypatch):
    def openssl(words):
        subprocess.run([need_program("openssl"), *words.split()], cwd=tmp_path, check=True, capture_output=True)

    def connect(url, keys='ca_file = "ca.crt"'):
        site = write_site(tmp_path / "site.toml", 1883, keys)
        site.write_text(site.read_text().replace("mqtt://127.0.0.1:1883", url))
        with Session(load_site(site)) as session:
            return session.connected

    def as_from_python_3_13(usual=ssl.create_default_context, **options):
        (context := usual(**options)).verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(f"{new} -subj /CN=plant -keyout ca.key -out ca.crt")
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    openssl(f"{new} -subj /CN=broker -keyout broker.key -out broker.crt -CA ca.crt -CAkey ca.key {leaf}")
    port, files = free_port(), f"certfile {tmp_path}/broker.crt\nkeyfile {tmp_path}/broker.key"
    mosquitto.stop()
    mosquitto.configure(f"allow_anonymous true\nlistener {port} 127.0.0.1\n{files}")
    mosquitto.start()
    wait_until(lambda: is_listening(port))
    assert connect(f"mqtts://127.0.0.1:{port}")
    for url, keys, advice in [
        (f"mqtts://127.0.0.1:{port}", "", "set broker.ca_file"),
        (f"mqtts://localhost:{port}", 'ca_file = "ca.crt"', "a name from its certificate"),
        (f"mqtts://127.0.0.1:{mosquitto.port}", "", "check that this port speaks TLS"),
        (f"mqtt://127.0.0.1:{port}", "", "needs mqtts://"),
    ]:
        with pytest.raises(OutfallError, match=advice):
            connect(url, keys)
