from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.encoding import pack
from outfall.engine.blocks import Revealed
from outfall.engine.plant import Plant
from outfall.engine.prediction.estimation import blend_weights
from outfall.engine.prediction.learning import KEPT_RESULTS
from outfall.readings import LabResult
from outfall.times import DAY, HOUR, MINUTE
from outfall_training.training import train
from tests.engine.driving import whole_block
from tests.prediction.works import (
    LATER,
    SENSORS,
    START,
    block_of,
    history_of,
    make_site,
    rmse,
    run_blocks,
    simulate,
    start_engine,
    trained,
    truth_of,
    try_out,
)

KINDS = ["lab", "forecast", "soft"]


def eventful(days, seed):
    """With outages, glitches, a sparse analyser, a probe far out of range, and a plant that changes."""
    plant, random = simulate(days, seed), np.random.default_rng(seed)
    for name in (*SENSORS, "nh4", *SENSORS):
        start = random.integers(24 * days)
        plant[name][start : start + random.integers(60)] = np.nan
    plant["nh4"][random.random(24 * days) < 0.3] = np.nan
    plant["ph"][100:130] += 3
    plant["flow"][random.integers(24 * days, size=8)] = 9999
    plant["nh4"][200:] += random.normal(0, 3, 24 * days - 200)
    return plant


def assert_any_split_and_restart_agree(start, block, seed):
    def restarted(engine):
        fresh = start()
        fresh.restore(engine.snapshot())
        return fresh

    random = np.random.default_rng(seed)
    cuts = sorted({0, len(block), *random.integers(len(block), size=25).tolist()})
    whole, alerts = run_blocks(start(), [block])
    assert alerts
    for blocks, between in (
        (block.split(1), lambda engine: engine),
        ([block.rows(*cut) for cut in pairwise(cuts)], restarted),
    ):
        split, split_alerts = run_blocks(start(), blocks, between)
        np.testing.assert_allclose(split, whole, rtol=1e-4)
        assert split_alerts == alerts


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("kind", "method"), [*((kind, "default") for kind in KINDS), ("lab", "classic")])
def test_any_split_and_any_restart_give_the_same_outputs(kind, method, seed):
    assert_any_split_and_restart_agree(lambda: start_engine(kind, method), block_of(eventful(15, seed)), seed)


