"""From a file to trials, or to new rows for a saved study."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Ints
from outfall.errors import OutfallError, suggest
from outfall.units import same_unit
from outfall.values import BELOW
from outfall_training.report.parts import Note
from outfall_training.study.trials import Trials, Variable, find_column, require_column
from outfall_training.tables import Sheet, counted, fold, read_sheets
from outfall_training.tables.header import DATE, tidy_cell

FEWEST_TRIALS = 10  # with different inputs; fewer cannot be cross-validated
MOST_TRIALS = 20_000  # this and the next bound the time that nested cross-validation takes
MOST_FEATURES = 300
_MOST_LEVELS = 50  # more suggests names, and not categories
_LARGEST = 1e15  # models work in 32 bits
_NO_VALUE = {"", "-", "\N{EN DASH}", "?", "n/a", "#n/a", "nan", "null"}  # but `none` and `Na` can be additives
_SUMMARY = re.compile(r"(mean|average|avg|median|(grand)?total|sum|min(imum)?|max(imum)?|sd|std?\.?(dev)?)[.:]?")
_NAMES_A_TRIAL = {"id", "no", "no.", "nr", "nr.", "#", "sample", "sampleid", "run", "trial", "experiment", "index"}


class TableFile(Struct, frozen=True):
    path: Path
    sheet: str | None = None
    decimal: str | None = None


class TrialTable:
    """One sheet, without its empty rows, repeated headers and closing summary."""

    def __init__(self, sheet: Sheet, decimal: str | None) -> None:
        self.sheet, self._decimal = sheet, decimal
        self.columns = _columns(sheet)
        self.notes = [Note(f"{sheet}: {note}", warning=True) for note in sheet.notes]
        places = range(len(self.columns))
        filled = sum(sheet.text(place).is_not_null().to_numpy() for place in places)
        heading = sum(sheet.text(place).eq_missing(sheet.headings[place].text).to_numpy() for place in places)
        self.rows: Ints = np.flatnonzero(np.greater(filled, heading))
        self._drop_summaries()

    def _drop_summaries(self) -> None:
        """Such as a last row of means. A level that is called `max` comes in other rows too."""
        captions = next((text for text in map(self.text, range(len(self.columns))) if any(text)), [])
        while captions and _SUMMARY.fullmatch(fold(captions[-1])) and captions.count(captions[-1]) == 1:
            self.notes.append(Note(f"Left out the row {captions.pop()!r}, which sums up the others"))
        self.rows = self.rows[: len(captions)]

    def text(self, place: int) -> list[str]:
        return [tidy_cell(cell or "") for cell in self.sheet.columns[place].gather(self.rows)]

    def is_numeric(self, place: int) -> bool:
        """Whether most of its cells are numbers. Neither `yes` nor `2-propanol` is one."""
        numbers, cells = self.sheet.numbers(place, self._decimal), self.text(place)
        readable = (np.isfinite(numbers.values) | (numbers.censored == BELOW))[self.rows]
        with_digits = np.array([any(map(str.isdigit, cell)) for cell in cells], bool)
        return 2 * int((readable & with_digits).sum()) > sum(fold(cell) not in _NO_VALUE for cell in cells)

    def numbers(self, place: int) -> Floats:
        numbers, column = self.sheet.numbers(place, self._decimal), self.columns[place]
        values = np.where(numbers.censored == BELOW, numbers.values / 2, numbers.values)[self.rows]
        if (np.abs(values) > _LARGEST).any():
            raise OutfallError(f"{self.sheet}: {column.name} has a value beyond {_LARGEST:g}; mend it, or its unit")
        if words := [word.strip()[:30] for word in numbers.words if fold(word) not in _NO_VALUE]:
            self.notes.append(Note(f"{column.name}: took {', '.join(map(repr, words))} as missing", warning=True))
        if below := int(np.count_nonzero(numbers.censored == BELOW)):
            self.notes.append(Note(f"{column.name}: took {counted(below, 'value')} under a limit as half of it"))
        return values

    def values(self, place: int, column: Variable) -> Floats:
        """For a categorical input, each cell's position among its levels."""
        if not column.levels:
            return self.numbers(place)
        cells, found = self.text(place), {}
        for row, cell in zip(self.rows, cells, strict=True):
            if cell not in found:
                where = f"{self.sheet}, row {self.sheet.first_row + row}"
                found[cell] = np.nan if fold(cell) in _NO_VALUE else column.level(cell, where)
        return np.array([found[cell] for cell in cells], float)


def read_trials(
    source: TableFile, targets: Sequence[str], ignored: Sequence[str] = (), categorical: Sequence[str] = ()
) -> tuple[Trials, list[Note]]:
    """Every column that is neither a target nor ignored is an input, unless a note says why not."""
    cells = _open(source, targets)
    target_places, ignored_places, categorical_places = (
        list(dict.fromkeys(require_column(name, cells.columns, str(cells.sheet)) for name in names))
        for names in (targets, ignored, categorical)
    )
    results = np.column_stack([cells.numbers(place) for place in target_places])
    measured = np.isfinite(results).sum(axis=1) > 0
    if not measured.all():
        cells.notes.append(Note(f"Left out {counted(int((~measured).sum()), 'row')} with no result", warning=True))
    cells.rows, results = cells.rows[measured], results[measured]
    if len(results) > MOST_TRIALS:
        raise OutfallError(f"{cells.sheet} has over {MOST_TRIALS:,} trials; take a sample, or use `outfall train`")
    others = [place for place in range(len(cells.columns)) if place not in target_places]
    found = {p: _as_input(cells, p, p in categorical_places) for p in others if p not in ignored_places}
    inputs = [one for one in found.values() if one]
    trials = Trials(
        [column for column, _ in inputs],
        [cells.columns[place] for place in target_places],
        _trial_names(cells, [place for place in others if not found.get(place)]),
        np.column_stack([np.empty((len(results), 0)), *(values for _, values in inputs)]),
        results,
    )
    _check(trials, str(cells.sheet))
    return trials, cells.notes


