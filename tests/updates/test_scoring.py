import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outfall.engine.blocks import Block, Revealed
from outfall.engine.pipeline import Engine
from outfall.readings import LabResult
from outfall.site import Prediction, Site, Tag
from outfall.times import MINUTE, Duration
from outfall.updates.scoring import Duel

STEPS = np.arange(100.0)


def errors(target, horizon, size, labs=(), lab_delay=10):
    """The probe reads its step's number. One model always says that number, and the other says 0."""
    tags = {"probe": Tag(), "lab": Tag(lab_delay=Duration(lab_delay * MINUTE))}
    prediction = Prediction(target, ("probe",), Duration(horizon * MINUTE))
    site = Site("works", Duration(MINUTE), tags, predictions={"p": prediction})
    block = Block.empty(0, len(STEPS), 2)
    block.values[:, 0] = STEPS
    block.labs.extend(Revealed(row, LabResult("lab", step * MINUTE, value, row * MINUTE)) for row, step, value in labs)
    engine, duel = Engine(site), Duel(site, "p", most_results=50)
    for part in block.split(size):
        duel.advance(engine.advance(part).signals, part.values[:, 0], np.zeros(len(part)))
    return duel.errors().tolist()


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
