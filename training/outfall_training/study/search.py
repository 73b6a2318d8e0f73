"""An evolutionary search for the Pareto front, which starts from the real trials."""

import numpy as np

from outfall.engine.blocks import Floats, Ints
from outfall.errors import OutfallError
from outfall_training.study.saved import Study
from outfall_training.study.space import Space

_GENERATIONS, _CHILDREN, _SURVIVORS = 80, 400, 150
_FRESH_BLOOD = 0.25  # of the parents are real trials, so that the search does not stay on one hill


def search(study: Study, space: Space, goals: Floats, count: int) -> Floats:
    """Up to `count` settings, spread over the front. `goals` has 1, -1 or 0 for each target: more, less or neither."""
    random, aimed = np.random.default_rng(0), np.flatnonzero(goals)
    scale = goals[aimed] / np.nanstd(study.trials.results, axis=0)[aimed]
    trials = space.settle(study.trials.settings, random)
    survivors, children = trials[:0], random.permutation(trials)[: 5 * _CHILDREN]
    for _ in range(_GENERATIONS):
        pool = np.unique(np.vstack((survivors, children)), axis=0)
        forecast = study.forecast(pool)
        faults, merits = space.faults(pool, forecast), forecast.value[:, aimed] * scale
        fault = np.sum(list(faults.values()), axis=0)
        beaten = _beaten_by(merits, fault, forecast.distance)
        front = np.flatnonzero((beaten == 0) & (fault == 0))
        ranking = np.lexsort((beaten, fault))
        survivors = pool[front[_spread(merits[front], _SURVIVORS)] if len(front) > _SURVIVORS else ranking[:_SURVIVORS]]
        is_fresh = random.random((2, _CHILDREN, 1)) < _FRESH_BLOOD
        parents, mates = np.where(is_fresh, *(random.choice(rows, (2, _CHILDREN)) for rows in (trials, survivors)))
        children = space.vary(parents, mates, random)
    if not len(front):
        unmet = [requirement for requirement, amounts in faults.items() if amounts[ranking[0]]]
        raise OutfallError(
            f"no settings meet every --where and stay where the trials support them. The closest fail on: "
            f"{'; '.join(unmet)}. Loosen a condition, or run a trial there and study again"
        )
    chosen = front[_spread(merits[front], count)]
    return pool[chosen[np.argsort(-merits[chosen, 0])]]


def extremes(study: Study, space: Space) -> Floats:
    """The settings for the most and then the least of each target in turn."""
    aims = np.eye(len(study.trials.targets))
    return np.vstack([search(study, space, sign * aim, 1) for aim in aims for sign in (1, -1)])


def _beaten_by(merits: Floats, fault: Floats, distance: Floats) -> Ints:
    """For each row, how many faultless ones are as good in every way, and better in one or nearer to a trial."""
    rivals = np.flatnonzero(fault == 0)
    as_good, better = np.ones((len(merits), len(rivals)), bool), np.zeros((len(merits), len(rivals)), bool)
    for merit in merits.T:
        as_good &= merit[rivals] >= merit[:, None]
        better |= merit[rivals] > merit[:, None]
    turn = distance.argsort(kind="stable").argsort()
    counts: Ints = (as_good & (better | (turn[rivals] < turn[:, None]))).sum(axis=1)
    return counts


def _spread(merits: Floats, count: int) -> Ints:
    """The best for each goal, and then again and again the row that is farthest from those chosen."""
    chosen, gaps = list[int](), np.full(len(merits), np.inf)
    extremes = list(dict.fromkeys(merits.argmax(axis=0).tolist()))
    for turn in range(min(count, len(merits))):
        chosen.append(extremes[turn] if turn < len(extremes) else int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(merits - merits[chosen[-1]], axis=1))
    return np.array(chosen)
