"""A study's leaderboard and report."""

from pathlib import Path

import numpy as np

from outfall.engine.blocks import Floats
from outfall_training.report.page import write_report
from outfall_training.report.parts import Chart, Note, Section, Table, Trace, format_cell
from outfall_training.study.comparing import LearnerComparison
from outfall_training.study.model import Study
from outfall_training.study.trials import Trials, Variable, describe_sum, find_sums
from outfall_training.tables import counted, write_csv

WEAK = 0.2  # an R² under this is no ground for a decision
_SAMPLED_TRIALS = 200  # over which importance and effects are averaged; more would not change a chart
_MOST_CHARTED = 20  # inputs
_POINTS = 25  # on the curve of an effect


def write_study(
    folder: Path, title: str, study: Study, comparisons: list[LearnerComparison], notes: list[Note]
) -> Table:
    """Writes the model, leaderboard.csv and report.html. Returns the leaderboard."""
    headings = ["target", "learner", "r2", "rmse", "mape"]
    rows: list[list[str | float | None]] = [
        [target.name, learner, *_figures(comparison, learner)]
        for target, comparison in zip(study.trials.targets, comparisons, strict=True)
        for learner in comparison.held_out
    ]
    study.save(folder)
    write_csv(folder / "leaderboard.csv", dict(zip(headings, zip(*rows, strict=True), strict=True)))
    targets = [_target_section(study, target, comparison) for target, comparison in enumerate(comparisons)]
    write_report(folder / "report.html", title, [*targets, _trials_section(study.trials, notes)])
    return Table("Leaderboard", headings, rows)


def weak_model_warning(study: Study, target: int) -> list[Note]:
    if (r2 := study.scores[target].r2) >= WEAK:
        return []
    name = study.trials.targets[target].name
    return [Note(f"The inputs say little about {name} (R² {r2:.2f}), so do not act on its model.", warning=True)]


def _figures(comparison: LearnerComparison, learner: str) -> list[float | None]:
    found = comparison.accuracy(learner)
    return [found.r2, found.rmse, found.mape]


def _target_section(study: Study, target: int, comparison: LearnerComparison) -> Section:
    column, task, held_out = study.trials.targets[target], comparison.task, comparison.held_out[comparison.best]
    members = sorted(comparison.winner.members, key=lambda pair: -pair[1])
    recipe = ", ".join(f"{weight:.0%} {member.candidate}" for member, weight in members)
    summary = (
        f"The saved model is {recipe if members[1:] else members[0][0].candidate}. Figures are from "
        f"{len(task.measured)} trials, in {counted(len(held_out), 'round')} of {task.folds}-fold cross-validation "
        "with all tuning inside the folds. As the best of several, the top row flatters a little."
    )
    rows: list[list[str | float | None]] = [[name, *_figures(comparison, name)] for name in comparison.held_out]
    r2, miss = study.scores[target].r2, format_cell(float(np.abs(held_out[0] - task.measured).mean()))
    verdict = (
        f"The model explains {max(r2, 0):.0%} of how {column.name} varied, in trials that it had not seen, and was off "
        f"by {miss} on average.{' That is too little to act on.' * (r2 < WEAK)}"
    )
    ends = np.array([task.measured.min(), task.measured.max()])
    traces = [Trace("Trials", task.measured, held_out[0], "dots"), Trace("Exact", ends, ends)]
    parts: list[Note | Table | Chart] = [
        Note(verdict, verdict=True),
        *weak_model_warning(study, target),
        Note(summary),
        Table(f"Leaderboard for {column.label}", ["Learner", "R²", "RMSE", "MAPE, %"], rows, is_appendix=True),
        Chart("Predicted out of sample, against measured", traces, f"Measured {column.label}", "Predicted"),
    ]
    return Section(column.label, [*parts, *_influences(study, target, task.settings)])


def _influences(study: Study, target: int, settings: Floats) -> list[Note | Chart]:
    inputs, label = study.trials.inputs, study.trials.targets[target].label
    random = np.random.default_rng(0)
    rows = random.permutation(np.repeat(settings, -(-_SAMPLED_TRIALS // len(settings)), axis=0))[:_SAMPLED_TRIALS]
    usual = study.predict(rows)[:, target]

    def predict_with(place: int, values: Floats | float) -> Floats:
        changed = rows.copy()
        changed[:, place] = values
        return study.predict(changed)[:, target]

    shifts = [predict_with(place, random.permutation(rows[:, place])) - usual for place in range(len(inputs))]
    importance = np.sqrt(np.mean(np.square(shifts), axis=1))
    order = np.argsort(-importance, kind="stable")[:_MOST_CHARTED]
    bars = Trace("Importance", [inputs[place].name for place in order], importance[order], "bars")
    parts: list[Note | Chart] = [
        Note(
            "Importance is how far predictions move when an input is shuffled among the trials. An effect is the mean "
            "prediction with the input set to one value in every trial; its band holds 80% of the trials. Inputs that "
            "changed together share both in a way that the data cannot settle."
        ),
        Chart("Importance of each input", [bars], "", label),
    ]
    for place in order:
        column, values = inputs[place], settings[:, place]
        if len(grid := _grid(column, values[~np.isnan(values)])):
            curves = np.array([predict_with(place, value) for value in grid])
            parts.append(_effect(column, label, grid, curves))
    return parts


def _grid(column: Variable, values: Floats) -> Floats:
    tried = np.unique(values)
    return tried if column.levels or len(tried) <= _POINTS else np.linspace(tried[0], tried[-1], _POINTS)


def _effect(column: Variable, label: str, grid: Floats, curves: Floats) -> Chart:
    low, high = np.quantile(curves, [0.1, 0.9], axis=1)
    x = [column.levels[int(level)] for level in grid] if column.levels else grid
    trace = Trace(label, x, curves.mean(axis=1), "bars" if column.levels else "line", low, high)
    return Chart(f"Effect of {column.name}", [trace], column.label, label)


def _trials_section(trials: Trials, notes: list[Note]) -> Section:
    rows: list[list[str | float | None]] = []
    for place, (column, values) in enumerate(zip(trials.inputs, trials.settings.T, strict=True)):
        levels = ", ".join(f"{code}: {level}" for code, level in enumerate(column.levels))
        tried = levels or f"{np.nanmin(values):g} to {np.nanmax(values):g}"
        rows.append([column.label, tried, int(np.isnan(values).sum()), place])
    sums = [Note(f"In every trial, {describe_sum(one, trials.inputs)}.") for one in find_sums(trials)]
    summary = Note(f"{len(trials.names):,} trials, at {trials.groups.max() + 1:,} different settings.")
    table = Table("Inputs", ["Input", "Values", "Missing cells", "Column in model.onnx"], rows)
    return Section("Trials", [summary, table, *sums, *notes])
