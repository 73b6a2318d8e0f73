"""`outfall study`."""

from argparse import ArgumentParser, Namespace

from outfall.cli.arguments import add_output
from outfall.errors import OutfallError
from outfall_training.outputs import check_folder
from outfall_training.report.page import write_report
from outfall_training.report.parts import Note, Table
from outfall_training.study.conducting import Plan, conduct
from outfall_training.study.options import add_table, source_of
from outfall_training.study.printing import print_parts
from outfall_training.study.reading import read_trials
from outfall_training.study.review import leaderboard, review, weakness
from outfall_training.study.trials import Trials, require_column
from outfall_training.tables import write_csv
from outfall_training.terminal import console

_RANGES = {"folds": (3, 100), "repeats": (1, 100), "seed": (0, 2**32)}


def add_arguments(parser: ArgumentParser) -> None:
    add_table(parser, "with a row for each trial")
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
    check_folder(arguments.output)
    trials, notes = read_trials(source_of(arguments), arguments.target, arguments.ignore, arguments.categorical)
    ceilings = dict(_ceiling(text, trials) for text in arguments.ceiling)
    inputs = (one.name + f" ({len(one.levels)} levels)" * bool(one.levels) for one in trials.inputs)
    print_parts([Note(f"{len(trials.names):,} trials, with the inputs {', '.join(inputs)}"), *notes])
    folder = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    plan = Plan(arguments.repeats, arguments.folds, ceilings, arguments.seed)
    study, comparisons = conduct(trials, plan, console.print)
    board = leaderboard(trials, comparisons)
    study.save(folder)
    write_csv(folder / "leaderboard.csv", board)
    write_report(folder / "report.html", f"Study of {arguments.table.name}", review(study, comparisons, notes))
    table = Table("Leaderboard", list(board), [list(row) for row in zip(*board.values(), strict=True)])
    print_parts([table, *(note for target in range(len(trials.targets)) for note in weakness(study, target))])
    print(f"Wrote the study to {folder}, and its report to {folder / 'report.html'}")


def _ceiling(text: str, trials: Trials) -> tuple[int, float]:
    name, _, number = text.rpartition("=")
    try:
        most = float(number)
    except ValueError:
        raise OutfallError(f"--ceiling {text!r}: write it like {trials.targets[0].name}=100") from None
    return require_column(name, trials.targets, "--ceiling", "target"), most
