"""A saved study: the best models as one ONNX graph, and the trials with their errors. It is data, with no pickle."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from outfall.encoding import pack, unpack
from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.graphs import Graph
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall_training.study.nearness import Neighbourhood
from outfall_training.study.trials import Trials
from outfall_training.tables.writing import Column as Cells

FORMAT = 1
MODEL, RECORD = "model.onnx", "study.msgpack"
_BLOCK = 2000  # rows that the graph takes at once


class Score(Struct, frozen=True):
    """How one target's model did out of sample."""

    r2: float
    errors: Floats  # a row for each repeat, and a column for each trial in which the target was measured
    bounds: tuple[float, float]


class Record(Struct, frozen=True):
    format: int
    model_sha256: str
    trials: Trials
    scores: list[Score]


class Forecast(Struct, frozen=True):
    """Each table has a column for each target."""

    value: Floats
    low: Floats
    high: Floats
    nearest: Ints  # the trial
    distance: Floats  # to it, in reaches: above 1, the data does not support the row


class Study:
    def __init__(self, model: bytes, trials: Trials, scores: list[Score]) -> None:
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
            record = unpack((folder / RECORD).read_bytes(), Record)
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
            raise OutfallError(f"{folder / RECORD} is damaged ({error}); run `outfall study` again") from None
        if (record.format, record.model_sha256) != (FORMAT, hashlib.sha256(model).hexdigest()):
            raise OutfallError(f"{folder / RECORD} is of another {MODEL} or version; run `outfall study` again")
        return cls(model, record.trials, record.scores)

    def save(self, folder: Path) -> None:
        write_atomically(folder / MODEL, self._model)
        record = Record(FORMAT, hashlib.sha256(self._model).hexdigest(), self.trials, self.scores)
        write_atomically(folder / RECORD, pack(record))

    def predict(self, settings: Floats) -> Floats:
        blocks = (settings[start : start + _BLOCK].astype(np.float32) for start in range(0, len(settings), _BLOCK))
        return np.vstack([self._graph.run({"settings": block})[0] for block in blocks], dtype=float)

    def forecast(self, settings: Floats) -> Forecast:
        """The nearest trial is that of the target for which it is farthest, since a trial may lack some results."""
        found = [neighbourhood.examine(settings) for neighbourhood in self._neighbourhoods]
        nearest, distance, margin = (np.column_stack(parts) for parts in zip(*found, strict=True))
        nearest = np.column_stack([rows[positions] for rows, positions in zip(self._measured, nearest.T, strict=True)])
        value, worst = self.predict(settings), (np.arange(len(settings)), distance.argmax(axis=1))
        margin = margin + self._doubt_of_gaps(settings, value)
        floors, ceilings = np.array([score.bounds for score in self.scores]).T
        low, high = np.maximum(value - margin, floors), np.minimum(value + margin, ceilings)
        return Forecast(value, low, high, nearest[worst], distance[worst])

    def _doubt_of_gaps(self, settings: Floats, value: Floats) -> Floats:
        """How much the prediction moves when a row's missing inputs are taken from one trial after another."""
        doubt = np.zeros_like(value)
        gaps: Bools = np.isnan(settings)
        if len(rows := np.flatnonzero(gaps.any(axis=1))):
            donors = np.random.default_rng(0).permutation(self.trials.settings)[:16]
            shifts = [self.predict(np.where(gaps[rows], donor, settings[rows])) - value[rows] for donor in donors]
            doubt[rows] = np.sqrt(np.mean(np.square(shifts), axis=0))
        return doubt

    def columns(self, forecast: Forecast) -> dict[str, Cells]:
        """A forecast, for a CSV file."""
        columns: dict[str, Cells] = {}
        for place, target in enumerate(self.trials.targets):
            for suffix, table in ("predicted", forecast.value), ("low", forecast.low), ("high", forecast.high):
                columns[f"{target.name}_{suffix}"] = _six_digits(table[:, place])
        columns["nearest_trial"] = [self.trials.names[trial] for trial in forecast.nearest]
        columns["nearest_distance"] = forecast.distance.round(2)
        for place, target in enumerate(self.trials.targets):
            columns[f"nearest_{target.name}"] = self.trials.results[forecast.nearest, place]
        return columns


def _six_digits(values: Floats) -> Sequence[float]:
    return [float(f"{value:.6g}") for value in values]
