"""Comparing the learners on one target by nested cross-validation, and fitting the best."""

from itertools import combinations_with_replacement

import numpy as np
from joblib import Parallel, delayed
from msgspec import Struct
from sklearn import config_context

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.prediction.blending import blend_weights
from outfall_training import learners
from outfall_training.accuracy import Accuracy, accuracy
from outfall_training.export import GraphBuilder
from outfall_training.study.candidates import STACK, Candidate, candidates
from outfall_training.study.features import Encoder
from outfall_training.study.trials import Column

_CAUTION = 3  # trials' worth of belief that the stack's members deserve equal weights


class Task(Struct, frozen=True):
    """The trials in which one target was measured."""

    inputs: list[Column]
    settings: Floats
    groups: Ints
    truth: Floats
    folds: int
    bounds: tuple[float, float]  # of what can be predicted

    def candidates(self) -> list[Candidate]:
        return candidates(sum(len(column.levels) or 1 for column in self.inputs), self.bounds[0] == 0)


class Member:
    """A fitted candidate, which answers in the target's unit."""

    def __init__(self, candidate: Candidate, features: Floats, truth: Floats, bounds: tuple[float, float]) -> None:
        self.candidate, self._bounds = candidate, bounds
        target = np.sqrt(truth) if candidate.on_roots else truth
        self._centre, self._scale = float(target.mean()), float(target.std()) or 1.0
        self._learner = learners.fit(candidate, features, (target - self._centre) / self._scale, candidate.most_rows)

    def predict(self, features: Floats) -> Floats:
        answers = self._learner.predict(features).astype(float) * self._scale + self._centre
        clipped: Floats = np.clip(answers.clip(0) ** 2 if self.candidate.on_roots else answers, *self._bounds)
        return clipped

    def export(self, builder: GraphBuilder, features: str) -> str:
        op = builder.op
        answers = op("Add", op("Mul", builder.learner(self._learner, features), self._scale), self._centre)
        if self.candidate.on_roots:
            answers = op("Pow", op("Relu", answers), 2.0)
        return op("Clip", answers, *map(float, self._bounds))


class Winner(Struct, frozen=True):
    """The best learner, fitted to every trial."""

    encoder: Encoder
    members: list[tuple[Member, float]]  # with weights

    def predict(self, settings: Floats) -> Floats:
        features = self.encoder(settings)
        return np.asarray(sum(weight * member.predict(features) for member, weight in self.members))

    def export(self, builder: GraphBuilder, settings: str) -> str:
        features = self.encoder.export(builder, settings)
        terms = (builder.op("Mul", member.export(builder, features), weight) for member, weight in self.members)
        return builder.op("Sum", *terms)


class Comparison(Struct, frozen=True):
    task: Task
    held_out: dict[str, Floats]  # by learner, best first: a row of out-of-sample predictions for each repeat
    winner: Winner

    @property
    def best(self) -> str:
        return next(iter(self.held_out))

    def accuracy(self, learner: str) -> Accuracy:
        predicted = self.held_out[learner]
        return accuracy(np.tile(self.task.truth, len(predicted)), predicted.ravel())


def compare(task: Task, repeats: int, seed: int) -> Comparison:
    random = np.random.default_rng(seed)
    rounds = [_cross_validate(task, assign_folds(task.groups, task.folds, random)) for _ in range(repeats)]
    held_out = {name: np.array([tuned[name] for tuned, _ in rounds]) for name in rounds[0][0]}
    ranking = sorted(held_out, key=lambda name: np.mean((held_out[name] - task.truth) ** 2))
    errors = np.vstack([untuned - task.truth[:, None] for _, untuned in rounds])
    weights = _tune(task.candidates(), errors, _CAUTION * repeats)[ranking[0]]
    encoder = Encoder.fit(task.inputs, task.settings)
    members = [
        (Member(candidate, encoder(task.settings), task.truth, task.bounds), float(weight))
        for candidate, weight in zip(task.candidates(), weights, strict=True)
        if weight
    ]
    return Comparison(task, {name: held_out[name] for name in ranking}, Winner(encoder, members))


def assign_folds(groups: Ints, count: int, random: np.random.Generator) -> Ints:
    """Each trial's fold. A group is never split."""
    distinct, positions = np.unique(groups, return_inverse=True)
    folds: Ints = random.permutation(len(distinct))[positions] % count
    return folds


def _cross_validate(task: Task, folds: Ints) -> tuple[dict[str, Floats], Floats]:
    """Out-of-sample predictions: of each learner as tuned without the fold, and of each candidate.

    Models that saw neither fold A nor fold B serve twice: their errors on B tune for A, and those on A tune for B.
    """
    pairs = list(combinations_with_replacement(range(task.folds), 2))
    answers = Parallel()(delayed(_predict_unseen)(task, np.isin(folds, pair)) for pair in pairs)
    without = np.empty((task.folds, len(folds), len(task.candidates())))  # models that saw neither it nor the row
    for (first, second), answer in zip(pairs, answers, strict=True):
        unseen = folds[np.isin(folds, (first, second))]
        without[first, folds == second] = answer[unseen == second]
        without[second, folds == first] = answer[unseen == first]
    tuned: dict[str, Floats] = {}
    for fold in range(task.folds):
        inside = folds == fold
        errors = without[fold, ~inside] - task.truth[~inside, None]
        for name, weights in _tune(task.candidates(), errors, _CAUTION).items():
            tuned.setdefault(name, np.empty(len(folds)))[inside] = without[fold, inside] @ weights
    return tuned, without[folds, np.arange(len(folds))]


def _predict_unseen(task: Task, unseen: Bools) -> Floats:
    """A column for each candidate."""
    encoder = Encoder.fit(task.inputs, task.settings[~unseen])
    known, truth, asked = encoder(task.settings[~unseen]), task.truth[~unseen], encoder(task.settings[unseen])
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return np.column_stack([Member(one, known, truth, task.bounds).predict(asked) for one in task.candidates()])


def _tune(choices: list[Candidate], errors: Floats, caution: float) -> dict[str, Floats]:
    """Each learner's weights over the candidates: all on its own best, or for the stack, spread over those."""
    losses, names = np.mean(errors**2, axis=0), np.array([candidate.learner for candidate in choices])
    best = {name: np.where(names == name, losses, np.inf).argmin() for name in dict.fromkeys(names.tolist())}
    weights = {name: np.eye(len(choices))[position] for name, position in best.items()}
    return weights | {STACK: blend_weights(errors, np.sum(list(weights.values()), axis=0), caution)}
