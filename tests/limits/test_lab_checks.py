import pytest

from outfall.engine.model import TagProfile
from outfall.times import DAY
from tests.limits.bench import Bench, make_site, story

DAILY = {"cod": TagProfile(low=25, high=90, median=45, interval=DAY)}


def bench_with(profiles=DAILY, **tag):
    return Bench(make_site(tags={"cod": {"lab_delay": "1d", **tag}}), profiles=profiles)


def test_weekends_and_a_bank_holiday_are_not_overdue():
    bench = bench_with()
    days = [day for day in range(1, 40) if day % 7 not in (0, 6) and day != 15]
    labs = [(24 * day + 33, bench.time("2026-03-01T09:00") + day * DAY, 40) for day in days]
    assert bench.run(24 * 42, labs=labs) == []


def test_results_that_stop_are_overdue_until_a_recent_one_comes():
    bench = bench_with()
    [alert] = bench.run(24 * 9, labs=[(33, "2026-03-01T09:00", 40)])
    assert (alert.kind, alert.name, alert.time) == ("sensor", "cod.overdue", "2026-03-06T22:00:00Z")
    assert "2026-03-01 09:00" in alert.message
    assert bench.result("2026-02-20", 40) == []
    assert story(bench.result("2026-03-09", 40)) == ["ended"]


@pytest.mark.parametrize(("every", "hours"), [("1h", 27), ("7d", 24 + 252 + 72)])
def test_lab_every_sets_the_wait_even_with_no_model_and_no_result(every, hours):
    bench = bench_with({}, lab_every=every)
    assert bench.run(hours + 1) == []
    assert "none has come yet" in bench.run(1)[0].message


@pytest.mark.parametrize("samples_a_day", [1, 2])
def test_with_no_model_and_no_lab_every_the_results_own_spacing_sets_the_wait(samples_a_day):
    bench = bench_with({})
    first = bench.time("2026-03-01T09:00")
    labs = [(24 * day + 33, first + day * DAY + twin, 40) for day in range(8) for twin in range(samples_a_day)]
    [alert] = bench.run(24 * 16, labs=labs)
    assert (alert.name, alert.time) == ("cod.overdue", "2026-03-13T22:00:00Z")
    assert alert.evidence["expected_every_s"] == 86_400


def test_a_clock_that_is_set_after_boot_makes_nothing_overdue():
    bench = bench_with()
    bench.run(1)
    bench.step += 100_000
    assert bench.run(24) == []


@pytest.mark.parametrize(("value", "queried"), [(450, True), (4.5, True), (150, False), (12.5, False)])
def test_a_slipped_decimal_point_is_queried_but_a_bad_day_is_not(value, queried):
    assert [alert.name for alert in bench_with().result("2026-02-28", value)] == ["cod.query"] * queried


@pytest.mark.parametrize("again", [45, 450])
def test_a_correction_or_a_confirmation_ends_the_query(again):
    bench = bench_with()
    assert story(bench.result("2026-02-28", 450) + bench.result("2026-02-28", again)) == ["warning", "ended"]


def test_later_results_end_a_query_but_not_those_that_came_with_it():
    bench = bench_with()
    batch = [(0, f"2026-02-2{day}", value) for day, value in enumerate([450, 40, 41, 42, 43])]
    assert story(bench.run(1, labs=batch)) == ["warning"]
    assert [story(bench.result(f"2026-02-2{day}", 40)) for day in (5, 6, 7)] == [[], [], ["ended"]]
    assert story(bench.result("2026-02-28", 440)) == ["warning"]


def test_a_lasting_change_stops_being_queried():
    bench = bench_with()
    stories = [story(bench.result(f"2026-02-28T0{hour}:00", 400 + hour)) for hour in range(8)]
    assert stories == [["warning"]] * 3 + [[], [], ["ended"], [], []]


def test_with_no_model_it_uses_the_sensor_range_and_then_earlier_results():
    bench = bench_with({}, sensor_range=[0, 1000], lab_every="30d")  # so that its old results are not overdue
    assert "outside its sensor_range of 0 to 1000" in bench.result("2026-02-10", -4)[0].message
    assert [story(bench.result(f"2026-02-1{day}", 40 + day)) for day in range(9)] == [["ended"]] + [[]] * 8
    assert story(bench.result("2026-02-20", 450)) == ["warning"]


def test_an_old_extreme_is_not_queried_again_with_the_year_s_spreadsheet():
    bench = bench_with()
    sheet = [(0, bench.time("2026-02-28") - day * DAY, 450 if day == 200 else 40) for day in range(365, -1, -1)]
    assert story(bench.run(1, labs=sheet) + bench.run(1, labs=sheet)) == ["warning"]
