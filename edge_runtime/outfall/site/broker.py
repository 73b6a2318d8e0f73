"""[broker]: how to reach MQTT."""

from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Broker(Struct, frozen=True):
    url: str = "mqtt://127.0.0.1:1883"
    protocol: Literal["5", "3.1.1"] = "5"
    username: str | None = None
    password_file: str | None = None
    password_env: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    allow_cleartext_password: bool = False
    plain_topics: bool = False

    def __post_init__(self) -> None:
        if "@" in self.url:
            raise ValueError("url must not hold a login; use username with password_file or password_env")
        parts = urlsplit(self.url)
        if parts.scheme not in _PORTS or not parts.hostname or parts.port == 0:
            raise ValueError('url must look like "mqtt://host:1883", or "mqtts://host:8883" for TLS')
        if (self.ca_file or self.cert_file or self.key_file) and not self.uses_tls:
            raise ValueError("certificates need a url that starts with mqtts://")

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or _PORTS[parts.scheme]
