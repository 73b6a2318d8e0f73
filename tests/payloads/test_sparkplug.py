import gzip
import zlib

import pytest

from outfall.payloads import Router
from tests.payloads import gateway
from tests.payloads.gateway import BAD, DOUBLE, T, field, metric, payload, send, session, site

TOPIC = "spBv1.0/works/DDATA/rtu/basin"


class Plant:
    def __init__(self, topic=TOPIC, names=("do", "orp"), **tag):
        self.now = 1000.0
        self.sequence = 250
        self.site = site({name: {"topic": topic, "field": name, **tag} for name in names})
        self.router = Router(self.site, lambda: self.now)

    def say(self, kind, *metrics, node="rtu", device="basin", time=T):
        topic = f"spBv1.0/works/{kind}/{node}" + f"/{device}" * kind.startswith("D")
        if kind == "NDEATH":
            return send(self.router, payload(*metrics), topic)
        self.sequence = (self.sequence + 1) % 256
        return send(self.router, payload(*metrics, seq=self.sequence, time=time), topic)

    def born(self, kind=gateway.INT16):
        self.say("NBIRTH", session(1))
        self.say("DBIRTH", metric("do", 2.5, alias=0, kind=DOUBLE), metric("orp", 5, alias=1, kind=kind))
        return self

    def requests_within(self, seconds):
        sent = []
        for second in range(seconds):
            sent += [second] * len(self.router.outgoing())
            self.now += 1
        return sent


@pytest.mark.parametrize("topic", [TOPIC, "spBv1.0/works/+/rtu/basin", "spBv1.0/+/DDATA/+/+", "spBv1.0/#"])
def test_aliases_come_from_the_birth_and_the_sequence_wraps(topic):
    plant = Plant(topic).born()
    for _ in range(10):
        assert plant.say("DDATA", metric(alias=0, value=3.5, time=T - 20)) == [("do", 3.5, T - 20)]
    assert not plant.router.rejected
    assert plant.site.tags["do"].on_change


def test_the_whole_node_is_heard_but_other_devices_feed_nothing():
    plant = Plant().born()
    assert plant.router.filters == ["spBv1.0/works/+/rtu/#"]
    assert plant.say("DBIRTH", metric("do", 9.0, alias=1), device="other") == []
    assert plant.say("DDEATH", device="other") == []
    assert plant.say("NDATA", metric("do", 9.0)) == []
    assert send(plant.router, payload(metric("do", 9.0)), "spBv1.0/works/DCMD/rtu/basin") == []
    assert plant.say("DDATA", metric(alias=1, value=6)) == [("orp", 6, T)]


@pytest.mark.parametrize(
    ("kind", "slot", "sent", "value"),
    [
        (gateway.INT8, 10, 0xFE, -2),
        (gateway.INT16, 10, 0xFFFE, -2),
        (gateway.INT16, 10, 0xFFFF_FFFE, -2),
        (gateway.INT32, 10, 2**64 - 2, -2),
        (gateway.INT64, 11, 2**64 - 2, -2),
        (gateway.UINT16, 10, 0xFFFE, 0xFFFE),
        (gateway.UINT32, 11, 4_000_000_000, 4_000_000_000),
        (gateway.BOOLEAN, 14, 0, 0),
        (gateway.STRING, 15, "<8", 4),
        (gateway.INT16, 7, 1, BAD),  # is_null
    ],
)
def test_datatypes(kind, slot, sent, value):
    assert Plant().born(kind).say("DDATA", metric(alias=1, extra=field(slot, sent))) == [("orp", value, T)]


@pytest.mark.parametrize(("quality", "value"), [(192, 3.0), (0, BAD), (500, BAD), (0x8000_0200, BAD)])
def test_quality(quality, value):
    assert Plant().born().say("DDATA", metric(alias=0, value=3.0, quality=quality)) == [("do", value, T)]


def test_stored_values_are_marked_historical():
    message = payload(metric(alias=0, value=3.0, time=T - 9000, extra=field(5, 1)))
    (reading,) = Plant().born().router.decode(TOPIC, message, False)
    assert (reading.time, reading.historical) == (T - 9000, True)


def test_a_births_values_hold_at_the_birth():
    assert Plant().say("DBIRTH", metric("do", 1.0, time=T - 86_400_000)) == [("do", 1, T)]


