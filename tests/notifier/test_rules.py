"""Who is told what, and when: the device's own alarms feed a tracker, on a manual clock and with no network."""

import random

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from outfall.engine.alarms import Alarms
from outfall.engine.blocks import Condition, Level
from outfall.engine.claims import Findings
from outfall.errors import OutfallError
from outfall.notifier import tracker as tracking
from outfall.notifier.occurrences import Occurrence
from outfall.notifier.recipients import Recipient
from outfall.notifier.tracker import Notes, Tracker
from outfall.protocol.messages import Status
from outfall.site import load_site
from outfall.times import DAY, HOUR, MINUTE, SECOND, format_time
from tests.rig import ManualClock

SITE = """
name = "works"
step = "1min"
timezone = "Europe/Berlin"
tags.ph = {}
limits.ph = { of = "ph", max = 9, description = "Check the dosing pump" }
"""
ESCALATING = {"duty": 'repeat = "1h"', "manager": 'after = "20min"'}


def site_with(folder, **rules):
    tables = "".join(f'[notify.{name}]\nurl_env = "URL"\n{keys}\n' for name, keys in rules.items())
    (folder / "site.toml").write_text(SITE + tables)
    return load_site(folder / "site.toml")


class Night:
    """It starts at 09:00 on 15 January 2027, in Berlin. A rule in `down` fails."""

    def __init__(self, folder, **rules):
        self.site, self.clock = site_with(folder, **rules), ManualClock()
        self.alarms, self.standing, self.down, self.is_away = Alarms(self.site), "ok", set(), False
        self.sent = {name: [] for name in rules}
        self.tracker = Tracker(self.site, Notes("id", 0), {}, self.clock.now())
        self.restart()

    def restart(self):
        stored = msgspec.json.encode((self.tracker.notes, self.tracker.occurrences))
        notes, occurrences = msgspec.json.decode(stored, type=tuple[Notes, dict[str, Occurrence]])
        self.tracker = Tracker(self.site, notes, occurrences, self.clock.now())
        self.recipients = {name: Recipient(self._sender(name), self.clock) for name in self.sent}
        for name, recipient in self.recipients.items():
            recipient.rules.append((self.tracker, name))

    def _sender(self, name):
        return lambda message: "it is down" if name in self.down else self.sent[name].append(message)

    def level(self, level, name="ph", kind="limit", says="pH is 9.6", refresh=False):
        levels, flag = np.array([level]), np.array([refresh])
        condition = Condition(kind, name, levels, levels, lambda _: (says, {}), refresh=flag)
        self.alarms.advance([Findings(name, np.array([self.clock.now()]), [condition])])

    def operate(self, event):
        assert self.alarms.operate(self.alarms.get("limit", "ph"), event, self.clock.now(), "Ana")

    def hear(self, alerts):
        for alert in alerts:
            self.tracker.take(alert, self.clock.now())

    def wait(self, duration=10 * SECOND):
        """Returns the titles that each rule sent meanwhile."""
        before = {name: len(sent) for name, sent in self.sent.items()}
        self.hear(self.alarms.take_alerts())
        every = SECOND if duration <= 5 * MINUTE else 20 * SECOND
        for _ in range(duration // every):
            self.tracker.observe(self.standing, "", self.clock.now())
            notices = self.tracker.notices(self.clock.now())
            for name, recipient in self.recipients.items():
                recipient.offer([notice for notice in notices if notice.rule == name])
                if recipient.sending:
                    recipient.sending.result()
                recipient.collect()
            self.clock.advance(every)
        titles = {name: [one.title for one in sent[before[name] :]] for name, sent in self.sent.items()}
        return {name: [title.removeprefix("works: ") for title in found] for name, found in titles.items() if found}


def test_an_alarm_is_repeated_and_escalated_until_acknowledged_and_all_who_were_told_hear_the_rest(tmp_path):
    night = Night(tmp_path, **ESCALATING)
    night.level(Level.ALARM)
    assert night.wait(19 * MINUTE) == {"duty": ["ALARM limit/ph"]}
    assert night.sent["duty"][0].body == "pH is 9.6\nCheck the dosing pump\nSince 2027-01-15 09:00 CET."
    night.restart()
    assert night.wait(2 * MINUTE) == {"manager": ["ALARM limit/ph"]}
    assert night.wait(2 * HOUR) == {"duty": ["still ALARM limit/ph"] * 2}
    night.operate("ack")
    assert night.wait(3 * HOUR) == {name: ["acknowledged limit/ph"] for name in ESCALATING}
    assert night.sent["manager"][-1].body.endswith("Acknowledged by Ana.")
    night.level(0)
    assert night.wait(2 * HOUR) == {name: ["over limit/ph"] for name in ESCALATING}
    assert "Alarm from 2027-01-15 09:00 CET until 2027-01-15 14:21 CET." in night.sent["duty"][-1].body


@pytest.mark.parametrize("ends", [False, True])
def test_an_alarm_that_is_acknowledged_or_over_in_time_is_not_escalated(tmp_path, ends):
    night = Night(tmp_path, **ESCALATING)
    night.level(Level.ALARM)
    night.wait(19 * MINUTE)
    night.level(0) if ends else night.operate("ack")
    assert night.wait(2 * HOUR) == {"duty": ["over limit/ph" if ends else "acknowledged limit/ph"]}


def test_rules_choose_by_severity_and_kind_and_escalation_counts_from_the_rise(tmp_path):
    night = Night(tmp_path, **ESCALATING, fitter='severity = "warning"\nkinds = ["sensor"]', all='severity = "info"')
    night.level(Level.WARNING, kind="sensor", name="nh4")
    assert night.wait() == {"fitter": ["WARNING sensor/nh4"], "all": ["WARNING sensor/nh4"]}
    night.level(Level.WARNING)
    assert night.wait(HOUR) == {"all": ["WARNING limit/ph"]}
    night.level(Level.ALARM)
    assert night.wait(19 * MINUTE) == {"duty": ["ALARM limit/ph"], "all": ["ALARM limit/ph"]}
    night.level(Level.WARNING)
    assert night.wait(2 * HOUR) == {}


def test_a_refresh_is_no_news_but_a_rise_after_an_acknowledgement_and_a_new_id_are(tmp_path):
    night = Night(tmp_path, duty='severity = "warning"')
    night.level(Level.WARNING)
    night.wait()
    night.level(Level.WARNING, says="pH is 9.9", refresh=True)
    assert night.wait() == {}
    assert night.tracker.standing_alarms()[0].message == "pH is 9.9"
    night.operate("ack")
    night.wait()
    night.level(Level.ALARM)
    assert night.wait() == {"duty": ["ALARM limit/ph"]}
    night.level(0)
    night.level(Level.ALARM)
    night.hear(night.alarms.take_alerts()[1:])  # the end of the first is lost
    assert night.wait() == {"duty": ["1 ALARM, 1 over"]}


def test_a_shelved_alarm_is_quiet_until_it_comes_back(tmp_path):
    night = Night(tmp_path, **ESCALATING)
    night.operate("shelve")
    for level in Level.ALARM, 0, Level.ALARM:
        night.level(level)
        assert night.wait(HOUR) == {}
    night.operate("unshelve")
    assert night.wait() == {"duty": ["ALARM limit/ph"]}
    night.operate("shelve")
    assert night.wait(3 * HOUR) == {}


@pytest.mark.parametrize(("lasting", "told"), [(5 * MINUTE, ["duty"]), (30 * MINUTE, ["duty", "manager"])])
def test_an_alarm_that_came_and_went_unheard_is_told_to_whom_it_would_have_been(tmp_path, lasting, told):
    night = Night(tmp_path, **ESCALATING)
    night.level(Level.ALARM)
    night.clock.advance(lasting)
    night.operate("ack")
    night.level(0)
    assert night.wait(2 * HOUR) == {name: ["ALARM came and went limit/ph"] for name in told}


@pytest.mark.parametrize("seed", range(20))
def test_copies_in_any_order_and_restarts_tell_each_occurrence_once(tmp_path, seed):
    night, chance = Night(tmp_path, duty=""), random.Random(seed)
    for number in range(4):
        night.level(Level.ALARM, says=f"Breach {number}.")
        night.clock.advance(MINUTE)
        if chance.random() < 0.5:
            night.operate("ack")
        night.level(0)
    alerts = night.alarms.take_alerts()
    for alert in chance.sample(alerts * 2, 2 * len(alerts)):
        night.hear([alert])
        if chance.random() < 0.3:
            night.restart()
        night.wait(chance.choice([0, 5 * SECOND]))
    night.wait(2 * MINUTE)
    items = [item for one in night.sent["duty"] for item in (one.body.split("\n\n") if one.is_digest else [one])]
    texts = [item if isinstance(item, str) else f"{item.title.removeprefix('works: ')}\n{item.body}" for item in items]
    for number in range(4):
        about = [text for text in texts if f"Breach {number}." in text]
        assert sum(text.startswith("ALARM") for text in about) == 1
        assert "Ended: " in about[-1]


def test_an_alarm_that_the_device_has_forgotten_is_over(tmp_path):
    night = Night(tmp_path, duty='repeat = "1h"')
    night.level(Level.ALARM)
    for waited, said in (10 * SECOND, {}), (MINUTE, {"duty": ["over limit/ph"]}):
        night.wait(waited)
        night.tracker.close_absent(Status("online", time=format_time(night.clock.now())), [], night.clock.now())
        assert night.wait() == said
    assert night.wait(2 * HOUR) == {}


def test_a_flood_is_one_digest_that_names_every_alarm_and_a_long_one_is_paced(tmp_path):
    night = Night(tmp_path, duty='severity = "warning"')
    for number in range(40):
        night.level(Level.WARNING if number < 39 else Level.ALARM, name=f"n{number}.")
    assert night.wait(MINUTE) == {"duty": ["1 ALARM, 39 WARNING"]}
    assert night.sent["duty"][0].body.startswith("ALARM limit/n39.")
    for number in range(40, 160):
        night.level(Level.ALARM, name=f"n{number}.")
        night.wait(5 * SECOND)
    night.wait(MINUTE)
    assert len(night.sent["duty"]) <= 1 + 10 + 11
    said = "".join(one.title + one.body for one in night.sent["duty"])
    assert [said.count(f"limit/n{number}.") for number in range(160)] == [1] * 160


@pytest.mark.parametrize(
    ("standing", "name"),
    [("offline", "offline"), ("no status", "offline"), ("blind", "blind"), ("no link", "link")],
)
def test_an_outage_is_an_alarm_after_two_minutes(tmp_path, standing, name):
    night = Night(tmp_path, **ESCALATING)
    for night.standing, lasting in (standing, 110 * SECOND), ("ok", MINUTE), (standing, 110 * SECOND):
        assert night.wait(lasting) == {}
    assert night.wait(20 * SECOND) == {"duty": [f"ALARM system/{name}"]}
    night.restart()
    for night.standing in "no link", standing:
        assert night.wait() == {}
    assert night.wait(21 * MINUTE) == {"manager": [f"ALARM system/{name}"]}
    night.standing = "degraded"
    assert night.wait(MINUTE) == {one: [f"over system/{name}"] for one in ESCALATING}


def test_silence_counts_from_the_last_status(tmp_path):
    night = Night(tmp_path, duty="")
    night.wait()
    night.standing = "silent"  # which takes a minute to show
    assert night.wait(55 * SECOND) == {}
    assert night.wait() == {"duty": ["ALARM system/offline"]}
    assert night.sent["duty"][0].body.endswith("Since 2027-01-15 08:59 CET.")


def test_a_device_that_keeps_crashing_is_one_outage(tmp_path):
    night = Night(tmp_path, duty="")
    for night.standing in ["offline", "degraded"] * 30:
        night.wait(5 * SECOND)
    assert [one.title for one in night.sent["duty"]] == ["works: ALARM system/offline"]


def test_the_daily_message_comes_once_and_says_all_is_well_only_if_it_is(tmp_path):
    night = Night(tmp_path, duty='daily = "09:10"\nkinds = ["event"]')
    assert night.wait(9 * MINUTE) == {}
    assert night.wait(2 * MINUTE) == {"duty": ["all is well"]}
    night.restart()
    assert night.wait(HOUR) == {}
    for night.standing, level in ("offline", 0), ("ok", Level.WARNING):
        night.level(level)
        night.clock.advance(DAY)
        assert night.wait() == {"duty": ["daily check needs a look"]}
    assert "WARNING limit/ph is unacknowledged" in night.sent["duty"][-1].body
    night.operate("shelve")
    night.clock.advance(DAY)
    assert night.wait() == {"duty": ["all is well"]}
    assert night.sent["duty"][-1].body.endswith("Alarms set aside: 1.")


def test_a_failing_rule_is_retried_and_the_others_hear_of_it_at_once(tmp_path):
    night = Night(tmp_path, duty="", manager='after = "20min"\nkinds = ["event"]')
    night.down = {"duty"}
    night.level(Level.ALARM)
    assert night.wait(MINUTE) == {"manager": ["ALARM system/notify.duty"]}
    assert "it is down. Waiting to be told: limit/ph." in night.sent["manager"][0].body
    night.restart()
    assert night.wait(HOUR) == {}
    night.down = set()
    assert night.wait(2 * MINUTE) == {"duty": ["ALARM limit/ph"], "manager": ["over system/notify.duty"]}


def test_a_failing_rule_is_seen_to_recover_though_it_has_nothing_left_to_tell(tmp_path):
    night = Night(tmp_path, duty="")
    night.down = {"duty"}
    night.level(Level.ALARM)
    night.wait(MINUTE)
    night.operate("shelve")
    night.down = set()
    assert night.wait(HOUR) == {"duty": ["messages get through again"]}
    assert not night.tracker.failing()


@pytest.mark.parametrize("jump", [-DAY, DAY])
def test_a_jump_of_the_clock_neither_hastens_nor_delays_an_escalation(tmp_path, jump):
    night = Night(tmp_path, **ESCALATING)
    night.level(Level.ALARM)
    night.wait(10 * MINUTE)
    night.clock.error += jump
    night.tracker.shift_timers(night.clock.synchronise(), night.clock.now())
    assert night.wait(9 * MINUTE) == {}
    assert night.wait(2 * MINUTE) == {"manager": ["ALARM limit/ph"]}


def test_old_occurrences_are_forgotten_but_never_an_alarms_last(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "_MOST_SETTLED", 20)
    night, alerts = Night(tmp_path, duty=""), []
    for name in ["rare", *["ph"] * 50]:
        night.level(Level.ALARM, name=name)
        night.level(0, name=name)
        alerts += (new := night.alarms.take_alerts())
        night.hear(new)
        night.wait(MINUTE)
    assert len(night.tracker.occurrences) <= 20
    night.hear([alerts[1], alerts[-1]])
    assert night.wait(MINUTE) == {}


@pytest.mark.parametrize("time", ["soon", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"])
def test_an_alert_with_no_usable_time_is_refused(tmp_path, time):
    night = Night(tmp_path, duty="")
    night.level(Level.ALARM)
    with pytest.raises(ValueError, match="is not a time"):
        night.hear([replace(night.alarms.take_alerts()[0], raised=time)])
    assert night.wait() == {}


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("", "give one of url_file and url_env"),
        ('url = "json://a:hush@127.0.0.1"', "unknown key 'url'"),
        ('url_file = "json://a:hush@127.0.0.1"', "is a secret"),
        ('url_env = "json://a:hush@127.0.0.1"', "is a secret"),
        ('url_env = "A"\ndaily = "8"', "not a time of day"),
        ('url_env = "A"\nrepeat = "0s"', "at least 1s"),
        ('url_env = "A"\nkinds = []', "kinds is empty"),
    ],
)
def test_a_mistake_in_a_rule_is_named_without_its_url(tmp_path, keys, complaint):
    (tmp_path / "site.toml").write_text(f"{SITE}[notify.duty]\n{keys}")
    with pytest.raises(OutfallError, match=f"notify.duty.*{complaint}") as error:
        load_site(tmp_path / "site.toml")
    assert "hush" not in str(error.value)


def test_a_bundle_holds_no_rules(tmp_path):
    assert site_with(tmp_path, duty="").as_modelled().notify == {}
