"""From trials to a study: learners are compared on each target by nested cross-validation, and the best exported."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np
from joblib import Parallel, delayed, parallel_config
from msgspec import Struct
from sklearn import config_context
from threadpoolctl import threadpool_limits

from outfall.engine.blocks import Bools, Floats, Ints
from outfall.engine.prediction.estimation import blend_weights
from outfall.errors import OutfallError
from outfall_training import learners
from outfall_training.export import GraphBuilder, check_parity
from outfall_training.prediction.evaluation import Accuracy, accuracy
from outfall_training.study.candidates import STACK, Candidate, candidates
from outfall_training.study.model import FeatureEncoder, Study, Validation
from outfall_training.study.trials import Trials, Variable

_PRIOR_TRIALS = 3  # trials' worth of belief that the stack's members deserve equal weights

_SMALL_TABLE = 200  # trials; a larger one needs fewer folds
_CHECKED_ROWS = 1000  # of trials on which the exported graph is checked; more would only take longer
_UNBOUNDED = 1e30  # finite in 32 bits


class TargetTrials(Struct, frozen=True):
    """The trials in which one target was measured."""

    inputs: list[Variable]
    settings: Floats
    groups: Ints
    measured: Floats
    folds: int
    bounds: tuple[float, float]  # of what can be predicted

    def candidates(self) -> list[Candidate]:
        return candidates(sum(len(column.levels) or 1 for column in self.inputs), self.bounds[0] == 0)


class FittedCandidate:
    """A fitted candidate, which answers in the target's unit."""

    def __init__(self, candidate: Candidate, features: Floats, measured: Floats, bounds: tuple[float, float]) -> None:
        self.candidate, self._bounds = candidate, bounds
        target = np.sqrt(measured) if candidate.on_roots else measured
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


class BestModel(Struct, frozen=True):
    """The best learner, fitted to every trial."""

    encoder: FeatureEncoder
    members: list[tuple[FittedCandidate, float]]  # with weights

    def predict(self, settings: Floats) -> Floats:
        features = self.encoder(settings)
        return np.asarray(sum(weight * member.predict(features) for member, weight in self.members))

    def export(self, builder: GraphBuilder, settings: str) -> str:
        features = self.encoder.export(builder, settings)
        terms = (builder.op("Mul", member.export(builder, features), weight) for member, weight in self.members)
        return builder.op("Sum", *terms)


class LearnerComparison(Struct, frozen=True):
    task: TargetTrials
    held_out: dict[str, Floats]  # by learner, best first: a row of out-of-sample predictions for each repeat
    winner: BestModel

    @property
    def best(self) -> str:
        return next(iter(self.held_out))

    def accuracy(self, learner: str) -> Accuracy:
        predicted = self.held_out[learner]
        return accuracy(np.tile(self.task.measured, len(predicted)), predicted.ravel())


def compare(task: TargetTrials, repeats: int, seed: int) -> LearnerComparison:
    random = np.random.default_rng(seed)
    rounds = [_cross_validate(task, assign_folds(task.groups, task.folds, random)) for _ in range(repeats)]
    held_out = {name: np.array([tuned[name] for tuned, _ in rounds]) for name in rounds[0][0]}
    ranking = sorted(held_out, key=lambda name: np.mean((held_out[name] - task.measured) ** 2))
    errors = np.vstack([untuned - task.measured[:, None] for _, untuned in rounds])
    weights = _tune(task.candidates(), errors, _PRIOR_TRIALS * repeats)[ranking[0]]
    encoder = FeatureEncoder.fit(task.inputs, task.settings)
    members = [
        (FittedCandidate(candidate, encoder(task.settings), task.measured, task.bounds), float(weight))
        for candidate, weight in zip(task.candidates(), weights, strict=True)
        if weight
    ]
    return LearnerComparison(task, {name: held_out[name] for name in ranking}, BestModel(encoder, members))


def assign_folds(groups: Ints, count: int, random: np.random.Generator) -> Ints:
    """Each trial's fold. A group is never split."""
    distinct, positions = np.unique(groups, return_inverse=True)
    folds: Ints = random.permutation(len(distinct))[positions] % count
    return folds


