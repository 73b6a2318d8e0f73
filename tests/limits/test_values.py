"""Limits on the value itself."""

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.site import Trigger
from tests.limits.bench import Bench, make_site, runs, story


def test_the_chance_agrees_with_the_interval():
    bench = Bench(make_site(of="cod_now", max=125))
    bench.run(5, predicted=np.array([115, 125, 135, -1e12, np.nan]))
    assert bench.chances == pytest.approx([0.05, 0.5, 0.95, 0, np.nan], nan_ok=True)


def test_the_chance_counts_both_bounds_and_an_interval_of_no_width():
    bench = Bench(make_site(of="cod_now", min=100, max=120))
    bench.run(1, predicted=110)
    bench.run(3, predicted=np.array([99, 110, 121]), reach=0)
    assert bench.chances == pytest.approx([0.1, 1, 0, 1])


def test_a_rising_prediction_warns_then_alarms_and_names_its_drivers():
    bench = Bench(make_site("1min", of="cod_now", max=125))
    alerts = bench.run(120, predicted=runs(100, 20, 123, 20, 131, 20, 100, 60))
    assert story(alerts) == ["warning", "alarm", "ended"]
    assert [alert.time[11:16] for alert in alerts] == ["00:25", "00:45", "01:15"]
    assert alerts[1].message == (
        "cod is expected to be above its maximum of 125 mg/L: predicted 131 mg/L (121 to 141), chance 85%. "
        "Moved most by nh4 (+12), flow (-1)."
    )
    assert [driver["tag"] for driver in alerts[1].evidence["drivers"]] == ["nh4", "flow"]


def test_a_blip_raises_nothing_and_hovering_raises_once():
    bench = Bench(make_site("1min", of="cod_now", max=125))
    assert bench.run(30, predicted=runs(100, 10, 200, 4, 100, 16)) == []
    assert story(bench.run(600, predicted=125 + 1.5 * np.sin(np.arange(600) / 10))) == ["warning", "alarm"]


def test_delays_and_deadband_can_be_set():
    bench = Bench(make_site("1min", of="nh4", max=10, on_delay="3min", off_delay="0s", deadband=2))
    alerts = bench.run(12, nh4=runs(11, 2, 5, 1, 11, 3, 8.5, 4, 7, 2))
    assert [(alert.time[11:16], alert.active) for alert in alerts] == [("00:06", True), ("00:11", False)]


@pytest.mark.parametrize("reading", [5.9, 9.1])
def test_one_step_past_either_bound_alarms(reading):
    bench = Bench(make_site("1min", of="nh4", min=6, max=9))
    assert story(bench.run(40, nh4=runs(6, 2, 9, 2, reading, 1, 7, 35))) == ["alarm", "ended"]
    assert bench.alerts[0].evidence["value"] == reading
    assert bench.chances == []


@pytest.mark.parametrize("predicted", [2, np.nan, None])
def test_a_probe_alarms_and_ends_whatever_its_prediction_does(predicted):
    bench = Bench(make_site("1min", of="nh4_soon", max=10, on_delay="1h"))
    alerts = bench.run(40, predicted, reach=1, nh4=runs(2, 3, 12, 1, 2, 36))
    assert story(alerts) == ["alarm", "ended"]
    assert alerts[0].evidence["source"] == "probe"


def test_a_forecast_of_a_breach_that_the_probe_has_shown_is_no_news():
    bench = Bench(make_site("1min", of="nh4_soon", max=10))
    assert story(bench.run(30, predicted=15, reach=1, nh4=15)) == ["alarm"]


def test_being_blind_never_ends_an_alarm():
    bench = Bench(make_site("1min", of="nh4_soon", max=10))
    assert story(bench.run(500, runs(15, 10, np.nan, 490), reach=1, nh4=2)) == ["alarm"]
    assert story(bench.run(20, 2, reach=1, nh4=2)) == ["ended"]
    assert story(bench.run(500, 2, reach=1, nh4=runs(15, 1, np.nan, 499))) == ["alarm"]
    assert story(bench.run(60, 2, reach=1, nh4=2)) == ["ended"]


def test_a_new_watch_leaves_an_older_alarm_until_it_can_see():
    bench = Bench(make_site("1min", of="cod_now", max=125))
    bench.run(10, predicted=200)
    bench.plant = bench.new_plant()
    assert bench.run(100, predicted=np.nan) == []
    assert story(bench.run(15, predicted=50)) == ["ended"]


def test_wet_weather_excuses_nothing():
    site = replace(make_site("1min", of="nh4", max=10), wet_weather=Trigger(when="flow", above=100))
    [alert] = Bench(site).run(30, nh4=12, flow=500)
    assert (alert.severity, alert.state) == ("alarm", "unacknowledged")


def test_a_season_follows_the_local_date_and_a_forecast_the_date_it_is_about():
    seasons = [{"from": "05-01", "to": "10-31", "max": 5}]
    probe = Bench(make_site("15min", timezone="Europe/Berlin", of="nh4", seasons=seasons), "2026-04-30")
    assert [alert.time for alert in probe.run(120, nh4=8)] == ["2026-04-30T22:15:00Z"]
    forecast = Bench(make_site("15min", timezone="Europe/Berlin", of="nh4_soon", max=10, seasons=seasons), "2026-04-30")
    assert [alert.time for alert in forecast.run(120, 8, reach=1, nh4=1)] == ["2026-04-30T20:15:00Z"]


def test_a_load_still_alarms_but_cannot_end_while_the_flow_meter_is_out():
    bench = Bench(make_site("1min", of="nh4", max=24, flow="flow", load={"factor": 0.024}))
    assert bench.run(60, nh4=9, flow=runs(100, 10, np.nan, 50)) == []
    [alert] = bench.run(100, nh4=runs(11, 5, 1, 95))
    assert (alert.evidence["value"], alert.evidence["unit"]) == (26.4, "kg/d")
    assert story(bench.run(60, nh4=1, flow=100)) == ["ended"]


def test_losing_the_model_does_not_end_its_alarm():
    bench = Bench(make_site("1min", of="nh4_soon", max=10))
    assert story(bench.run(10, 15, reach=1, nh4=2) + bench.run(100, None, nh4=2)) == ["alarm"]
    assert story(bench.run(15, 2, reach=1, nh4=2)) == ["ended"]


def test_a_stuck_probe_can_raise_an_alarm_but_cannot_end_it():
    bench = Bench(make_site("1min", {"nh4": {"stuck_after": "5min"}}, of="nh4", max=10))
    assert story(bench.run(100, nh4=runs(20, 10, 2, 90))) == ["alarm"]
