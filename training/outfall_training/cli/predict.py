"""`outfall predict`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from outfall.cli.arguments import add_output
from outfall_training.outputs import check_file
from outfall_training.report.parts import Note
from outfall_training.study.options import add_table, source_of
from outfall_training.study.printing import print_parts
from outfall_training.study.reading import read_settings
from outfall_training.study.saved import Study
from outfall_training.study.trials import find_column
from outfall_training.tables import counted, write_csv
from outfall_training.tables.writing import Column


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", type=Path, metavar="DIR", help="as `outfall study` wrote it")
    add_table(parser, "with a column for each of the study's inputs")
    add_output(parser, "FILE")


def run(arguments: Namespace) -> None:
    check_file(arguments.output, arguments.table)
    study = Study.load(arguments.study)
    inputs = study.trials.inputs
    settings, cells = read_settings(source_of(arguments), inputs)
    forecast = study.forecast(settings)
    columns: dict[str, Column] = {}
    for place, column in enumerate(cells.columns):
        if (known := find_column(column.name, inputs)) is not None:
            columns[column.label] = inputs[known].cells(settings[:, known])
        elif any(text := cells.text(place)):
            columns[column.label] = [cell or None for cell in text]
    write_csv(arguments.output, columns | study.columns(forecast))
    doubts = {
        "far from every trial (nearest_distance is over 1)": forecast.distance > 1,
        "missing an input": np.isnan(settings).any(axis=1),
    }
    notes = [Note(f"{counted(rows.sum(), 'row')} {why}", warning=True) for why, rows in doubts.items() if rows.any()]
    print_parts([*cells.notes, *notes])
    print(f"Wrote predictions for {counted(len(settings), 'row')} to {arguments.output}")
