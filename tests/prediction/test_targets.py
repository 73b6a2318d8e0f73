import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outfall.engine.blocks import Block, Revealed
from outfall.engine.plant import Plant
from outfall.engine.prediction.targets import PairedErrors
from outfall.readings import LabResult
from outfall.site import Prediction, Site, Tag
from outfall.times import MINUTE, Duration
from outfall_training.fleet.comparing import judge_errors
from tests.engine.driving import steps_of

STEPS = np.arange(100.0)


def errors(target, horizon, size, labs=(), lab_delay=10, sensor_range=None):
    """The probe reads its step's number. One model always says that number, and the other says 0."""
    tags = {"probe": Tag(), "lab": Tag(lab_delay=Duration(lab_delay * MINUTE), sensor_range=sensor_range)}
    prediction = Prediction(target, ("probe",), Duration(horizon * MINUTE))
    site = Site("works", Duration(MINUTE), tags, predictions={"p": prediction})
    block = Block.empty(0, len(STEPS), 2, MINUTE)
    block.values[:, 0] = STEPS
    block.labs.extend(Revealed(row, LabResult("lab", step * MINUTE, value, row * MINUTE)) for row, step, value in labs)
    engine, paired = Plant(site), PairedErrors(site, "p", most_results=50)
    for part in block.split(size):
        paired.advance(steps_of(engine, part).signals, part.values[:, 0], np.zeros(len(part)))
    return paired.errors().tolist()


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(horizon=st.integers(0, 20), size=st.integers(1, 100))
def test_a_forecast_is_scored_against_the_reading_that_it_was_about(horizon, size):
    assert errors("probe", horizon, size) == [[-horizon, -step] for step in STEPS[-50:]]


@pytest.mark.parametrize("size", [1, 7, 100])
def test_a_lab_result_is_scored_at_its_sampling_time_and_a_correction_replaces_it(size):
    labs = [(5, -9, 1.0), (30, 20, 25.0), (60, 50, 40.0), (70, 20, 21.0)]
    assert errors("lab", 0, size, labs) == [[-1, -21], [10, -40]]


def test_a_very_long_wait_keeps_every_few_answers():
    assert errors("lab", 0, 3, [(90, 22, 22.0)], lab_delay=12_000) == [[-2, -22]]


def test_a_result_outside_the_sensor_range_is_not_scored():
    assert errors("lab", 0, 7, [(30, 20, 25.0), (60, 50, 400.0)], sensor_range=(0, 100)) == [[-5, -25]]


def two_models(seed):
    """40 results around 50, and the answers of a running model and of a challenger with a third of its error."""
    random = np.random.default_rng(seed)
    results = random.normal(50, 5, 40)
    return results, results + random.normal(0, 3, 40), results + random.normal(0, 1, 40)


def compared(results, running, challenger, target="lab"):
    tags = {"probe": Tag(), "lab": Tag(lab_delay=Duration(0))}
    site = Site("works", Duration(MINUTE), tags, predictions={"p": Prediction(target, ("probe",))})
    block = Block.empty(0, len(results), 2, MINUTE)
    block.values[:, 0] = results
    block.labs.extend(Revealed(n, LabResult("lab", n * MINUTE, one, n * MINUTE)) for n, one in enumerate(results))
    paired = PairedErrors(site, "p", most_results=50)
    paired.advance(steps_of(Plant(site), block).signals, running, challenger)
    return paired


@pytest.mark.parametrize("target", ["lab", "probe"])
@pytest.mark.parametrize("slip", [10, 0.1, -1])
@pytest.mark.parametrize("row", [0, 17, 39])
def test_one_mistyped_result_decides_no_score(row, slip, target):
    results, *answers = two_models(row)
    without = [np.sqrt(np.mean(np.delete(one - results, row) ** 2)) for one in answers]
    results[row] *= slip
    paired = compared(results, *answers, target)
    assert paired.rmse() == pytest.approx(without)
    assert judge_errors(paired.errors()) == "better"


def test_an_upset_that_lasts_two_results_counts_though_both_models_missed_it():
    results, *answers = two_models(0)
    results[20:22] += 200, 30
    assert compared(results, *answers).errors() == pytest.approx(np.transpose(answers - results))


@pytest.mark.parametrize("foreseen", [1, 0.3])
def test_an_upset_of_one_result_counts_against_the_model_that_missed_it(foreseen):
    results, running, challenger = two_models(0)
    results[20] += 200
    running[20] += 200 * foreseen
    old, new = compared(results, running, challenger).rmse()
    assert old < new == pytest.approx(200 / 40**0.5, rel=0.02)


@pytest.mark.parametrize("seed", range(20))
def test_ordinary_errors_all_count(seed):
    assert len(compared(*two_models(seed)).errors()) == 40
