"""The notifier with a real broker, the real service and Apprise. The first two share a manual clock."""

import logging
from contextlib import closing

import pytest

from benchmarks import notifier_chaos
from outfall.cli import dispatch
from outfall.errors import OutfallError
from outfall.notifier.loop import Notifier
from outfall.site import load_site
from outfall.times import MINUTE, SECOND, Clock, format_time
from tests.notifier.services import SECRET, Mailbox, Webhook
from tests.rig import Listener, ManualClock, outfall, wait_until
from tests.service.inprocess import Bench

SITE = """
name = "{name}"
step = "1s"
timezone = "Europe/Berlin"
broker = {{ url = "mqtt://127.0.0.1:{port}", protocol = "{protocol}" }}
tags.ph.topic = "plant/ph"
limits.ph = {{ of = "ph", max = 9, on_delay = "0s", off_delay = "0s", description = "Call <b>Ana</b> & *Jürgen*" }}
"""


def write_site(folder, urls, port=1883, name="works", protocol="5", keys=""):
    text = SITE.format(name=name, port=port, protocol=protocol)
    for rule, url in urls.items():
        (folder / f"{rule}.url").write_text(f"{url}\n")
        text += f'[notify.{rule}]\nurl_file = "{rule}.url"\n{keys}\n'
    (folder / f"{name}.toml").write_text(text, "utf-8")
    return folder / f"{name}.toml"


def alarm(**fields):
    time = format_time(ManualClock().now())
    usual = {"id": "a", "sequence": 1, "kind": "limit", "name": "ph", "time": time, "raised": time, "active": True}
    return usual | {"state": "unacknowledged", "severity": "alarm", "message": "High", "evidence": {}} | fields


@pytest.fixture
def webhook():
    with closing(Webhook()) as server:
        yield server


class Watch:
    """A notifier, and with `device` the service too, which reads `ph` every second."""

    def __init__(self, cleanup, *sites, device=True, replay=False):
        self.sites, self.state, self.replay = [load_site(site) for site in sites], sites[0].parent / "told", replay
        self.bench = Bench(sites[0], sites[0].parent / "state") if device else None
        self.clock, self.ph, self.notifier = self.bench.clock if device else ManualClock(), b"7", None
        cleanup.callback(lambda: self.bench and self.bench.service.stop())
        cleanup.callback(self.stop)
        self.start()

    def start(self):
        self.notifier = Notifier(self.sites, self.state, replay=self.replay, clock=self.clock)
        wait_until(lambda: self.notifier.turn() or all(one.standing != "no link" for one in self.notifier.trackers))

    def stop(self):
        if self.notifier:
            self.notifier.stop()
        self.notifier = None

    def turn(self):
        self.bench.live(SECOND, self.ph, every=SECOND) if self.bench else self.clock.advance(SECOND)
        if self.notifier:
            self.notifier.turn()
            self.notifier.rest(0.2 * any(recipient.sending for recipient in self.notifier._distinct))

    def until(self, holds):
        return wait_until(lambda: self.turn() or holds())

    def wait(self, seconds):
        end = self.clock.elapsed() + seconds * SECOND
        self.until(lambda: self.clock.elapsed() >= end)

    def breach(self, is_on):
        self.ph = b"11" if is_on else b"7"
        self.until(lambda: (alert := self.bench.alarm("limit/ph")) and alert.active == is_on)

    def acknowledge(self):
        request = b'{"id": "%d", "by": "Ana", "alert": "limit/ph"}' % self.clock.now()
        self.bench.service.on_message("outfall/works/commands/ack", request, False)
        self.until(lambda: self.bench.alarm("limit/ph").by == "Ana" and not self.bench.service.store.waiting)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_restarts_repeat_nothing_and_the_broker_keeps_what_was_missed(tmp_path, mosquitto, webhook, cleanup, protocol):
    site = write_site(tmp_path, {"duty": webhook.url("duty")}, mosquitto.port, protocol=protocol)
    watch = Watch(cleanup, site)
    watch.breach(True)
    (message,) = watch.until(lambda: webhook.to("duty"))
    assert message.title == "works: ALARM limit/ph"
    assert message.body.count("Call <b>Ana</b> & *Jürgen*") == 1 and "Since 2027-01-15 09:00 CET." in message.body
    watch.stop()
    watch.bench.cut_power()
    watch.start()
    watch.wait(15)
    watch.breach(False)
    watch.until(lambda: len(webhook.received) > 1)
    watch.stop()
    watch.breach(True)
    watch.breach(False)
    watch.acknowledge()
    watch.bench.service.stop()  # so it cannot be asked
    watch.bench = None
    watch.start()
    watch.until(lambda: len(webhook.received) > 2)
    watch.wait(15)
    assert webhook.titles("duty")[1:] == ["works: over limit/ph", "works: ALARM came and went limit/ph"]


