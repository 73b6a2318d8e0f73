"""Permits as they are written. Expected values are worked out by hand."""

from statistics import geometric_mean

import numpy as np
import pytest
from scipy.stats import binom

from outfall.engine.limits.permit import Permit
from outfall.engine.limits.statistics import Tally
from outfall.times import DAY, HOUR, MINUTE
from tests.limits.bench import Bench, make_site, runs, story

LABS = {"cod": {"unit": "mg/L", "lab_delay": "1d", "lab_every": "1d"}, "raw": {"lab_delay": "1d"}}
OR_REMOVAL = {"or": {"min": 70, "removal_from": "raw"}}


def lab_bench(start="2026-03-01", tags=LABS, **limit):
    return Bench(make_site("1d", tags, **{"of": "cod"} | limit), start)


def sample(bench, values, **others):
    """A day for each value, in which it is sampled and comes back. None is no sample."""
    labs = [
        (row, (bench.step - 1 + row) * DAY + 9 * HOUR, value, tag)
        for tag, series in (others | {"cod": values}).items()
        for row, value in enumerate(series)
        if value is not None
    ]
    return bench.run(len(values), labs=sorted(labs, key=lambda lab: lab[0]))


@pytest.mark.parametrize(
    ("statistic", "values", "expected"),
    [
        ("geomean", [10, 100, 1000], 100),
        ("geomean", [0, 100, 10_000], 100),
        ("geomean", ["<10", 100, ">1000"], 100),
        ("mean", ["<10", 100, ">195"], 100),
        ("median", [1, 900, 7], 7),
        ("median", [1, 900, 7, 10], 8.5),
        ("p50", [1, 900, 7, 10], 7),
        ("p95", range(1, 21), 19),
        ("p95", range(1, 22), 20),
        ("p5", range(1, 22), 2),
        ("p100", [3, 9, 4], 9),
    ],
)
def test_the_statistic_of_results(statistic, values, expected):
    bench = lab_bench(max=126, over="month", statistic=statistic)
    sample(bench, values)
    assert (bench.running().value, bench.running().samples) == (pytest.approx(expected, rel=1e-4), len(values))


def test_results_under_the_detection_limit_hide_no_breach_of_a_geometric_mean():
    bench = lab_bench(max=126, over="week", statistic="geomean", start="2026-03-02")
    assert story(sample(bench, ["<100"] * 4 + [200] * 3))[-1] == "alarm"
    assert bench.alerts[-1].evidence["mean_so_far"] == pytest.approx(geometric_mean([100] * 4 + [200] * 3), rel=1e-5)
    assert story(bench.result("2026-03-02T09:00", 50)) == ["ended"]  # the same number as `<100` is stored as


def test_a_zero_does_not_raise_a_geometric_mean_of_small_numbers():
    bench = lab_bench(max=0.1, over="month", statistic="geomean")
    sample(bench, [0, 0.1])
    assert bench.running().value == pytest.approx(0.01)


def test_a_result_over_the_range_fails_a_limit_of_that_very_number():
    bench = lab_bench(max=200, over="month", allowed=0)
    assert (sample(bench, [200]), story(sample(bench, [">200"]))) == ([], ["alarm"])


@pytest.mark.parametrize(("window", "level"), [({"rolling": "4d"}, "alarm"), ({"over": "month"}, "warning")])
def test_a_median_between_a_pass_and_a_failure_is_judged_by_its_value(window, level):
    assert story(sample(lab_bench(max=10, statistic="median", **window), [1, 9, 50, 60]))[-1] == level
    assert "alarm" not in story(sample(lab_bench(max=10, statistic="median", **window), [1, 2, 11, 60]))


def test_removal_is_of_the_two_means_and_each_has_its_own_samples():
    bench = lab_bench(min=85, over="month", removal_from="raw")
    sample(bench, [10, 30, None, 20], raw=[100, None, 300, None])
    assert (bench.running().value, bench.running().unit) == (90, "%")


