"""What a report is made of: plain data, which the page draws."""

from typing import Any, Literal

from msgspec import Struct

from outfall.engine.blocks import Floats, Ints


class Note(Struct, frozen=True):
    text: str
    warning: bool = False
    headline: bool = False  # the section's main finding, which the terminal shows too


class Table(Struct, frozen=True):
    title: str
    columns: list[str]
    rows: list[list[str | float | None]]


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
