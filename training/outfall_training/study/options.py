"""Options that `study` and `predict` share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from outfall_training.study.reading import Source


def add_table(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("table", type=Path, metavar="TABLE", help=f"a CSV or XLSX file, {meaning}")
    parser.add_argument("--sheet", metavar="NAME", help="needed only if several sheets have the columns")
    parser.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help=". or ,: needed only if numbers read both ways (1,234)"
    )


def source_of(arguments: Namespace) -> Source:
    return Source(arguments.table, arguments.sheet, arguments.decimal)
