"""[formats.NAME]: where a gateway's JSON keeps names, values, times and quality."""

from msgspec import Struct

Keys = str | tuple[str, ...]  # one key, or several to try in turn; letter case does not matter
Code = bool | int | str | tuple[int, int]  # a pair is a range, with both ends


class Format(Struct, frozen=True):
    """A key that is left out takes the usual names, which are in payloads/layout.py."""

    records: Keys | None = None  # holds a list of records, and is no part of their fields' names
    fields: Keys = ()  # holds an object of names and values, and is no part of those names
    name: Keys | None = None
    value: Keys | None = None
    time: Keys | None = None
    quality: Keys | None = None
    good: tuple[Code, ...] | None = None  # every other quality is bad
    error: Keys | None = None  # marks a failed record, or holds an object of failed names
    labels: Keys = ()  # holds an object that tells series of one name apart
