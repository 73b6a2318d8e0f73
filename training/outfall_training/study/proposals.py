"""Proposing settings: the search for the Pareto front, and its report."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from outfall.engine.blocks import Floats, Ints
from outfall.errors import OutfallError
from outfall_training.report.page import write_report
from outfall_training.report.parts import Chart, Note, Section, Table, Trace, format_cell
from outfall_training.study.model import Outcomes, Study
from outfall_training.study.review import weak_model_warning
from outfall_training.study.space import Constraints, SearchSpace
from outfall_training.study.trials import Variable, require_column
from outfall_training.tables import counted, write_csv

_GENERATIONS, _CHILDREN, _SURVIVORS = 80, 400, 150  # a search then takes seconds
_TRIAL_PARENTS = 0.25  # of the parents are real trials, so that the search does not stay on one hill

_MOST_CHARTS = 10  # every pair of five targets


def search(study: Study, space: SearchSpace, goals: Floats, count: int) -> Floats:
    """Up to `count` settings, spread over the front. `goals` has 1, -1 or 0 for each target: more, less or neither.

    It is an elitist evolutionary search that starts from the real trials. Each generation ranks survivors and children
    by how far they violate the constraints, and then by how many others dominate them. A front that is too large is
    thinned by farthest-point sampling.
    """
    random, aimed = np.random.default_rng(0), np.flatnonzero(goals)
    scale = goals[aimed] / np.nanstd(study.trials.results, axis=0)[aimed]
    trials = space.repair(study.trials.settings, random)
    survivors, children = trials[:0], random.permutation(trials)[: 5 * _CHILDREN]
    for _ in range(_GENERATIONS):
        pool = np.unique(np.vstack((survivors, children)), axis=0)
        estimates = study.estimate(pool)
        violations, objectives = space.violations(pool, estimates), estimates.value[:, aimed] * scale
        violation = np.sum(list(violations.values()), axis=0)
        dominated = _domination_counts(objectives, violation, estimates.distance)
        front = np.flatnonzero((dominated == 0) & (violation == 0))
        ranking = np.lexsort((dominated, violation))
        is_crowded = len(front) > _SURVIVORS
        survivors = pool[front[_farthest_points(objectives[front], _SURVIVORS)] if is_crowded else ranking[:_SURVIVORS]]
        is_trial = random.random((2, _CHILDREN, 1)) < _TRIAL_PARENTS
        parents, mates = np.where(is_trial, *(random.choice(rows, (2, _CHILDREN)) for rows in (trials, survivors)))
        children = space.vary(parents, mates, random)
    if not len(front):
        unmet = [requirement for requirement, amounts in violations.items() if amounts[ranking[0]]]
        raise OutfallError(
            f"no settings meet every --where and stay where the trials support them. The closest fail on: "
            f"{'; '.join(unmet)}. Loosen a condition, or run a trial there and study again"
        )
    chosen = front[_farthest_points(objectives[front], count)]
    return pool[chosen[np.argsort(-objectives[chosen, 0])]]


def extremes(study: Study, space: SearchSpace) -> Floats:
    """The settings for the most and then the least of each target in turn."""
    aims = np.eye(len(study.trials.targets))
    return np.vstack([search(study, space, sign * aim, 1) for aim in aims for sign in (1, -1)])


def _domination_counts(objectives: Floats, violation: Floats, distance: Floats) -> Ints:
    """For each row, how many feasible ones are as good in every way, and better in one or nearer to a trial."""
    rivals = np.flatnonzero(violation == 0)
    as_good, better = np.ones((len(objectives), len(rivals)), bool), np.zeros((len(objectives), len(rivals)), bool)
    for objective in objectives.T:
        as_good &= objective[rivals] >= objective[:, None]
        better |= objective[rivals] > objective[:, None]
    turn = distance.argsort(kind="stable").argsort()
    counts: Ints = (as_good & (better | (turn[rivals] < turn[:, None]))).sum(axis=1)
    return counts


def _farthest_points(objectives: Floats, count: int) -> Ints:
    """Farthest-point sampling, which starts with the best row for each goal."""
    chosen, gaps = list[int](), np.full(len(objectives), np.inf)
    extremes = list(dict.fromkeys(objectives.argmax(axis=0).tolist()))
    for turn in range(min(count, len(objectives))):
        chosen.append(extremes[turn] if turn < len(extremes) else int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(objectives - objectives[chosen[-1]], axis=1))
    return np.array(chosen)


def propose(
    study: Study, folder: Path, maximize: Sequence[str], minimize: Sequence[str], where: list[str], count: int
) -> tuple[Floats, Section]:
    """Writes proposals.csv and proposals.html. Returns the settings, and the page's content."""
    trials, goals = study.trials, np.zeros(len(study.trials.targets))
    for option, names, sign in ("--maximize", maximize, 1), ("--minimize", minimize, -1):
        for name in names:
            if goals[target := require_column(name, trials.targets, option, "target")] == -sign:
                raise OutfallError(f"{name} cannot be both maximised and minimised; choose one")
            goals[target] = sign
    space = SearchSpace(trials, Constraints(trials, where))
    settings = search(study, space, goals, count) if goals.any() else extremes(study, space)
    estimates = study.estimate(settings)
    inputs = {column.label: column.cells(values) for column, values in zip(trials.inputs, settings.T, strict=True)}
    write_csv(folder / "proposals.csv", inputs | study.columns(estimates))
    rules = [*where, *(f"{equation} (as in every trial)" for equation in space.found_sums)]
    section = _review(study, goals, rules, settings, estimates)
    write_report(folder / "proposals.html", "Settings to try next", [section])
    return settings, section


