"""Limits on lab results."""

import numpy as np
import pytest

from outfall.times import DAY
from tests.limits.bench import Bench, make_site, runs, story

COMPOSITE = {"cod": {"lab_delay": "1d", "composite": {"ends": "08:00"}}}


@pytest.mark.parametrize("predicted", [50, np.nan, None])
def test_a_breach_stands_until_a_later_sample_passes(predicted):
    bench = Bench(make_site(of="cod_now", max=125))
    [alert] = bench.result("2026-02-28T09:00", 140, predicted=predicted)
    assert (
        alert.message
        == "cod is above its maximum of 125 mg/L: the lab measured 140 mg/L in the sample of 2026-02-28 09:00."
    )
    assert bench.run(200, predicted) + bench.result("2026-02-27T09:00", 60, predicted=predicted) == []
    assert story(bench.result("2026-03-07T09:00", 60, predicted=predicted)) == ["ended"]


def test_a_correction_ends_it_and_a_repeat_is_no_news():
    bench = Bench(make_site(of="cod", max=125))
    assert story(bench.result("2026-02-28", 1400)) == ["alarm"]
    assert bench.result("2026-02-28", 1400) == []
    assert story(bench.result("2026-02-28", 114)) == ["ended"]


def test_each_new_breach_must_be_acknowledged_again():
    bench = Bench(make_site(of="cod", max=125))
    [first] = bench.result("2026-02-27", 140)
    bench.alarms.operate(bench.alarms.by_key["limit/permit"], "ack", 0, "ann")
    second = bench.result("2026-02-28", 130)[-1]
    assert (second.id, second.state, second.evidence["value"]) == (first.id, "unacknowledged", 130)


@pytest.mark.parametrize("order", [1, -1])
def test_a_breach_that_comes_with_a_later_pass_still_alarms(order):
    bench = Bench(make_site(of="cod", max=125))
    alerts = bench.run(5, labs=[(0, "2026-02-27", 140), (0, "2026-02-28", 60)][::order])
    assert [alert.state for alert in alerts] == ["unacknowledged", "returned"]


def test_a_standing_breach_does_not_hide_a_predicted_one():
    bench = Bench(make_site(of="cod_now", max=125))
    alerts = bench.run(30, predicted=runs(50, 20, 200, 10), labs=[(0, "2026-02-28", 140)])
    assert [alert.evidence["source"] for alert in alerts] == ["lab", "prediction"]


def test_a_pass_dated_in_the_future_does_not_end_real_breaches():
    bench = Bench(make_site(of="cod", max=125))
    assert story(bench.run(50, labs=[(0, "2036-02-27", 50), (1, "2026-02-28", 140)])) == ["alarm"]


def daily(values, first="2026-03-01T09:00"):
    """For a bench that starts on that day."""
    start = Bench(make_site()).time(first)
    return [(24 * day + 33, start + day * DAY, value) for day, value in enumerate(values)]


def test_one_high_result_in_a_good_month_raises_nothing():
    bench = Bench(make_site(of="cod", max=125, over="month"))
    assert bench.run(24 * 65, labs=daily([80] * 31 + [200] + [80] * 29)) == []


def test_a_bad_month_warns_then_alarms_and_a_correction_ends_it():
    bench = Bench(make_site(of="cod", max=125, over="month"))
    assert story(bench.run(24 * 37, labs=daily([80] * 31 + [126, 126, 126, 2260]))) == ["warning", "alarm"]
    assert story(bench.result("2026-04-04T09:00", 100)) == ["ended"]


def test_a_month_that_closes_in_breach_alarms_though_no_more_results_come():
    bench = Bench(make_site(of="cod", max=125, over="month"))
    alerts = bench.run(24 * 70, labs=daily([80] * 31 + [126] * 10))
    assert [(alert.severity, alert.time[:10]) for alert in alerts] == [
        ("warning", "2026-04-04"),
        ("alarm", "2026-05-02"),
    ]


def test_a_late_result_that_spoils_last_month_alarms():
    bench = Bench(make_site(of="cod", max=125, over="month"))
    bench.run(24 * 45, labs=daily([120] * 40))
    alerts = bench.run(5, labs=[(0, "2026-03-15T12:00", 500)])
    assert story(alerts) == ["alarm", "ended"]
    assert alerts[0].evidence["value"] == (31 * 120 + 500) / 32


def test_a_composite_takes_the_date_and_the_flow_of_its_own_window():
    site = make_site(tags=COMPOSITE, of="cod", max=400, over="day", flow="flow", load={"factor": 0.024})
    [alert] = Bench(site).run(60, flow=runs(900, 8, 200, 24, 900, 28), labs=[(56, "2026-03-02T08:00", 100)])
    assert alert.evidence["value"] == 480
    assert alert.evidence["window"] == ["2026-03-01T00:00:00Z", "2026-03-02T00:00:00Z"]


def test_the_flow_may_be_a_result_too_and_may_come_later():
    site = make_site(tags={"flow": {"lab_delay": "1d"}}, of="cod", max=400, flow="flow", load={"factor": 0.001})
    [alert] = Bench(site).run(9, labs=[(0, "2026-02-28T09:00", 100), (5, "2026-02-28", 5000, "flow")])
    assert (alert.time, alert.evidence["value"]) == ("2026-03-01T06:00:00Z", 500)


@pytest.mark.parametrize("over", [{}, {"over": "month"}])
def test_years_of_results_entered_again_raise_nothing_again(over):
    bench = Bench(make_site("1d", of="cod", max=125, **over), "2024-01-01")
    sheet = [(day + 1, bench.time("2024-01-01T09:00") + day * DAY, 900 if day % 90 < 9 else 60) for day in range(700)]
    assert story(bench.run(702, labs=sheet))[-1] == "ended"
    assert bench.run(1, labs=[(0, sampled, value) for _, sampled, value in sheet]) == []


@pytest.mark.parametrize("window", [{"over": "month"}, {"over": "month", "statistic": "median"}])
def test_a_second_bad_result_does_not_end_the_alarm_of_the_first(window):
    bench = Bench(make_site(of="cod", max=100, **window), start="2026-03-04")
    assert story(bench.result("2026-03-01", 150)) == ["alarm"]
    assert "ended" not in story(bench.result("2026-03-02", 170))
    assert story(bench.result("2026-03-01", 20) + bench.result("2026-03-02", 30))[-1] == "ended"
