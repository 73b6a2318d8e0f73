"""[files.NAME]: how some history files are written, where Outfall would otherwise guess."""

from typing import Literal

from msgspec import Struct

DateOrder = Literal["dmy", "mdy", "ymd"]
Meaning = Literal["<", ">", "=", "bad"]  # of a text that follows a number


class FileSettings(Struct, frozen=True, omit_defaults=True):
    """They hold for each table that `sheet` matches and that has every column named here."""

    sheet: str | None = None
    beside: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    layout: Literal["wide", "long", "sideways"] | None = None
    time: str | None = None
    clock: str | None = None  # the time of day, where `time` holds only the date
    name: str | None = None
    value: str | None = None
    unit: str | None = None
    points: tuple[str, ...] | None = None
    date_order: DateOrder | None = None
    decimal: Literal[".", ","] | None = None
    good_quality: tuple[str | int, ...] = ()

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        if self.header_row is not None and not 1 <= self.header_row <= 100_000:
            raise ValueError("header_row counts from 1, up to 100000")
        if self.layout in ("wide", "sideways") and (self.name or self.value or self.unit):
            raise ValueError('name, value and unit are the columns of layout = "long"')

    @property
    def columns(self) -> list[str]:
        named = (self.beside, self.time, self.clock, self.name, self.value, self.unit, *(self.points or ()))
        return [column for column in named if column]


def check_encoding(name: str | None) -> None:
    try:
        "a".encode(name or "utf-8")
    except (LookupError, ValueError):
        raise ValueError(f'encoding: {name!r} is unknown; write it like "gbk", "shift_jis" or "cp1250"') from None
