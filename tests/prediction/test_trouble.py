"""Failed probes, and plants that leave what training saw."""

import numpy as np
import pytest

from outfall.engine.plant import Plant
from outfall.times import MINUTE
from outfall_training.prediction.evaluation import review_prediction
from outfall_training.training import train
from tests.engine.driving import steps_of, whole_block
from tests.prediction.works import (
    LATER,
    SENSORS,
    block_of,
    history_of,
    make_site,
    rmse,
    simulate,
    start_engine,
    truth_of,
    try_out,
)

FAILED = slice(250, -3)


@pytest.mark.parametrize(("kind", "probe"), [("lab", "load"), ("lab", "flow"), ("forecast", "load"), ("soft", "load")])
def test_without_a_probe_it_still_beats_no_model_and_keeps_its_coverage(kind, probe):
    plant = simulate(100, seed=1)
    whole = try_out(plant, kind).predicted["p"]
    plant[probe][240:] = np.nan
    run = try_out(plant, kind)
    predicted, figures = run.predicted["p"], review_prediction("p", run).figures
    assert predicted.degraded[FAILED].all() and not predicted.degraded[:240].any()
    assert np.all((predicted.high - predicted.low)[FAILED] > (whole.high - whole.low)[FAILED])
    assert figures["rmse"] < 0.9 * figures["no_model"]["rmse"]
    assert 0.82 < figures["coverage"] < 0.98
    assert not run.active("model", "p.error").any()


def test_a_forecast_goes_on_without_its_own_analyser():
    plant = simulate(60, seed=1)
    truth = truth_of(plant, "forecast")
    plant["nh4"][240:] = np.nan
    predicted = try_out(plant, "forecast").predicted["p"]
    assert rmse(predicted.value, truth, FAILED) < 0.6 * truth.std()
    assert np.mean(((predicted.low <= truth) & (truth <= predicted.high))[FAILED]) > 0.82


@pytest.mark.parametrize("left", [[], ["ph"]])
def test_with_too_little_left_it_is_null_and_says_why(left):
    plant = simulate(3, seed=1)
    for probe in set(SENSORS) - set(left):
        plant[probe][24:48] = np.nan
    plant["flow"][55:] = np.nan
    estimates = steps_of(start_engine(), block_of(plant)).estimates["p"]
    assert np.isnan([estimates.value[40], estimates.low[40], estimates.high[40]]).all()
    assert estimates.reason(40).startswith("too few inputs are left: load is stale, turbidity is stale, flow is stale")
    assert np.isfinite(estimates.value[48:]).all()
    assert (estimates.reason(50), estimates.reason(70)) == ("", "flow is stale")


@pytest.mark.parametrize(("kind", "target"), [("lab", "true_cod"), ("forecast", "nh4"), ("soft", "nh4")])
def test_a_plant_that_heads_above_all_of_training_is_warned_in_time(kind, target):
    permit = 1.3 * float(simulate(100)[target].max())
    plant = simulate(12, seed=1, extra_load=np.clip(np.arange(288) - 200, 0, None) / 6)
    run = try_out(plant, kind, limits={"permit": {"of": "p", "max": permit}})
    breached, warned = np.argmax(plant[target] > permit), np.argmax(run.active("limit", "permit"))
    assert 200 < warned <= breached + 2
    assert run.predicted["p"].value[-4] == pytest.approx(truth_of(plant, kind)[-4], rel=0.2)


@pytest.mark.parametrize("glitch", [9999, -9999, 400])
@pytest.mark.parametrize(("kind", "probe"), [("lab", "load"), ("soft", "load"), ("forecast", "nh4")])
def test_one_wild_reading_is_set_aside(kind, probe, glitch):
    plant = simulate(5, seed=1)
    clean = steps_of(start_engine(kind), block_of(plant)).estimates["p"]
    plant[probe][60] = glitch
    estimates = steps_of(start_engine(kind), block_of(plant)).estimates["p"]
    assert np.abs(estimates.value - clean.value).max() < truth_of(simulate(5, seed=1), kind).std() / 2
    assert np.flatnonzero(estimates.degraded).tolist() == [60]
    assert estimates.reason(60).startswith(f"{probe} leapt to {glitch}")
    assert probe not in [driver.tag for driver in estimates.drivers(60)]


