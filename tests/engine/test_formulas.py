"""Tags that are computed from others."""

import json
from itertools import permutations

import numpy as np
import polars as pl
import pytest

from outfall.engine.blocks import Fault
from outfall.engine.formulas import evaluate
from outfall.engine.plant import Plant
from outfall.errors import OutfallError
from outfall.readings import Reading
from outfall.site import load_site
from outfall.times import MINUTE, SECOND
from outfall_training.history import read_history
from outfall_training.scans import check_sensors
from tests.limits.bench import Bench, make_site, story
from tests.rig import outfall, write_history

LABS = {"raw": {"lab_delay": "1d"}}
REMOVAL = "100 * (1 - cod / raw)"


def bench_of(formula, step="1h", tag=None, **limit):
    bench = Bench(
        make_site(step, LABS | {"made": {"formula": formula} | (tag or {})}, of="made", **limit or {"max": 1e9})
    )
    bench.plant = Plant(bench.site, alarms=bench.alarms)
    return bench


def scans_of(bench, steps, **more):
    [progress] = bench.plant.advance(bench.block(steps, **more))
    return progress.scans.scans


def made(scans):
    return [(lab.result.value, lab.result.censored) for lab in scans.labs if lab.result.tag == "made"]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a + b * 2 - 1", 7),
        ("(a + b) / -a", -2.5),
        ("-a ** 2 + a ** b ** a", 508),
        ("min(a, b, 1) + MAX(a, b) + mean(a, b) + abs(a - b) + log10(1e3)", 10.5),
        ("'flow #1' +\n µ", 12),
        ("first(gone, a / 0, b, a)", 3),
        (" + ".join(["a"] * 150), 300),
        *((text, np.nan) for text in ("a / 0", "1 / (1 / 0)", "log10(0)", "(-a) ** 0.5", "9 ** 9 ** 9", "gone ** 0")),
        *((f"{name}(a, gone)", np.nan) for name in ("min", "max", "mean")),
    ],
    ids=lambda one: str(one)[:20],
)
def test_arithmetic(formula, expected):
    np.testing.assert_equal(evaluate(formula, {"a": 2.0, "b": 3.0, "flow #1": 5.0, "µ": 7.0, "gone": np.nan}), expected)


