"""`outfall optimize`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from outfall.engine.blocks import Floats
from outfall.errors import OutfallError
from outfall_training.report.page import write_report
from outfall_training.study.conditions import Conditions
from outfall_training.study.printing import print_parts
from outfall_training.study.proposals import review_proposals
from outfall_training.study.saved import Study
from outfall_training.study.search import extremes, search
from outfall_training.study.space import Space
from outfall_training.study.trials import Trials, require_column
from outfall_training.tables import counted, write_csv


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", type=Path, metavar="DIR", help="as `outfall study` wrote it")
    for *names, meaning in ("--maximize", "--maximise", "to raise"), ("--minimize", "--minimise", "to lower"):
        parser.add_argument(*names, action="append", default=[], metavar="TARGET", help=f"a target {meaning}")
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="CONDITION",
        help='such as "10 <= dose <= 40", "ph = 7", "a + b = 100" or "coagulant = alum"',
    )
    parser.add_argument("--count", type=int, default=12, metavar="N", help="proposals, at most (default: 12)")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: the study's folder")


def run(arguments: Namespace) -> None:
    if arguments.count < 1:
        raise OutfallError("--count must be at least 1")
    study = Study.load(arguments.study)
    trials, folder = study.trials, arguments.output or arguments.study
    goals, space = _goals(arguments, trials), Space(trials, Conditions(trials, arguments.where))
    settings = search(study, space, goals, arguments.count) if goals.any() else extremes(study, space)
    forecast = study.forecast(settings)
    inputs = {column.label: column.cells(values) for column, values in zip(trials.inputs, settings.T, strict=True)}
    write_csv(folder / "proposals.csv", inputs | study.columns(forecast))
    rules = [*arguments.where, *(f"{equation} (as in every trial)" for equation in space.found_sums)]
    section = review_proposals(study, goals, rules, settings, forecast)
    write_report(folder / "proposals.html", "Settings to try next", [section])
    print_parts(section.parts)
    print(f"Wrote {counted(len(settings), 'proposal')} to {folder / 'proposals.csv'} and {folder / 'proposals.html'}")


def _goals(arguments: Namespace, trials: Trials) -> Floats:
    goals = np.zeros(len(trials.targets))
    for option, names, sign in ("--maximize", arguments.maximize, 1), ("--minimize", arguments.minimize, -1):
        for name in names:
            if goals[target := require_column(name, trials.targets, option, "target")] == -sign:
                raise OutfallError(f"{name} cannot be both maximised and minimised; choose one")
            goals[target] = sign
    return goals
