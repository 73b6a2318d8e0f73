"""What a device remembers, asked over a real broker."""

import json

import numpy as np
import pytest

from outfall.client import past
from outfall.client.session import Session
from outfall.engine.blocks import Level
from outfall.errors import OutfallError
from outfall.protocol.queries import ShowTrends
from outfall.protocol.requests import Acknowledge, EnteredResult, EnterResults, Shelve, WithdrawResult
from outfall.store import history
from outfall.times import DAY, HOUR, MINUTE, SECOND, format_time
from tests.rig import Listener
from tests.service.works import Works


@pytest.fixture
def works(tmp_path, mosquitto, cleanup, capsys):
    return Works(tmp_path, mosquitto.port, cleanup, capsys)


def test_alerts_outlive_a_power_cut_with_who_did_what(works):
    works.read(*[7, 7.1], *np.linspace(10, 13, 12))
    works.command("ack", "limit/ph", "--by", "ann", "--note", "dosing\x1b[2J")
    works.read(*np.linspace(7, 8, 20), *np.linspace(10, 13, 12))
    works.request(Shelve("limit/ph", 600, "probe out", by="bo"))
    works.cut_power()

    first, second = works.ask(past.alerts, kind="limit")
    assert [one.state for one in first.changes] == ["unacknowledged", "acknowledged", "normal"]
    assert (first.acknowledgement.by, first.acknowledgement.note) == ("ann", "dosing\x1b[2J")
    assert second.ended is None and [(one.by, deed) for one, deed in second.deeds()] == [("bo", "shelved it")]
    assert works.ask(past.alerts, first.ended, kind="limit") == works.ask(past.alerts, newest=1) == [second]
    assert works.ask(past.alerts, 0, second.raised - 1, alert="limit/ph") == [first]
    assert "ann acknowledged it: dosing?[2J" in works.command("alerts")
    lines = map(json.loads, works.command("alerts", "--json", "--from", format_time(second.raised)).splitlines())
    assert [one.get("note") for one in lines if one["kind"] == "limit"] == [None, "probe out"]


def test_refreshes_crowd_out_nothing_and_the_oldest_changes_make_room(works, monkeypatch):
    monkeypatch.setattr(history, "MOST_CHANGES", 10)
    works.read(7, *np.linspace(9.5, 13.9, 40))
    [breach] = works.ask(past.alerts, kind="limit")
    assert [bool(one.refresh) for one in breach.changes] == [False, True]
    assert breach.last.message == works.alarm("limit/ph").message != breach.changes[0].message

    events = [works.event() for _ in range(9)]
    assert [one.last.id for one in works.ask(past.alerts, kind="event")] == events[-5:]
    assert works.ask(past.alerts, kind="limit") == [breach]
    assert works.ask(past.coverage, 0, works.clock.now()).alerts_since > breach.raised


def test_a_verdict_goes_to_the_event_that_is_meant(works):
    yesterday = works.event()
    works.clock.advance(DAY)
    today = works.event(ends=False)
    with pytest.raises(OutfallError, match=f"could mean 2 events.*{today}.*{yesterday}"):
        works.request(Acknowledge("event/outlet", False))
    with pytest.raises(OutfallError, match="there is no alert 'abc-1'"):
        works.request(Acknowledge("abc-1"))

    reply = works.command("ack", yesterday, "--false-alarm", "--by", "ann")
    assert f"is acknowledged, and judged a false alarm (id {yesterday}" in reply
    assert works.alarm("event/outlet").state == "unacknowledged"
    assert today in works.request(Acknowledge("event/outlet", True, "brine"))
    assert "was already over, and judged real" in works.request(Acknowledge(yesterday, True))
    found = works.ask(past.alerts, kind="event")
    assert [(one.real, one.last.state) for one in found] == [(True, "normal"), (True, "acknowledged")]
    assert [(one.start, one.end, one.real) for one in works.service.store.verdicts()] == [
        (one.raised, one.ended, True) for one in found
    ]


def test_several_ended_alerts_are_acknowledged_at_once(works):
    works.read(7, *np.linspace(10, 11, 10), *np.linspace(7, 8, 20))
    oldest, *_ = (works.event() for _ in range(3))
    works.service.store.alarms.report("standing", Level.WARNING, "It has not ended", works.clock.now())
    with pytest.raises(OutfallError, match="there is no alert"):
        works.command("ack", "limit/ph", "limit/typo")
    assert works.command("ack", oldest, "limit/ph").startswith("2 alerts are acknowledged")
    assert works.command("ack", "--ended").startswith("2 alerts are acknowledged")
    assert {one.last.state for one in works.ask(past.alerts) if one.ended} == {"normal"}
    assert works.alarm("system/standing").state == "unacknowledged"


