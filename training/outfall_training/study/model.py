"""A study's model: the best learners as one ONNX graph, and the trials with their errors. It holds no pickle."""

import hashlib
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct
from scipy.spatial.distance import cdist

from outfall.encoding import pack, unpack
from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.graphs import Graph
from outfall.engine.prediction.estimation import COVERAGE
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall_training.export import GraphBuilder
from outfall_training.report.parts import Note
from outfall_training.study.reading import TableFile, read_settings
from outfall_training.study.trials import Trials, Variable, find_column
from outfall_training.tables import CsvColumn, counted, write_csv

_REACH_QUANTILE = 0.9  # the reach is the distance within which this share of the trials have a neighbour
_NEIGHBOURS = 6  # enough to average their errors, and fewer than the smallest study has
_DISTANCE_ROWS = 500  # rows whose distances are held at once

FORMAT = 1
MODEL, RECORD = "model.onnx", "study.msgpack"
_GRAPH_ROWS = 2000  # rows that the graph takes at once
_DONORS = 16  # trials that lend their inputs to a row that lacks some: enough for a rough spread


class FeatureEncoder(Struct, frozen=True):
    """From settings to features, in numpy and in ONNX. Both work in 32 bits, so that trees split alike.

    A feature is a number, or whether an input has one level. A missing number counts as the mean.
    """

    sources: Ints  # each feature's input
    levels: Floats  # NaN for a number
    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, inputs: list[Variable], settings: Floats) -> Self:
        pairs = [
            (source, level)
            for source, column in enumerate(inputs)
            for level in (range(len(column.levels)) if column.levels else [np.nan])
        ]
        sources, levels = map(np.array, zip(*pairs, strict=True))
        raw = np.ma.masked_invalid(_expand(settings, sources, levels).astype(float))
        spread = raw.std(axis=0).filled(0)
        # A rare level is not stretched, and an input that did not vary here has no effect.
        scale = np.where(np.ma.ptp(raw, axis=0).filled(0) > 0, np.where(np.isnan(levels), spread, 0.5), np.inf)
        return cls(sources, levels.astype(float), raw.mean(axis=0).filled(0).astype("f"), scale.astype("f"))

    def __call__(self, settings: Floats) -> Floats:
        raw = _expand(settings, self.sources, self.levels)
        features: Floats = (np.where(np.isnan(raw), self.centre, raw) - self.centre) / self.scale
        return features

    def export(self, builder: GraphBuilder, settings: str) -> str:
        op = builder.op
        picked = op("Gather", settings, self.sources, axis=1)
        has_level = op("Where", op("Equal", picked, self.levels), 1.0, 0.0)
        raw = op("Where", op("IsNaN", self.levels), picked, has_level)
        return op("Div", op("Sub", op("Where", op("IsNaN", raw), self.centre, raw), self.centre), self.scale)


def _expand(settings: Floats, sources: Ints, levels: Floats) -> Floats:
    picked = settings[:, sources]
    return np.where(np.isnan(levels), picked, picked == levels).astype(np.float32)


class Neighbourhood:
    """How far settings are from the trials, and how wrong the model was around there.

    Intervals are by normalised conformal prediction: each out-of-sample error is divided by the usual error near its
    trial, and a quantile of those ratios scales the usual error near a new row. `errors` has a row for each repeat.
    A distance of 1 is one input's whole range, or another level.
    """

    def __init__(self, inputs: list[Variable], settings: Floats, groups: Ints, errors: Floats) -> None:
        self._encoder = FeatureEncoder.fit(inputs, settings)
        features = self._encoder(settings)
        spans = np.ptp(features, axis=0) * np.where(np.isnan(self._encoder.levels), 1, 2**0.5)
        self._spans = np.where(spans > 0, spans, 1)
        self._points, self._groups = features / self._spans, groups
        self._sizes = np.abs(errors).mean(axis=0) + 1e-30
        distances, neighbours = self._search(self._points, groups)
        self.reach = max(float(np.quantile(distances[:, 0], _REACH_QUANTILE)), 1e-9)
        scores = np.abs(errors) / self._usual_error(distances, neighbours)
        self._margin = float(np.quantile(scores, min(COVERAGE * (1 + 1 / len(groups)), 1)))

    def examine(self, settings: Floats) -> tuple[Ints, Floats, Floats]:
        """For each row: the nearest trial, its distance in reaches, and half the width of the 90% interval."""
        distances, neighbours = self._search(self._encoder(settings) / self._spans)
        return neighbours[:, 0], distances[:, 0] / self.reach, self._margin * self._usual_error(distances, neighbours)

    def _usual_error(self, distances: Floats, neighbours: Ints) -> Floats:
        """Half from the neighbours and half from all trials, as a few errors say little. It grows out of reach."""
        usual = (self._sizes[neighbours].mean(axis=1) + self._sizes.mean()) / 2
        return np.asarray(usual * np.maximum(distances[:, 0] / self.reach, 1))

    def _search(self, points: Floats, groups: Ints | None = None) -> tuple[Floats, Ints]:
        """The nearest trials, nearest first. Given its group, a point does not find its own replicates."""
        found = []
        for start in range(0, len(points), _DISTANCE_ROWS):
            apart = cdist(points[start : start + _DISTANCE_ROWS], self._points)
            if groups is not None:
                apart[groups[start : start + _DISTANCE_ROWS, None] == self._groups] = np.inf
            nearest = np.argpartition(apart, np.arange(_NEIGHBOURS), axis=1)[:, :_NEIGHBOURS].copy()
            found.append((np.take_along_axis(apart, nearest, axis=1), nearest))
        distances, neighbours = zip(*found, strict=True)
        return np.vstack(distances), np.vstack(neighbours)


