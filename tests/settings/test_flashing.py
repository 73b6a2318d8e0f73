"""Settings on their way to a device, and what becomes of them there."""

from contextlib import suppress

import msgspec
import pytest
from msgspec import Struct

from outfall.errors import OutfallError
from outfall.models.bundle import bundle_id
from outfall.service.loop import Service
from outfall.site import load_site
from outfall.site.settings import settings_id, settings_of, with_settings
from outfall.times import Clock
from outfall_training.fleet.signing import read_key, signed_update
from tests.rig import Packet, Relay, outfall
from tests.updates import workshop

TIGHTER = "max = 9", "max = 8"


def runs(works):
    return works.service.deployment.settings.id


def test_a_dry_run_sends_nothing_and_a_flash_leaves_the_devices_own_keys_alone(works, capsys):
    before = runs(works)
    private = '[notify.duty]\nurl_file = "duty.url"\n'
    works.edit(TIGHTER, ("[broker]", "[broker]\nplain_topics = true"), ("trusted_keys", "# trusted_keys"), add=private)
    assert works.run("flash", "--with-site", "--dry-run") == 0
    assert capsys.readouterr().out.splitlines()[1:] == ["  limits.ph_permit.max: 9 -> 8", "Nothing was sent"]
    assert runs(works) == before

    assert works.run("flash", "--with-site", "-o", works.folder / "stick.update") == 0
    sent = (works.folder / "stick.update").read_text()
    assert not any(word in sent for word in ("duty", "broker", "127.0.0.1", str(works.folder)))
    assert works.run("install", works.folder / "stick.update") == 0
    site, own = works.service.plant.site, load_site(works.device_file)
    assert (site.limits["ph_permit"].max, site.broker, site.updates, site.notify) == (8, own.broker, own.updates, {})
    assert "max: 9 -> 8" in works.service.store.audit_trail(1)[0].message

    works.file.write_text(works.device_file.read_text())
    assert works.run("pull", "-o", works.folder / "running.toml") == 0
    assert load_site(works.folder / "running.toml") == site

    works.edit(("[broker]", "[broker]\nplain_topics = true"), file=works.device_file)
    works.restart()
    assert works.service.plant.site.limits["ph_permit"].max == 8
    assert works.service.plant.site.broker.plain_topics
    works.edit(("max = 9", "max = 10"), file=works.device_file)
    works.restart()
    assert works.service.plant.site.limits["ph_permit"].max == 10
    assert "limits.ph_permit.max: 8 -> 10" in works.alarm("system/settings").message
    assert works.service.store.audit_trail(1)[0].by == "the site file"


@pytest.mark.parametrize(
    "slip",
    [
        ("plant/frame", "plant/fram"),
        ("[limits", '[tags.flow]\ntopic = "plant/flow"\n[maintenance.all]\nwhen = "flow"\n[limits'),
    ],
    ids=["a wrong topic", "a trigger that always holds"],
)
def test_settings_that_leave_it_blind_are_undone_even_across_a_restart(works, slip):
    before = runs(works)
    works.edit(slip)
    assert works.run("flash", "--with-site") == 0
    assert runs(works) != before
    works.restart()
    works.until(lambda: runs(works) == before)
    assert works.status()["health"] != "blind"
    assert "were undone" in works.alarm("system/settings").message
    assert works.service.store.audit_trail(1)[0].by == "the device"


def test_settings_for_which_the_broker_closes_the_link_are_undone(unstarted, mosquitto, cleanup):
    def refuse(packet):
        if packet.kind == Packet.SUBSCRIBE and b"closed/" in packet.body:
            raise ConnectionError
        return [packet]

    relay = Relay(mosquitto.port, lambda: (refuse, lambda packet: [packet]))
    cleanup.callback(relay.close)
    unstarted.edit((f":{mosquitto.port}", f":{relay.port}"))
    works = unstarted.start()
    before = runs(works)
    works.edit(add='[tags.flow]\ntopic = "closed/flow"\n')
    with suppress(OutfallError):  # the confirmation races the end of the link
        works.run("flash", "--with-site")
    works.until(lambda: works.alarm("system/settings"))
    assert "the broker closes the link" in works.alarm("system/settings").message
    assert works.status()["settings"] == before


def test_undoing_a_first_model_goes_back_to_learning(tmp_path, mosquitto, trained, cleanup):
    works = cleanup.enter_context(workshop.Works(tmp_path, mosquitto.port, trained.model, rehearsal=True))
    works.model = None
    old = works.start()
    works.file.write_text(works.file.read_text().replace("max = 150", "max = 90"))
    assert works.order("flash", trained.model, "--with-site") == 0
    assert works.models()[0] == works.first
    assert works.order("rollback") == 0
    works.file.write_text(works.file.read_text().replace("max = 90", "max = 150"))
    status = works.start()
    assert [status[key] for key in ("model", "settings", "learning")] == [None, old["settings"], old["learning"]]
    assert not works.hear.bodies("alerts/system/model")


def test_settings_stay_when_the_plant_itself_fails(works):
    works.edit(TIGHTER)
    works.overrides = {"ph": None, "nh4": None}
    assert works.run("flash", "--with-site") == 0
    works.live(100)
    status = works.status()
    assert (status["health"], status["on_probation"]) == ("blind", True)
    works.overrides = {}
    works.live(5)
    status = works.status()
    assert (status["settings"], status["on_probation"]) == (settings_id(load_site(works.file)), False)


