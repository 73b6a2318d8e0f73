"""Writing a report: one HTML file that needs nothing else."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from outfall import __version__
from outfall_training.report.glossary import GLOSSARY
from outfall_training.report.parts import Chart, Note, Section, Table, format_cell


def write_report(path: Path, title: str, sections: Sequence[Section], zone: tzinfo = UTC) -> None:
    """The verdicts come first, then the warnings and the sections, then the terms that were used and the appendix."""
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
    pages.filters |= {"cell": format_cell, "draw": lambda chart, own: draw(chart, ZoneInfo(own) if own else zone)}
    pages.tests |= {
        "note": lambda part: isinstance(part, Note),
        "table": lambda part: isinstance(part, Table),
    }
    notes = [
        (number, section.title, part)
        for number, section in enumerate(sections, 1)
        for part in section.parts
        if isinstance(part, Note)
    ]
    page = pages.get_template("page.html").render(
        title=title,
        verdicts=[row for row in notes if row[2].verdict],
        warnings=[row for row in notes if row[2].warning and not row[2].verdict],
        sections=[*map(_body, sections), *_end_matter(sections)],
        version=__version__,
    )
    path.write_text(page, "utf-8")


def _body(section: Section) -> Section:
    """A section that has nothing but its verdict repeats it, and so is not empty."""
    parts = [part for part in section.parts if not (_is_appendix(part) or (isinstance(part, Note) and part.verdict))]
    return replace(section, parts=parts or section.parts)


def _is_appendix(part: Note | Table | Chart) -> bool:
    return isinstance(part, Table) and part.is_appendix


def _end_matter(sections: Sequence[Section]) -> Iterator[Section]:
    text = " ".join(words for section in sections for part in section.parts for words in _words(part)).lower()
    used = [term for term in GLOSSARY if re.search(rf"(?<!\w){re.escape(term.lower())}(?!\w)", text)]
    if used:
        yield Section("Terms", [Table("", ["Term", "Meaning"], [[term, GLOSSARY[term]] for term in used])])
    if tables := [part for section in sections for part in section.parts if _is_appendix(part)]:
        yield Section("Learners", tables)


def _words(part: Note | Table | Chart) -> list[str]:
    if isinstance(part, Note):
        return [part.text]
    if isinstance(part, Table):
        return [part.title, *part.columns, *(str(row[0]) for row in part.rows)]
    return [part.title, *part.levels, *(trace.label for trace in part.traces)]
