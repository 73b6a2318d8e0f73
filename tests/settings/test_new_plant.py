"""From a broker and no export to a first model, and on through changes of settings."""

import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

import polars as pl
import pytest

from outfall.errors import OutfallError
from outfall.payloads.discovery import Field
from outfall.site import load_site
from outfall.site.settings import settings_id
from outfall.times import parse_time
from outfall_training.drafting.listening import name_tags
from tests.settings.works import STEP
from tests.updates.workshop import command

DECLARED = """
[tags.cod]
lab_delay = "10s"
lab_every = "1d"
[predictions.cod_now]
target = "cod"
inputs = ["ph", "nh4"]
[limits.ph_permit]
of = "ph"
max = 9
[limits.nh4_permit]
of = "nh4"
max = 1
[limits.nh4_mean]
of = "nh4"
max = 5
rolling = "1d"
"""


def draft_from_the_broker(works, port):
    words = "--listen", f"mqtt://127.0.0.1:{port}", "--for", "300ms", "--step", "10s", "--name", "works", "--force"
    with ThreadPoolExecutor(1) as pool:
        drafting = pool.submit(command, "init", "-o", works.file, *words)
        while wait([drafting], 0.05).not_done:
            works.hear.publish("plant/frame", works.values)
    assert drafting.result() == 0


def sample(works, times):
    for _ in range(times):
        works.live(5)
        works.enter("cod", 20 * works.values["nh4"])


def test_a_plant_goes_from_nothing_to_a_model_and_through_new_settings_with_no_step_unwatched(
    unstarted, mosquitto, capsys
):
    works = unstarted
    draft_from_the_broker(works, mosquitto.port)
    assert list(load_site(works.file).tags) == ["nh4", "ph"]
    works.start()

    works.status()
    watched_from = len(works.hear.heard)
    works.edit(add=DECLARED)
    assert works.run("flash", "--with-site") == 0
    sample(works, 3)
    status = works.status()
    assert (status["health"], status["model"]) == ("ok", None)
    assert status["learning"]["predictions.cod_now"] == {"has": 3, "needs": 15, "of": "results of cod"}
    assert works.run("retrain") == 3
    assert "too soon" in capsys.readouterr().err

    sample(works, 22)
    assert works.run("retrain") == 0
    assert works.run("flash", works.folder / "challengers/site.outfall") == 0
    first = works.status()
    assert (first["learning"], first["problems"]) == ({}, [])
    breach = works.alarm("limit/nh4_permit")
    assert breach.active

    works.edit(
        ("[tags.nh4]", '[tags.ammonia]\nwas = ["nh4"]'),
        ('"nh4", "ph"', '"ammonia", "ph"'),
        ('"ph", "nh4"', '"ph", "ammonia"'),
        ('of = "nh4"', 'of = "ammonia"'),
        ("max = 9", "max = 6"),
        add='[tags.flow]\ntopic = "plant/flow"\n',
    )
    capsys.readouterr()
    assert works.run("flash", "--with-site") == 0
    said = capsys.readouterr().out
    assert all(line in said for line in ("tags.nh4: renamed to ammonia", "tags.flow: added", "max: 9 -> 6"))
    works.live(5)
    second = works.status()
    assert (second["model"], second["settings"]) == (first["model"], settings_id(load_site(works.file)))
    assert {name: tag["state"] for name, tag in second["tags"].items()} == dict.fromkeys(
        ["ammonia", "ph", "cod", "flow"], "ok"
    )
    assert works.alarm("limit/ph_permit").active

    assert works.run("rollback") == 0
    works.until(lambda: not works.alarm("limit/ph_permit").active)
    last = works.status()
    assert (last["model"], last["settings"], list(last["tags"])) == (
        first["model"],
        first["settings"],
        ["nh4", "ph", "cod"],
    )
    assert (works.alarm("limit/nh4_permit").id, works.alarm("limit/nh4_permit").active) == (breach.id, True)

    estimates = works.hear.bodies("predictions/cod_now")
    assert {parse_time(b["time"]) - parse_time(a["time"]) for a, b in pairwise(estimates)} == {STEP}
    assert "learning" in estimates[0]["reason"]
    assert all(one["value"] is not None for one in estimates if one["time"] >= first["last_step"])
    assert {status["health"] for status in works.hear.bodies("status", watched_from)} <= {"ok", "degraded"}
    assert not [topic for topic, _ in works.hear.heard if "/alerts/system/" in topic or "/alerts/sensor/" in topic]

    shutil.copy(works.device_file, works.file)  # it has never heard of ammonia
    assert works.run("pull", "-o", works.folder / "record.csv") == 0
    record = pl.read_csv(works.folder / "record.csv")
    assert record["nh4"].null_count() == 0
    assert len(record) >= len(estimates)
    figure = works.service.plant.permits(works.bench.clock.now())[0]
    assert figure.value == pytest.approx(record["nh4"].mean(), rel=0.01)

    shutil.rmtree(works.bench.state / "models")
    works.edit(add=DECLARED, file=works.device_file)
    works.restart()
    assert works.alarm("system/model").active
    assert (works.status()["health"], works.status()["learning"]) == ("blind", {})


def test_tags_are_named_by_the_shortest_ending_that_tells_them_apart():
    sources = [
        ("plant/in/ph", None),
        ("plant/out/ph", "value"),
        ("plant/out", "analyser.nh4"),
        ("spBv1.0/g/DDATA/node/plc", "Tank 1/Level"),
        ("plant/pump/1", None),
        ("Plant/Pump/1", None),
    ]
    names = list(name_tags([Field(topic, field, "json", 1, 1) for topic, field in sources]))
    assert names == ["in_ph", "out_ph", "nh4", "level", "plant_pump_1", "plant_pump_1_6"]
    with pytest.raises(OutfallError, match="no value came"):
        name_tags([])
