"""TLS, certificates and passwords."""

import subprocess

import pytest

from outfall.client.session import Session
from outfall.errors import OutfallError
from outfall.protocol.connection import new_client
from outfall.site import Broker, load_site
from tests.rig import Device, outfall, wait_until

PASSWORD = {"username": "works", "password_file": "works.password"}


def publish(site):
    with Session(load_site(site)) as session:
        session.publish("outfall/works/status", b"{}")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"ca_file": "stranger/ca.crt"}, "certificate verify failed"),
        ({}, "certificate verify failed"),
        ({"ca_file": "ca.crt", "host": "localhost"}, "Hostname mismatch"),
    ],
)
def test_a_broker_that_cannot_be_verified_is_refused(secured, tmp_path, cleanup, keys, cause):
    site = secured.broker.site("site", secured.broker.tls_port, **PASSWORD, **keys)
    with pytest.raises(OutfallError, match=cause):
        publish(site)
    device = Device(site, tmp_path / "state").start()
    cleanup.callback(device.kill)
    wait_until(lambda: cause in device.log.read_text())
    assert "Connected" not in device.log.read_text()


def test_a_certificate_is_a_login(secured):
    broker, hear = secured.broker, secured.login("operator")

    def site(name):
        files = {"cert_file": f"{name}.crt", "key_file": f"{name}.key"}
        return broker.site("site", broker.certificate_port, ca_file="ca.crt", **files)

    publish(site("works"))
    wait_until(lambda: hear.bodies("status"))
    with pytest.raises(OutfallError, match="Not authorized"):
        publish(site("operator"))


@pytest.mark.parametrize(
    "keys",
    [
        PASSWORD,
        {"cert_file": "stranger/works.crt", "key_file": "stranger/works.key"},
        {"cert_file": "broker.crt", "key_file": "broker.key"},
    ],
)
def test_only_a_client_certificate_of_the_plant_is_let_in(secured, tmp_path, cleanup, keys):
    site = secured.broker.site("site", secured.broker.certificate_port, ca_file="ca.crt", **keys)
    device = Device(site, tmp_path / "state").start()
    cleanup.callback(device.kill)
    wait_until(lambda: "No link to the broker" in device.log.read_text())
    assert "Connected" not in device.log.read_text()


@pytest.mark.parametrize("keys", [{}, {"username": "works", "password_file": "gateway.password"}])
def test_no_login_or_a_wrong_one_is_refused(secured, keys):
    with pytest.raises(OutfallError, match="Not authorized; check the login"):
        publish(secured.broker.site("site", secured.broker.port, scheme="mqtt", **keys))


@pytest.mark.parametrize(
    ("keys", "environment"),
    [
        (PASSWORD, {}),
        ({"username": "works", "password_env": "SECRET"}, {"SECRET": "hush-works"}),
        ({}, {"OUTFALL_USERNAME": "works", "OUTFALL_PASSWORD": "hush-works"}),
    ],
)
def test_a_password_comes_from_a_file_or_the_environment_and_goes_nowhere_else(
    secured, tmp_path, cleanup, keys, environment
):
    site = secured.broker.site("site", secured.broker.tls_port, ca_file="ca.crt", **keys)
    hear, device = secured.login("operator"), Device(site, tmp_path / "state", env=environment).start()
    cleanup.callback(device.kill)
    hear.expect("status", state="online")
    doctor = outfall("doctor", site, "--listen", "0s", env=device.env)
    assert device.terminate() == 0
    assert "hush" not in f"{doctor.stdout}{doctor.stderr}{device.log.read_text()}{hear.heard}"
    assert not [path for path in device.state.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


def test_a_refused_password_is_not_logged(secured, tmp_path, cleanup):
    site = secured.broker.site("site", secured.broker.tls_port, ca_file="ca.crt", **PASSWORD)
    device = Device(site, tmp_path / "state", env={"OUTFALL_PASSWORD": "hush-wrong"}).start()
    cleanup.callback(device.kill)
    wait_until(lambda: "it refused us" in device.log.read_text())
    done = outfall("status", site, ok=False, env=device.env)
    assert "hush" not in done.stdout + done.stderr + device.log.read_text()


@pytest.mark.parametrize(
    "line", ['url = "mqtt://works:hush@127.0.0.1"', 'password = "hush"', 'username = "works"\npassword_env = "hush"']
)
def test_a_password_in_the_site_file_is_refused_and_not_repeated(tmp_path, line):
    site = tmp_path / "site.toml"
    site.write_text(f'name = "works"\nstep = "1s"\n[tags.ph]\n[broker]\n{line}\n')
    with pytest.raises(OutfallError, match="password") as refusal:
        new_client(load_site(site).broker)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("host", ["broker.plant.example", "192.0.2.7", "[2001:db8::7]", "127.0.0.1.example"])
def test_a_password_leaves_loopback_in_clear_only_if_the_site_file_says_so(monkeypatch, host):
    """`new_client` connects to nothing."""
    monkeypatch.setenv("OUTFALL_PASSWORD", "hush")
    with pytest.raises(OutfallError, match="in clear") as refusal:
        new_client(Broker(f"mqtt://{host}", username="works"))
    assert "hush" not in str(refusal.value)
    assert new_client(Broker(f"mqtt://{host}", username="works", allow_cleartext_password=True)).password == "hush"
    assert new_client(Broker(f"mqtts://{host}", username="works")).password == "hush"


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "[::1]"])
@pytest.mark.parametrize("saved", [b"h ush", b"h ush\n", b"\xef\xbb\xbfh ush\r\n"])
def test_a_password_file_reads_the_same_however_it_was_saved(tmp_path, host, saved):
    (file := tmp_path / "password").write_bytes(saved)
    assert new_client(Broker(f"mqtt://{host}", username="works", password_file=str(file))).password == "h ush"


@pytest.mark.parametrize(("name", "purpose"), [("broker", "sslserver"), ("works", "sslclient")])
def test_certificates_pass_the_strict_rules_of_python_3_13(secrets, name, purpose):
    command = ["openssl", "verify", "-x509_strict", "-purpose", purpose, "-CAfile", "ca.crt", f"{name}.crt"]
    assert subprocess.run(command, cwd=secrets).returncode == 0
    assert (secrets / f"{name}.key").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("words", [["client", "ca"], ["client", "works"], ["client", "a/CN=b"], ["broker"], []])
def test_certify_refuses_bad_names_and_replaces_nothing(secrets, certify, words):
    def files():
        return {path: path.read_bytes() for path in secrets.glob("*.*")}

    before, done = files(), certify(secrets, *words)
    assert done.returncode == 1 and done.stderr.startswith(b"certify: ")
    assert files() == before