def test_before_a_birth_only_what_is_certain_is_read():
    plant = Plant()
    assert plant.say("DDATA", metric("do", 1.0), metric("orp", 0xFFFE)) == [("do", 1, T), ("orp", BAD, T)]
    assert plant.say("DDATA", metric(alias=0, value=1.0)) == []
    assert "rebirth = true" in plant.router.rejections[TOPIC].last
    assert plant.say("NDEATH", session(8)) == [("do", BAD, None), ("orp", BAD, None)]


@pytest.mark.parametrize("death", ["NDEATH", "DDEATH"])
def test_a_death_ends_values_and_aliases(death):
    plant = Plant().born()
    assert plant.say("NDEATH", session(0)) == []
    assert plant.say(death, session(1)) == [("do", BAD, None), ("orp", BAD, None)]
    assert plant.say("DDATA", metric(alias=0, value=1.0)) == []


def test_a_rebirth_replaces_aliases_and_ends_what_it_leaves_out():
    plant = Plant().born()
    assert plant.say("DBIRTH", metric("do", 1.0, alias=1)) == [("orp", BAD, T - 1), ("do", 1, T)]
    assert plant.say("DDATA", metric(alias=1, value=2.0), metric(alias=0, value=3.0)) == [("do", 2, T)]
    assert plant.say("NBIRTH", session(2)) == [("do", BAD, T - 1)]


def test_aliases_do_not_outlive_a_lost_link_or_an_unreadable_birth():
    lost, garbled = Plant().born(), Plant().born()
    lost.router.reset()
    assert garbled.say("DBIRTH", b"\xff") == [("do", BAD, None), ("orp", BAD, None)]
    for plant in lost, garbled:
        assert plant.say("DDATA", metric(alias=0, value=1.0)) == []


def test_members_of_a_template():
    plant = Plant(names=["Blowers/1/speed"])
    blower = field(18, metric("speed", 0xFFFE, kind=gateway.INT16))
    assert plant.say("DBIRTH", metric("Blowers/1", alias=4, extra=blower)) == [("Blowers/1/speed", -2, T)]
    update = field(18, metric("speed", 0xFFFD))
    assert plant.say("DDATA", metric(alias=4, extra=update)) == [("Blowers/1/speed", -3, T)]
    assert plant.say("DDATA", metric(alias=4, quality=0, extra=update)) == [("Blowers/1/speed", BAD, T)]


@pytest.mark.parametrize("compress", [zlib.compress, gzip.compress])
def test_compressed_payloads(compress):
    def packed(body):
        return field(4, "SPBV1.0_COMPRESSED") + field(5, compress(body))

    plant = Plant()
    assert send(plant.router, packed(payload(metric("do", 1.0))), TOPIC) == [("do", 1, T)]
    assert send(plant.router, packed(bytes(5_000_000)), TOPIC) == []
    assert "over 1048576 bytes" in plant.router.rejections[TOPIC].last


def test_nothing_is_sent_unless_asked_for():
    plant = Plant()
    plant.say("DDATA", metric(alias=0, value=1.0))
    assert plant.requests_within(100) == []
    assert Router(Plant(rebirth=True).site, replay=True).outgoing() == []


def test_a_rebirth_request_and_its_back_off():
    plant = Plant(rebirth=True)
    request = payload(metric("Node Control/Rebirth", True, time=1_000_000, kind=gateway.BOOLEAN), time=1_000_000)
    assert plant.router.outgoing() == [("spBv1.0/works/NCMD/rtu", request)]
    assert plant.requests_within(1000) == [60, 180, 420, 900]
    assert plant.born().requests_within(5000) == []


def test_a_flapping_link_does_not_hurry_requests():
    plant = Plant(rebirth=True)
    sent = []
    for _ in range(12):
        plant.router.reset()
        sent += plant.requests_within(10)
    assert len(sent) == 2


def test_a_gap_is_reported_and_asks_for_a_rebirth_unless_it_fills():
    plant = Plant("spBv1.0/works/#", rebirth=True).born()
    plant.sequence += 1
    assert plant.say("DDATA", metric(alias=0, value=1.0)) == [("do", 1, T)]
    assert "1 earlier message(s) went missing" in plant.router.rejections[TOPIC].last
    assert plant.requests_within(2) == []
    plant.sequence -= 2
    plant.say("DDATA")
    assert plant.requests_within(20) == []
    plant.sequence += 3
    plant.say("DDATA")
    assert plant.requests_within(20) == [5]
