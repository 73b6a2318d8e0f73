"""What a report is made of: plain data, which the page draws."""

import math
from typing import Any, Literal

from msgspec import Struct

from outfall.engine.blocks import Floats, Ints

Cell = str | float | None


class Note(Struct, frozen=True):
    text: str
    warning: bool = False
    headline: bool = False  # the section's main finding, which the terminal shows too
    verdict: bool = False  # in plain words, for the top of the page and not for its section


class Table(Struct, frozen=True):
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    is_appendix: bool = False  # for specialists, at the end of the page


class Trace(Struct, frozen=True):
    """A line, dots or bars, with a band if it has `low` and `high`. The page thins long ones."""

    label: str
    x: Floats | Ints | list[str]
    y: Floats
    style: Literal["line", "dots", "bars"] = "line"
    low: Floats | None = None
    high: Floats | None = None


class Chart(Struct, frozen=True):
    title: str
    traces: list[Trace]
    x_label: str | None = None  # None: x is time
    y_label: str = ""
    levels: dict[str, float] = {}  # horizontal lines, such as a permit
    spans: dict[str, list[tuple[int, int]]] = {}  # shaded stretches of x, such as events


class Section(Struct, frozen=True):
    title: str
    parts: list[Note | Table | Chart]
    figures: dict[str, Any] = {}  # for summary.json
    timezone: str | None = None  # if it is not the page's


def format_cell(value: Cell) -> str:
    """Three significant digits, but every digit of a whole number, and a dash for what is unknown."""
    if isinstance(value, str):
        return value
    if value is None or not math.isfinite(value):
        return "\N{EN DASH}"
    if abs(value) < 1e12 and (abs(value) >= 100 or value == int(value)):
        return f"{value:,.0f}"
    return f"{value:#.3g}".removesuffix(".")