def test_a_trend_keeps_peaks_and_gaps_and_shows_late_readings_at_their_times(works, monkeypatch):
    values = (7 + np.random.default_rng(1).normal(0, 0.1, 400)).tolist()
    values[33], values[34], values[100:160], values[200:260], values[300] = 8.9, 2, [None] * 60, [None] * 60, 99
    works.service.on_message("plant/pump", b"1", False)
    works.read(*values)
    late = {"ph": 5, "time": format_time(works.start + 130 * MINUTE + SECOND)}
    works.service.on_message("plant/frame", json.dumps(late).encode(), False)
    works.read(*[None] * 130)  # so that it is packed, far from its own time
    span = works.start, works.start + 400 * MINUTE

    def points(buckets):
        trend = works.ask(past.trends, ["tags/ph", "tags/pump"], *span, buckets)
        assert set(trend["tags/pump"].values) == {1} and trend["tags/pump"].times[-1] > span[1] - HOUR
        return [
            ((at - span[0]) / MINUTE, one)
            for at, one in zip(trend["tags/ph"].times, trend["tags/ph"].values, strict=True)
        ]

    every, thinned = points(400), points(40)
    read = [(minute, value) for minute, value in enumerate(values, 1) if value not in (None, 99)]
    assert [point for point in every if point[1]] == sorted([*read, (130 + 1 / 60, 5)])
    assert [int(minute) for minute, value in every if value is None] == [100, 131, 200, 301]
    assert {(34, 8.9), (35, 2), (130 + 1 / 60, 5)} < set(thinned) and len(thinned) < 70
    assert [int(minute) for minute, value in thinned if value is None] == [100, 140, 200]
    monkeypatch.setattr("outfall.service.queries._PAGE_BYTES", 4000)
    assert points(400) == every

    usable = works.ask(past.coverage, *span).usable
    assert usable["pump"] == 400 * MINUTE and usable["ph"] == (280 + 2 * 15) * MINUTE  # stale after 15


def test_a_query_that_is_wrong_or_too_large_is_refused(works):
    for query, why in [
        (ShowTrends(1, ["tags/ph"]), "more than 10,000 buckets"),
        (ShowTrends(DAY, ["tags/phh"], end=DAY), "there is no series 'tags/phh'"),
        (ShowTrends(DAY, ["tags/ph"] * 51), "malformed"),
        (ShowTrends(DAY, ["tags/ph"] * 5000), "ask for less at once"),
        (ShowTrends(DAY, [], start=2, end=1), "ends before it starts"),
    ]:
        with pytest.raises(OutfallError, match=why):
            works.request(query)


def test_the_query_topic_takes_no_command_and_a_flood_does_not_hold_up_a_scan(works, cleanup):
    hear = Listener(works.port, "outfall/works/replies/#")
    cleanup.callback(hear.close)
    works.event(ends=False)
    works.service.on_message("outfall/works/queries/ack", b'{"id": "a", "alert": "event/outlet"}', False)
    works.service.turn()
    assert not hear.expect("a")["ok"] and works.alarm("event/outlet").state == "unacknowledged"

    for number in range(1000):
        works.service.on_message("outfall/works/queries/alerts", b'{"id": "q%d"}' % number, False)
    scans = works.service.journal.position
    works.read(7)
    assert works.service.journal.position == scans + 1 and len(works.service._handlers.queries.waiting) == 63


def test_a_withdrawn_result_is_as_if_it_had_never_been_entered(works, cleanup):
    good, wrong = (format_time(works.start - hours * HOUR) for hours in (3, 2))
    works.read(7)
    works.command("lab", "cod", 40, "--sampled", good, "--by", "ann", "--note", "grab")
    works.command("lab", "cod", 4000, "--sampled", wrong)
    works.read(7.1, 7.2)
    assert works.alarm("limit/cod").active and works.alarm("limit/cod_day").active

    assert "Withdrew cod = 4000" in works.command("lab", "cod", "--withdraw", "--sampled", wrong)
    assert not works.alarm("limit/cod").active and not works.alarm("limit/cod_day").active
    with pytest.raises(OutfallError, match="cod has no result that was sampled on"):
        works.command("lab", "cod", "--withdraw", "--sampled", wrong)
    hear = Listener(works.port, "outfall/works/labs/#")
    cleanup.callback(hear.close)
    assert hear.expect("cod")["value"] == 40
    works.cut_power()
    works.read(7.3, 7.4)
    assert [(one.value, one.by, one.note) for one in works.ask(past.lab_results)] == [(40, "ann", "grab")]
    assert works.service.heartbeat.scans.values[-1, 2] == 40
    assert works.ask(Session.audit_trail)[2].message.startswith("Withdrew cod = 4000")

    [running] = works.ask(past.permits, running=True)
    works.clock.advance(DAY)
    works.read(7.5, 7.6)
    assert [(one.value, one.final, one.end) for one in works.ask(past.permits)] == [(40, True, running.end)]
    works.command("lab", "cod", "--withdraw", "--sampled", good)
    works.read(7.7, 7.8)
    assert [one.value for one in works.ask(past.permits)] == [None]


def test_a_withdrawal_takes_a_formulas_result_with_it_and_a_sheet_does_not_bring_it_back(works):
    sheet = EnterResults([EnteredResult("cod", 4000, format_time(works.start - HOUR))], from_file=True)
    works.request(sheet)
    works.read(7, 7.1)
    assert works.alarm("limit/double").active
    works.request(WithdrawResult("cod", sheet.results[0].sampled))
    assert "Stored 0 new results and 0 corrections" in works.request(sheet)
    works.read(7.2, 7.3)
    assert not works.alarm("limit/double").active and not works.alarm("limit/cod").active
    assert np.isnan(works.service.heartbeat.scans.values[-1, 2:]).all()
    works.command("pull", "-o", works.file.with_name("record.csv"))
    assert "4000" not in works.file.with_name("record.csv").read_text()
    works.request(EnterResults(sheet.results))
    assert works.alarm("limit/cod").active