def read_settings(source: TableFile, inputs: Sequence[Variable]) -> tuple[Floats, TrialTable]:
    cells, settings = _open(source, [column.name for column in inputs]), []
    for column in inputs:
        if (place := find_column(column.label, cells.columns)) is None:
            place = require_column(column.name, cells.columns, str(cells.sheet))
        if column.unit and (unit := cells.columns[place].unit) and not same_unit(unit, column.unit):
            raise OutfallError(f"{cells.sheet}: {column.name} is in {unit}, but the study has it in {column.unit}")
        settings.append(cells.values(place, column))
    if not len(cells.rows):
        raise OutfallError(f"{cells.sheet} has no rows under its header")
    return np.column_stack(settings), cells


def _open(source: TableFile, wanted: Sequence[str]) -> TrialTable:
    """The one table in the file that has the most of these columns."""
    sheets = read_sheets(source.path)
    if source.sheet is not None:
        names = [sheet.name for sheet in sheets if sheet.name]
        if not (sheets := [sheet for sheet in sheets if fold(sheet.name) == fold(source.sheet)]):
            raise OutfallError(f"{source.path} has no sheet {source.sheet!r}; {suggest(source.sheet, names)}")
    counts = [sum(find_column(name, _columns(sheet)) is not None for name in wanted) for sheet in sheets]
    fitting = [sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts)]
    if max(counts) and fitting[1:]:
        mend = "choose one with --sheet" if fitting[0].name != fitting[1].name else "put them under one header"
        raise OutfallError(f"{source.path} holds {len(fitting)} tables with these columns; {mend}")
    cells = TrialTable(fitting[0], source.decimal)
    for name, count in Counter(column.name for column in cells.columns).items():
        if count > 1:
            raise OutfallError(f"{cells.sheet} has {count} columns called {name!r}; give each its own name")
    return cells


def _columns(sheet: Sheet) -> list[Variable]:
    """A unit stays part of the name where only it tells two columns apart."""
    uses = Counter(heading.name for heading in sheet.headings)
    return [
        Variable(heading.name, heading.unit)
        if heading.name and uses[heading.name] == 1
        else Variable(heading.text or f"column {place + 1}")
        for place, heading in enumerate(sheet.headings)
    ]


def _as_input(cells: TrialTable, place: int, categorical: bool) -> tuple[Variable, Floats] | None:
    column = cells.columns[place]
    filled = [cell for cell in cells.text(place) if fold(cell) not in _NO_VALUE]
    if not filled:
        return None
    if not categorical and (problem := _why_no_input(cells, place, filled)):
        cells.notes.append(Note(f"{column.name} is not an input, because {problem}"))
        return None
    if categorical or not cells.is_numeric(place):
        levels = {fold(cell): cell for cell in reversed(filled)}
        if len(levels) > _MOST_LEVELS:
            raise OutfallError(
                f"{cells.sheet}: {column.name} has over {_MOST_LEVELS} levels; merge some, or --ignore it"
            )
        column = replace(column, levels=tuple(levels[key] for key in sorted(levels)))
    values = cells.values(place, column)
    if len(np.unique(values if column.levels else values[~np.isnan(values)])) < 2:
        cells.notes.append(Note(f"{column.name} is not an input, because it never changes"))
        return None
    return column, values


def _why_no_input(cells: TrialTable, place: int, filled: list[str]) -> str | None:
    distinct, heading = len(set(filled)), cells.sheet.headings[place].text
    if 2 * sum(bool(DATE.match(cell)) for cell in filled) > len(filled):
        return "it holds dates; if they are batches, add --categorical"
    if distinct == len(filled) > 1 and (not heading or fold(heading) in _NAMES_A_TRIAL):
        return "it names the trials"
    if distinct > max(2 * len(filled) // 3, 5) and not cells.is_numeric(place):
        return "its text seldom repeats"
    return None


def _trial_names(cells: TrialTable, unused: list[int]) -> list[str]:
    for place in unused:
        names = cells.text(place)
        if all(names) and len(set(names)) == len(names):
            return [f"{cells.columns[place].name} {name[:40]}" for name in names]
    return [f"row {cells.sheet.first_row + row}" for row in cells.rows]


def _check(trials: Trials, where: str) -> None:
    for place, target in enumerate(trials.targets):
        if not len(trials.measured(place)):
            raise OutfallError(f"{where}: the target {target.name} holds no numbers")
    if not trials.inputs:
        raise OutfallError(f"{where} has no input: a column that varies, and is neither a target nor ignored")
    if sum(len(column.levels) or 1 for column in trials.inputs) > MOST_FEATURES:
        raise OutfallError(f"{where} has over {MOST_FEATURES} inputs, counting each level as one; --ignore some")
    for place, target in enumerate(trials.targets):
        rows = trials.measured(place)
        if (count := len(set(trials.groups[rows]))) < FEWEST_TRIALS:
            raise OutfallError(
                f"{where}: {target.name} was measured at {counted(count, 'different setting')}, "
                f"and a study needs {FEWEST_TRIALS}; add trials"
            )
        if not np.ptp(trials.results[rows, place]):
            raise OutfallError(f"{where}: the target {target.name} never changes, so there is nothing to learn")
