import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outfall.engine.blocks import Mark, join_blocks, step_of
from outfall.engine.grid import Grid
from outfall.readings import Reading
from outfall.site import Site, Tag
from outfall.times import DAY, HOUR, MINUTE, SECOND, Duration
from outfall_training.history import History, Series
from outfall_training.scans import to_block

TAGS = {"ph": Tag(sensor_range=(0, 14)), "pump": Tag(sensor_range=(0, 14), on_change=True)}
SITE = Site("works", Duration(MINUTE), TAGS)
NOW = 30_000_000 * MINUTE
FIRST = step_of(NOW, MINUTE)


def test_a_step_holds_its_end_and_not_its_start():
    assert [step_of(time, 1000) for time in (0, 1, 1000, 1001)] == [0, 1, 1, 2]


@pytest.mark.parametrize(("step", "scan"), [(100, 100), (MINUTE, MINUTE), (90 * SECOND, 45 * SECOND), (DAY, MINUTE)])
def test_a_scan_is_a_whole_part_of_the_step_and_at_most_a_minute(step, scan):
    assert Site("works", Duration(step), TAGS).scan == scan


def test_a_scan_is_the_mean_of_its_good_readings():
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
    assert block.late_readings.tolist() == [(FIRST, NOW - age, 7, 0, Mark.NONE)]
    assert (block.values[0, 0] == 7) == held == (block.marks[0, 0] == Mark.CARRIED)
    assert not block.weights.any()


def test_a_gateway_that_repeats_an_old_reading_does_not_keep_it_fresh():
    grid = Grid(SITE, FIRST)
    for minute in range(3):
        grid.add([Reading("ph", 7, NOW - 2 * MINUTE)], NOW + minute * MINUTE)
        assert np.isnan(grid.close(FIRST + minute).values[0, 0]) == (minute > 0)


def test_a_source_that_reports_on_change_counts_each_value_for_as_long_as_it_held():
    grid = Grid(SITE, FIRST)
    for value, before_end in (4, 59_999), (1, 14_999):
        grid.add([Reading("pump", value)], NOW - before_end)
    assert grid.close(FIRST + 1).values[:, 1].tolist() == [3.25, 1]


def test_an_old_reading_never_replaces_a_newer_one_but_a_source_that_comes_back_is_believed():
    grid = Grid(SITE, FIRST)
    grid.add([Reading("pump", 7, NOW)], NOW)
    grid.close(FIRST + 1)
    grid.add([Reading("pump", 4, NOW - 6 * HOUR)], NOW + 2 * MINUTE)
    assert np.isnan(grid.close(FIRST + 2).values[0, 1])
    grid.lose_link(NOW + 3 * MINUTE)
    assert grid.close(FIRST + 3).marks[0, 1] == Mark.BAD
    grid.add([Reading("pump", 7, NOW)], NOW + 4 * MINUTE)
    assert grid.close(FIRST + 4).values[0, 1] == 7


def test_a_source_that_comes_back_within_the_scan_in_which_it_was_lost_is_believed():
    grid = Grid(SITE, FIRST)
    grid.add([Reading("pump", 7, NOW)], NOW)
    grid.close(FIRST)
    grid.lose_link(NOW + SECOND)
    grid.add([Reading("pump", 7, NOW)], NOW + 2 * SECOND)
    block = grid.close(FIRST + 1)
    assert (block.values[0, 1], block.marks[0, 1]) == (7, Mark.NONE)


VALUES = st.sampled_from([1.0, 6.5, 20.0, -3.0, math.nan])
READINGS = st.dictionaries(st.integers(1, 600), st.tuples(VALUES, st.integers(0, 200), st.booleans()), min_size=2)


def both_ways(tag, readings, step, most_delay):
    """Each reading is a value, its delay in seconds, and whether it is sent twice."""
    site, times = Site("works", Duration(step), TAGS), sorted(readings)
    series = Series(NOW + SECOND * np.array(times), np.array([readings[time][0] for time in times]))
    history = History(dict.fromkeys(TAGS, Series(np.empty(0, int), np.empty(0))) | {tag: series})
    sent = [
        (NOW + SECOND * most_delay(time, delay), Reading(tag, value, NOW + SECOND * time))
        for time, (value, delay, twice) in readings.items()
        for _ in range(1 + (twice and not math.isnan(value)))
    ]
    grid, closed = Grid(site, FIRST + 1), []
    for arrival, reading in sorted(sent, key=lambda one: one[0]):
        if step_of(arrival, MINUTE) > grid.state.next_scan:
            closed.append(grid.close(step_of(arrival, MINUTE) - 1))
        grid.add([reading], arrival)
    [live] = join_blocks([*closed, grid.close(FIRST + 15)], 1000)
    return live, to_block(site, history, FIRST + 1, 15, MINUTE)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(list(TAGS)), READINGS, st.sampled_from([MINUTE, HOUR]))
def test_reordered_repeated_and_bad_readings_give_the_scans_of_their_history(tag, readings, step):
    live, expected = both_ways(tag, readings, step, lambda time, delay: min(time + delay, step_of(time, 60) * 60))
    np.testing.assert_allclose(live.values, expected.values)
    np.testing.assert_array_equal(live.marks, expected.marks)
    np.testing.assert_array_equal(live.counts, expected.counts)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(READINGS)
def test_late_readings_give_the_scans_of_their_history_once_they_are_put_back(readings):
    live, expected = both_ways("ph", readings, MINUTE, lambda time, delay: time + delay)
    live.values[live.marks == Mark.CARRIED] = np.nan
    restored = live.with_late_readings(np.unique(live.late_readings))
    np.testing.assert_allclose(restored.values, expected.values)
    np.testing.assert_array_equal(restored.counts, expected.counts)