def test_the_device_is_asked_for_what_a_restarted_broker_has_lost(tmp_path, mosquitto, webhook, cleanup):
    site = write_site(tmp_path, {"duty": webhook.url("duty")}, mosquitto.port, keys='outage_after = "1d"')
    watch = Watch(cleanup, site)
    for told in 1, 2:  # from the notifier's first start, and then from the last change that it heard
        watch.stop()
        watch.breach(True)
        watch.breach(False)
        watch.acknowledge()
        mosquitto.stop()
        mosquitto.start()
        watch.start()
        watch.until(lambda told=told: len(webhook.received) == told)
        watch.until(
            lambda: (watch.notifier.trackers[0].notes.heard_sequence or 0) >= watch.bench.alarm("limit/ph").sequence
        )
    assert webhook.titles("duty") == ["works: ALARM came and went limit/ph"] * 2
    assert webhook.received[0].body.endswith("Acknowledged by Ana.")


def test_a_fleets_lost_broker_is_one_message_and_so_are_its_missing_devices(tmp_path, mosquitto, webhook, cleanup):
    urls = {"duty": webhook.url("duty")}
    sites = [write_site(tmp_path, urls, mosquitto.port, name, keys='outage_after = "20s"') for name in "abc"]
    watch = Watch(cleanup, *sites, device=False)
    (message,) = watch.until(lambda: webhook.to("duty"))
    assert message.title == "3 sites: 3 ALARM" and "c: ALARM system/offline" in message.body
    mosquitto.stop()
    wait_until(lambda: watch.notifier.turn() or all(one.standing == "no link" for one in watch.notifier.trackers))
    (message,) = watch.until(lambda: webhook.to("duty")[1:])
    assert message.body.count("ALARM system/link") == 3 and "check that it is running" in message.body


@pytest.mark.parametrize("fault", [500, "hang"])
def test_a_failing_service_holds_up_no_other_and_is_reported(tmp_path, mosquitto, webhook, cleanup, caplog, fault):
    caplog.set_level(logging.INFO, "outfall")
    urls = {name: webhook.url(name) for name in ("duty", "spare")}
    site = write_site(tmp_path, urls, mosquitto.port, keys='outage_after = "1d"')
    watch, hear = Watch(cleanup, site), Listener(mosquitto.port)
    cleanup.callback(hear.close)
    webhook.faults["duty"] = fault
    watch.breach(True)
    watch.until(lambda: watch.notifier._recipients["works", "spare"].last_sent)
    for attempts in 1, 2, 3:
        watch.until(lambda attempts=attempts: webhook.attempts.count("duty") >= attempts)
        watch.bench.live(2 * MINUTE * (fault == "hang"), watch.ph, every=10 * SECOND)
    watch.until(lambda: webhook.to("spare")[1:])
    assert webhook.titles("spare") == ["works: ALARM limit/ph", "works: ALARM system/notify.duty"]
    why = "the service hangs" if fault == "hang" else "the service answered with HTTP status 500"
    assert why in webhook.to("spare")[1].body
    hear.expect("notifier", lambda body: body["rules"]["duty"] == {"failure": why, "waiting": 1, "last_sent": None})
    webhook.faults.clear()
    watch.clock.advance(2 * MINUTE)
    watch.until(lambda: webhook.to("duty") and "works: over system/notify.duty" in webhook.titles("spare"))
    assert webhook.titles("duty") == ["works: ALARM limit/ph"]
    ours = [record.getMessage() for record in caplog.records if record.name == "outfall"]
    assert SECRET not in f"{ours}{hear.heard}{webhook.received}{(watch.state / 'notifier/notifier.db').read_bytes()}"


