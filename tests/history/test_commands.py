import re
from datetime import date, timedelta

import numpy as np
import pytest
from paho.mqtt.publish import multiple

from outfall.cli import dispatch
from outfall.errors import OutfallError
from outfall.site import load_site
from outfall.times import DAY, HOUR, format_time, parse_time
from outfall_training.terminal import load_history

SITE = """
name = "works"
timezone = "Europe/Berlin"
step = "1h"
[tags."=ph"]
column = "pH"
sensor_range = [0, 14]
on_change = true
[tags.cod]
lab_delay = "5d"
composite = { ends = "23:30" }
"""


def outfall(*words):
    return dispatch([str(word) for word in words])


def test_tidy_writes_a_row_a_step_and_reads_its_own_output(save, tmp_path, capsys):
    site, tidy, again = save(SITE, "site.toml"), tmp_path / "tidy.csv", tmp_path / "again.csv"
    scada = save("Time,pH\n2025-01-21 20:10:00.001,7\n2025-01-21 20:35:00.001,8\n2025-01-21 22:30,99\n", "scada.csv")
    lab = save("Date;COD\n21.01.2025;<25\n", "lab.csv")
    outfall("tidy", site, scada, lab, "-o", tidy)
    assert tidy.read_text().splitlines() == [
        "time,'=ph,cod",
        "2025-01-21T20:00:00Z,7.5,",
        "2025-01-21T21:00:00Z,,",
        "2025-01-21T22:00:00Z,,",
        "2025-01-21T23:00:00Z,,12.5",
    ]
    assert "cod: used 1 reading, 100% under the detection limit" in capsys.readouterr().err
    for files in [tidy], [tidy, scada, lab]:
        outfall("tidy", site, *files, "-o", again)
        assert again.read_text() == tidy.read_text()
    with pytest.raises(OutfallError, match="one of the files to read"):
        outfall("tidy", site, scada, lab, "-o", scada)


@pytest.fixture
def exports(save):
    """Four months of hourly readings in two files, and a lab's workbook."""
    chance, start = np.random.default_rng(0), parse_time("2025-01-01")
    rows = [
        f"{n},{format_time(start + n * HOUR)},{7 + chance.normal() / 9:.2f},{2 + chance.random():.2f},"
        f"{-999 if n == 9 else round(chance.random(), 2)},Bad,0,{int(700 < n < 705)}\n"
        for n in range(2900)
    ]
    header = 'Row,Time,pH,NH4,"Trübung ""1"" (NTU)",Dead,Spare,Event\n'
    scada = [save(header + "".join(part), f"scada-{n}.csv") for n, part in enumerate([rows[:1500], rows[1400:]])]
    days = [date(2025, 1, 2) + timedelta(2 * n) for n in range(58)]
    sheets = {
        "Inlet": [["Date", "COD"], ["", "mg/l"], *([day, 500 + 50 * chance.random()] for day in days)],
        "Outlet": [["Date", "COD", "NH4"], *([day, 40 + 9 * chance.random(), 1 + chance.random()] for day in days)],
    }
    return [*scada, save(sheets, "lab.xlsx")]


def test_init_drafts_a_site_that_trains_as_it_is(exports, tmp_path):
    path = tmp_path / "North Works.toml"
    outfall("init", *exports, "-o", path, "--timezone", "Europe/Berlin")
    site = load_site(path)
    assert (site.name, site.timezone, site.step) == ("north-works", "Europe/Berlin", HOUR)
    assert {name: (tag.column, tag.sheet, tag.unit, tag.lab_delay) for name, tag in site.tags.items()} == {
        "ph": ("pH", None, "", None),
        "scada_nh4": ("NH4", None, "", None),
        "outlet_nh4": ("NH4", "Outlet", "", DAY),
        "trubung_1": ('Trübung "1" (NTU)', None, "NTU", None),
        "inlet_cod": ("COD", "Inlet", "mg/l", DAY),
        "outlet_cod": ("COD", "Outlet", "", DAY),
    }
    assert site.tags["scada_nh4"].beside == "Row"
    assert -999 in site.tags["trubung_1"].missing
    assert (
        site.predictions["outlet_cod_now"].inputs == site.detectors["water"].inputs == ("ph", "scada_nh4", "trubung_1")
    )
    assert site.detectors["water"].labels == "Event"
    assert '"Dead": no numbers\n#   "Spare": always 0' in path.read_text()
    assert outfall("train", path, *exports, "-o", tmp_path / "model.outfall") == 0


