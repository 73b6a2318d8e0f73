"""What a release stored must open whole in every later one. Add an archive for each release, and never change one.

Each holds a site file, and the state folder of a service that was stopped with an acknowledged alarm and a lab result.
"""

import csv
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from outfall.client import past
from outfall.client.session import Session
from outfall.site import load_site
from outfall.times import parse_time
from tests.rig import Device, outfall


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("*.zip")), ids=lambda archive: archive.stem)
def test_a_released_device_goes_on_where_it_stopped(plant, tmp_path, cleanup, archive):
    folder = tmp_path / "released"
    shutil.unpack_archive(archive, folder)
    site, before = folder / "site.toml", json.loads((folder / "expected.json").read_text())
    site.write_text(re.sub(r"127.0.0.1:\d+", f"127.0.0.1:{plant.broker.port}", site.read_text()))
    outfall("pull", site, "--state", folder / "state", "-o", tmp_path / "record.csv")
    assert (tmp_path / "record.csv").read_text() == (folder / "record.csv").read_text()

    plant.gateway.overrides["flow"] = 200
    cleanup.callback(Device(site, folder / "state").start().kill)
    assert plant.hear.expect("alerts/limit/flow_permit") == before["alert"]
    assert (
        plant.hear.expect("predictions/cod_now", lambda estimate: estimate["value"] is not None)["model"]
        == before["model"]
    )
    changes = map(json.loads, outfall("alerts", site, "--json").stdout.splitlines())
    assert before["alert"] in changes
    status = json.loads(outfall("status", site, "--json", ok=None).stdout)
    assert status["site"] == "works" and before["alert"]["id"] in [alarm["id"] for alarm in status["alarms"]]
    with Session(load_site(site)) as session:
        for tag in "ph", "cod":
            rows = [row for row in csv.DictReader((folder / "record.csv").read_text().splitlines()) if row[tag]]
            span = parse_time(rows[0]["time"]) - 1, parse_time(rows[-1]["time"])
            [trend] = past.trends(session, [f"tags/{tag}"], *span).values()
            assert list(filter(None, trend.values)) == pytest.approx([float(row[tag]) for row in rows])
    assert not list(folder.rglob("*.damaged-*"))


def test_an_event_of_which_only_the_verdict_was_kept_is_listed_as_one_that_happened(plant, tmp_path, cleanup):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.zip"), tmp_path / "released")
    with closing(sqlite3.connect(tmp_path / "released/state/alerts.db")) as database, database:
        database.execute("INSERT INTO verdicts VALUES ('old-1', 'outlet', 1767225600000, 1767226200000, 0, 'bubbles')")
    cleanup.callback(Device(plant.site, tmp_path / "released/state").start().kill)
    plant.hear.expect("status", state="online")
    listed = outfall("alerts", plant.site, "--from", "2026-01-01", "--until", "2026-01-02").stdout
    assert "event/outlet (lasted 10 min)  id old-1" in listed
    assert "judged it a false alarm: bubbles" in listed
