"""Writing a report: one HTML file that needs nothing else."""

import math
from collections.abc import Sequence
from datetime import UTC, tzinfo
from pathlib import Path

from outfall import __version__
from outfall_training.report.parts import Note, Section, Table


def write_report(path: Path, title: str, sections: Sequence[Section], zone: tzinfo = UTC) -> None:
    # Imported late: together, these take a second.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from outfall_training.report.charts import draw

    pages = Environment(
        loader=PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"cell": format_cell, "draw": lambda chart: draw(chart, zone)}
    pages.tests |= {
        "note": lambda part: isinstance(part, Note),
        "table": lambda part: isinstance(part, Table),
    }
    warnings = [
        (number, section.title, part.text)
        for number, section in enumerate(sections, 1)
        for part in section.parts
        if isinstance(part, Note) and part.warning
    ]
    page = pages.get_template("page.html").render(
        title=title, sections=sections, warnings=warnings, version=__version__
    )
    path.write_text(page, "utf-8")


def format_cell(value: str | float | None) -> str:
    """Three significant digits, but every digit of a whole number, and a dash for what is unknown."""
    if isinstance(value, str):
        return value
    if value is None or not math.isfinite(value):
        return "\N{EN DASH}"
    if abs(value) < 1e12 and (abs(value) >= 100 or value == int(value)):
        return f"{value:,.0f}"
    return f"{value:#.3g}".removesuffix(".")