def test_status_says_how_the_notifier_stands(tmp_path, mosquitto, cleanup, capsys):
    site, hear = write_site(tmp_path, {"duty": ""}, mosquitto.port), Listener(mosquitto.port)
    cleanup.callback(hear.close)
    hear.publish("outfall/works/status", {"state": "offline", "alarms": []}, retain=True).wait_for_publish()

    def said(**report):
        if report:
            hear.publish("outfall/works/notifier", report, retain=True).wait_for_publish()
        with pytest.raises(OutfallError, match="not every site is online"):
            dispatch(["status", str(site)])
        return capsys.readouterr().out

    now, rule = format_time(Clock().now()), {"failure": None, "waiting": 0, "last_sent": None}
    assert "notifier: UNKNOWN" in said()
    assert "notifier: ok, with the rules duty" in said(state="online", time=now, rules={"duty": rule})
    failing = said(state="online", time=now, rules={"duty": rule | {"failure": "the service hangs", "waiting": 2}})
    assert "notifier: FAILING" in failing and "rule duty cannot send: the service hangs; alarms waiting: 2" in failing
    assert "notifier: SILENT since 2020-01-01 01:00:00 CET" in said(state="online", time="2020-01-01T00:00:00Z")
    assert "notifier: OFFLINE" in said(state="offline", time=now)


@pytest.mark.parametrize("replay", [False, True])
def test_a_rehearsal_is_told_only_when_asked_for_and_says_so(tmp_path, mosquitto, webhook, cleanup, replay):
    site, hear = write_site(tmp_path, {"duty": webhook.url("duty")}, mosquitto.port), Listener(mosquitto.port, "none")
    cleanup.callback(hear.close)
    for root in "outfall", "outfall-replay":
        for name, body in ("junk", b"{"), ("undated", alarm(name="undated", time="soon")), (root, alarm(name=root)):
            hear.publish(f"{root}/works/alerts/limit/{name}", body, retain=True).wait_for_publish()
    watch = Watch(cleanup, site, device=False, replay=replay)
    watch.until(lambda: webhook.received)
    watch.wait(15)
    title = "REHEARSAL works: ALARM limit/outfall-replay" if replay else "works: ALARM limit/outfall"
    assert webhook.titles("duty") == [title]


def test_in_an_email_text_stays_text(tmp_path, mosquitto, cleanup):
    mailbox, hear = cleanup.enter_context(closing(Mailbox())), Listener(mosquitto.port)
    cleanup.callback(hear.close)
    watch = Watch(cleanup, write_site(tmp_path, {"duty": f"{mailbox.url}&format=html"}, mosquitto.port), device=False)
    hear.publish("outfall/works/alerts/limit/ph", alarm())
    (mail,) = watch.until(lambda: mailbox.received)
    html = mail.get_body("html").get_content()
    assert "&lt;b&gt;Ana" in html and "<b>" not in html and "Jürgen" in html
    hear.publish("outfall/works/alerts/limit/odd", alarm(name="two\nlines"))
    (mail,) = watch.until(lambda: mailbox.received[1:])
    assert mail["Subject"] == "works: ALARM limit/two lines"


def test_a_damaged_state_is_set_aside_and_standing_alarms_are_told_again(tmp_path, mosquitto, webhook, cleanup):
    watch = Watch(cleanup, write_site(tmp_path, {"duty": webhook.url("duty")}, mosquitto.port))
    watch.breach(True)
    watch.until(lambda: webhook.received)
    watch.stop()
    (watch.state / "notifier/notifier.db").write_bytes(b"rubbish" * 500)
    watch.start()
    watch.until(lambda: webhook.received[1:])
    assert webhook.titles("duty") == ["works: ALARM limit/ph"] * 2
    assert (watch.state / "notifier/notifier.db.damaged-1").exists()


def test_the_test_tries_every_rule_and_reports_each_without_its_url(tmp_path, webhook, cleanup):
    mailbox = cleanup.enter_context(closing(Mailbox()))
    urls = {"hook": webhook.url("hook"), "mail": mailbox.url, "refused": webhook.url("refused")}
    site = write_site(tmp_path, urls | {"wrong": f"nothing://{SECRET}@127.0.0.1", "missing": ""})
    (tmp_path / "missing.url").unlink()
    webhook.faults["refused"] = 401
    done = outfall("notify", site, "--test", ok=False)
    hook, mail, refused, wrong, missing = done.stdout.splitlines()
    assert (hook, mail) == ("works: hook: sent", "works: mail: sent")
    assert refused == "works: refused: FAILED: the service answered with HTTP status 401"
    assert "wrong.url does not hold one URL" in wrong and "missing.url: No such file" in missing
    assert webhook.titles("hook") == [mailbox.received[0]["Subject"]] == ["works: TEST"]
    assert SECRET not in done.stdout + done.stderr


def test_kills_of_the_notifier_the_device_and_the_broker_leave_no_alarm_untold(tmp_path, mosquitto):
    found = notifier_chaos.run(tmp_path, rounds=4, seed=1)
    assert found["alarms"] >= 4
    assert found["untold"] == found["ends untold"] == 0
    assert found["messages repeated"] <= found["notifier kills"]
