"""Updates that succeed, over links and disks that do not always."""

import resource
from itertools import pairwise
from pathlib import Path

import pytest

from outfall.errors import OutfallError
from outfall.models.bundle import bundle_id
from outfall.times import parse_time
from tests.programs import need_program
from tests.rig import Mosquitto, outfall, wait_until
from tests.updates.workshop import EVENT, Works, command, deaf, rebuilt


def new_model(works, name):
    (path := works.folder / f"{name}.outfall").write_bytes(rebuilt(works.original, comment=name))
    return path, bundle_id(path.read_bytes())


def test_a_flash_misses_no_step_keeps_alarms_and_outlives_a_restart(live):
    live.gateway.overrides["flow"] = 200
    live.start()
    alarm = live.hear.expect("alerts/limit/flow_permit", active=True)
    assert "sodium" not in Path(f"/proc/{live.device.process.pid}/maps").read_text()
    path, second = new_model(live, "second")
    assert f"Model {second} is active" in outfall("flash", live.file, path, "--key", live.key).stdout
    assert live.models() == (second, live.first, None)
    live.answers(second)
    estimates = live.hear.bodies("predictions/cod_now")
    assert {later - earlier for earlier, later in pairwise(parse_time(e["time"]) for e in estimates)} == {100}
    assert all(estimate["value"] is not None for estimate in estimates if estimate["model"] == second)
    assert {alert["sequence"] for alert in live.hear.bodies("alerts/limit/flow_permit")} == {alarm["sequence"]}

    assert live.start()["model"] == second
    assert live.order("rollback") == 0
    live.answers(live.first)
    assert live.models() == (live.first, second, None)

    live.model, third = new_model(live, "third")
    assert live.start()["model"] == third
    assert {path.stem for path in live.state.glob("models/*.outfall")} == {third, live.first}
    assert {path.name for path in live.state.glob("checkpoints/*")} == {third, live.first}


def test_a_standing_event_outlasts_the_swap_even_if_the_new_model_does_not_see_it(rehearsal):
    rehearsal.start()
    rehearsal.rehearse(400)
    rehearsal.rehearse(10, **EVENT)
    event = rehearsal.hear.expect("alerts/event/outlet", active=True)
    rehearsal.flash(deaf(rehearsal.original))
    rehearsal.rehearse(30, **EVENT)
    after_handover = rehearsal.rehearse(5, **EVENT)
    ended = rehearsal.hear.expect("alerts/event/outlet", active=False)
    assert (ended["id"], parse_time(ended["time"])) == (event["id"], after_handover)
    assert {alert["id"] for alert in rehearsal.hear.bodies("alerts/event/outlet")} == {event["id"]}


def test_a_transfer_fits_small_packets_and_goes_on_after_the_broker_restarts(tmp_path, trained, cleanup):
    broker = Mosquitto(tmp_path, "allow_anonymous true\nmax_packet_size 8000").start()
    cleanup.callback(broker.stop)
    works = cleanup.enter_context(Works(tmp_path, broker.port, trained.model))
    works.start()
    bundle, received = rebuilt(works.original, comment="second"), []

    def interrupt(progress):
        received.append(progress.received)
        if len(received) == 3:
            broker.stop()
            broker.start()

    assert "is active" in works.send(works.signed("activate", bundle), on_progress=interrupt)
    sent = received[: received.index(len(bundle))]
    assert len(sent) > 4
    assert sent == sorted(set(sent))
    assert works.models()[0] == bundle_id(bundle)


def test_a_signed_file_gives_a_device_its_first_model_once(live):
    model, live.model, stick = live.model, None, live.folder / "stick"
    stick.mkdir()
    live.order("flash", model, "-o", stick)
    status = live.start()
    assert (status["model"], list(status["learning"])) == (None, ["predictions.cod_now", "detectors.outlet"])
    assert command("install", live.file, stick) == 0
    live.answers(live.first)
    live.hear.expect("status", learning={})
    assert not live.hear.bodies("alerts/system/model")
    with pytest.raises(OutfallError, match="is a replay"):
        command("install", live.file, stick / "works.update")


def test_a_full_disk_refuses_a_flash_but_does_not_stop_the_start(live):
    def allow_files_of(size):
        resource.prlimit(live.device.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    assert live.start(prefix=[need_program("prlimit"), "--fsize=0:unlimited"])["model"] == live.first
    live.answers(live.first)
    second = rebuilt(live.original, comment="second")
    with pytest.raises(OutfallError, match="cannot store the change"):
        live.flash(second)
    live.hear.expect("alerts/system/disk", active=True)
    allow_files_of(resource.RLIM_INFINITY)
    wait_until((live.state / "models/roles.json").exists)
    live.model = None
    assert live.start()["model"] == live.first


def test_a_shadow_can_be_dropped_through_the_embedded_broker(tmp_path, embedded_port, trained, cleanup):
    works = Works(tmp_path, embedded_port, trained.model, rehearsal=True, broker='protocol = "3.1.1"')
    cleanup.enter_context(works).start()
    path, second = new_model(works, "second")
    works.order("flash", path, "--shadow")
    assert works.models() == (works.first, None, second)
    works.order("rollback", "--shadow")
    assert works.models() == (works.first, None, None)
