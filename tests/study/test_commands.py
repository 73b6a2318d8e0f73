"""A mixture whose best settings are known: three parts add up to 100, and an aid is dosed, or not."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from outfall.errors import OutfallError
from outfall_training.tables import write_csv

ROOT = Path(__file__).parents[2]
MARKUP = "=<b>floc</b>"


def removal(a, dose):
    return 90 - 0.05 * (a - 40) ** 2 + 2 * dose


@pytest.fixture(scope="module")
def study(tmp_path_factory, command):
    folder, random = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    a, b, aid = random.integers(10, 61, 70), random.uniform(5, 35, 70).round(1), random.choice(["none", MARKUP], 70)
    dose = random.uniform(1, 4, 70).round(1) * (aid != "none")
    cost = np.where(np.arange(70) < 5, np.nan, a + 0.5 * b + 5 * dose)
    columns = {"a": a, "part b": b, "c": (100 - a - b).round(1), "aid": aid.tolist(), "dose (mg/L)": dose}
    write_csv(folder / "mix.csv", columns | {"removal": removal(a, dose), "cost": cost})
    targets = "--target", "removal", "--target", "cost", "--ceiling", "removal=100"
    command("study", folder / "mix.csv", *targets, "--folds", 3, "--repeats", 1, "-o", folder)
    return folder


@pytest.fixture
def optimize(study, command, tmp_path):
    def optimize(*words):
        command("optimize", study, *words, "-o", tmp_path)
        return pl.read_csv(tmp_path / "proposals.csv")

    return optimize


def test_the_leaderboard_and_report(study):
    board = pl.read_csv(study / "leaderboard.csv")
    assert board.columns == ["target", "learner", "r2", "rmse", "mape"]
    for _, rows in board.group_by("target"):
        assert {"linear", "boosted_trees", "network", "svm", "stack"} <= set(rows["learner"])
        assert rows["r2"].is_sorted(descending=True) and rows["r2"][0] > 0.95
    report = (study / "report.html").read_text()
    assert "Effect of part b" in report and "a + part b + c = 100" in report
    assert "&lt;b&gt;floc" in report and "<b>floc" not in report


def test_new_rows_are_predicted_in_any_order_of_columns(study, command, tmp_path):
    rows = tmp_path / "new.csv"
    rows.write_text(f"Jar;AID;Dose;c;Part B;a\nx1;None;0;40;20;40\nx2;{MARKUP};2,5;50;25;25\nx3;none;0;-120;20;200\n")
    command("predict", study, rows, "-o", tmp_path / "out.csv")
    found = pl.read_csv(tmp_path / "out.csv")
    assert found["Jar"].to_list() == ["x1", "x2", "x3"] and found["AID"][1].startswith("'=")
    assert found["removal_predicted"][:2].to_list() == pytest.approx([removal(40, 0), removal(25, 2.5)], abs=1.5)
    assert (found["removal_low"] <= found["removal_predicted"]).all() and (found["removal_high"] <= 100).all()
    assert (found["nearest_distance"] > 1).to_list() == [False, False, True]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,part b,c,aid,dose\n40,20,40,nome,0\n", "row 2: no trial had aid 'nome'; did you mean 'none'"),
        ("a,part b,c,aid\n40,20,40,none\n", "no column 'dose'"),
        ("a,part b,c,aid,dose (g/L)\n40,20,40,none,0\n", "in g/L, but the study has it in mg/L"),
    ],
)
def test_new_rows_that_do_not_fit_are_refused(study, command, tmp_path, content, message):
    (rows := tmp_path / "new.csv").write_text(content)
    with pytest.raises(OutfallError, match=message):
        command("predict", study, rows, "-o", tmp_path / "out.csv")


def test_the_front_trades_one_target_for_the_other_and_stays_real(optimize):
    front = optimize("--maximize", "removal", "--minimize", "cost", "--where", "10 <= part b <= 30")
    assert len(front) == 12 and front["a"][0] == pytest.approx(40, abs=3)
    assert front["removal_predicted"].is_sorted(descending=True) and front["cost_predicted"].is_sorted(descending=True)
    np.testing.assert_allclose(front["a"] + front["part b"] + front["c"], 100)
    assert (front["a"] % 1 == 0).all() and front["part b"].is_between(10, 30).all()
    assert ((front["aid"] == "none") == (front["dose (mg/L)"] == 0)).all()
    assert (front["nearest_distance"] <= 1).all()


def test_fixed_inputs_levels_sums_and_a_bound_on_a_target(optimize):
    conditions = "aid = none", "c = 2 * part b", "removal >= 85"
    (best,) = optimize("--minimize", "cost", *(f"--where={one}" for one in conditions)).to_dicts()
    assert best["aid"] == "none" and best["c"] == pytest.approx(2 * best["part b"])
    assert best["removal_predicted"] >= 85 and best["a"] == pytest.approx(30, abs=2)


def test_with_no_goal_it_shows_the_extremes_and_what_to_add(optimize, capsys):
    ends = optimize()
    assert ends["a"].to_list() == pytest.approx([40, 10, 60, 10], abs=2)
    assert "add --maximize TARGET" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("a = 80", "a from 10 to 60, as in the trials"),
        ("a + part b + c = 90", "at odds"),
        ("dos <= 3", "did you mean 'dose'"),
        ("a <= 2,5", "expected"),
        ("a", "expected"),
        ("1 < 2", "must name a column"),
        ("a < 1e999", "finite"),
        ("aid > 1", "has levels"),
        ("aid = lime", "no trial had aid 'lime'"),
        ("removal = 90", "give a range"),
    ],
)
def test_a_condition_that_cannot_be_met_says_why(optimize, condition, message):
    with pytest.raises(OutfallError, match=message):
        optimize("--maximize", "removal", "--where", condition)


@pytest.mark.parametrize("name", ["model.onnx", "study.msgpack"])
def test_a_damaged_study_is_refused(study, command, tmp_path, name):
    folder = shutil.copytree(study, tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes()[:-20])
    with pytest.raises(OutfallError, match="run `outfall study` again"):
        command("optimize", folder)


def test_the_manual_s_commands_run(command, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "models/membranes", tmp_path / "models/membranes")
    monkeypatch.chdir(tmp_path)
    lines = (ROOT / "docs/study.md").read_text().replace("\\\n", "").splitlines()
    for _, name, *words in (shlex.split(line) for line in lines if line.startswith("outfall ")):
        command(name, *words, *["--folds=3", "--repeats=1"] * (name == "study"))
    for _, board in pl.read_csv("membranes/leaderboard.csv").group_by("target"):
        assert board["r2"][0] > board.filter(learner="linear")["r2"][0] > 0
    assert len(pl.read_csv("predicted.csv")) == 3
    assert (pl.read_csv("membranes/proposals.csv")["bsa_rejection_predicted"] >= 80).all()
