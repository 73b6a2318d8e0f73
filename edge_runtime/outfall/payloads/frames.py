"""What every decoder makes of a message, and the limits that they share."""

from collections.abc import Iterable

from msgspec import Struct

MAX_MESSAGE_BYTES = 1 << 20
MAX_NESTING = 32
MAX_RECORDS = 25_000  # in one message: JSON objects and list items, one object's keys, Influx values or metrics
MAX_NAME = 1000  # characters in a field's name

TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"

WHOLE = ""  # the field of a message that is one value


class UndecodableError(ValueError):
    """Says why a whole message is of no use."""


class Flag(Struct, frozen=True, gc=False):
    """What a quality mark says of values that are not plainly good: either of these."""

    fault: str | None = None  # why they cannot be trusted
    censored: int = 0


def worse(first: Flag | None, second: Flag | None) -> Flag | None:
    return first if second is None or (first and first.fault) else second


class Stamp(Struct, frozen=True, gc=False):
    """What a message says about some of its values."""

    time: int | None = None
    time_fault: str | None = None  # why the time that was sent cannot be used
    flag: Flag | None = None
    historical: bool = False


class Frame(Struct, gc=False):
    """Raw values under one stamp. A value's field is `prefix + key`, and it also answers to `alias + key`."""

    values: dict[str, object]
    stamp: Stamp = Stamp()
    prefix: str | None = ""
    alias: str | None = None


def check_size(records: int = 0, depth: int = 0, length: int = 0) -> None:
    if length > MAX_MESSAGE_BYTES:
        raise UndecodableError(f"it is over {MAX_MESSAGE_BYTES} bytes")
    if records > MAX_RECORDS:
        raise UndecodableError(f"it holds more than {MAX_RECORDS} records")
    if depth > MAX_NESTING:
        raise UndecodableError(TOO_DEEP)


def series_prefix(name: str, labels: Iterable[tuple[str, object]]) -> str:
    """How Telegraf's fields are named, in JSON and in line protocol alike: `aeration,basin=1:`."""
    return ",".join([name, *(f"{key}={value}" for key, value in sorted(labels))]) + ":"


def quote(raw: object) -> str:
    """A sender's value, short and safe to print."""
    if isinstance(raw, dict | list):
        return "an object" if isinstance(raw, dict) else "a list"
    return repr(raw[:40] if isinstance(raw, str | bytes) else raw)[:60]