def test_the_removal_of_one_sample_waits_for_its_influent():
    bench = lab_bench(min=85, removal_from="raw")
    assert sample(bench, [30, 30], raw=[None, 0]) == []
    [alert] = bench.run(1, labs=[(0, "2026-03-02T09:00", 100, "raw")])
    assert alert.message.startswith("The removal of cod is below its minimum of 85 %: the lab measured 70 %")


def test_the_last_allowed_exceedance_warns_and_the_next_alarms():
    bench = lab_bench(max=25, over="quarter", allowed=3)
    assert sample(bench, [30, 25, 30]) == []
    assert bench.running().remark == "2 of 3 allowed exceedances used"
    warning, alarm = sample(bench, [30, 10, 30])
    assert story([warning, alarm]) == ["warning", "alarm"]
    assert alarm.message.startswith("cod in Q1 2026: 4 of 3 allowed exceedances used against its maximum of 25 mg/L")


def test_exceedances_of_a_range_name_both_ends():
    [alert] = sample(lab_bench(min=6, max=9, over="month", allowed=0), [5])
    assert "against its range of 6 to 9" in alert.message


def test_the_directive_s_table_is_the_binomial_test_of_95_percent_compliance():
    permit, samples = Permit(make_site(of="cod", max=25, over="year", allowed="uwwtd"), "permit"), np.arange(4, 351)
    for more, level in (0, 2), (1, 3):
        failed = binom.ppf(0.95, samples, 0.05) + more
        totals = np.array([samples, samples, samples, failed])
        assert set(Tally(permit).assess(totals, np.ones(len(samples)), np.nan, permit.period(0)).level) == {level}


@pytest.mark.parametrize(
    ("week", "allowed"),
    [([9] + [None] * 6, 5), ([9] * 5 + [None] * 2, 19), ([9] * 7, 25)],
    ids=["weekly", "weekdays", "daily"],
)
def test_the_directive_allows_for_the_samples_that_the_year_will_have(week, allowed):
    bench = lab_bench("2026-01-01", {}, max=25, over="year", allowed="uwwtd")
    sample(bench, week * 4 + [30])
    assert (bench.running().remark, bench.running().breached) == (f"1 of {allowed} allowed exceedances used", False)


def test_replicates_are_not_taken_for_rapid_sampling():
    bench = lab_bench(tags={}, max=25, over="month")
    labs = [(day, bench.time("2026-03-01") + day * DAY + copy, 30) for day in range(10) for copy in range(3)]
    assert story(bench.run(10, labs=labs))[-1] == "alarm"
    assert float(bench.running().remark.split()[-2]) == pytest.approx((25 * 31 - 300) / 21, abs=0.5)


@pytest.mark.parametrize(
    ("limit", "values", "remark"),
    [
        ({"max": 30}, [40, 40], "the rest of the week must average under 26 mg/L"),
        ({"min": 5}, [4, 4], "the rest of the week must average over 5.4 mg/L"),
        ({"min": 5}, [40, 40], ""),
        ({"max": 30}, [200, 200], "the rest of the week cannot undo it"),
        (
            {"max": 100, "statistic": "geomean"},
            [10_000] * 2,
            "the rest of the week must have a geometric mean under 15.8 mg/L",
        ),
        ({"max": 30, "statistic": "median"}, [40, 9, 9], "1 of 3 samples are past the limit, and about 3 may be"),
        ({"max": 30} | OR_REMOVAL, [200, 200], "it meets the limit's other condition"),
    ],
)
def test_the_running_figure_says_what_is_left(limit, values, remark):
    bench = lab_bench("2026-03-02", over="week", **limit)
    sample(bench, values, raw=[1000])
    assert bench.running().remark == remark


@pytest.mark.parametrize("window", [{}, {"over": "month", "allowed": 0}, {"over": "day"}])
@pytest.mark.parametrize(
    ("cod", "raw", "expected"), [(20, 30, []), (30, 100, []), (30, 90, ["alarm"]), (30, None, ["alarm"])]
)
def test_either_condition_meets_a_limit(window, cod, raw, expected):
    assert story(sample(lab_bench(max=25, **window, **OR_REMOVAL), [cod], raw=[raw])) == expected


