import numpy as np
import pytest
from msgspec.structs import replace
from scipy.optimize import approx_fprime

from outfall_training.study.candidates import GaussianTuner
from outfall_training.study.comparing import StudyOptions, assign_folds, run_study
from outfall_training.study.trials import Trials, Variable

QUICK = StudyOptions(repeats=1, folds=3)


def trials_of(settings, results):
    inputs = [Variable(f"x{place}") for place in range(settings.shape[1])]
    return Trials(inputs, [Variable("y")], [str(row) for row in range(len(results))], settings, results[:, None])


def curved(count, seed):
    random = np.random.default_rng(seed)
    settings = random.uniform(-1, 1, (count, 3))
    return settings, np.sin(3 * settings[:, 0]) + settings[:, 1] ** 2 + random.normal(0, 0.15, count)


def test_a_curve_is_learnt_and_intervals_hold_about_nine_in_ten_new_rows():
    study, (comparison,) = run_study(trials_of(*curved(80, seed=0)), QUICK)
    assert study.scores[0].r2 > 0.85 > comparison.accuracy("linear").r2
    settings, truth = curved(1000, seed=1)
    forecast = study.estimate(settings)
    assert 0.85 < np.mean((forecast.low[:, 0] <= truth) & (truth <= forecast.high[:, 0])) < 0.99
    odd = study.estimate(np.array([[0, 0, 0], [np.nan, 0, 0], [0, 0, 5]]))
    usual, with_gap, far = (odd.high - odd.low)[:, 0]
    assert min(with_gap, far) > 2 * usual and odd.distance[2] > 1


def test_replicates_of_noise_score_nothing():
    """A model that saw a trial's twin would score near 1."""
    settings, results = curved(30, seed=2)
    shuffled = np.random.default_rng(3).permutation(results)
    _, (comparison,) = run_study(trials_of(np.tile(settings, (3, 1)), np.tile(shuffled, 3)), QUICK)
    assert max(comparison.accuracy(learner).r2 for learner in comparison.held_out) < 0.1


def test_a_result_has_no_say_in_its_own_prediction_even_through_tuning():
    trials = trials_of(*curved(24, seed=4))
    changed = replace(trials, results=trials.results + 50 * (np.arange(24) == 7)[:, None])
    before, after = (run_study(one, QUICK)[1][0].held_out for one in (trials, changed))
    assert all(before[learner][0, 7] == after[learner][0, 7] for learner in before)
    assert not np.allclose(before["stack"], after["stack"])


def test_folds_are_all_used_and_never_split_a_group():
    random = np.random.default_rng(5)
    for _ in range(50):
        groups = random.integers(0, 40, 80) * 3
        folds = assign_folds(groups, 10, random)
        assert set(folds) == set(range(10))
        assert len(set(zip(groups, folds, strict=True))) == len(set(groups))


@pytest.mark.parametrize("smooth", [False, True])
def test_the_gaussian_process_is_tuned_on_the_likelihood_that_scikit_learn_finds(smooth):
    features, target = curved(30, seed=6)
    tuner = GaussianTuner(smooth)
    fitted = tuner.fit(features, target)
    surface, *lengths, plane, _ = fitted.kernel_.theta
    logs = np.array([surface, plane, np.log(fitted.alpha), *lengths])
    cost, _ = tuner.cost(logs, logs, features, target)
    assert cost + 15 * np.log(2 * np.pi) == pytest.approx(-fitted.log_marginal_likelihood())
    numeric = approx_fprime(logs + 0.3, lambda at: tuner.cost(at, logs, features, target)[0], 1e-6)
    assert tuner.cost(logs + 0.3, logs, features, target)[1] == pytest.approx(numeric, abs=1e-3)
