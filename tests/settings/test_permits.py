"""Permits and formulas on a running device, as its settings change and as the month's report tells them."""

import json

import pytest

from outfall.times import DAY, SECOND, format_time, from_datetime, to_datetime

RATIO = """
[tags.cod_in]
lab_delay = "10s"
[tags.ratio]
formula = "cod / cod_in"
[limits.ratio]
of = "ratio"
max = 0.5
"""


def last_month(works):
    return from_datetime(to_datetime(works.bench.clock.now(), works.bench.site.zone).replace(day=1)) - DAY


def outcome(works, limit, time):
    assert works.run("report", "--month", format_time(time)[:7], "-o", works.folder / "report") == 0
    summary = json.loads((works.folder / "report/summary.json").read_text("utf-8"))
    return summary["sites"]["works"]["permits"][limit]["outcome"]


def test_a_formulas_breach_goes_from_the_report_with_the_result_that_it_came_from(unstarted):
    unstarted.edit(add=RATIO)
    works = unstarted.start()
    now = works.bench.clock.now()
    sampled = "--sampled", format_time(now)
    works.run("lab", "cod", 150, *sampled)
    works.run("lab", "cod_in", 200, *sampled)
    assert outcome(works, "ratio", now) == "breached"
    works.run("lab", "cod", 25, *sampled)
    assert outcome(works, "ratio", now) == "kept so far"
    assert "0.125 to 0.125" in (works.folder / "report/report.html").read_text("utf-8")
    works.run("lab", "cod", "--withdraw", *sampled)
    assert outcome(works, "ratio", now) == "not measured"


def test_a_backfilled_breach_counts_against_its_own_month_alone(works):
    now, then = works.bench.clock.now(), last_month(works)
    for row in range(12):
        works.hear.publish("plant/frame", {"time": format_time(then + row * 10 * SECOND), "ph": 11})
    works.until(lambda: (alarm := works.alarm("limit/ph_permit")) and "back inside its maximum of 9" in alarm.message)
    assert (outcome(works, "ph_permit", then), outcome(works, "ph_permit", now)) == ("breached", "kept so far")
    works.overrides = {"ph": 10}
    works.live(12)
    assert outcome(works, "ph_permit", now) == "breached"


def test_a_window_is_summed_anew_when_a_formula_within_its_formula_is_edited(unstarted):
    formulas = '[tags.inner]\nformula = "2 * nh4"\n[tags.outer]\nformula = "inner + 1"\n'
    unstarted.edit(add=f'{formulas}[limits.outer]\nof = "outer"\nmax = 100\nrolling = "1d"\n')
    works = unstarted.start()
    works.live(60)
    works.edit(("2 * nh4", "20 * nh4"))
    assert works.run("flash", "--with-site") == 0
    (figure,) = works.service.plant.permits(works.bench.clock.now())
    assert figure.value == pytest.approx(41, rel=0.2)


def test_a_rolling_breach_that_is_over_by_midnight_is_in_the_report(unstarted):
    unstarted.edit(add='[limits.hourly]\nof = "nh4"\nmax = 10\nrolling = "1h"\n')
    works = unstarted.start()
    works.overrides = {"nh4": 11}
    works.until(lambda: (alarm := works.alarm("limit/hourly")) and alarm.severity == "alarm")
    breached, works.overrides = works.bench.clock.now(), {}
    works.until(lambda: not works.alarm("limit/hourly").active)
    assert outcome(works, "hourly", breached) == "breached"


@pytest.mark.parametrize("keys", ["max = 100", 'min = 75\nremoval_from = "cod_in"'])
def test_a_result_that_comes_after_its_month_counts_against_it(unstarted, keys):
    unstarted.edit(add=f'[tags.cod_in]\nlab_delay = "10s"\n[limits.each]\nof = "cod"\n{keys}\n')
    works = unstarted.start()
    then = last_month(works)
    for tag, value in ("cod_in", 200), ("cod", 150):
        works.run("lab", tag, value, "--sampled", format_time(then))
    assert (outcome(works, "each", then), outcome(works, "each", works.bench.clock.now())) == (
        "breached",
        "not measured",
    )
