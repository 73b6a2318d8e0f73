import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outfall.engine.blocks import Mark, join_blocks
from outfall.engine.grid import Grid, step_of
from outfall.readings import Reading
from outfall.site import Site, Tag
from outfall.times import DAY, MINUTE, Duration
from outfall_training.history import read_history
from outfall_training.steps import to_block
from tests.rig import write_history

SITE = Site("works", Duration(MINUTE), {"ph": Tag(sensor_range=(0, 14)), "pump": Tag(on_change=True)})
NOW = 30_000_000 * MINUTE
FIRST = step_of(NOW, MINUTE)


def test_a_step_holds_its_end_and_not_its_start():
    assert [step_of(time, 1000) for time in (0, 1, 1000, 1001)] == [0, 1, 1, 2]


def test_a_step_is_the_mean_of_its_good_readings():
    grid = Grid(SITE, FIRST)
    grid.add([Reading("ph", value) for value in (6, 99, math.nan, 8)], NOW)
    assert grid.close(FIRST).values[0, 0] == 7


def test_a_reading_from_ten_years_ahead_counts_on_arrival_and_blocks_nothing():
    grid = Grid(SITE, FIRST)
    grid.add([Reading("ph", 6, NOW + 3650 * DAY)], NOW)
    grid.add([Reading("ph", 8, NOW + MINUTE)], NOW + MINUTE)
    assert grid.close(FIRST + 1).values[:, 0].tolist() == [6, 8]
    assert grid.from_the_future == 1


@pytest.mark.parametrize(
    ("age", "historical", "held"), [(3 * MINUTE, False, True), (DAY, False, False), (3 * MINUTE, True, False)]
)
def test_a_late_reading_is_recorded_and_held_only_while_it_is_fresh(age, historical, held):
    grid = Grid(SITE, FIRST)
    grid.add([Reading("ph", 7, NOW - age, historical)], NOW)
    block = grid.close(FIRST)
    assert grid.late == [Reading("ph", 7, NOW - age)]
    assert (block.values[0, 0] == 7) == held == (block.marks[0, 0] == Mark.LATE)
    assert np.isnan(block.own_values).all()


def test_a_gateway_that_repeats_an_old_reading_does_not_keep_it_fresh():
    grid = Grid(SITE, FIRST)
    for minute in range(3):
        grid.add([Reading("ph", 7, NOW - 2 * MINUTE)], NOW + minute * MINUTE)
        assert np.isnan(grid.close(FIRST + minute).values[0, 0]) == (minute > 0)


def test_a_source_that_reports_on_change_holds_its_last_word_and_not_the_mean():
    grid = Grid(SITE, FIRST)
    grid.add([Reading("pump", 0), Reading("pump", 1)], NOW)
    assert grid.close(FIRST + 1).values[:, 1].tolist() == [0.5, 1]


def test_steps_that_close_together_hold_no_word_from_a_later_one():
    grid = Grid(SITE, FIRST)
    grid.add([Reading("pump", 0), Reading("pump", 1)], NOW)
    grid.add([Reading("pump", 5)], NOW + 2 * MINUTE)
    assert grid.close(FIRST + 2).values[:, 1].tolist() == [0.5, 1, 5]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.dictionaries(st.integers(1, 600), st.tuples(*[st.sampled_from([1.0, 6.5, 20.0, -9999.0])] * 2), min_size=2))
def test_live_readings_and_a_history_give_the_same_steps(tmp_path_factory, rows):
    times = sorted(rows)
    columns = {"time": [NOW + 1000 * t for t in times], "ph": [rows[t][0] for t in times]}
    columns["pump"] = [rows[t][1] for t in times]
    history = read_history(SITE, [write_history(tmp_path_factory.mktemp("grid") / "history.csv", columns)])
    expected = to_block(SITE, history)
    grid, closed = Grid(SITE, expected.first), []
    for row, time in enumerate(columns["time"]):
        if step_of(time, MINUTE) > grid.state.next_step:
            closed.append(grid.close(step_of(time, MINUTE) - 1))
        grid.add([Reading(tag, history.readings[tag].values[row]) for tag in SITE.tags], time)
    [live] = join_blocks([*closed, grid.close(grid.state.next_step)], 1000)
    np.testing.assert_allclose(live.values, expected.values)
    np.testing.assert_array_equal(live.marks, expected.marks)