@pytest.mark.parametrize(
    ("formula", "complaint"),
    [
        ("", "cannot be read"),
        ("north +", "cannot be read"),
        ("north # the old meter\n + south", "it has a #"),
        ("nroth + 1", "no tag 'nroth'.*north"),
        ("north ^ 2", r"a power is written \*\*"),
        ("north.real", "not allowed"),
        ("open('x')", "not allowed"),
        ("north if south else 0", "not allowed"),
        ("north * 1e999", "not allowed"),
        ("abs(north, south)", "takes one value"),
        ("1 + 2", "names no tag"),
        ("total + 1", "depends on itself"),
        ("double / 2", "depends on itself"),
        ("north + " * 300 + "1", "over 2,000 characters"),
        ("-" * 1500 + "north", "nested too deeply"),
        ("(" * 300 + "north" + ")" * 300, "cannot be read"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(tmp_path, formula, complaint):
    (tmp_path / "site.toml").write_text(
        'name = "w"\nstep = "1h"\n[tags.north]\n[tags.south]\n[tags.double]\nformula = "2 * total"\n'
        f"[tags.total]\nformula = {json.dumps(formula)}"
    )
    with pytest.raises(OutfallError, match=rf"tags\.(total|double)\.formula.*{complaint}"):
        load_site(tmp_path / "site.toml")


def test_a_missing_input_and_a_division_by_zero_give_no_value_and_a_reason():
    scans = scans_of(bench_of("nh4 / flow"), 3, nh4=[np.nan, 6, 8], flow=[1, 0, 2])
    np.testing.assert_equal(scans.values[:, -1], [np.nan, np.nan, 4])
    assert [Fault(one).label for one in scans.faults[:, -1]] == ["missing an input", "undefined", "ok"]


def test_a_limit_that_a_formula_leaves_unchecked_says_so():
    [alert] = bench_of("nh4 / flow").run(4, nh4=[1, 2, 3, 4], flow=0)
    assert (alert.key, "divides by zero" in alert.message, "permit" in alert.message) == ("sensor/made", True, True)


def test_first_goes_on_with_the_second_probe():
    scans = scans_of(bench_of("first(nh4, flow)"), 9, nh4=[1] + [np.nan] * 8, flow=np.arange(9))
    assert (scans.values[[0, -1], -1].tolist(), scans.faults[:, -1].any()) == ([1, 8], False)


@pytest.mark.parametrize("seed", range(3))
def test_a_chain_gives_the_same_values_in_history_and_live(tmp_path, seed):
    formulas = {"share": {"formula": "100 * nh4 / total"}, "total": {"formula": "nh4 + flow"}}
    site, random = make_site("5min", formulas), np.random.default_rng(seed)
    times = 1_767_225_600_000 + np.arange(1, 601) * 20 * SECOND
    series = {name: random.integers(0, 4, len(times)).astype(float) for name in ("nh4", "flow")}
    series["flow"][200:300] = series["nh4"][random.random(len(times)) < 0.3] = np.nan
    plant, live = Plant(site), []
    plant.skip_to(int(times[0]))
    for row, time in enumerate(times.tolist()):
        plant.add([Reading(name, one[row], time) for name, one in series.items() if one[row] == one[row]], time)
        for block in plant.close(time + 10 * SECOND):
            live += [step.signals.values for progress in plant.advance(block) for step in progress.steps]
    history = read_history(site, [write_history(tmp_path / "history.csv", {"time": times} | series)], needs=series)
    expected = check_sensors(site, history, {}).values
    np.testing.assert_allclose(np.concatenate(live), expected)
    assert 0 < np.isnan(expected[:, -2]).sum() < 10


@pytest.mark.parametrize("tag", [{}, {"sensor_range": [0, 11]}], ids=["within", "off its scale"])
def test_late_readings_are_worked_out_under_their_own_times(tag):
    bench = bench_of("nh4 + flow", "1min", tag, max=10)
    bench.run(60, nh4=1, flow=1)
    start = bench.time("2026-03-01T00:10")
    late = [(start + row * MINUTE, name, 6) for row in range(8) for name in ("nh4", "flow")]
    [alert] = bench.run(1, nh4=1, flow=1, late=late)
    assert (alert.key, alert.time[11:15]) == ("limit/permit", "00:1")
    assert alert.evidence["value"] == (11 if tag else 12)


def test_a_backfill_of_one_input_is_not_added_to_the_other_s_present_value():
    bench = bench_of("nh4 + flow", "1min", max=10)
    bench.run(60, nh4=1, flow=6)
    start = bench.time("2026-03-01T00:10")
    assert bench.run(1, nh4=1, flow=6, late=[(start + row * MINUTE, "nh4", 6) for row in range(8)]) == []


def test_results_pair_by_their_sampling_day_and_a_correction_follows():
    bench = bench_of(REMOVAL, min=85)
    unpaired = scans_of(bench, 2, labs=[(0, "2026-02-26T09:00", 40), (1, "2026-02-27T09:00", 500, "raw")])
    assert (made(unpaired), unpaired.faults[-1, -1]) == ([], Fault.NO_INPUT)

    def enter(*result):
        return [alert for alert in bench.run(1, labs=[(0, *result)]) if alert.kind == "limit"]

    [alert] = enter("2026-02-26T15:00", 200, "raw")
    assert (alert.evidence["value"], alert.evidence["sampled"]) == (80, "2026-02-26T09:00:00Z")
    assert enter("2026-02-26T15:00", 200, "raw") == []
    assert story(enter("2026-02-26T15:00", 400, "raw")) == ["ended"]
    assert story(enter("2026-02-26T15:00", 100, "raw") + enter("2026-02-26T15:00", 0, "raw")) == ["alarm", "ended"]


@pytest.mark.parametrize("formula", [REMOVAL, "first(cod, raw)"])
def test_the_order_of_a_day_s_results_changes_nothing(formula):
    results = ("2026-03-01T09:00", 10), ("2026-03-01T15:00", 30), ("2026-03-01T12:00", 200, "raw")
    for order in permutations(results):
        bench = bench_of(formula, max=100, over="month")
        bench.run(30, labs=[(20 + row, *result) for row, result in enumerate(order)])
        assert (bench.running().value, bench.running().samples) == (90 if formula == REMOVAL else 20, 2)


def test_a_lab_formula_is_undefined_from_one_pairing_to_the_next():
    days = (1, "2026-02-26", 0), (3, "2026-02-27", 200)
    labs = [lab for row, day, raw in days for lab in ((row, day, 20), (row, day, raw, "raw"))]
    scans = scans_of(bench_of(REMOVAL), 5, labs=labs)
    assert (scans.faults[:, -1] == Fault.UNDEFINED).tolist() == [False, True, True, False, False]
    assert made(scans) == [(90, 0)]


@pytest.mark.parametrize(
    ("formula", "cod", "expected"),
    [
        ("cod + raw", ">10", (14, 1)),
        ("raw - cod", ">10", (-6, 0)),
        ("10 * cod * raw", "<10", (200, -1)),
        ("cod + raw", "<10", (9, 0)),
    ],
)
def test_a_bound_stays_one_where_it_can(formula, cod, expected):
    assert made(scans_of(bench_of(formula), 1, labs=[(0, "2026-02-26", cod), (0, "2026-02-26", 4, "raw")])) == [
        expected
    ]


def test_formulas_are_inputs_targets_and_limits(tmp_path):
    (tmp_path / "site.toml").write_text(
        """
        name = "w"
        step = "1h"
        limits.nitrogen = { of = "tn_now", max = 20 }
        limits.flow = { of = "total", max = 100, over = "week" }
        predictions.tn_now = { target = "tn", inputs = ["total"] }
        predictions.total_now = { target = "total", inputs = ["level"], method = "classic" }
        [tags]
        north = {}
        south = {}
        level = {}
        total = { formula = "north + south" }
        tkn = { lab_delay = "1d" }
        nox = { lab_delay = "2d" }
        tn = { formula = "tkn + nox" }
        """
    )
    random, hours = np.random.default_rng(0), np.arange(1, 1201)
    north, south = (50 + 20 * np.sin(hours / period) + random.normal(0, 1, len(hours)) for period in (17, 7))
    total = north + south
    results = np.where(hours % 6 == 3, total / 10, np.nan)
    columns = {"north": north, "south": south, "level": total / 50, "tkn": results, "nox": results}
    write_history(tmp_path / "history.csv", {"time": 1_767_571_200_000 + hours * 3_600_000} | columns)  # a Monday
    outfall("train", "site.toml", "history.csv", "-o", "model", cwd=tmp_path)
    outfall("backtest", "site.toml", "model", "history.csv", "-o", "out", cwd=tmp_path)
    predictions = pl.read_csv(tmp_path / "out/predictions.csv")
    for name, truth in ("tn_now", total / 5), ("total_now", total):
        error = predictions.filter(name=name)["value"].to_numpy() - truth
        assert np.sqrt(np.mean(error[200:] ** 2)) < truth.std() / 4
    weeks = pl.read_csv(tmp_path / "out/permits.csv")["value"]
    np.testing.assert_allclose(weeks, total[: 7 * 168].reshape(7, -1).mean(axis=1), rtol=1e-5)
    alerts = [json.loads(line) for line in (tmp_path / "out/alerts.jsonl").read_text().splitlines()]
    assert {one["evidence"]["source"] for one in alerts if one["name"] == "nitrogen"} == {"lab", "prediction"}
