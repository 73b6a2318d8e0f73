"""Every kind of window and statistic, against the same sums done the slow way."""

import csv
import math
import re
import statistics
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from fractions import Fraction
from itertools import product
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.site import load_site
from outfall.times import DAY, HOUR, MINUTE, Duration, parse_time
from outfall_training.backtest import backtest
from outfall_training.history import read_history
from tests.limits.bench import Bench, make_site
from tests.rig import outfall, write_history
from tests.service.inprocess import Bench as Service

ZONE = "America/Denver"


def nearest_rank(values, percent):
    return sorted(values)[math.ceil(Fraction(percent) * len(values) / 100) - 1]


STATISTICS = {  # the limit's keys, and its figure from the values and those of `flow`
    "mean": ({"max": 11}, lambda values, _: statistics.fmean(values)),
    "weighted": ({"max": 11, "flow": "flow"}, statistics.fmean),
    "geomean": ({"max": 10, "statistic": "geomean"}, lambda values, _: statistics.geometric_mean(values)),
    "median": ({"max": 10, "statistic": "median"}, lambda values, _: statistics.median(values)),
    "p95": ({"max": 21, "statistic": "p95"}, lambda values, _: nearest_rank(values, 95)),
    "p10": ({"min": 5.5, "statistic": "p10"}, lambda values, _: nearest_rank(values, 10)),
    "allowed": ({"max": 25, "allowed": 2}, lambda values, _: sum(value > 25 for value in values)),
    "removal": ({"min": 89, "removal_from": "flow"}, lambda values, flows: 100 * (1 - sum(values) / sum(flows))),
}
WINDOWS = [{"over": "week"}, {"over": "quarter"}, {"over": "year"}, {"rolling": "9d"}]


def is_breach(limit, value):
    return value > limit["allowed"] if "allowed" in limit else not limit.get("min", 0) <= value <= limit.get("max", 1e9)


def assert_agrees(figure, samples, limit, expected_of):
    start, end = parse_time(figure.start), parse_time(figure.end)
    within = [sample for time, sample in samples.items() if start < time <= end]
    expected = expected_of(*zip(*within, strict=True)) if within else None
    assert (figure.value, figure.samples) == (expected and pytest.approx(expected, rel=1e-5), len(within))
    assert figure.breached == (is_breach(limit, expected) if within else None)


@pytest.mark.parametrize(("statistic", "window", "of"), list(product(STATISTICS, WINDOWS, ["nh4", "cod"])), ids=str)
def test_figures_and_alarms_agree_with_plain_sums(statistic, window, of):
    """Across New Year and a gap, in blocks of any size, with restarts, and with corrections of the results."""
    random = np.random.default_rng(list(f"{statistic}{window}{of}".encode()))
    (keys, expected_of), samples = STATISTICS[statistic], {}
    tags = {"flow": {"lab_delay": "1d"}} if of == "cod" else {}
    bench = Bench(make_site("1h", tags, ZONE, of=of, **keys, **window), "2025-12-17")
    for turn, steps in enumerate((24 * random.integers(1, 7, 8)).tolist()):
        times = (bench.step + np.arange(steps)) * HOUR
        values, flows = random.lognormal(2.3, 0.5, steps).round(2), random.uniform(50, 150, steps).round(2)
        if of == "nh4" and turn != 6:
            bench.run(steps, nh4=values, flow=flows)
            samples |= zip(times.tolist(), zip(values, flows, strict=True), strict=True)
        else:
            taken = [*list(samples)[-3:-2], *times[8::24].tolist()] * (of == "cod" and turn != 6)
            new = dict(zip(taken, zip(values, flows, strict=True), strict=False))
            labs = [(steps - 1, time, *one) for time in new for one in zip(new[time], ("cod", "flow"), strict=True)]
            bench.run(steps, labs=labs)
            samples |= new
        if random.random() < 0.3:
            bench.restart()
        assert_agrees(bench.running(), samples, keys, expected_of)
    bench.run(400 if "over" in window else 30)
    finals = {figure.end: figure for figure in bench.figures}.values()
    assert finals
    for figure in finals:
        assert_agrees(figure, samples, keys, expected_of)
        assert datetime.fromisoformat(figure.end).astimezone(ZoneInfo(ZONE)).hour == 0
        if figure.breached and "over" in window:
            edges = [figure.start, figure.end]
            assert any(one.severity == "alarm" and one.evidence["window"] == edges for one in bench.alerts)


@pytest.mark.parametrize("statistic", ["mean", "allowed"])
@pytest.mark.parametrize("window", [{"rolling": "3h"}, {"rolling": "5d"}, {"over": "month"}], ids=str)
def test_backfills_and_silences_leave_the_sums_right(statistic, window):
    random, (keys, expected_of) = np.random.default_rng(3), STATISTICS[statistic]
    bench, samples, withheld = Bench(make_site("1min", of="nh4", **keys, **window)), {}, []
    for turn in range(12):
        times, values = (bench.step + np.arange(70)) * MINUTE, random.lognormal(2.3, 0.8, 70).round(2)
        late = withheld if turn % 4 == 3 else []
        if turn % 4 == 1:
            withheld = [(time, "nh4", value) for time, value in zip(times.tolist(), values, strict=True)]
            bench.run(70)
        else:
            bench.run(70, nh4=values, late=late)
            samples |= {time: (value, 0) for time, *_, value in [*zip(times.tolist(), values, strict=True), *late]}
        assert_agrees(bench.running(), samples, keys, expected_of)


