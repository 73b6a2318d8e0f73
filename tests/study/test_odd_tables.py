import numpy as np
import pytest

from outfall_training.study.comparing import StudyOptions, run_study
from outfall_training.study.proposals import search
from outfall_training.study.space import Constraints, SearchSpace
from outfall_training.study.trials import Trials, Variable

LEVELS = np.arange(24) % 4
RAMP = np.arange(24.0)
KIND = Variable("kind", levels=tuple("abcd"))
GAPS = np.where(RAMP % 5 == 1, np.nan, 1)


@pytest.mark.parametrize(
    ("inputs", "settings", "results"),
    [
        pytest.param([KIND, Variable("lot", levels=tuple("uvwxyz"))], [LEVELS, RAMP // 4], LEVELS + RAMP, id="levels"),
        pytest.param([Variable("molar")], [RAMP * 1.1e-9], 998.2 + RAMP / 1000, id="tiny steps"),
        pytest.param([KIND, Variable("x")], [LEVELS * GAPS, RAMP * GAPS[::-1]], LEVELS + RAMP - 40, id="gaps"),
        pytest.param(
            [KIND, Variable("molar mass"), Variable("x")],
            [LEVELS, np.array([74.093, 600.5, 164.088, 360_123.4])[LEVELS], RAMP],
            LEVELS + RAMP,
            id="a property of the level",
        ),
    ],
)
def test_the_best_setting_is_found(inputs, settings, results):
    """In each table, that is the last trial's."""
    trials = Trials(inputs, [Variable("y")], list(map(str, RAMP)), np.column_stack(settings), results[:, None])
    study, _ = run_study(trials, StudyOptions(repeats=1, folds=3))
    best = search(study, SearchSpace(trials, Constraints(trials, [])), np.ones(1), 1)
    assert best[0] == pytest.approx(trials.settings[-1], rel=0.05, abs=0)
