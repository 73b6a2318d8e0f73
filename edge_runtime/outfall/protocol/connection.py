"""An MQTT client that is set up as the site file says: protocol, TLS and login."""

import ipaddress
import os
from pathlib import Path
from typing import TYPE_CHECKING

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

from outfall.errors import OutfallError
from outfall.site import Broker

if TYPE_CHECKING:
    from ssl import SSLContext

KEEPALIVE_S = 20


def new_client(broker: Broker, client_id: str = "", *, lasting: bool = False) -> Client:
    """A `lasting` client has a session that outlives its connection, and acknowledges messages by hand."""
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id,
        clean_session=None if broker.protocol == "5" else not lasting,
        protocol=MQTTv5 if broker.protocol == "5" else MQTTv311,
        manual_ack=lasting,
        reconnect_on_failure=not lasting,
    )
    client.connect_timeout = 3
    if broker.uses_tls:
        client.tls_set_context(_tls_context(broker))
    # The environment wins, so that operators can share the device's site file and not its login.
    if username := os.environ.get("OUTFALL_USERNAME", broker.username):
        client.username_pw_set(username, _password(broker))
    elif broker.password_file or broker.password_env:
        raise OutfallError("broker: a password needs a username")
    return client


def _tls_context(broker: Broker) -> "SSLContext":
    import ssl

    cert_file = os.environ.get("OUTFALL_CERT_FILE", broker.cert_file)
    try:
        context = ssl.create_default_context(cafile=broker.ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, os.environ.get("OUTFALL_KEY_FILE", broker.key_file), password="")
    except OSError as error:
        raise OutfallError(
            f"broker: cannot load ca_file, cert_file or key_file ({error}); each must be a readable, unencrypted PEM"
        ) from None
    return context


def _password(broker: Broker) -> str | None:
    password = os.environ.get("OUTFALL_PASSWORD")
    if password is None and broker.password_env:
        if (password := os.environ.get(broker.password_env)) is None:
            raise OutfallError("broker.password_env: that environment variable is not set")
    elif password is None and broker.password_file:
        password = Path(broker.password_file).read_text("utf-8-sig", errors="replace").rstrip("\r\n")
    if password and not (broker.uses_tls or broker.allow_cleartext_password or _is_loopback(broker.address[0])):
        raise OutfallError(
            f"broker: the password would cross the network to {broker.url} in clear; "
            "use mqtts://, or set allow_cleartext_password = true"
        )
    return password


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