@pytest.mark.parametrize(("probes", "believed"), [(["flow"], 61), (["flow", "load"], 60)])
def test_a_leap_is_believed_once_a_second_reading_or_sensor_bears_it_out(probes, believed):
    plant = simulate(5, seed=1)
    for probe in probes:
        plant[probe][60:] += 200
    estimates = steps_of(start_engine(), block_of(plant)).estimates["p"]
    assert np.argmax(estimates.value > plant["true_cod"].max() + 20) == believed
    assert not estimates.degraded[believed:].any()


@pytest.mark.parametrize(("silence", "doubted"), [(10, 10), (50, 30)])
def test_a_wild_reading_that_is_only_held_is_doubted_for_up_to_half_an_hour(silence, doubted):
    site, plant = make_site("soft", step="1min"), simulate(5, seed=1)
    model = train(site, history_of(simulate(5), step=MINUTE)).bundle.model
    plant["load"][60], plant["load"][61 : 60 + silence] = 9999, np.nan
    estimates = steps_of(Plant(site, model), whole_block(site, history_of(plant, LATER, MINUTE))).estimates["p"]
    assert np.flatnonzero(estimates.degraded).tolist() == list(range(60, 60 + doubted))


@pytest.mark.parametrize("method", ["default", "classic"])
def test_the_interval_is_wider_at_hours_that_are_never_sampled(method):
    predicted = try_out(simulate(30, seed=1), method=method).predicted["p"]
    width = np.sqrt(predicted.high) - np.sqrt(predicted.low)
    assert width[22::24].mean() > 1.2 * width[10::24].mean()


def test_drivers_name_the_input_that_moved_and_say_how_far():
    ripple = np.arange(48) % 2 / 100
    plant = simulate(2, seed=1) | {"load": 50 + ripple, "turbidity": 20 + ripple, "flow": 130.01 - ripple}
    first, *others = steps_of(start_engine(), block_of(plant)).estimates["p"].drivers(47)
    assert (first.tag, first.value, first.effect) == ("flow", pytest.approx(130), pytest.approx(15, rel=0.5))
    assert all(abs(other.effect) < 3 for other in others)


def test_the_range_alert_ignores_a_spike_and_follows_a_lasting_excursion():
    plant = simulate(20, seed=1)
    plant["ph"][50:52] += 3
    plant["ph"][100:200] += 3
    plant["ph"][150:155] -= 3
    run = try_out(plant)
    raised, *refreshes, cleared = (alert for alert in run.alerts if alert.name == "p.range")
    assert list(raised.evidence["inputs"]) == ["ph"] and f"ph is {plant['ph'][102]:.4g}" in raised.message
    assert np.flatnonzero(run.active("model", "p.range"))[[0, -1]].tolist() == [102, 270]
    assert not cleared.active
    assert {(alert.id, alert.refresh) for alert in refreshes} == {(raised.id, True)}
    assert "is inside it for now. The worst was" in refreshes[-1].message


@pytest.mark.parametrize("kind", ["lab", "forecast"])
def test_the_error_alert_comes_when_the_model_stops_working_and_goes_when_it_works_again(kind):
    plant, random = simulate(90, seed=1), np.random.default_rng(0)
    plant["cod"][480:1200] += random.normal(0, 15, 720)
    plant["nh4"][480:1200] += random.normal(0, 2, 720)
    run = try_out(plant, kind)
    active = run.active("model", "p.error")
    assert not active[:480].any() and active[480:1200].mean() > 0.4 and not active[-240:].any()
    assert "retrain" in next(alert.message for alert in run.alerts if alert.name == "p.error")