def _review(study: Study, goals: Floats, rules: list[str], settings: Floats, estimates: Outcomes) -> Section:
    aimed = np.flatnonzero(goals).tolist() or list(range(len(goals)))
    notes = [
        Note(
            f"The model proposes {counted(len(settings), 'setting')}. Each is a prediction until you try it.",
            verdict=True,
        ),
        *(note for target in aimed for note in weak_model_warning(study, target)),
        _aims(study.trials.targets, goals),
        *([Note(f"Conditions: {'; '.join(rules)}.")] if rules else []),
        Note("Brackets hold 90% intervals. A search favours settings that the model overrates, so confirm by trial."),
    ]
    pairs = list(combinations(aimed, 2))[:_MOST_CHARTS]
    charts = [_front(study, estimates, *pair) for pair in pairs] or [_against_trials(study, estimates, aimed[0])]
    return Section("Proposals", [*notes, *charts, _outcomes(study, estimates), *_settings(study, settings)])


def _aims(targets: list[Variable], goals: Floats) -> Note:
    aims = [f"{'more' if goal > 0 else 'less'} {one.name}" for one, goal in zip(targets, goals, strict=True) if goal]
    if aims:
        return Note(f"The Pareto front for {' and '.join(aims)}." if aims[1:] else f"The best settings for {aims[0]}.")
    ends = ", ".join(f"the most and the least {target.name}" for target in targets)
    advice = "To say which way is better, and get the Pareto front, add --maximize TARGET or --minimize TARGET."
    return Note(f"No goal was given, so the rows are for {ends}. {advice}", warning=True)


def _outcomes(study: Study, estimates: Outcomes) -> Table:
    trials, rows = study.trials, list[list[str | float | None]]()
    for row, trial in enumerate(estimates.nearest):
        figures = zip(estimates.value[row], estimates.low[row], estimates.high[row], strict=True)
        predicted = ["{} ({} to {})".format(*map(format_cell, figure)) for figure in figures]
        measured = ", ".join(map(format_cell, trials.results[trial]))
        rows.append([row + 1, *predicted, trials.names[trial], measured])
    return Table("Predicted", ["#", *(one.label for one in trials.targets), "Nearest trial", "It measured"], rows)


def _settings(study: Study, settings: Floats) -> list[Note | Table]:
    """An input that is the same in all proposals is named once, which keeps the table narrow."""
    cells = {
        column.label: [f"{cell:.10g}" if isinstance(cell, float) else str(cell) for cell in column.cells(values)]
        for column, values in zip(study.trials.inputs, settings.T, strict=True)
    }
    varied = {label: column for label, column in cells.items() if len(set(column)) > 1}
    shared = ", ".join(f"{label} = {column[0]}" for label, column in cells.items() if label not in varied)
    rows: list[list[str | float | None]] = [[n, *row] for n, row in enumerate(zip(*varied.values(), strict=True), 1)]
    parts: list[Note | Table] = [Table("Settings", ["#", *varied], rows)] * bool(varied)
    return parts + [Note(f"{'In all of them' if varied else 'Settings'}: {shared}.")] * bool(shared)


def _front(study: Study, estimates: Outcomes, across: int, up: int) -> Chart:
    targets, results = study.trials.targets, study.trials.results
    x, y = estimates.value[:, across], estimates.value[:, up]
    low, high = estimates.low[:, up], estimates.high[:, up]
    traces = [
        Trace(f"Proposals, with the interval of {targets[up].name}", x, y, "dots", low, high),
        Trace("Real trials", results[:, across], results[:, up], "dots"),
    ]
    return Chart("The proposals, among the trials", traces, targets[across].label, targets[up].label)


def _against_trials(study: Study, estimates: Outcomes, target: int) -> Chart:
    measured = np.sort(study.trials.results[study.trials.measured(target), target])
    tables = {"First proposal": estimates.value, "Its low end": estimates.low, "Its high end": estimates.high}
    levels = {label: float(table[0, target]) for label, table in tables.items()}
    trace = Trace("Real trials", np.arange(1, len(measured) + 1), measured, "dots")
    return Chart("The proposal, against the trials", [trace], "Rank", study.trials.targets[target].label, levels)