def _cross_validate(task: TargetTrials, folds: Ints) -> tuple[dict[str, Floats], Floats]:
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
        errors = without[fold, ~inside] - task.measured[~inside, None]
        for name, weights in _tune(task.candidates(), errors, _PRIOR_TRIALS).items():
            tuned.setdefault(name, np.empty(len(folds)))[inside] = without[fold, inside] @ weights
    return tuned, without[folds, np.arange(len(folds))]


def _predict_unseen(task: TargetTrials, unseen: Bools) -> Floats:
    """A column for each candidate."""
    encoder = FeatureEncoder.fit(task.inputs, task.settings[~unseen])
    known, measured, asked = encoder(task.settings[~unseen]), task.measured[~unseen], encoder(task.settings[unseen])
    with config_context(assume_finite=True, skip_parameter_validation=True):
        fitted = (FittedCandidate(candidate, known, measured, task.bounds) for candidate in task.candidates())
        return np.column_stack([candidate.predict(asked) for candidate in fitted])


def _tune(choices: list[Candidate], errors: Floats, prior_trials: float) -> dict[str, Floats]:
    """Each learner's weights over the candidates: all on its own best, or for the stack, spread over those."""
    losses, names = np.mean(errors**2, axis=0), np.array([candidate.learner for candidate in choices])
    best = {name: np.where(names == name, losses, np.inf).argmin() for name in dict.fromkeys(names.tolist())}
    weights = {name: np.eye(len(choices))[position] for name, position in best.items()}
    return weights | {STACK: blend_weights(errors, np.sum(list(weights.values()), axis=0), prior_trials)}


class StudyOptions(Struct, frozen=True):
    repeats: int
    folds: int | None = None  # None: as the table's size suggests
    ceilings: dict[int, float] = {}  # by target, the most that it can be
    seed: int = 0


def run_study(
    trials: Trials, options: StudyOptions, progress: Callable[[str], object] = lambda _: None
) -> tuple[Study, list[LearnerComparison]]:
    tasks = [_target_trials(trials, target, options) for target in range(len(trials.targets))]
    comparisons: list[LearnerComparison] = []
    # A process for each core, with one thread: sums then add up in one order, whatever the machine.
    with threadpool_limits(1), parallel_config("loky", n_jobs=-1, inner_max_num_threads=1):
        for target, task in zip(trials.targets, tasks, strict=True):
            progress(f"[{len(comparisons) + 1}/{len(tasks)}] Comparing learners on {target.name}")
            comparisons.append(compare(task, options.repeats, options.seed))
    builder = GraphBuilder(settings=len(trials.inputs))
    answers = [comparison.winner.export(builder, "settings") for comparison in comparisons]
    scores = [
        Validation(one.accuracy(one.best).r2 or 0, one.held_out[one.best] - one.task.measured, one.task.bounds)
        for one in comparisons
    ]
    study = Study(builder.build(targets=builder.op("Concat", *answers, axis=1)), trials, scores)
    _check_export(study, comparisons)
    return study, comparisons


def _target_trials(trials: Trials, target: int, options: StudyOptions) -> TargetTrials:
    rows = trials.measured(target)
    measured, groups, ceiling = (
        trials.results[rows, target],
        trials.groups[rows],
        options.ceilings.get(target, _UNBOUNDED),
    )
    if not measured.max() <= ceiling:
        name = trials.targets[target].name
        raise OutfallError(f"--ceiling: {name} was measured as {measured.max():g}; raise its ceiling")
    folds = min(options.folds or (10 if len(rows) <= _SMALL_TABLE else 5), len(set(groups)))
    bounds = 0 if measured.min() >= 0 else -_UNBOUNDED, min(ceiling, _UNBOUNDED)
    return TargetTrials(trials.inputs, trials.settings[rows], groups, measured, folds, bounds)


def _check_export(study: Study, comparisons: list[LearnerComparison]) -> None:
    """On trials, and on rows that mix their inputs and lack some."""
    random = np.random.default_rng(0)
    real = random.permutation(study.trials.settings)[:_CHECKED_ROWS]
    mixed = np.where(random.random(real.shape) < 0.05, np.nan, random.permuted(real, axis=0))
    rows = np.vstack((real, mixed))
    for target, comparison, exported in zip(study.trials.targets, comparisons, study.predict(rows).T, strict=True):
        measured = comparison.task.measured
        # 32 bits hold seven digits, however little the target varies.
        spread = max(measured.std(), 1e-3 * np.abs(measured).max())
        check_parity(target.name, exported, comparison.winner.predict(rows), float(spread))
