import shutil
from threading import Thread

import pytest
from distributed import LocalCluster

from outfall.errors import OutfallError
from outfall.models.bundle import Bundle, bundle_id
from outfall.site import load_site
from outfall_training.cli.retrain import NOT_BETTER
from outfall_training.fleet.signing import write_key
from tests.rig import simulate, write_history
from tests.updates.workshop import FATAL_ROWS, Works, booby_trapped, command, rebuilt

NAMES = "east", "north", "west"
DETECTOR_ONLY = """
name = "{name}"
step = "100ms"
tags = {{ ph = {{}}, cond = {{}} }}
detectors.outlet.inputs = ["ph", "cond"]
"""


def test_flashing_goes_to_the_canary_first_and_stops_at_a_failure(tmp_path, mosquitto, trained, cleanup, capsys):
    write_key(key := tmp_path / "key")
    fleet = [Works(tmp_path, mosquitto.port, trained.model, rehearsal=True, name=name, key=key) for name in NAMES]
    for works in fleet:
        cleanup.enter_context(works).start()
    east, north, west = fleet

    def flash(bundle, *options):
        (tmp_path / "new.outfall").write_bytes(bundle)
        return command("flash", tmp_path, tmp_path / "new.outfall", "--key", key, "--replay", *options)

    trapped = booby_trapped(north.original)
    springer = Thread(
        target=lambda: north.hear.expect("status", model=bundle_id(trapped)) and north.rehearse(FATAL_ROWS)
    )
    springer.start()
    with pytest.raises(OutfallError, match="stopped at north: it no longer runs"):
        flash(trapped, "--canary", "north", "--soak", "1min")
    springer.join()
    assert "Not flashed: east, west" in capsys.readouterr().out
    assert [works.models()[0] for works in (east, west)] == [east.first] * 2

    good = rebuilt(east.original, comment="good")
    assert flash(good, "--soak", "0s", "--at-once", "2") == 0
    assert [works.models()[0] for works in fleet] == [bundle_id(good)] * 3

    with pytest.raises(OutfallError, match="stopped at east: east refused"):
        flash(booby_trapped(east.original, rows=1))
    assert "Not flashed: north, west" in capsys.readouterr().out


@pytest.fixture
def folders(tmp_path):
    """East's history is one file, north's is a folder, and west has none."""
    sites, history = tmp_path / "sites", tmp_path / "history"
    sites.mkdir()
    for name in NAMES:
        (sites / f"{name}.toml").write_text(DETECTOR_ONLY.format(name=name))
    write_history(history / "east.CSV", simulate(1500, seed=5))
    write_history(history / "north/january.csv", simulate(1500, seed=6))
    return sites, history


def test_a_fleet_trains_to_the_same_models_with_joblib_and_on_dask(folders, tmp_path, capsys):
    sites, history = folders
    with pytest.raises(OutfallError, match=r"these sites failed.*: west"):
        command("train", sites, history, "-o", tmp_path / "local", "--jobs", "2")
    assert "west: there is no history" in capsys.readouterr().err
    (sites / "west.toml").unlink()
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster:
        assert command("train", sites, history, "-o", tmp_path / "dask", "--scheduler", cluster.scheduler_address) == 0
        assert cluster.scheduler.n_tasks >= 2
    for name in "east", "north":
        bundle = Bundle.load(tmp_path / f"dask/{name}.outfall")
        assert bundle.verified_model(load_site(sites / f"{name}.toml")).id == bundle.id
        assert bundle.manifest.site.name == name
        assert bundle.data == (tmp_path / f"local/{name}.outfall").read_bytes()


def test_a_fleet_is_retrained_from_copies_and_a_challenger_that_is_not_better_is_not_written(
    rehearsal, tmp_path, capsys
):
    rehearsal.start()
    with pytest.raises(OutfallError, match="0 newer steps"):
        command("retrain", rehearsal.file, "--replay")
    rehearsal.replay(simulate(1000, seed=4, start_ms=1_767_312_000_000))
    rehearsal.stop()
    shutil.copytree(rehearsal.state, tmp_path / "copies/works")
    assert command("retrain", tmp_path, "--state", tmp_path / "copies", "--jobs", "1") == NOT_BETTER
    assert "not better" in capsys.readouterr().out
    assert not (tmp_path / "challengers").exists()


def test_two_files_for_one_device_are_refused(folders, tmp_path):
    sites, history = folders
    shutil.copy(sites / "east.toml", sites / "south.toml")
    with pytest.raises(OutfallError, match="both the site 'east'"):
        command("train", sites, history, "-o", tmp_path / "models")
