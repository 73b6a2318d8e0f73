"""A report's notes and tables, in the terminal."""

from collections.abc import Iterable

import rich.table
from rich.console import Console

from outfall_training.report.page import format_cell
from outfall_training.report.parts import Chart, Note, Table

_NO_CONTROLS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], "?")  # text from a file must not steer the terminal


def print_parts(parts: Iterable[Note | Table | Chart]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000
    for part in parts:
        if isinstance(part, Note):
            console.print(part.text.translate(_NO_CONTROLS), style="yellow" if part.warning else "", soft_wrap=True)
        elif isinstance(part, Table):
            table = rich.table.Table(box=None)
            for heading in part.columns:
                table.add_column(heading.translate(_NO_CONTROLS), justify="right", overflow="fold")
            for row in part.rows:
                table.add_row(*(format_cell(cell).translate(_NO_CONTROLS) for cell in row))
            console.print(table, "")
