"""`outfall study`, `outfall predict` and `outfall optimize`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

import rich.table
from rich.console import Console

from outfall.cli.arguments import add_output
from outfall.errors import OutfallError
from outfall_training.outputs import check_file, check_folder
from outfall_training.report.parts import Chart, Note, Table, format_cell
from outfall_training.study.comparing import StudyOptions, run_study
from outfall_training.study.model import Study, predict_table
from outfall_training.study.proposals import propose
from outfall_training.study.reading import TableFile, read_trials
from outfall_training.study.review import weak_model_warning, write_study
from outfall_training.study.trials import Trials, require_column
from outfall_training.tables import counted
from outfall_training.terminal import console

_RANGES = {"folds": (3, 100), "repeats": (1, 100), "seed": (0, 2**32)}  # nested cross-validation needs three folds
_NO_CONTROLS = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], "?")  # text from a file must not steer the terminal


def add_arguments(parser: ArgumentParser) -> None:
    _add_table(parser, "with a row for each trial")
    parser.add_argument("--target", action="append", required=True, metavar="COL", help="a result to model")
    for option, metavar, meaning in (
        ("--ignore", "COL", "a column that is no input"),
        ("--categorical", "COL", "an input whose numbers are only labels"),
        ("--ceiling", "COL=MAX", "the most that a target can be, such as removal=100"),
    ):
        parser.add_argument(option, action="append", default=[], metavar=metavar, help=meaning)
    parser.add_argument("--repeats", type=int, default=2, metavar="N", help="of the cross-validation (default: 2)")
    parser.add_argument("--folds", type=int, metavar="N", help="default: 10, or 5 for over 200 trials")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another one draws other folds")
    add_output(parser, "DIR")


def run(arguments: Namespace) -> None:
    for option, (least, most) in _RANGES.items():
        if (number := getattr(arguments, option)) is not None and not least <= number <= most:
            raise OutfallError(f"--{option} must be from {least} to {most:,}")
    check_folder(folder := arguments.output)
    trials, notes = read_trials(_table(arguments), arguments.target, arguments.ignore, arguments.categorical)
    ceilings = dict(_ceiling(text, trials) for text in arguments.ceiling)
    inputs = (one.name + f" ({len(one.levels)} levels)" * bool(one.levels) for one in trials.inputs)
    _print([Note(f"{len(trials.names):,} trials, with the inputs {', '.join(inputs)}"), *notes])
    folder.mkdir(parents=True, exist_ok=True)
    options = StudyOptions(arguments.repeats, arguments.folds, ceilings, arguments.seed)
    study, comparisons = run_study(trials, options, console.print)
    _print([write_study(folder, f"Study of {arguments.table.name}", study, comparisons, notes)])
    _print(note for target in range(len(trials.targets)) for note in weak_model_warning(study, target))
    print(f"Wrote the study to {folder}, and its report to {folder / 'report.html'}")


def add_predict_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", type=Path, metavar="DIR", help="as `outfall study` wrote it")
    _add_table(parser, "with a column for each of the study's inputs")
    add_output(parser, "FILE")


def run_predict(arguments: Namespace) -> None:
    check_file(arguments.output, arguments.table)
    rows, notes = predict_table(Study.load(arguments.study), _table(arguments), arguments.output)
    _print(notes)
    print(f"Wrote predictions for {counted(rows, 'row')} to {arguments.output}")


def add_optimize_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", type=Path, metavar="DIR", help="as `outfall study` wrote it")
    for *names, meaning in ("--maximize", "--maximise", "to raise"), ("--minimize", "--minimise", "to lower"):
        parser.add_argument(*names, action="append", default=[], metavar="TARGET", help=f"a target {meaning}")
    examples = 'such as "10 <= dose <= 40", "ph = 7", "a + b = 100" or "coagulant = alum"'
    parser.add_argument("--where", action="append", default=[], metavar="CONDITION", help=examples)
    parser.add_argument("--count", type=int, default=12, metavar="N", help="proposals, at most (default: 12)")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: the study's folder")


def run_optimize(arguments: Namespace) -> None:
    if arguments.count < 1:
        raise OutfallError("--count must be at least 1")
    study, folder = Study.load(arguments.study), arguments.output or arguments.study
    settings, section = propose(study, folder, arguments.maximize, arguments.minimize, arguments.where, arguments.count)
    _print(section.parts)
    print(f"Wrote {counted(len(settings), 'proposal')} to {folder / 'proposals.csv'} and {folder / 'proposals.html'}")


def _add_table(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument("table", type=Path, metavar="TABLE", help=f"a CSV or XLSX file, {meaning}")
    parser.add_argument("--sheet", metavar="NAME", help="needed only if several sheets have the columns")
    meaning = ". or ,: needed only if numbers read both ways (1,234)"
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=meaning)


def _table(arguments: Namespace) -> TableFile:
    return TableFile(arguments.table, arguments.sheet, arguments.decimal)


def _ceiling(text: str, trials: Trials) -> tuple[int, float]:
    name, _, number = text.rpartition("=")
    try:
        most = float(number)
    except ValueError:
        raise OutfallError(f"--ceiling {text!r}: write it like {trials.targets[0].name}=100") from None
    return require_column(name, trials.targets, "--ceiling", "target"), most


def _print(parts: Iterable[Note | Table | Chart]) -> None:
    stdout = Console(markup=False, highlight=False, emoji=False)
    if not stdout.is_terminal:
        stdout.width = 1000
    for part in parts:
        if isinstance(part, Note):
            stdout.print(part.text.translate(_NO_CONTROLS), style="yellow" if part.warning else "", soft_wrap=True)
        elif isinstance(part, Table):
            table = rich.table.Table(box=None)
            for heading in part.columns:
                table.add_column(heading.translate(_NO_CONTROLS), justify="right", overflow="fold")
            for row in part.rows:
                table.add_row(*(format_cell(cell).translate(_NO_CONTROLS) for cell in row))
            stdout.print(table, "")
