"""Connecting to a broker: a client set up as the site file says, what the broker announces, and why it failed."""

import ipaddress
import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import Struct
from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from outfall.errors import OutfallError
from outfall.site import Broker
from outfall.times import SECOND, roughly

if TYPE_CHECKING:
    from ssl import SSLContext

KEEPALIVE_S = 20
SESSION_S = 30 * 86_400  # how long the service asks the broker to keep lab results for it

_CHECK_DATES = "check this computer's clock, and the certificate's dates"
_CHECK_NAME = "put a name from its certificate in broker.url"
_CERTIFICATE_ADVICE = {9: _CHECK_DATES, 10: _CHECK_DATES, 62: _CHECK_NAME, 64: _CHECK_NAME}  # by OpenSSL's verify code
_CHECK_LOGIN = "check the login"
_REFUSAL_ADVICE = {
    "Unsupported protocol version": "check broker.protocol",
    "Client identifier not valid": "shorten the site's name, or let the broker take ids that start with outfall-",
    "Bad user name or password": _CHECK_LOGIN,
    "Not authorized": f"{_CHECK_LOGIN}, and its access list",
}


class Capabilities(Struct, frozen=True):
    """What a broker announces in its CONNACK. MQTT 3.1.1 announces nothing, and gets the defaults."""

    retains: bool = True
    qos: int = 1  # the highest that we may use
    largest_packet: int | None = None
    most_in_flight: int = 65_535  # of our QoS 1 messages; paho does not hold to it
    session_s: int = SESSION_S

    @classmethod
    def announced(cls, properties: object) -> Self:
        if not getattr(properties, "WildcardSubscriptionAvailable", True):
            raise OutfallError("it allows no wildcards in subscriptions; turn them on in its settings")
        usual = cls()
        return cls(
            bool(getattr(properties, "RetainAvailable", usual.retains)),
            min(getattr(properties, "MaximumQoS", usual.qos), usual.qos),
            getattr(properties, "MaximumPacketSize", usual.largest_packet),
            getattr(properties, "ReceiveMaximum", usual.most_in_flight),
            getattr(properties, "SessionExpiryInterval", usual.session_s),
        )

    def shortfalls(self) -> list[str]:
        """What a plant does without on this broker."""
        found = []
        if not self.retains:
            found.append("it retains no messages, so a new subscriber knows nothing until the next status")
        if not self.qos:
            found.append("it allows only QoS 0, so a subscriber may miss an alert until the next status")
        if self.session_s < SESSION_S:
            found.append(f"it keeps lab results for an absent device for only {roughly(self.session_s * SECOND)}")
        return found


class Login:
    """A person's own. With no password it is anonymous. It is no Struct, so that nothing prints or encodes it."""

    def __init__(self, username: str, password: str) -> None:
        self.username, self.password = username, password


def new_client(broker: Broker, client_id: str = "", *, lasting: bool = False, login: Login | None = None) -> Client:
    """A `lasting` client has a session that outlives its connection, and acknowledges messages by hand.

    With a `login`, no name, password or certificate is taken from the site file or the environment.
    """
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
        client.tls_set_context(_tls_context(broker, with_certificate=login is None))
    if login:
        if login.password:
            client.username_pw_set(login.username, _safe_to_send(broker, login.password))
        return client
    # The environment wins, so that operators can share the device's site file and not its login.
    if username := os.environ.get("OUTFALL_USERNAME", broker.username):
        client.username_pw_set(username, _password(broker))
    elif broker.password_file or broker.password_env:
        raise OutfallError("broker: a password needs a username")
    return client


def explain_error(broker: Broker, error: OSError) -> str:
    """Why the connection could not be made, and how to mend that."""
    if (code := getattr(error, "verify_code", None)) is not None:
        advice = _CERTIFICATE_ADVICE.get(code, "set broker.ca_file to the authority that signed its certificate")
    elif isinstance(error, socket.gaierror):
        advice = "check the host's name in broker.url"
    elif broker.uses_tls and (hasattr(error, "library") or isinstance(error, ConnectionResetError)):
        advice = "check that this port speaks TLS, and whether it needs broker.cert_file"
    else:
        advice = "check that it is running, and broker.url"
    return f"{error}; {advice}"


def explain_refusal(broker: Broker, code: ReasonCode | None) -> str:
    """Why the broker did not let us in. `code` is None if it gave no answer."""
    if code is not None:
        return f"it refused us: {code}; {_REFUSAL_ADVICE.get(str(code), 'see its log')}"
    need = "a cert_file that it trusts" if broker.uses_tls else "mqtts://"
    return f"it gave no answer to MQTT {broker.protocol}; check broker.protocol, and whether this port needs {need}"


def _tls_context(broker: Broker, *, with_certificate: bool) -> "SSLContext":
    import ssl

    cert_file = os.environ.get("OUTFALL_CERT_FILE", broker.cert_file)
    try:
        context = ssl.create_default_context(cafile=broker.ca_file)
        if cert_file and with_certificate:
            context.load_cert_chain(cert_file, os.environ.get("OUTFALL_KEY_FILE", broker.key_file), password="")
    except OSError as error:
        raise OutfallError(
            f"broker: cannot load ca_file, cert_file or key_file ({error}); each must be a readable, unencrypted PEM"
        ) from None
    # From Python 3.13 this flag is on. It refuses an authority with no key usage extension, which is what OpenSSL makes
    # by default and many plants have. The chain, its dates and the host's name are verified without it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _password(broker: Broker) -> str | None:
    password = os.environ.get("OUTFALL_PASSWORD")
    if password is None and broker.password_env:
        if (password := os.environ.get(broker.password_env)) is None:
            raise OutfallError("broker.password_env: that environment variable is not set")
    elif password is None and broker.password_file:
        password = Path(broker.password_file).read_text("utf-8-sig", errors="replace").rstrip("\r\n")
    return _safe_to_send(broker, password)


def _safe_to_send(broker: Broker, password: str | None) -> str | None:
    if password and not (broker.uses_tls or broker.allow_cleartext_password or is_loopback(broker.address[0])):
        raise OutfallError(
            f"broker: the password would cross the network to {broker.url} in clear; "
            "use mqtts://, or set allow_cleartext_password = true"
        )
    return password


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
