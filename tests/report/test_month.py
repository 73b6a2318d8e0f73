"""The month's report, from a rehearsal of a simulated plant whose record has a gap."""

import csv
import json

import numpy as np
import pytest

from outfall.cli import dispatch
from outfall.errors import OutfallError
from outfall.times import DAY, HOUR, MINUTE, parse_time
from outfall_training.embedded import free_port
from tests.rig import Device, Listener, troubled_plant, wait_until, write_history, write_site
from tests.service.works import Works


def command(*words):
    return dispatch(list(map(str, words)))


def test_a_month_without_a_model(tmp_path, mosquitto, cleanup, capsys):
    works = Works(tmp_path, mosquitto.port, cleanup, capsys)
    works.read(*[7, 7.1], *np.linspace(10, 11, 10))
    raised = parse_time(works.alarm("limit/ph").raised)
    works.command("ack", "limit/ph")
    waited = works.clock.now() - raised
    works.read(*np.linspace(7, 8, 48))
    works.command("lab", "cod", 90, "--sampled", "2027-01-15T08:30")
    works.command("lab", "cod", 900, "--sampled", "2027-01-15T08:40")
    works.command("lab", "cod", "--withdraw", "--sampled", "2027-01-15T08:40")
    works.cut_power(lasting=15 * HOUR)
    works.read(*np.linspace(7, 8, 20))

    def report():
        said = works.command("report", "--month", "2027-01", "-o", tmp_path / "out")
        rows = csv.DictReader((tmp_path / "out/permits.csv").read_text().splitlines())
        return said, json.loads((tmp_path / "out/summary.json").read_text())["sites"]["works"], list(rows)

    said, _, rows = report()  # the day is over, but the lab has an hour
    assert "1 limit breached: ph. 1 limit past the limit so far: cod_day. 2 limits kept so far." in said and not rows
    works.read(*np.linspace(7, 8, 60))
    said, summary, rows = report()
    assert [list(row.values()) for row in rows] == [
        ["cod_day", "2027-01-15T00:00:00Z", "2027-01-16T00:00:00Z", "90.0", "1", "1"]
    ]
    assert summary["alarms"]["worst"]["limit/ph"]["median_to_acknowledge_s"] == waited / 1000
    assert summary["availability"]["lab_results"] == {"cod": 1}
    assert summary["availability"]["sensors"] == {
        "pump": 0,
        "ph": pytest.approx(140 / ((15 * DAY + 80 * MINUTE) / MINUTE), 0.02),
    }
    assert [gap[0][:13] for gap in summary["record"]["gaps"]] == ["2027-01-01T00", "2027-01-15T09"]
    assert "The month is not over" in said and "The record lacks 15 d" in (tmp_path / "out/report.html").read_text(
        "utf-8"
    )
    with pytest.raises(OutfallError, match="2027-02 has not begun at works"):
        works.command("report", "--month", "2027-02", "-o", tmp_path / "out")


def test_a_fleet_with_a_model_and_a_site_that_is_away(tmp_path, mosquitto, trained, cleanup, capsys):
    (tmp_path / "fleet").mkdir()
    site, columns = write_site(tmp_path / "fleet/works.toml", mosquitto.port), troubled_plant()
    unreachable = site.read_text().replace('"works"', '"<b>away"').replace(str(mosquitto.port), str(free_port()))
    site.with_name("away.toml").write_text(unreachable)
    hear = Listener(mosquitto.port, "outfall-replay/#")
    cleanup.callback(hear.close)
    cleanup.callback(Device(site, tmp_path / "state", trained.model, "--replay").start().kill)
    hear.expect("status", state="online")
    command("replay", site, write_history(tmp_path / "history.csv", columns))
    wait_until(lambda: len(hear.bodies("predictions/cod_now")) == 1000)

    with pytest.raises(OutfallError, match="the report lacks <b>away"):
        command("report", tmp_path / "fleet", "--month", "2026-01", "-o", tmp_path / "out", "--replay")
    said = {parse_time(one["time"]): one["value"] for one in hear.bodies("predictions/cod_now")}
    results = [(time, cod) for time, cod in zip(columns["time"], columns["cod"], strict=True) if cod == cod]
    misses = [abs(said[time] - cod) for time, cod in results if said[time] is not None]
    summary = json.loads((tmp_path / "out/summary.json").read_text())["sites"]["works"]
    assert summary["predictions"]["cod_now"]["mae"] == pytest.approx(np.mean(misses), 0.05)
    assert summary["alarms"]["raised"] == len({body["id"] for topic, body in hear.heard if "/alerts/" in topic})
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "&lt;b&gt;away" in page.partition("<section")[0] and "<b>" not in page

    capsys.readouterr()
    command("watch", tmp_path / "fleet", "--replay", "--for", "1s")
    watched = capsys.readouterr().out
    assert "<b>away: UNKNOWN; no link" in watched and "works: works is online" in watched
