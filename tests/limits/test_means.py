"""Limits on the mean of a probe or a prediction."""

import numpy as np
import pytest

from outfall.engine.limits.permit import Permit
from outfall.times import HOUR, format_time, parse_time
from tests.limits.bench import Bench, make_site, runs, story


@pytest.mark.parametrize(
    ("zone", "limit", "moment", "start", "hours"),
    [
        ("Europe/Berlin", {"over": "day"}, "2026-03-29T12:00", "2026-03-28T23:00:00Z", 23),
        ("Europe/Berlin", {"over": "day"}, "2026-10-25T23:59", "2026-10-24T22:00:00Z", 25),
        ("America/Santiago", {"over": "day"}, "2026-09-06T12:00", "2026-09-06T04:00:00Z", 23),  # it has no midnight
        ("Europe/Berlin", {"over": "week"}, "2026-03-29T12:00", "2026-03-22T23:00:00Z", 167),
        ("UTC", {"over": "week", "week_starts": "sunday"}, "2026-03-29T12:00", "2026-03-29T00:00:00Z", 168),
        ("Asia/Kolkata", {"over": "month"}, "2028-02-29T12:00", "2028-01-31T18:30:00Z", 29 * 24),
    ],
)
def test_windows_are_local(zone, limit, moment, start, hours):
    site = make_site(timezone=zone, of="nh4", max=1, **limit)
    period = Permit(site, "permit").period(parse_time(moment, site.zone))
    assert (format_time(period.start), period.end - period.start) == (start, hours * HOUR)


@pytest.mark.parametrize("days_before", [0, 1])
def test_a_spike_just_after_midnight_raises_nothing(days_before):
    bench = Bench(make_site("15min", of="nh4", max=10, over="day"))
    assert bench.run(96 * (days_before + 1), nh4=runs(5, 96 * days_before, 40, 2, 5, 94)) == []


def test_a_bad_day_warns_and_alarms_before_it_ends_and_the_next_ends_it():
    bench = Bench(make_site("15min", of="nh4", max=10, over="day"))
    alerts = bench.run(288, nh4=runs(5, 96, 12, 96, 5, 96))
    assert story(alerts) == ["warning", "alarm", "ended"]
    assert [alert.time[8:16] for alert in alerts] == ["02T06:00", "02T17:15", "03T01:00"]
    assert alerts[1].evidence["mean_so_far"] == 12


@pytest.mark.parametrize(("last_hour", "expected"), [(10, []), (10.1, ["alarm"])])
def test_the_last_step_of_a_25_hour_day_counts_and_the_limit_itself_is_allowed(last_hour, expected):
    bench = Bench(make_site(timezone="Europe/Berlin", of="nh4", max=10, over="day"), "2026-10-25")
    assert story(bench.run(25, nh4=runs(9.9, 12, 10.1, 12, last_hour, 1))) == expected


def test_what_the_rest_of_the_month_cannot_undo_alarms_at_once():
    [alert] = Bench(make_site(of="nh4", max=10, over="month")).run(10, nh4=1000)
    assert (alert.severity, alert.time) == ("alarm", "2026-03-01T08:00:00Z")


@pytest.mark.parametrize(("flow", "mean"), [(runs(100, 12, 300, 12), 13), (np.nan, 11)])
def test_flow_weights_the_mean_and_without_it_the_plain_mean_counts(flow, mean):
    bench = Bench(make_site(of="nh4", max=mean - 0.01, over="day", flow="flow"))
    [alert] = bench.run(24, nh4=runs(7, 12, 15, 12), flow=flow)
    assert alert.evidence["value"] == pytest.approx(mean)


def test_a_day_without_discharge_is_no_breach():
    assert Bench(make_site(of="nh4", max=10, over="day", flow="flow")).run(24, nh4=50, flow=0) == []


def test_an_alarm_outlasts_its_window_while_the_probe_is_dead():
    bench = Bench(make_site(of="nh4", min=4, over="day"))
    assert story(bench.run(200, nh4=runs(2, 24, np.nan, 176))) == ["alarm"]


def test_a_predicted_month_alarms_weeks_ahead_but_not_for_one_bad_day():
    bench = Bench(make_site(of="cod_now", max=125, over="month"), "2026-02-01")
    assert bench.run(59 * 24, predicted=runs(80, 28 * 24, 200, 24, 80, 30 * 24)) == []
    alerts = bench.run(15 * 24, predicted=170)
    assert story(alerts) == ["warning", "alarm"]
    assert [alert.time[:10] for alert in alerts] == ["2026-04-03", "2026-04-15"]
    assert "so far, the prediction gives 170 mg/L" in alerts[0].message
    assert "The mean of cod for April 2026 is expected" in alerts[1].message


def test_memory_covers_the_window_at_any_step():
    assert all(
        Bench(make_site(step, of="nh4", max=10, over="month")).plant.memory() > 31 * 24 * HOUR for step in ("1s", "1h")
    )
