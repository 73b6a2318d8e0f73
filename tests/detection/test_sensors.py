"""The sensor checks."""

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.engine.alarms import Alarms
from outfall.engine.blocks import Fault, Mark
from outfall.engine.model import Model
from outfall.engine.plant import Plant
from outfall.engine.sensors.checks import SensorChecks
from outfall.site import Maintenance, Tag, Trigger
from outfall.times import HOUR, Duration
from outfall_training.scans import check_sensors
from outfall_training.training_set import profile_tags
from tests.detection.waterworks import LEVELS, TAGS, as_history, make_site, raised, row_of, run, shift, water
from tests.engine.driving import whole_block

PH = 0


def faults_of(columns, training=None, **settings):
    site = replace(make_site(), **settings)
    profiles = profile_tags(site, as_history(training or water(2000, 0)))
    return check_sensors(site, as_history(columns), profiles).faults[:, PH]


def changes(result, name):
    return [
        (row_of(alert), alert.active, alert.severity)
        for alert in result.alerts
        if alert.name == name and not alert.refresh
    ]


def test_a_silent_probe_is_held_then_stale_then_cleared_after_three_readings():
    columns = water(300)
    columns["ph"][100:150] = np.nan
    result = run(columns)
    assert (result.signals.values[100:103, PH] == columns["ph"][99]).all()
    assert np.isnan(result.signals.values[103:150, PH]).all()
    assert changes(result, "ph") == [(103, True, "warning"), (152, False, "warning")]


def test_a_glitch_out_of_range_is_held_over_and_a_longer_spell_is_an_alert_but_no_event():
    columns = water(300)
    columns["ph"][100:102] = columns["ph"][200:230] = 99
    result = run(columns)
    assert [(row_of(a), a.evidence["fault"]) for a in raised(result, "sensor")] == [(202, "out of range")]
    assert np.nanmax(result.signals.values[:, PH]) < 8
    assert not raised(result)


def test_a_source_that_says_bad_is_believed():
    site = make_site()
    block = whole_block(site, as_history(water(50)))
    block.values[20:30, PH], block.marks[20:30, PH] = np.nan, Mark.BAD
    signals = SensorChecks(site, {}).check(block)
    assert np.flatnonzero(signals.faults[:, PH] == Fault.BAD).tolist() == list(range(22, 30))


def test_tags_that_fall_silent_together_are_one_alarm():
    columns = water(300)
    for name in LEVELS:
        columns[name][100:150] = np.nan
    result = run(columns)
    assert [(alert.name, alert.evidence["tags"]) for alert in raised(result, "system")] == [("inputs", list(LEVELS))]
    assert not raised(result, "sensor")


def test_a_stuck_probe_loses_its_value_until_it_moves():
    columns = water(400)
    columns["ph"][100:300] = columns["ph"][100]
    result = run(columns)
    assert np.flatnonzero(np.isnan(result.signals.values[:, PH])).tolist() == list(range(131, 300))
    assert np.isnan(result.signals.measured[131:300, PH]).all()
    assert changes(result, "ph") == [(131, True, "warning"), (302, False, "warning")]
    assert "stuck" in raised(result, "sensor")[0].message


def test_stuck_means_far_longer_than_ever_in_training():
    training, later = water(2000, 0), water(2000)
    training["ph"][500:740] = 7.2
    later["ph"][100:500] = later["ph"][1000:] = 7.2
    assert np.flatnonzero(faults_of(later, training))[0] == 1000 + 3 * 240 + 1


@pytest.mark.parametrize("on_change", [False, True])
@pytest.mark.parametrize("hours", [1, 20])
def test_stuck_after_overrides_the_learnt_time(hours, on_change):
    later = water(600)
    later["ph"][100:400] = 7
    tags = TAGS | {"ph": Tag(stuck_after=Duration(hours * HOUR), on_change=on_change)}
    assert np.flatnonzero(faults_of(later, tags=tags) == Fault.STUCK).tolist() == list(range(101 + 12 * hours, 400))


def test_stuck_after_needs_no_model():
    site, columns = replace(make_site(), tags=TAGS | {"ph": Tag(stuck_after=Duration(HOUR))}), water(200)
    columns["ph"][100:] = 7
    faults = check_sensors(site, as_history(columns), {}).faults[:, PH]
    assert np.flatnonzero(faults == Fault.STUCK)[0] == 101 + 12


@pytest.mark.parametrize("stuck_after, lab_delay", [(Duration(0), None), (Duration(HOUR), Duration(HOUR))])
def test_a_stuck_after_that_cannot_work_is_refused(stuck_after, lab_delay):
    with pytest.raises(ValueError, match="stuck_after"):
        Tag(stuck_after=stuck_after, lab_delay=lab_delay)