class Validation(Struct, frozen=True):
    """How one target's model did out of sample."""

    r2: float
    errors: Floats  # a row for each repeat, and a column for each trial in which the target was measured
    bounds: tuple[float, float]


class StudyFile(Struct, frozen=True):
    format: int
    model_sha256: str
    trials: Trials
    scores: list[Validation]


class Outcomes(Struct, frozen=True):
    """Each table has a column for each target."""

    value: Floats
    low: Floats
    high: Floats
    nearest: Ints  # the trial
    distance: Floats  # to it, in reaches: above 1, the data does not support the row


class Study:
    def __init__(self, model: bytes, trials: Trials, scores: list[Validation]) -> None:
        self._model, self._graph, self.trials, self.scores = model, Graph(model), trials, scores
        self._measured = [trials.measured(target) for target in range(len(scores))]
        self._neighbourhoods = [
            Neighbourhood(trials.inputs, trials.settings[rows], trials.groups[rows], score.errors)
            for rows, score in zip(self._measured, scores, strict=True)
        ]

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / RECORD).is_file():
            raise OutfallError(f"{folder} holds no study; make one with `outfall study TABLE --target COL -o DIR`")
        model = (folder / MODEL).read_bytes()
        try:
            record = unpack((folder / RECORD).read_bytes(), StudyFile)
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
            raise OutfallError(f"{folder / RECORD} is damaged ({error}); run `outfall study` again") from None
        if (record.format, record.model_sha256) != (FORMAT, hashlib.sha256(model).hexdigest()):
            raise OutfallError(f"{folder / RECORD} is of another {MODEL} or version; run `outfall study` again")
        return cls(model, record.trials, record.scores)

    def save(self, folder: Path) -> None:
        write_atomically(folder / MODEL, self._model)
        record = StudyFile(FORMAT, hashlib.sha256(self._model).hexdigest(), self.trials, self.scores)
        write_atomically(folder / RECORD, pack(record))

    def predict(self, settings: Floats) -> Floats:
        blocks = np.split(settings.astype(np.float32), range(_GRAPH_ROWS, len(settings), _GRAPH_ROWS))
        return np.vstack([self._graph.run({"settings": block})[0] for block in blocks], dtype=float)

    def estimate(self, settings: Floats) -> Outcomes:
        """The nearest trial is that of the target for which it is farthest, since a trial may lack some results."""
        found = [neighbourhood.examine(settings) for neighbourhood in self._neighbourhoods]
        nearest, distance, margin = (np.column_stack(parts) for parts in zip(*found, strict=True))
        nearest = np.column_stack([rows[positions] for rows, positions in zip(self._measured, nearest.T, strict=True)])
        value, worst = self.predict(settings), (np.arange(len(settings)), distance.argmax(axis=1))
        margin = margin + self._missing_input_error(settings, value)
        floors, ceilings = np.array([score.bounds for score in self.scores]).T
        low, high = np.maximum(value - margin, floors), np.minimum(value + margin, ceilings)
        return Outcomes(value, low, high, nearest[worst], distance[worst])

    def _missing_input_error(self, settings: Floats, value: Floats) -> Floats:
        """How much the prediction moves when a row's missing inputs are taken from one trial after another."""
        error = np.zeros_like(value)
        gaps: Bools = np.isnan(settings)
        if len(rows := np.flatnonzero(gaps.any(axis=1))):
            donors = np.random.default_rng(0).permutation(self.trials.settings)[:_DONORS]
            shifts = [self.predict(np.where(gaps[rows], donor, settings[rows])) - value[rows] for donor in donors]
            error[rows] = np.sqrt(np.mean(np.square(shifts), axis=0))
        return error

    def columns(self, estimates: Outcomes) -> dict[str, CsvColumn]:
        """Outcomes, for a CSV file."""
        columns: dict[str, CsvColumn] = {}
        for place, target in enumerate(self.trials.targets):
            for suffix, table in ("predicted", estimates.value), ("low", estimates.low), ("high", estimates.high):
                columns[f"{target.name}_{suffix}"] = [float(f"{value:.6g}") for value in table[:, place]]
        columns["nearest_trial"] = [self.trials.names[trial] for trial in estimates.nearest]
        columns["nearest_distance"] = estimates.distance.round(2)
        for place, target in enumerate(self.trials.targets):
            columns[f"nearest_{target.name}"] = self.trials.results[estimates.nearest, place]
        return columns


def predict_table(study: Study, table: TableFile, output: Path) -> tuple[int, list[Note]]:
    """Writes the table's rows with their predictions. Returns how many there are, and what to beware of."""
    inputs = study.trials.inputs
    settings, cells = read_settings(table, inputs)
    estimates = study.estimate(settings)
    columns: dict[str, CsvColumn] = {}
    for place, column in enumerate(cells.columns):
        if (known := find_column(column.name, inputs)) is not None:
            columns[column.label] = inputs[known].cells(settings[:, known])
        elif any(text := cells.text(place)):
            columns[column.label] = [cell or None for cell in text]
    write_csv(output, columns | study.columns(estimates))
    doubts = {
        "far from every trial (nearest_distance is over 1)": estimates.distance > 1,
        "missing an input": np.isnan(settings).any(axis=1),
    }
    notes = [Note(f"{counted(rows.sum(), 'row')} {why}", warning=True) for why, rows in doubts.items() if rows.any()]
    return len(settings), [*cells.notes, *notes]