def test_the_other_condition_s_mean_takes_all_of_its_own_samples():
    bench = lab_bench(max=25, over="month", **{"or": {"of": "raw", "max": 37}})
    sample(bench, [30, None, None], raw=[30, 50, 50])
    assert bench.running().breached


@pytest.mark.parametrize("source", ["nh4", "predicted"])
def test_either_condition_meets_a_limit_on_a_probe_or_a_prediction(source):
    of = "nh4" if source == "nh4" else "cod_now"
    bench = Bench(make_site(of=of, max=25, **{"or": {"min": 70, "removal_from": "flow"}}))
    assert bench.run(5, reach=1, flow=200, **{source: 40}) == []
    assert story(bench.run(5, reach=1, flow=100, **{source: 40})) == ["alarm"]


def test_a_limit_holds_from_its_first_day_to_its_last():
    bench = Bench(make_site(timezone="Asia/Tokyo", of="nh4", max=10, starts="2026-03-02", ends="2026-03-03"))
    alerts = bench.run(120, nh4=20 + np.arange(120) % 2)
    assert [(alert.active, alert.time[8:13]) for alert in alerts] == [(True, "01T16"), (False, "03T16")]


@pytest.mark.parametrize("ends", ["2026-04-02", "9999-12-31"])
def test_a_window_is_cut_where_its_limit_starts(ends):
    bench = lab_bench("2026-03-28", max=25, over="month", starts="2026-03-30", ends=ends)
    assert sample(bench, [900, 900, 10, 20, 5, 5]) == []
    assert [(one.start[:10], one.end[:10], one.value) for one in bench.figures] == [("2026-03-30", "2026-04-01", 15)]


@pytest.mark.parametrize("severity", ["info", "warning"])
@pytest.mark.parametrize("window", [{}, {"over": "day"}, {"rolling": "6h", "statistic": "p95"}])
@pytest.mark.parametrize("of", ["nh4", "cod", "cod_now"])
def test_an_action_level_rises_no_higher_than_its_severity(of, window, severity):
    bench = Bench(make_site(of=of, max=10, severity=severity, **window))
    labs = [(5, f"2026-03-01T0{hour}:00", 90) for hour in (1, 3)]
    bench.run(30, predicted=90, nh4=90 + np.arange(30) % 2, labs=labs * (of == "cod"))
    assert {alert.severity for alert in bench.alerts} == {severity}


@pytest.mark.parametrize(("advice", "ending"), [("Check the lamps", "Check the lamps."), ("Lamps on?", "Lamps on?")])
def test_an_alert_uses_the_descriptions(advice, ending):
    bench = Bench(make_site(tags={"nh4": {"description": "Ammonia"}}, of="nh4", max=10, description=advice))
    [alert] = bench.run(1, nh4=12)
    assert alert.message == f"Ammonia is above its maximum of 10: the probe measured 12. {ending}"