@pytest.mark.parametrize("kind", ["constant", "state", "on_change", "trigger"])
def test_some_tags_are_never_stuck(kind):
    training, later, settings = water(2000, 0), water(2000), {}
    later["ph"][100:] = 7
    match kind:
        case "constant":
            training["ph"][:] = later["ph"][:] = 7
        case "state":
            training["ph"], later["ph"][:100] = np.arange(2000.0) // 5 % 2, np.arange(100) // 5 % 2
        case "on_change":
            settings["tags"] = TAGS | {"ph": Tag(on_change=True)}
        case "trigger":
            settings["maintenance"] = {"acid": Maintenance(when="ph", below=1)}
    assert not faults_of(later, training, **settings).any()


@pytest.mark.parametrize(("frozen_at", "stuck_within_h"), [(7.2, 3), (0, 25)])
def test_a_probe_that_rests_every_night_can_still_stick_even_at_its_rest(frozen_at, stuck_within_h):
    training, later = water(2016, 0), water(2016)
    training["ph"][np.arange(2016) % 288 < 84] = later["ph"][np.arange(2016) % 288 < 84] = 0
    later["ph"][700:] = frozen_at
    assert 700 < np.flatnonzero(faults_of(later, training))[0] < 700 + 12 * stuck_within_h


def test_with_no_model_a_lively_probe_is_stuck_after_a_day():
    columns = water(600)
    columns["ph"][100:] = 7
    assert np.flatnonzero(check_sensors(make_site(), as_history(columns), {}).faults[:, PH])[0] == 101 + 288


def test_one_spike_is_for_information_and_more_are_one_warning():
    result = run(shift(shift(shift(water(400), 100, 1, cond=40), 120, 2, cond=-40), 150, 1, cond=40))
    assert changes(result, "cond") == [(101, True, "info"), (122, True, "warning"), (211, False, "warning")]
    (alert,) = raised(result, "sensor")
    assert (alert.evidence["fault"], alert.evidence["spike"]) == ("spiking", pytest.approx(120, abs=10))


def test_lone_spikes_are_reported_again_only_after_three_days_without_one():
    columns = water(2000)
    for start in 100, 400, 700, 1600:
        shift(columns, start, 1, cond=40)
    assert [row_of(alert) for alert in raised(run(columns), "sensor")] == [101, 1601]


def test_three_steps_are_an_event_and_no_spike():
    result = run(shift(water(400), 100, 3, cond=40))
    assert (len(raised(result)), raised(result, "sensor")) == (1, [])


def test_a_probe_that_always_spiked_must_do_worse_to_be_reported():
    site, training = make_site(), water(4032, 0)
    for start in range(50, 4000, 100):
        shift(training, start, 1, turb=50)
    profiles = profile_tags(site, as_history(training))
    later = shift(shift(water(300), 100, 1, turb=50), 200, 1, turb=150)
    Plant(site, Model(profiles=profiles), alarms := Alarms(site)).advance(whole_block(site, as_history(later)))
    assert [row_of(alert) for alert in alarms.take_alerts() if alert.active] == [201]


def test_a_spiking_probe_that_dies_says_so():
    columns = shift(shift(water(300), 100, 1, cond=40), 110, 1, cond=40)
    columns["cond"][120:] = np.nan
    assert [a.evidence["fault"] for a in run(columns).alerts if a.name == "cond"] == ["spiking", "spiking", "stale"]


def test_a_trigger_takes_its_tags_out_until_they_have_settled():
    columns = water(300)
    columns["switch"][100:110], columns["ph"][100:115] = 1, 99
    result = run(columns, maintenance={"wash": Maintenance(when="switch", tags=("ph",), settle=Duration(HOUR))})
    assert np.flatnonzero(np.isnan(result.signals.values).any(axis=1)).tolist() == list(range(100, 122))
    assert not result.alerts


def test_maintenance_of_everything_leaves_the_triggers_in_service():
    columns = water(300)
    columns["switch"][100:110] = 1
    result = run(columns, maintenance={"shutdown": Maintenance(when="switch")}, wet_weather=Trigger(when="turb"))
    assert np.isnan(result.signals.values[105]).tolist() == [True, True, False, False]


def test_a_reading_from_maintenance_is_not_held_after_it():
    site, columns = make_site(), water(100)
    columns["ph"][35:42] = np.nan
    block = whole_block(site, as_history(columns))
    block.marks[20:33, PH] = Mark.MAINTENANCE
    signals = SensorChecks(site, {}).check(block)
    assert np.flatnonzero(np.isnan(signals.values[:, PH])).tolist() == list(range(20, 42))
