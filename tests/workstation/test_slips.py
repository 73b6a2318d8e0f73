"""A slip on the command line is named before any work, and costs no file."""

import shutil

import pytest

from outfall.cli import dispatch, main
from outfall.errors import OutfallError
from tests.rig import Device, outfall, simulate, wait_until, write_history, write_site


@pytest.fixture
def folder(tmp_path, trained, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_site(tmp_path / "site.toml")
    for name in "a.csv", "b.csv":
        write_history(tmp_path / name, simulate(50))
    shutil.copy(trained.model, "m.outfall")
    (tmp_path / "dir").mkdir()
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train site.toml a.csv -o a.csv", "one of the files to read"),
        ("train site.toml a.csv -o dir/../site.toml", "one of the files to read"),
        ("train site.toml -o a.csv b.csv", "a.csv exists, and is no model"),
        ("train site.toml a.csv -o dir", "dir is a folder"),
        ("train site.toml a.csv -o b.csv/models/m.outfall", "b.csv is a file"),
        ("train . dir -o a.csv", "a.csv is a file"),
        ("retrain site.toml a.csv --keep -o a.csv", "one of the files to read"),
        ("retrain site.toml --keep -o a.csv", "is no model"),
        ("pull site.toml -o site.toml", "one of the files to read"),
        ("init a.csv -o a.csv --force", "one of the files to read"),
        ("tidy site.toml a.csv -o dir", "dir is a folder"),
        ("backtest site.toml m.outfall a.csv -o m.outfall", "m.outfall is a file"),
        ("study a.csv --target ph -o a.csv", "a.csv is a file"),
        ("train a.csv site.toml -o new.outfall", "order of the arguments"),
        ("backtest m.outfall site.toml a.csv -o out", "order of the arguments"),
        ("replay site.toml a.csv --from 2100-01-01", "choose an earlier --from"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(folder, command, message):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}

    before = files()
    with pytest.raises(OutfallError, match=message):
        dispatch(command.split())
    assert files() == before


@pytest.mark.parametrize(
    ("command", "message"),
    [("keygen -o a.csv/key", "a.csv: it is a file, where a folder"), ("tidy site.toml dir -o t.csv", "it is a folder")],
)
def test_the_systems_errors_say_what_was_needed(folder, monkeypatch, command, message):
    monkeypatch.setattr("sys.argv", ["outfall", *command.split()])
    with pytest.raises(SystemExit, match=message):
        main()


def test_a_backtest_says_what_it_found(folder, capsys):
    dispatch(["backtest", "site.toml", "m.outfall", "a.csv", "-o", "out"])
    said = capsys.readouterr()
    assert "Alerts raised: " in said.err and "The limit flow_permit had no measured breach." in said.err
    assert "out/report.html" in said.out


def test_a_sensor_with_no_topic_is_named_at_the_start(plant):
    write_site(plant.site, plant.broker.port, extra="[tags.forgotten]")
    plant.device.start()
    wait_until(lambda: "will never be heard: forgotten" in plant.device.log.read_text())
    assert "no topic" in outfall("doctor", plant.site, "--for", "1s", ok=None).stdout


def test_a_rehearsal_says_what_it_waits_for_and_can_start_late(tmp_path, mosquitto, trained, cleanup):
    site = write_site(tmp_path / "site.toml", mosquitto.port)
    history = write_history(tmp_path / "a.csv", simulate(50, start_ms=1_767_225_600_000))
    cleanup.callback(Device(site, tmp_path / "state", trained.model, "--replay").start().kill)
    assert "give --replay to both" in outfall("status", site, ok=False).stdout
    waiting = wait_until(
        lambda: "no step yet" in (said := outfall("status", site, "--replay", ok=None).stdout) and said
    )
    assert "the first does with `outfall replay`" in waiting
    assert "Replayed 20 steps" in outfall("replay", site, history, "--from", "2026-01-01T00:00:03").stdout
