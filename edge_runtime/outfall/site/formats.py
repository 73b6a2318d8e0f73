"""[formats.NAME]: where a gateway's JSON keeps names, values, times and quality."""

from msgspec import Struct


class Format(Struct, frozen=True):
    records: str | None = None
    name: str = "name"
    value: str = "value"
    time: str = "time"
    quality: str | None = None
