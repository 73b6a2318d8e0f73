"""What the default detector raises, and what it does not."""

import numpy as np
import pytest

from outfall.site import Maintenance, Trigger
from outfall.times import HOUR, Duration
from outfall_training.detection.synthetic_events import plume
from tests.detection.waterworks import LEVELS, NOISE, raised, row_of, run, shift, unlabelled, water


def active(result):
    return result.active("event", "outlet")


def test_calm_water_keeps_to_the_budget():
    weeks = 30
    assert len(raised(run(water(weeks * 2016)))) <= 1.3 * weeks


def test_a_shift_of_one_sensor_is_one_alert_from_its_third_step_to_its_end():
    result = run(shift(water(600), 300, 25, cond=-15))
    assert np.flatnonzero(active(result)).tolist() == list(range(302, 325))


@pytest.mark.parametrize(
    "form",
    [plume(24), plume(70), np.linspace(0, 1.5, 40), (-1.0) ** np.arange(20)],
    ids=["plume", "slow", "ramp", "swing"],
)
def test_other_shapes_are_caught(form):
    result = run(shift(water(600), 300, len(form), ph=8 * form, turb=8 * form))
    assert active(result)[300 : 300 + len(form)].any()


def test_the_smallest_change_in_the_report_is_caught_and_a_third_of_it_is_not():
    smallest = unlabelled().sections[0].figures["smallest_change"]["turb"] / NOISE["turb"]
    starts, shares = np.arange(200, 8000, 260), []
    for height in smallest, smallest / 3:
        columns = water(8100)
        for start in starts:
            shift(columns, start, 10, turb=height)
        shares.append(active(run(columns))[starts[:, None] + np.arange(10)].any(axis=1).mean())
    assert shares[0] >= 0.8
    assert shares[1] < 0.3


def test_the_alert_ends_after_a_lasting_change_and_the_next_event_is_caught():
    result = run(shift(shift(water(1200), 300, 900, cond=60, ph=-25), 900, 20, cond=15))
    assert [row_of(alert) for alert in raised(result)] == [302, 902]
    assert not active(result)[350:900].any()


def test_a_season_that_changes_the_level_and_the_daily_cycle_raises_few_alerts():
    steps = 12 * 2016
    season = np.linspace(0, 1, steps)
    columns = shift(water(steps), 0, steps, cond=80 * season, ph=25 * season * np.sin(np.arange(steps) * np.pi / 144))
    assert len(raised(run(columns))) <= 1.5 * 12


def test_the_evidence_says_which_sensors_moved_which_way_and_how_far():
    (alert,) = raised(run(shift(water(600), 300, 20, cond=30, turb=-20)))
    moved = {sensor["tag"]: sensor for sensor in alert.evidence["sensors"]}
    assert {tag: sensor["direction"] for tag, sensor in moved.items()} == {"cond": "up", "turb": "down"}
    assert moved["cond"]["change"] == pytest.approx(90, abs=10)
    assert moved["cond"]["value"] - moved["cond"]["baseline"] == pytest.approx(moved["cond"]["change"], abs=0.1)
    assert alert.evidence["score"] > alert.evidence["hrl"]
    assert (alert.severity, alert.evidence["resembles"]) == ("alarm", None)
    assert "cond up" in alert.message and "NTU" in alert.message


def test_it_goes_on_with_a_probe_missing():
    columns = shift(water(600), 300, 20, cond=15)
    columns["ph"][100:] = np.nan
    (alert,) = raised(run(columns))
    assert (row_of(alert), alert.evidence["missing"]) == (302, ["ph"])


@pytest.mark.parametrize("gap", [5, 40, 500])
def test_a_gap_raises_no_event_and_scores_are_back_within_30_steps(gap):
    columns = water(1000)
    for name in LEVELS:
        columns[name][300 : 300 + gap] = np.nan
    result = run(columns)
    assert not raised(result)
    assert np.isnan(result.scores["outlet"][315 : 300 + gap]).all()
    assert np.isfinite(result.scores["outlet"][330 + gap :]).all()


def test_an_alert_stays_up_while_the_detector_is_blind():
    columns = shift(water(900), 300, 10, cond=30)
    for name in LEVELS:
        columns[name][305:600] = np.nan
    result = run(columns)
    assert active(result)[302:600].all()
    assert not active(result)[630:].any()


@pytest.mark.parametrize("steps", [1, 2])
def test_spikes_raise_no_event_however_high_and_often(steps):
    columns = water(600)
    for start in range(200, 400, 23):
        shift(columns, start, steps, cond=500, turb=-30)
    assert not raised(run(columns))


def test_a_probe_whose_last_word_is_garbage_raises_no_event():
    columns = shift(water(600), 300, 1, cond=200)
    columns["cond"][301:] = np.nan
    result = run(columns)
    assert not raised(result)
    assert [alert.evidence["fault"] for alert in raised(result, "sensor")] == ["stale"]


@pytest.mark.parametrize("frozen_at", [250, 300, 350])
def test_a_stuck_probe_raises_no_event_as_it_sticks_or_as_it_comes_back(frozen_at):
    columns = water(900)
    columns["ph"][frozen_at : frozen_at + 150] = columns["ph"][frozen_at]
    result = run(columns)
    assert not raised(result)
    assert [alert.evidence["fault"] for alert in raised(result, "sensor")] == ["stuck"]


def test_maintenance_raises_no_event_nor_does_the_calibration_that_it_leaves():
    columns = shift(shift(shift(water(700), 300, 20, ph=100), 320, 380, ph=15), 400, 20, ph=15)
    columns["switch"][300:318] = 1
    result = run(columns, maintenance={"cleaning": Maintenance(when="switch", tags=("ph",))})
    assert [row_of(alert) for alert in raised(result)] == [402]


def test_wet_weather_lowers_the_priority_until_it_has_settled():
    columns = shift(shift(water(700), 300, 10, turb=30), 500, 10, turb=30)
    columns["switch"][280:295] = 1
    alerts = raised(run(columns, wet_weather=Trigger(when="switch", settle=Duration(2 * HOUR))))
    assert [(a.severity, a.evidence["wet_weather"]) for a in alerts] == [("warning", True), ("alarm", False)]
