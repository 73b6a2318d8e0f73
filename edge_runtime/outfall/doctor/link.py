"""The broker's rights. A refused subscription looks granted, so only a round trip shows them."""

import secrets
import time

import msgspec

from outfall.client.session import Session
from outfall.doctor.findings import Finding
from outfall.errors import OutfallError
from outfall.protocol.requests import Request
from outfall.times import SECOND

_PATIENCE_S = 3


def check_round_trip(session: Session) -> Finding:
    """On a topic that both a device's and an operator's login may use, and that the service ignores."""
    topic, ping = session.topics.of("commands", "ping"), msgspec.json.encode(Request(id=secrets.token_hex(8)))
    try:
        session.subscribe(topic)
        started = time.monotonic()
        session.publish(topic, ping)
    except OutfallError as error:
        return Finding("FAIL", "broker", str(error))
    if not any(message.payload == ping for message in session.listen(_PATIENCE_S)):
        return Finding(
            "FAIL", "broker", f"a message to {topic} did not come back; let this login read and write that topic"
        )
    took_ms = (time.monotonic() - started) * SECOND
    return Finding("ok", "broker", f"{session.site.broker.url}, a round trip took {took_ms:.0f} ms")
