"""Whatever a model, a kill or a rotten file does, a working model is left."""

import math
import os
import signal
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import msgspec
import pytest
from msgspec.structs import replace

from outfall.engine.model_stages import MUTE_STEPS
from outfall.errors import OutfallError
from outfall.models.bundle import bundle_id
from outfall.models.crashes import MOST_DEATHS, CrashWatch
from outfall.protocol.orders import ticket_of
from outfall.protocol.transfer import Offer, Piece
from tests.rig import PATIENCE_S, outfall
from tests.updates.workshop import FATAL_ROWS, booby_trapped, patched, rebuilt, with_manifest

# The service dies as it leaves one of these, or once it has written such a file for the new model.
AFTER = """
import outfall.models.receiver as receiver, outfall.models.roles as store, outfall.models.deployment as deployment
def after(owner, name, when=lambda *_: True):
    real = getattr(owner, name)
    setattr(owner, name, lambda *args, **more: (real(*args, **more), when(*args) and die())[0])
def written(ending): return lambda path, data: path.name.endswith(ending) and {new!r} in path.name + str(data[:40])
"""
STAGES = {
    "the order is taken": ("after(receiver.Receiver, 'offer')", "old"),
    "a piece has come": ("after(receiver.Receiver, 'piece', lambda _, piece: piece.data)", "old"),
    "the trial runs": ("after(deployment.Deployment, 'try_out')", "old"),
    "the model has caught up": ("after(deployment.Recovery, 'candidate')", "old"),
    "the bundle is stored": ("after(store, 'write_atomically', written('.outfall'))", "old"),
    "the roles are half stored": ("after(store, 'write_atomically', written('roles.json'))", "new"),
    "the models are swapped": ("after(deployment.Deployment, '_swap')", "new"),
}


def test_a_kill_at_each_stage_of_an_update_leaves_a_working_model(live):
    running = live.first
    for stage, (patch, survivor) in STAGES.items():
        bundle = rebuilt(live.original, comment=stage)
        assert live.start(prefix=patched(AFTER.format(new=bundle_id(bundle)) + patch))["model"] == running
        live.answers(running)
        update = live.signed("activate", bundle)
        ticket, half = ticket_of(update.order), len(bundle) // 2
        for request in Offer(update.order), Piece(ticket, 0, bundle[:half]), Piece(ticket, half, bundle[half:], True):
            body = msgspec.json.encode(replace(request, id=uuid4().hex))
            live.hear.publish(f"outfall/works/commands/{request.action}", body)
        assert live.device.process.wait(PATIENCE_S) == -9, stage
        running = bundle_id(bundle) if survivor == "new" else running
    assert live.start()["model"] == running
    live.answers(running)
    assert len(list(live.state.glob("models/*.outfall"))) == 2
    assert not list(live.state.rglob("*.damaged-*"))


def test_a_sender_finishes_an_update_that_a_restart_cut_off(live):
    bundle, stages = rebuilt(live.original, comment="second"), []

    def restart_once(progress):
        if progress.stage == "trying" and "unknown" not in stages:
            live.start()
        stages.append(progress.stage)

    live.start()
    assert "is active" in live.send(live.signed("activate", bundle), on_progress=restart_once)
    assert "unknown" in stages


def test_a_trial_that_is_killed_is_a_refusal(live):
    def kill_trial(progress):
        pid = live.device.process.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split() * (progress.stage == "trying"):
            os.kill(int(child), signal.SIGKILL)

    live.start()
    with pytest.raises(OutfallError, match="trial was killed"):
        live.send(live.signed("activate", rebuilt(live.original, comment="second")), on_progress=kill_trial)
    live.answers(live.first)


def test_a_model_that_raises_or_talks_garbage_is_rolled_back_with_alarms_intact(rehearsal):
    rehearsal.start()
    rehearsal.rehearse(50, flow=200)
    alarm = rehearsal.hear.expect("alerts/limit/flow_permit", active=True)
    for factor, rows, why in (None, FATAL_ROWS, "out of data bounds"), (math.nan, MUTE_STEPS + 1, "no answer"):
        bad = rehearsal.flash(booby_trapped(rehearsal.original, factor, rows))
        since = len(rehearsal.hear.heard)
        rehearsal.rehearse(rows, flow=200)
        notice = rehearsal.hear.expect("alerts/system/fallback", since=since, active=True)["message"]
        assert all(part in notice for part in (bad, why, f"Rolled back to {rehearsal.first}"))
        assert len(rehearsal.hear.bodies("predictions/cod_now", since)) == rows
        assert rehearsal.models() == (rehearsal.first, None, None)
        rehearsal.rehearse(2, flow=200)
        rehearsal.hear.expect(
            "predictions/cod_now", lambda e: e["value"] is not None, since=since, model=rehearsal.first
        )
    assert {alert["sequence"] for alert in rehearsal.hear.bodies("alerts/limit/flow_permit")} == {alarm["sequence"]}