@pytest.mark.parametrize(("of", "source"), [("nh4", "nh4"), ("cod_now", "predicted")])
def test_a_percentile_warns_before_its_month_is_lost(of, source):
    """April has 720 hours, of which 36 may be past the limit."""
    bench = Bench(make_site(of=of, max=10, over="month", statistic="p95"), "2026-04-01")
    alerts = bench.run(300, **{source: runs(5, 190, 20, 110) + np.arange(300) % 2})
    hours = [(bench.time(alert.time) - bench.time("2026-04-01")) // HOUR for alert in alerts]
    assert (story(alerts), hours) == (["warning", "alarm"], [190 + 11, 190 + 37])


def test_a_predicted_geometric_mean_is_not_an_arithmetic_one():
    predicted = np.tile([10.0, 1000], 12)
    assert Bench(make_site(of="cod_now", max=500, over="day", statistic="geomean")).run(24, predicted, 1) == []
    alerts = Bench(make_site(of="cod_now", max=50, over="day", statistic="geomean")).run(24, predicted, 1)
    assert alerts[-1].severity == "alarm"
    assert alerts[0].evidence["mean_so_far"] == pytest.approx(100, rel=1e-4)


def test_a_step_with_no_prediction_is_not_a_prediction_of_nothing():
    bench = Bench(make_site("5min", of="cod_now", max=10, over="day", on_delay="0s"))
    alerts = bench.run(288, np.tile([np.nan, 15, np.nan], 96), 1)
    assert (alerts[-1].severity, alerts[-1].evidence["mean_so_far"]) == ("alarm", 15)


def test_a_rolling_mean_warns_when_it_comes_close():
    bench = lab_bench(max=100, rolling="4d")
    assert story(sample(bench, [90, 90, 90, 126, 100])) == ["warning", "alarm"]


def test_a_rolling_mean_alarms_when_low_results_leave_it_and_stands_when_all_have():
    bench = lab_bench(max=100, rolling="4d")
    assert sample(bench, [10, 10, 150]) == []
    assert story(bench.run(20)) == ["alarm"]


def test_a_late_sheet_raises_the_rolling_breach_that_it_holds():
    bench = lab_bench(max=100, rolling="4d")
    bench.run(20)
    sheet = [(0, bench.time("2026-03-01") + day * DAY, 300 if day == 5 else 50) for day in range(20)]
    alarm, ended = bench.run(3, labs=sheet)
    assert (story([alarm, ended]), alarm.evidence["value"]) == (["alarm", "ended"], 112.5)
    assert bench.run(3, labs=sheet) == []


@pytest.mark.parametrize("was_heard", [False, True])
def test_a_backfill_raises_the_rolling_breach_that_it_holds_once(was_heard):
    bench, values = Bench(make_site("1min", of="nh4", max=10, rolling="1h")), runs(5, 60, 20, 60, 5, 60)
    late = [((bench.step + row) * MINUTE, "nh4", value) for row, value in enumerate(values)]
    bench.run(180, nh4=values if was_heard else np.nan)
    for batch in (), late, late:
        bench.run(100, nh4=5 + np.arange(100) % 2, late=batch)
    assert story(alert for alert in bench.alerts if not alert.refresh)[-2:] == ["alarm", "ended"]
    assert len({alert.id for alert in bench.alerts}) == 1


def test_each_window_that_one_sheet_spoils_is_an_alarm():
    bench = lab_bench(max=100, over="month")
    alerts = bench.run(3, labs=[(0, "2025-12-09", 200), (0, "2026-01-09", 300), (0, "2026-02-09", 50)])
    raised = [alert for alert in alerts if alert.active]
    assert [alert.evidence["value"] for alert in raised] == [200, 300]
    assert [one["id"] for one in raised[1].evidence["earlier"]] == [raised[0].id]


def test_what_the_rest_of_a_first_rolling_window_cannot_undo_alarms_at_once():
    assert story(Bench(make_site(of="nh4", max=10, rolling="30d")).run(8, nh4=1000)) == ["alarm"]


def test_a_rolling_mean_has_no_figure_once_the_discharge_has_stopped():
    bench, random = Bench(make_site(of="nh4", max=10, rolling="6h", flow="flow")), np.random.default_rng(0)
    for flow in np.tile(runs(1e5 / 3, 8, 0, 8), 5):
        bench.run(1, nh4=random.uniform(1, 9), flow=flow * random.random())
    assert (bench.alerts, bench.running().value) == ([], None)


def test_a_running_percentile_shows_a_breach_at_once():
    bench = Bench(make_site("1min", of="nh4", max=10, over="month", statistic="p100"))
    bench.run(4000, nh4=5 + np.arange(4000) % 2)
    assert (bench.running().value, bench.running().breached) == (6, False)
    bench.run(1, nh4=11)
    assert (bench.running().value, bench.running().breached) == (11, True)
