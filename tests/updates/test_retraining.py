"""The loop: the record comes back, and a better model goes out."""

import shutil

import numpy as np
import polars as pl
import pytest

from outfall.errors import OutfallError
from outfall.models.bundle import Bundle
from outfall.readings import LabResult
from outfall.times import format_time, parse_time
from outfall_training.fleet.comparing import judge_alarms, judge_errors
from outfall_training.history import read_history
from tests.rig import simulate
from tests.updates.workshop import EVENT, command

NEXT_DAY = 1_767_312_000_000


def drifted(steps):
    """The plant has moved to a higher load, where COD depends on other things."""
    columns = simulate(steps, seed=3, start_ms=NEXT_DAY)
    columns["cod"] = np.where(np.isnan(columns["cod"]), np.nan, 80 + 6 * (columns["ph"] - 100) + columns["cod"] / 10)
    columns["ph"] = columns["ph"] + 20
    return columns


def rows(columns, start, stop):
    return {name: column[start:stop] for name, column in columns.items()}


def error_of(works, model, columns):
    truths = {format_time(int(time)): cod for time, cod in zip(columns["time"], columns["cod"], strict=True)}
    estimates = (e for e in works.hear.bodies("predictions/cod_now") if e["model"] == model and e["time"] in truths)
    return np.sqrt(np.nanmean([(e["value"] - truths[e["time"]]) ** 2 for e in estimates]))


def test_retraining_too_soon_says_how_little_there_is(rehearsal):
    rehearsal.start()
    rehearsal.replay(rows(drifted(50), 0, 1))
    with pytest.raises(OutfallError, match="has 1 newer step to compare on"):
        command("retrain", rehearsal.file, "--replay")


def test_a_drifted_plant_goes_through_alert_retrain_shadow_and_promotion(rehearsal, capsys):
    works, plant = rehearsal, drifted(3400)
    works.start()
    works.replay(rows(plant, 0, 2400))
    drift = works.hear.expect("alerts/model/cod_now.range", active=True)
    assert "retrain" in drift["message"]

    assert command("retrain", works.file, "--replay") == 0
    path = works.folder / "challengers/works.outfall"
    assert f"The challenger is better. Wrote it to {path}" in capsys.readouterr().out
    challenger = Bundle.load(path)
    assert challenger.manifest.trained_until < plant["time"][1700]

    works.order("flash", path, "--shadow")
    works.replay(shadowed := rows(plant, 2400, 2900))
    scores = works.start()["models"]["rmse"]["cod_now"]
    assert scores["shadow"] < scores["active"] / 2
    assert scores["active"] == pytest.approx(error_of(works, works.first, shadowed))
    assert {estimate["model"] for estimate in works.hear.bodies("predictions/cod_now")} == {works.first}

    works.order("promote")
    assert works.models() == (challenger.id, works.first, None)
    works.replay(afterwards := rows(plant, 2900, 3400))
    works.hear.expect("predictions/cod_now", time=format_time(int(plant["time"][-1])))
    assert error_of(works, challenger.id, afterwards) < scores["active"] / 2
    assert works.hear.expect("alerts/model/cod_now.range", active=False)["id"] == drift["id"]


def test_the_record_holds_own_values_corrected_results_and_verdicts(rehearsal):
    works, record = rehearsal, rehearsal.folder / "record.csv"
    works.start()
    start = works.rehearse(400)
    works.rehearse(10, [LabResult("cod", start + 50, 51, start), LabResult("cod", start + 50, 52, start)], **EVENT)
    raised = parse_time(works.hear.expect("alerts/event/outlet", active=True)["raised"])
    command("ack", works.file, "event/outlet", "--real", "--note", "=brine, again", "--replay")
    command("maintain", works.file, "ph", "--for", "1s", "--replay")
    paused = works.rehearse(2000, ph=4)
    command("pull", works.file, "-o", record, "--replay")

    history = read_history(works.site, [record])
    cod, ph, flow = (history.readings[tag] for tag in ("cod", "ph", "flow"))
    assert (cod.times.tolist(), cod.values.tolist()) == ([start + 50], [52])
    assert flow.times.tolist() == list(range(start, start + 241_000, 100))
    assert flow.values.tolist() == [100 + time // 100 % 3 / 10 for time in flow.times.tolist()]
    assert sorted(set(flow.times) - set(ph.times)) == list(range(paused, paused + 1000 + 500, 100))
    (episode,) = history.labels["outlet"]
    assert (episode.start, episode.real, episode.name) == (raised, True, "=brine, again")

    works.stop()
    copy = shutil.copytree(works.state, works.folder / "copy")
    command("pull", works.file, "-o", works.folder / "copied.csv", "--state", copy)
    assert (works.folder / "copied.csv").read_bytes() == record.read_bytes()


def test_a_late_reading_is_pulled_under_its_own_time(live):
    live.start()
    live.gateway.paused = True
    time = parse_time(live.hear.next("predictions/cod_now")["time"]) - 60_025
    live.hear.publish("plant/frame", {"ph": 77, "time": format_time(time)}).wait_for_publish()
    for _ in range(3):
        live.hear.next("predictions/cod_now")
    command("pull", live.file, "-o", record := live.folder / "record.csv")
    assert pl.read_csv(record).filter(ph=77)["time"].to_list() == [format_time(time)]


@pytest.mark.parametrize(
    ("results", "ratio", "judgement"),
    [(7, 0.1, "too few results to tell"), (40, 0.5, "better"), (40, 0.97, "no clear difference"), (40, 1.2, "worse")],
)
def test_errors_must_be_clearly_lower_on_enough_results(results, ratio, judgement):
    errors = np.random.default_rng(0).normal(size=(results, 1))
    assert judge_errors(errors * [1, ratio]) == judgement


def test_an_equal_challenger_seldom_wins_by_luck():
    random = np.random.default_rng(0)
    assert np.mean([judge_errors(random.normal(size=(30, 2))) == "better" for _ in range(300)]) < 0.15


@pytest.mark.parametrize(
    ("caught", "others", "judgement"),
    [
        ((2, 1), (9, 0), "worse"),
        ((2, 2), (9, 2), "better"),
        ((0, 0), (2, 0), "no clear difference"),
        ((1, 2), (1, 2), "better"),
        ((1, 2), (1, 3), "worse"),
    ],
)
def test_a_detector_must_miss_no_more_and_keep_its_budget(caught, others, judgement):
    assert judge_alarms(caught, others, allowed=2) == judgement