@pytest.mark.parametrize(
    ("over", "moment", "edges"),
    [
        ("quarter", "2026-03-31T23:59", ("2026-01-01T07", "2026-04-01T06")),
        ("quarter", "2026-11-15", ("2026-10-01T06", "2027-01-01T07")),
        ("year", "2028-12-31T12:00", ("2028-01-01T07", "2029-01-01T07")),
    ],
)
def test_quarters_and_years_are_local(over, moment, edges):
    bench = Bench(make_site(timezone=ZONE, of="nh4", max=1, over=over))
    [figure] = bench.plant.permits(bench.time(moment))
    assert (figure.start[:13], figure.end[:13]) == edges


def test_a_backtest_with_no_model_lists_every_closed_window(tmp_path):
    (tmp_path / "site.toml").write_text(
        'name = "w"\nstep = "1d"\n[tags.coli]\nlab_delay = "1d"\n'
        '[limits.coli]\nof = "coli"\nmax = 126\nover = "month"\nstatistic = "geomean"\n'
    )
    results = {"01-05": "<10", "01-31": 1000, "03-01": 100, "03-20": ">400", "04-02": 5}
    (tmp_path / "lab.csv").write_text("date,coli\n" + "".join(f"2026-{day},{one}\n" for day, one in results.items()))
    outfall("backtest", "site.toml", "lab.csv", "-o", "out", cwd=tmp_path)
    headings, *rows = csv.reader((tmp_path / "out/permits.csv").read_text().splitlines())
    assert headings == ["limit", "start", "end", "value", "breached", "samples"]
    assert [
        (name, start[:10], end[:10], value and round(float(value)), *rest) for name, start, end, value, *rest in rows
    ] == [
        ("coli", "2026-01-01", "2026-02-01", 100, "0", "2"),
        ("coli", "2026-02-01", "2026-03-01", "", "", "0"),
        ("coli", "2026-03-01", "2026-04-01", 200, "1", "2"),
    ]


@pytest.mark.parametrize(
    ("example", "breached"),
    [(0, {"bod_month", "bod_load", "tss_month", "nh3"}), (1, {"tp"})],
    ids=["US", "European"],
)
def test_the_manual_s_permits_judge_a_history(tmp_path, example, breached):
    manual = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    (tmp_path / "site.toml").write_text(re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)[example])
    site = replace(load_site(tmp_path / "site.toml"), step=Duration(DAY))
    usual = {"north": 1, "south": 1, "ph": 7, "bod": 40, "tss": 36, "cod": 90, "nh3": 5, "coli": 99, "tn": 9, "tp": 3}
    usual |= {"bod_in": 400, "tss_in": 400, "cod_in": 800, "tn_in": 50, "tp_in": 9}
    days = parse_time("2026-10-01T10:00Z") + np.arange(0, 100, 7) * DAY
    columns = {name: usual[name] + np.arange(len(days)) / 1000 for name in usual.keys() & site.tags.keys()}
    history = read_history(site, [write_history(tmp_path / "history.csv", {"time": days} | columns)])
    compliance = backtest(site, None, history).compliance
    assert {name for name in site.limits if any(one.breached for one in compliance.figures(name, 0))} == breached


def test_status_shows_the_running_figures_after_the_alarms(tmp_path, mosquitto, cleanup):
    limits = {"count": 'max = 9\nallowed = 1\nover = "year"', "mean": 'max = 12\nover = "year"'}
    site = tmp_path / "site.toml"
    site.write_text(
        f'name = "w"\nstep = "1min"\n[broker]\nurl = "mqtt://127.0.0.1:{mosquitto.port}"\n'
        '[tags.ph]\ntopic = "plant/ph"\n[tags.cod]\nlab_delay = "1d"\n'
        '[limits.lab]\nof = "cod"\nmax = 5\nover = "year"\n'
        + "".join(f'[limits.{name}]\nof = "ph"\n{keys}\n' for name, keys in limits.items())
    )
    bench = Service(site, tmp_path / "state")
    cleanup.callback(bench.service.stop)
    bench.live(3 * MINUTE + 40_000, b"10")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(outfall, "status", site)
        while not asking.done():  # its clock is not the command's, so only a live status is believed
            bench.service.heartbeat.tend(bench.service.now(), at_once=True)
            bench.service.turn()
    _, alarm, *figures = asking.result().stdout.splitlines()[:5]
    assert "ALARM limit/count" in alarm
    since = "since 2027-01-01 00:00:00 UTC"
    assert figures == [
        f"  limit lab, {since}: no figure yet",
        f"  limit count, {since}: 3 samples (max 9); PAST THE LIMIT so far; 3 of 1 allowed exceedances used",
        f"  limit mean, {since}: mean 10 from 3 samples (max 12); the rest of the year must average under 12",
    ]
