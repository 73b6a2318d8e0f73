"""Proposed settings, for a person."""

from itertools import combinations

import numpy as np

from outfall.engine.blocks import Floats
from outfall_training.report.page import format_cell
from outfall_training.report.parts import Chart, Note, Section, Table, Trace
from outfall_training.study.review import weakness
from outfall_training.study.saved import Forecast, Study
from outfall_training.study.trials import Column

_MOST_CHARTS = 10


def review_proposals(study: Study, goals: Floats, rules: list[str], settings: Floats, forecast: Forecast) -> Section:
    aimed = np.flatnonzero(goals).tolist() or list(range(len(goals)))
    notes = [
        *(note for target in aimed for note in weakness(study, target)),
        _aims(study.trials.targets, goals),
        *([Note(f"Conditions: {'; '.join(rules)}.")] if rules else []),
        Note("Brackets hold 90% intervals. A search favours settings that the model overrates, so confirm by trial."),
    ]
    pairs = list(combinations(aimed, 2))[:_MOST_CHARTS]
    charts = [_front(study, forecast, *pair) for pair in pairs] or [_against_trials(study, forecast, aimed[0])]
    return Section("Proposals", [*notes, *charts, _outcomes(study, forecast), *_settings(study, settings)])


def _aims(targets: list[Column], goals: Floats) -> Note:
    aims = [f"{'more' if goal > 0 else 'less'} {one.name}" for one, goal in zip(targets, goals, strict=True) if goal]
    if aims:
        return Note(f"The Pareto front for {' and '.join(aims)}." if aims[1:] else f"The best settings for {aims[0]}.")
    ends = ", ".join(f"the most and the least {target.name}" for target in targets)
    advice = "To say which way is better, and get the Pareto front, add --maximize TARGET or --minimize TARGET."
    return Note(f"No goal was given, so the rows are for {ends}. {advice}", warning=True)


def _outcomes(study: Study, forecast: Forecast) -> Table:
    trials, rows = study.trials, list[list[str | float | None]]()
    for row, trial in enumerate(forecast.nearest):
        figures = zip(*(map(format_cell, t[row]) for t in (forecast.value, forecast.low, forecast.high)), strict=True)
        predicted = [f"{value} ({low} to {high})" for value, low, high in figures]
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


def _front(study: Study, forecast: Forecast, across: int, up: int) -> Chart:
    targets, results = study.trials.targets, study.trials.results
    x, y = forecast.value[:, across], forecast.value[:, up]
    low, high = forecast.low[:, up], forecast.high[:, up]
    traces = [
        Trace(f"Proposals, with the interval of {targets[up].name}", x, y, "dots", low, high),
        Trace("Real trials", results[:, across], results[:, up], "dots"),
    ]
    return Chart("The proposals, among the trials", traces, targets[across].label, targets[up].label)


def _against_trials(study: Study, forecast: Forecast, target: int) -> Chart:
    measured = np.sort(study.trials.results[study.trials.measured(target), target])
    tables = {"First proposal": forecast.value, "Its low end": forecast.low, "Its high end": forecast.high}
    levels = {label: float(table[0, target]) for label, table in tables.items()}
    trace = Trace("Real trials", np.arange(1, len(measured) + 1), measured, "dots")
    return Chart("The proposal, against the trials", [trace], "Rank", study.trials.targets[target].label, levels)
