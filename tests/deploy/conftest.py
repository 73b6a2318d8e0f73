"""Mosquitto with the settings, access list and certificates of deploy/mosquitto/, moved to a folder and to loopback."""

import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from outfall_training.embedded import free_port
from tests.programs import need_program
from tests.rig import Listener, Mosquitto, write_site

SHIPPED = Path(__file__).parents[2] / "deploy/mosquitto"
LOGINS = "works", "operator", "gateway", "notifier"


class SecuredBroker(Mosquitto):
    """`port` takes passwords in clear, `tls_port` takes them over TLS, and `certificate_port` takes certificates."""

    def __init__(self, folder, secrets):
        super().__init__(folder)
        self.secrets, self.acl = secrets, folder / "outfall.acl"
        self.tls_port, self.certificate_port = free_port(), free_port()
        self.acl.write_text((SHIPPED / "outfall.acl").read_text().replace("north-works", "works"))
        ports = {"1883": self.port, "8883": self.tls_port, "8884": self.certificate_port}
        text = (SHIPPED / "outfall.conf").read_text() + (SHIPPED / "tls.conf").read_text()
        text = re.sub(r"(?m)^listener (\d+).*", lambda found: f"listener {ports[found[1]]} 127.0.0.1", text)
        text = text.replace("/etc/mosquitto/outfall.acl", str(self.acl))
        text = re.sub("/etc/mosquitto(/certs)?", str(secrets), text)
        self.config.write_text(f"user root\npersistence true\npersistence_location {folder}/\n{text}")

    def password(self, login):
        return (self.secrets / f"{login}.password").read_text().strip()

    def listener(self, login, topic_filter="#", lasting_id=None):
        def prepare(client):
            client.username_pw_set(login, self.password(login))
            if lasting_id:  # paho takes these only in its constructor
                client._client_id, client._clean_session = lasting_id.encode(), False

        return Listener(self.port, topic_filter, prepare)

    def site(self, name, port, host="127.0.0.1", scheme="mqtts", **keys):
        """Keys that end in `_file` name one of the secrets."""
        values = {key: self.secrets / value if key.endswith("_file") else value for key, value in keys.items()}
        lines = "\n".join(f'{key} = "{value}"' for key, value in values.items())
        path = write_site(self.config.with_name(f"{name}.toml"), port, lines)
        path.write_text(path.read_text().replace("mqtt://127.0.0.1", f"{scheme}://{host}"))
        return path


@pytest.fixture(scope="session")
def certify():
    need_program("openssl")
    return lambda folder, *words: subprocess.run([SHIPPED / "certify", *words], cwd=folder, capture_output=True)


@pytest.fixture(scope="session")
def secrets(tmp_path_factory, certify):
    """`stranger/` holds another authority's certificates."""
    folder, passwd = tmp_path_factory.mktemp("secrets"), need_program("mosquitto_passwd")
    (folder / "stranger").mkdir()
    (folder / "passwords").touch(0o600)
    certify(folder / "stranger", "client", "works").check_returncode()
    certify(folder, "broker", "broker.plant.example", "127.0.0.1").check_returncode()
    for login in LOGINS:
        certify(folder, "client", login).check_returncode()
        (folder / f"{login}.password").write_text(f"hush-{login}\n")
        subprocess.run([passwd, "-b", folder / "passwords", login, f"hush-{login}"], check=True)
    return folder


@pytest.fixture
def secured(tmp_path, secrets, cleanup):
    """The `broker`, and `login`, which gives a listener that hears all that a user may."""
    broker = SecuredBroker(tmp_path, secrets)
    cleanup.callback(broker.stop)

    def login(*arguments):
        listener = broker.listener(*arguments)
        cleanup.callback(listener.close)
        return listener

    return SimpleNamespace(broker=broker.start(), login=login)
