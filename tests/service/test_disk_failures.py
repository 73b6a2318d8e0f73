"""The real service, while its disk misbehaves."""

import resource
import socket

import pytest

from tests.programs import need_program
from tests.rig import outfall, restart, wait_until

PERMIT = "alerts/limit/flow_permit"
DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
}


def stopped_with_an_alarm(plant):
    plant.gateway.overrides["flow"] = 200
    plant.device.start()
    alert = plant.hear.expect(PERMIT, active=True)
    assert plant.device.terminate() == 0
    plant.hear.expect("status", state="offline")
    return alert


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_state_is_set_aside_and_reported_and_forgotten_alerts_are_closed(plant, damage):
    alert, state = stopped_with_an_alarm(plant), plant.device.state
    files = {path: DAMAGE[damage](path.read_bytes()) for path in [*state.glob("*.db"), *state.glob("checkpoints/*")]}
    for path, content in files.items():
        path.write_bytes(content)
    plant.gateway.overrides.clear()
    plant.device.start()
    message = plant.hear.expect("alerts/system/state", active=True)["message"]
    for path, content in files.items():
        assert path.name in message
        assert path.with_name(f"{path.name}.damaged-1").read_bytes() == content
    closed = plant.hear.expect(PERMIT, state="normal")
    assert closed["id"] == alert["id"]
    assert closed["sequence"] > alert["sequence"]
    plant.hear.next("predictions/cod_now", lambda estimate: estimate["value"] is not None)


def test_a_damaged_journal_costs_no_alarm(plant):
    alert, heard = stopped_with_an_alarm(plant), len(plant.hear.heard)
    (plant.device.state / "journal.db").write_bytes(b"\xff" * 5000)
    plant.device.start()
    assert plant.hear.expect(PERMIT, since=heard)["id"] == alert["id"]
    assert [path.name for path in plant.device.state.rglob("*.damaged-?")] == ["journal.db.damaged-1"]


def test_a_full_disk_still_alerts_and_stores_it_all_once_there_is_room(plant):
    def allow_files_of(size):
        resource.prlimit(plant.device.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    plant.device.start()
    plant.hear.expect("status", health="ok")
    allow_files_of(0)
    plant.gateway.overrides["flow"] = 200
    alert = plant.hear.expect(PERMIT, active=True)
    plant.hear.expect("alerts/system/disk", active=True)
    refusal = outfall("lab", plant.site, "cod", "51", "--sampled", "2026-03-02", ok=False)
    assert "could not be stored" in refusal.stderr
    allow_files_of(resource.RLIM_INFINITY)
    plant.hear.expect("alerts/system/disk", active=False)
    assert plant.hear.expect(PERMIT, since=restart(plant))["id"] == alert["id"]
    assert "it was 51" in outfall("lab", plant.site, "cod", "52", "--sampled", "2026-03-02").stdout


def test_a_first_start_on_a_full_disk_alerts_and_recovers(plant):
    plant.device.command[:0] = need_program("prlimit"), "--fsize=0:unlimited"
    plant.device.start()
    plant.hear.expect("alerts/system/disk", active=True)
    resource.prlimit(plant.device.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    plant.hear.expect("alerts/system/disk", active=False)


def test_systemd_hears_that_it_is_ready_and_then_that_it_makes_progress(plant, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0outfall-test-{plant.broker.port}")
        systemd.settimeout(60)
        plant.device.env["NOTIFY_SOCKET"] = f"@outfall-test-{plant.broker.port}"
        plant.device.start()
        wait_until(lambda: systemd.recv(100) == b"READY=1")
        assert systemd.recv(100) == b"WATCHDOG=1"