@pytest.mark.parametrize(
    "site",
    [
        make_site("forecast", step="1min", horizon="70min"),
        make_site(step="1min", tags={"cod": {"lab_delay": "10h"}}, horizon="5min"),
        make_site(tags={"cod": {"lab_delay": "0s", "composite": {"hours": 100, "ends": "08:00", "flow": "flow"}}}),
    ],
    ids=["sparse analyser, long horizon", "long lab delay", "composite"],
)
def test_so_they_do_when_only_some_steps_are_remembered(site):
    history = simulate(45 if site.step == MINUTE and site.predictions["p"].target == "cod" else 24)
    history["nh4"][np.arange(len(history["nh4"])) % 4 > 0] = np.nan
    model = train(site, history_of(history, step=site.step)).bundle.model
    plant = eventful(40, 0)
    plant["ph"][100:200] += 3
    assert_any_split_and_restart_agree(
        lambda: Plant(site, model), whole_block(site, history_of(plant, LATER, site.step)), 0
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_clock_may_jump_either_way(kind):
    engine, plant = start_engine(kind), simulate(5, seed=1)
    for start in (LATER, LATER - 30 * HOUR, 0, LATER + 3650 * DAY, LATER + 6 * DAY):
        rows, _ = run_blocks(engine, [block_of(plant, start)])
        assert rmse(rows[:, 0], truth_of(plant, kind)) < 0.6 * truth_of(plant, kind).std()


@pytest.mark.parametrize("kind", KINDS)
def test_an_absurd_reading_gives_finite_answers_and_is_soon_forgotten(kind):
    plant = simulate(40, seed=1)
    clean, _ = run_blocks(start_engine(kind), [block_of(plant)])
    truth = truth_of(plant, kind).copy()
    plant["load"][106:108], plant["nh4"][150:152] = 1e15, -1e15
    rows, _ = run_blocks(start_engine(kind), [block_of(plant)])
    assert np.isfinite(rows).all()
    assert rmse(rows[:, 0], truth, slice(480, -3)) < 1.5 * rmse(clean[:, 0], truth, slice(480, -3))


def with_labs(block, labs):
    return replace(block, labs=sorted(labs, key=lambda lab: lab.row))


def test_results_teach_the_same_in_any_order_and_corrections_undo_slips():
    block = block_of(simulate(12, seed=1))
    slip = Revealed(100, replace(block.labs[2].result, value=6000.0))
    late = [Revealed(200, lab.result) for lab in block.labs[6:1:-1]]
    in_order, _ = run_blocks(start_engine(), [with_labs(block, block.labs[:7])])
    muddled, _ = run_blocks(start_engine(), [with_labs(block, [*block.labs[:2], slip, *late])])
    untaught, _ = run_blocks(start_engine(), [with_labs(block, [])])
    assert np.abs(in_order - untaught)[200:, 0].mean() > 0.2
    np.testing.assert_allclose(muddled[200:, 0], in_order[200:, 0], rtol=5e-3)


def test_a_withdrawn_result_teaches_nothing():
    block = block_of(simulate(12, seed=1))
    wrong = replace(
        block.labs[2].result, sampled=block.labs[2].result.sampled + HOUR, value=block.labs[2].result.value + 9
    )
    entered, taken_back = Revealed(100, wrong), Revealed(200, replace(wrong, withdrawn=True))
    clean, misled, mended = (
        run_blocks(start_engine(), [with_labs(block, block.labs + more)])[0][200:, 0]
        for more in ([], [entered], [entered, taken_back])
    )
    assert np.abs(misled - clean).mean() > 0.05
    np.testing.assert_allclose(mended, clean, rtol=1e-3)


def test_a_warm_up_that_is_handed_every_result_at_once_learns_what_the_live_run_did():
    block = block_of(simulate(12, seed=1))
    live, _ = run_blocks(start_engine(), [block])
    warmed, _ = run_blocks(start_engine(), with_labs(block, [Revealed(0, lab.result) for lab in block.labs]).split(50))
    np.testing.assert_allclose(warmed, live, rtol=1e-5)


def test_results_from_steps_that_were_never_seen_still_move_the_level():
    block = block_of(simulate(1, seed=1))
    old = [Revealed(0, LabResult("cod", LATER - day * DAY, 120.0, LATER)) for day in range(1, 9)]
    taught, untaught = (run_blocks(start_engine(), [with_labs(block, labs)])[0][:, 0] for labs in (old, []))
    assert (taught - untaught).mean() > 10


def test_results_of_the_training_period_and_impossible_ones_teach_nothing():
    site = make_site(tags={"cod": {"lab_delay": "1d", "unit": "mg/L", "sensor_range": [0, 1000]}})
    block = block_of(simulate(3, seed=1))
    results = LabResult("cod", START + 50 * DAY, 200.0, LATER), LabResult("cod", LATER + HOUR, 5000.0, LATER + DAY)
    given = [Revealed(30, result) for result in results]
    runs = (run_blocks(Plant(site, trained().bundle.model), [with_labs(block, labs)])[0] for labs in (given, []))
    assert np.array_equal(*runs)


@pytest.mark.parametrize("factor", [0.01, 10, 1000])
def test_one_mistyped_result_does_little_harm(factor):
    plant = simulate(30, seed=1)
    clean = try_out(plant).predicted["p"]
    plant["cod"][24 * 5 + 10] *= factor
    run = try_out(plant)
    assert rmse(run.predicted["p"].value, plant["true_cod"]) < 1.25 * rmse(clean.value, plant["true_cod"])
    assert np.mean(run.predicted["p"].high - run.predicted["p"].low) < 1.3 * np.mean(clean.high - clean.low)
    assert not run.active("model", "p.error").any()


@pytest.mark.parametrize(("kind", "shift", "days"), [("lab", 40, 5), ("soft", 5, 10)])
def test_a_lasting_change_that_no_input_shows_is_learnt(kind, shift, days):
    plant = simulate(30, seed=1)
    for name in ("cod", "true_cod", "nh4"):
        plant[name][120:] += shift
    value = try_out(plant, kind).predicted["p"].value
    assert rmse(value, truth_of(plant, kind), slice(120 + 24 * days, None)) < 0.25 * shift


def test_the_state_stays_small_for_ever():
    engine, plant = start_engine(), simulate(KEPT_RESULTS + 30, seed=1)
    rows, alerts = run_blocks(engine, [block_of(plant)])
    assert len(pack(engine.snapshot())) < 300_000
    assert rmse(rows[:, 0], plant["true_cod"], slice(-480, None)) < 2.6
    assert not alerts


def test_weights_favour_the_better_member_and_never_go_negative():
    error = np.random.default_rng(0).normal(size=(500, 2))
    errors = np.column_stack((error[:, 0], 2 * error[:, 1], 3 * error[:, 0], 0 * error[:, 0]))
    assert blend_weights(errors, np.array([1.0, 1, 1, 0]), prior_strength=1) == pytest.approx(
        [0.8, 0.2, 0, 0], abs=0.04
    )
    assert blend_weights(errors[:0], np.array([3.0, 1, 0, 0]), prior_strength=1) == pytest.approx([0.75, 0.25, 0, 0])