def test_a_renamed_tag_keeps_its_alarm_and_a_new_unit_converts_its_results(works):
    works.edit(add='[limits.cod_permit]\nof = "cod"\nmax = 2000\n')
    works.device_file.write_text(works.file.read_text())
    works.restart()
    works.enter("cod", 1500)
    works.overrides = {"nh4": None}
    works.until(lambda: works.alarm("sensor/nh4"))
    assert works.run("ack", "sensor/nh4") == 0
    raised = works.alarm("sensor/nh4").id
    grams = '[tags.oxygen_demand]\nlab_delay = "10s"\nunit = "g/L"\nwas = ["cod", { unit = "mg/L", factor = 0.001 }]'
    works.edit(("[tags.nh4]", '[tags.ammonia]\nwas = ["nh4"]'), ('[tags.cod]\nlab_delay = "10s"\nunit = "mg/L"', grams))
    works.edit(('of = "cod"\nmax = 2000', 'of = "oxygen_demand"\nmax = 1'))
    assert works.run("flash", "--with-site") == 0
    assert works.status()["tags"]["oxygen_demand"]["value"] == 1.5
    assert works.alarm("limit/cod_permit").active
    assert (works.alarm("sensor/ammonia").id, works.alarm("sensor/ammonia").state) == (raised, "acknowledged")
    assert works.alarm("sensor/nh4").state == "normal"

    works.enter("oxygen_demand", 0.25)
    assert works.run("rollback") == 0
    assert works.status()["tags"]["cod"]["value"] == 250
    assert (works.alarm("sensor/nh4").id, works.alarm("sensor/nh4").state) == (raised, "acknowledged")


def test_the_step_can_change(works):
    works.edit(('step = "10s"', 'step = "20s"'))
    assert works.run("flash", "--with-site") == 0
    works.live(6)
    assert (works.status()["health"], works.service.plant.grid.state.scan) == ("ok", 20_000)


def test_settings_and_a_model_change_together_or_not_at_all(tmp_path, mosquitto, trained, cleanup):
    works = cleanup.enter_context(workshop.Works(tmp_path, mosquitto.port, trained.model, rehearsal=True))
    copies = tmp_path / "copies"
    # What a kill would leave on the disk, after each file that the device writes during the flash.
    spy = f"""
import shutil, itertools, outfall.models.roles as roles, outfall.models.recovery as recovery
numbers, write = itertools.count(), roles.write_atomically
def copying(path, data):
    write(path, data)
    if os.path.isdir({str(copies)!r}): shutil.copytree({str(works.state)!r}, f"{copies}/{{next(numbers)}}")
roles.write_atomically = recovery.write_atomically = copying
"""
    old = works.start(prefix=workshop.patched(spy))
    works.rehearse(60)
    own, second = works.site, tmp_path / "second.outfall"
    second.write_bytes(workshop.rebuilt(works.original, comment="second"))
    text = works.file.read_text()

    works.file.write_text(text.replace('"cond"]', '"cond"]\nfalse_alarms_per_week = 3'))
    with pytest.raises(OutfallError, match=r"does not fit these settings.*false_alarms_per_week"):
        works.order("flash", "--with-site")

    works.file.write_text(text.replace("max = 150", "max = 90"))
    said = outfall("status", works.file, "--replay").stdout
    assert "differs from what the device runs" in said
    assert "limits.flow_permit.max: 150 -> 90" in said
    copies.mkdir()
    assert works.order("flash", second, "--with-site") == 0
    copies = copies.rename(tmp_path / "taken")
    works.rehearse(10)
    works.hear.expect("alerts/limit/flow_permit", active=True)
    assert works.order("rollback") == 0
    since = len(works.hear.heard)
    works.rehearse(1)
    works.hear.expect("status", since=since, model=old["model"], settings=old["settings"])

    pairs = set()
    for state in copies.iterdir():
        service = Service(own, state, None, replay=True, clock=Clock())
        pairs.add((service.deployment.model_id, service.plant.site.limits["flow_permit"].max))
        service.stop()
    assert pairs == {(works.first, 150), (bundle_id(second.read_bytes()), 90)}


class ReleasedOrder(Struct, forbid_unknown_fields=True):
    action: str
    site: str
    rehearsal: bool
    time: int
    size: int = 0
    sha256: str = ""


def test_the_first_release_reads_an_order_only_if_it_has_no_settings(unstarted):
    workshop.write_key(unstarted.folder / "key")
    site, key = load_site(unstarted.file), read_key(unstarted.folder / "key")
    plain, with_site = (
        signed_update(site, "activate", key, b"bundle", with_site=flag).order[64:].partition(b"\n")[2]
        for flag in (False, True)
    )
    assert msgspec.json.decode(plain, type=ReleasedOrder).size == 6
    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(with_site, type=ReleasedOrder)


@pytest.mark.parametrize("key", ["broker", "updates", "notify", "name"])
def test_settings_that_reach_for_a_fixed_key_are_refused(unstarted, key):
    site = load_site(unstarted.file)
    with pytest.raises(OutfallError, match=f"{key} cannot be flashed"):
        with_settings(site, f'{{"{key}": {{}}, {settings_of(site)[1:]}')
