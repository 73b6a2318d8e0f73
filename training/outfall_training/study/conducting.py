"""From trials to a study: every target compared, and the winners exported and checked."""

from collections.abc import Callable

import numpy as np
from joblib import parallel_config
from msgspec import Struct
from threadpoolctl import threadpool_limits

from outfall.errors import OutfallError
from outfall_training.export import GraphBuilder, check_parity
from outfall_training.study.comparing import Comparison, Task, compare
from outfall_training.study.saved import Score, Study
from outfall_training.study.trials import Trials

_SMALL_TABLE = 200  # trials; a larger one needs fewer folds
_CHECKED_ROWS = 1000
_UNBOUNDED = 1e30


class Plan(Struct, frozen=True):
    repeats: int
    folds: int | None = None  # None: as the table's size suggests
    ceilings: dict[int, float] = {}  # by target, the most that it can be
    seed: int = 0


def conduct(
    trials: Trials, plan: Plan, progress: Callable[[str], object] = lambda _: None
) -> tuple[Study, list[Comparison]]:
    tasks = [_task(trials, target, plan) for target in range(len(trials.targets))]
    comparisons: list[Comparison] = []
    # A process for each core, with one thread: sums then add up in one order, whatever the machine.
    with threadpool_limits(1), parallel_config("loky", n_jobs=-1, inner_max_num_threads=1):
        for target, task in zip(trials.targets, tasks, strict=True):
            progress(f"[{len(comparisons) + 1}/{len(tasks)}] Comparing learners on {target.name}")
            comparisons.append(compare(task, plan.repeats, plan.seed))
    builder = GraphBuilder(settings=len(trials.inputs))
    answers = [comparison.winner.export(builder, "settings") for comparison in comparisons]
    scores = [
        Score(one.accuracy(one.best).r2 or 0, one.held_out[one.best] - one.task.truth, one.task.bounds)
        for one in comparisons
    ]
    study = Study(builder.build(targets=builder.op("Concat", *answers, axis=1)), trials, scores)
    _check_export(study, comparisons)
    return study, comparisons


def _task(trials: Trials, target: int, plan: Plan) -> Task:
    rows = trials.measured(target)
    truth, groups, ceiling = trials.results[rows, target], trials.groups[rows], plan.ceilings.get(target, _UNBOUNDED)
    if not truth.max() <= ceiling:
        name = trials.targets[target].name
        raise OutfallError(f"--ceiling: {name} was measured as {truth.max():g}; raise its ceiling")
    folds = min(plan.folds or (10 if len(rows) <= _SMALL_TABLE else 5), len(set(groups)))
    bounds = 0 if truth.min() >= 0 else -_UNBOUNDED, min(ceiling, _UNBOUNDED)
    return Task(trials.inputs, trials.settings[rows], groups, truth, folds, bounds)


def _check_export(study: Study, comparisons: list[Comparison]) -> None:
    """On trials, and on rows that mix their inputs and lack some."""
    random = np.random.default_rng(0)
    real = random.permutation(study.trials.settings)[:_CHECKED_ROWS]
    mixed = np.where(random.random(real.shape) < 0.05, np.nan, random.permuted(real, axis=0))
    rows = np.vstack((real, mixed))
    for target, comparison, exported in zip(study.trials.targets, comparisons, study.predict(rows).T, strict=True):
        truth = comparison.task.truth
        spread = max(truth.std(), 1e-3 * np.abs(truth).max())  # 32 bits hold seven digits, however little it varies
        check_parity(target.name, exported, comparison.winner.predict(rows), float(spread))