def test_a_failing_shadow_is_dropped_and_a_failing_only_model_leaves_the_limits_watched(rehearsal):
    rehearsal.model = rehearsal.folder / "only.outfall"
    rehearsal.model.write_bytes(booby_trapped(rehearsal.original))
    only = rehearsal.start()["model"]
    rehearsal.flash(booby_trapped(rehearsal.original, rows=9), "shadow")
    rehearsal.rehearse(9)
    assert "is dropped" in rehearsal.hear.expect("alerts/system/fallback")["message"]
    assert rehearsal.models() == (only, None, None)
    rehearsal.rehearse(FATAL_ROWS)
    assert f"Model {only} failed" in rehearsal.hear.expect("alerts/system/model", active=True)["message"]
    rehearsal.rehearse(50, flow=200)
    rehearsal.hear.expect("alerts/limit/flow_permit", active=True)
    assert rehearsal.models() == (None, None, None)


def test_a_model_that_keeps_killing_the_service_is_rolled_back(live):
    live.start()
    killer = live.flash(rebuilt(live.original, comment="killer"))
    live.stop()
    crash = patched(
        "from outfall.engine.plant import Plant\nreal = Plant.advance\n"
        f"Plant.advance = lambda self, block: die() if self.model.id == {killer!r} else real(self, block)"
    )
    for _ in range(MOST_DEATHS):
        live.launch(prefix=crash)
        assert live.device.process.wait(PATIENCE_S) == -9
    live.launch(prefix=crash)
    assert f"{killer} killed the service" in live.hear.expect("alerts/system/fallback")["message"]
    live.answers(live.first)


@pytest.mark.parametrize(
    ("ends", "killer"),
    [("crash crash crash", "m"), ("crash crash elsewhere crash", None), ("power power power power", None)],
)
def test_only_deaths_in_a_row_inside_a_model_and_within_one_boot_count(tmp_path, monkeypatch, ends, killer):
    boot_id, note = tmp_path / "boot_id", tmp_path / "note"
    monkeypatch.setattr("outfall.models.crashes._BOOT_ID", boot_id)
    for number, end in enumerate(ends.split()):
        with closing(CrashWatch(note)) as watch, watch.inside("m"):
            left = note.read_bytes()
        if end != "elsewhere":
            note.write_bytes(left)
        if end == "power":
            boot_id.write_text(str(number))
    with closing(CrashWatch(note)) as watch:
        assert watch.take_killer() == killer


def test_damaged_files_are_set_aside_and_old_orders_stay_refused(live):
    live.start()
    live.send(old := live.signed("activate", rebuilt(live.original, comment="second")))
    third = live.flash(rebuilt(live.original, comment="third"))
    models = live.state / "models"
    for names, survivor in [
        (["roles.json"], third),
        (["roles.json", "roles-copy.json"], third),
        ([f"{third}.outfall"], bundle_id(old.bundle)),
    ]:
        live.stop()
        for name in names:
            (models / name).write_bytes(bytes(100))
        assert live.start()["model"] == survivor
        live.hear.expect("alerts/system/state", lambda alert, name=name: name in alert["message"], since=live.since)
        with pytest.raises(OutfallError, match="is a replay"):
            live.send(old)


def test_a_given_model_that_does_not_fit_stops_the_start_unless_it_has_been_superseded(live):
    live.start()
    live.stop()
    fitting = live.file.read_text()
    live.file.write_text(fitting.replace("[tags.ph]", '[tags.ph]\nunit = "mV"'))
    refusal = outfall("run", live.file, "--state", live.state, "--model", live.model, ok=False)
    assert "plant.outfall does not fit the site file" in refusal.stderr
    given, live.model = live.model, None
    assert live.start()["model"] is None
    refitted = live.flash(with_manifest(live.original, lambda m: m["site"]["tags"]["ph"].update(unit="mV")))
    live.model = given
    assert live.start()["model"] == refitted
