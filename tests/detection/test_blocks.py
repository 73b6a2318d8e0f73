"""Live steps, blocks and restarts all give the same outputs."""

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.encoding import pack
from outfall.engine.blocks import Mark
from outfall.engine.detection import EventDetector
from outfall.engine.detection.features import RollingQuantile
from outfall.engine.detection.spec import QuantileWindow
from outfall.site import Maintenance, Tag, Trigger
from outfall.times import DAY, Duration
from outfall_training.detection.false_alarms import alert_rows
from tests.detection.waterworks import LEVELS, TAGS, in_pieces, make_site, run, shift, unlabelled, water

STEPS = 1500


def troubled(random):
    columns, marks = water(STEPS), np.zeros((STEPS, len(TAGS) + 1), np.uint8)
    for trouble in random.permutation(np.arange(16) % 8):
        start, steps, column = random.integers(1, STEPS - 70), random.integers(1, 60), random.integers(len(LEVELS))
        name, rows = list(LEVELS)[column], slice(start, start + steps)
        match trouble:
            case 0:
                shift(columns, start, steps, **{name: 20})
            case 1:
                shift(columns, start, 1 + steps % 2, **{name: 60})
            case 2:
                columns[name][rows] = np.nan
            case 3:
                columns[name][start : start + 25 + steps] = columns[name][start]
            case 4:
                columns["switch"][rows] = random.choice([-1, 1])
            case 5:
                marks[rows, column] = Mark.MAINTENANCE
            case 6:
                columns["ph"][rows] = 99
            case 7:
                for name in LEVELS:
                    columns[name][rows] = np.nan
    return columns | {"cod": np.where(np.arange(STEPS) % 200 == 7, 50.0, np.nan)}, marks


@pytest.mark.parametrize("seed", range(4))
def test_no_split_and_no_restart_changes_any_output(seed):
    random, model = np.random.default_rng(seed), unlabelled().bundle.model
    site = replace(
        make_site(),
        tags=TAGS | {"cod": Tag(lab_delay=Duration(DAY))},
        maintenance={"wash": Maintenance(when="switch", tags=("ph", "turb"))},
        wet_weather=Trigger(when="switch", below=0),
    )
    columns, marks = troubled(random)
    signals, scores, alerts = in_pieces(site, model, columns, [], marks)
    assert {"event", "sensor"} <= {alert.kind for alert in alerts}
    for cuts in range(STEPS), random.integers(STEPS, size=120).tolist():
        other_signals, other_scores, other_alerts = in_pieces(site, model, columns, cuts, marks)
        for field in "values", "measured", "faults", "wet", "times":
            np.testing.assert_array_equal(getattr(other_signals, field), getattr(signals, field))
        np.testing.assert_allclose(other_scores, scores, atol=1e-4, rtol=1e-4)
        assert [replace(a, evidence={}) for a in other_alerts] == [replace(a, evidence={}) for a in alerts]


@pytest.mark.parametrize("seed", range(4))
def test_training_counts_the_alerts_that_the_engine_raises(seed):
    model, result = unlabelled().bundle.model, run(troubled(np.random.default_rng(seed))[0])
    spec, active = model.detectors["outlet"], result.active("event", "outlet")
    scores = EventDetector(make_site(), "outlet", spec, model.graphs).score(result.signals)
    assert active.any()
    np.testing.assert_array_equal(alert_rows(scores, spec.hrl, spec.release), active)


def test_a_rolling_quantile_is_the_quantile_of_its_last_samples():
    series, window = np.random.default_rng(0).normal(size=(200, 1)).astype(np.float32), QuantileWindow(3, 7, refresh=2)
    levels = RollingQuantile.filled(window, np.full(1, np.nan)).advance(window, 0, series)
    for row in range(24, 200):
        refreshed = row - row % 6
        assert levels[row] == np.median(series[refreshed - 18 : refreshed + 1 : 3])


def test_the_clock_may_jump_either_way_and_the_state_stays_small():
    model, signals = unlabelled().bundle.model, run(water(400)).signals
    detector = EventDetector(make_site(), "outlet", model.detectors["outlet"], model.graphs)
    for jump in 0, -1001, 10**9 + 7:
        scores, _ = detector.advance(replace(signals, first=signals.first + jump))
        assert np.isfinite(scores[30:]).all()
    assert len(pack(detector.state)) < 100_000