def test_init_sums_up_what_it_left_out_and_suggests_where_to_split(save, tmp_path, capsys):
    rows = "".join(f"2025-01-{day} 12:00,{day % 3},Bad,Bad\n" for day in range(10, 20))
    outfall("init", save("Time,NH4,Dead,Gone\n" + rows), "-o", tmp_path / "site.toml")
    said = capsys.readouterr().err
    assert "Left out (no numbers): Dead, Gone\n" in said
    assert "from 2025-01-10 to 2025-01-19" in said and "--until 2025-01-16" in said


def test_of_many_tags_only_tidy_lists_every_one(save, tmp_path, capsys):
    names = [f"t{n}" for n in range(30)]
    site = save('name = "works"\nstep = "1d"\n' + "".join(f"[tags.{name}]\n" for name in names), "site.toml")
    rows = "".join(f"2025-01-{day}{',1' * 29},{'Bad' if day % 2 else 1}\n" for day in range(10, 20))
    export = save(f"Time,{','.join(names)}\n{rows}")
    load_history(load_site(site), [export])
    assert capsys.readouterr().err.splitlines()[1:] == [
        "  t29: used 5 readings; dropped 5 with no number ('Bad')",
        "  29 other tags: used 290 readings",
    ]
    outfall("tidy", site, export, "-o", tmp_path / "tidy.csv")
    assert capsys.readouterr().err.count(": used ") == 30


def test_what_init_leaves_commented_loads_once_it_is_uncommented(exports, tmp_path):
    path = tmp_path / "site.toml"
    outfall("init", exports[0], "-o", path)
    path.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", path.read_text()))
    site = load_site(path)
    assert site.predictions and site.limits and site.tags["ph"].topic == "plant/ph"


def test_init_keeps_an_existing_file_unless_forced(save):
    export, path = save("Time,NH4\n03/04/2025,1\n04/04/2025,2\n"), save("mine", "site.toml")
    with pytest.raises(OutfallError, match="--force"):
        outfall("init", export, "-o", path)
    with pytest.raises(OutfallError, match="--date-order"):
        outfall("init", export, "-o", path, "--force")
    with pytest.raises(OutfallError, match="did you mean 'Europe/Berlin'"):
        outfall("init", export, "-o", path, "--force", "--timezone", "Europe/Berln")
    assert path.read_text() == "mine"
    outfall("init", export, "-o", path, "--force", "--date-order", "dmy")
    assert load_site(path).date_order == "dmy"


def test_init_proposes_the_topics_that_it_hears(save, tmp_path, mosquitto):
    messages = {"plant/eff/ph": "7.1", "plant/analyser": '{"NH4": 1.5, "reagent": 80}'}
    multiple([(topic, payload, 1, True) for topic, payload in messages.items()], "127.0.0.1", mosquitto.port)
    export, path = save("Time,EFF_PH,NH4,Flow\n2025-01-01,7,1,50\n2025-01-02,8,2,60\n"), tmp_path / "site.toml"
    outfall("init", export, "-o", path, "--listen", f"mqtt://127.0.0.1:{mosquitto.port}", "--for", "2s")
    site = load_site(path)
    assert [(tag.topic, tag.field) for tag in site.tags.values()] == [
        ("plant/eff/ph", None),
        ("plant/analyser", "NH4"),
        (None, None),
    ]
    assert site.broker.address[1] == mosquitto.port
    assert '#   topic = "plant/analyser", field = "reagent"' in path.read_text()


@pytest.mark.parametrize(
    "text",
    [
        "Date,Co,CO,X,X,time,温度,a\\b\n2025-01-01,1,2,3,4,5,6,7\n2025-01-02,2,3,4,5,6,7,8\n",
        "Date,Site,Test,Result,Unit\n2025-01-01,In,COD,500,mg/l\n2025-01-01,Out,COD,<25,mg/l\n2025-01-02,In,COD,1,ug/l\n",
        "Date,Inlet,,Outlet,\n,COD,TSS,COD,TSS\n2025-01-01,500,200,40,4\n",
    ],
    ids=["odd names", "sample points", "groups"],
)
def test_a_draft_reads_the_export_that_it_came_from(save, tmp_path, text):
    export, path, tidy = save(text), tmp_path / "site.toml", tmp_path / "tidy.csv"
    outfall("init", export, "-o", path)
    outfall("tidy", path, export, "-o", tidy)
    assert all(tidy.read_text().splitlines()[1].split(",")) and len(load_site(path).tags) >= 2
