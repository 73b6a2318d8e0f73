"""OPC UA Part 14, Siemens' Common Databus format, The Things Stack and Sparkplug templates, by their specs."""

import random
from types import SimpleNamespace

import pytest
from paho.mqtt.client import MQTTMessage

from outfall.payloads import Router
from outfall.protocol.topics import Topics
from outfall.service.link import Link
from tests.payloads.gateway import BAD, DOUBLE, ISO, TEMPLATE, T, field, metric, payload, router, send, site, values

FAILED, UNCERTAIN = 0x80310000, 0x40930000
LONG_AGO = "2026-05-01T00:00:00Z"
LAYOUTS = {
    "all headers": lambda fields: {"MessageType": "ua-data", "Messages": [{"DataSetWriterId": 1, "Payload": fields}]},
    "single": lambda fields: {"MessageType": "ua-data", "Messages": {"DataSetWriterId": 1, "Payload": fields}},
    "no writer id": lambda fields: {"Messages": [{"Payload": fields}]},
    "no data set header": lambda fields: {"MessageType": "ua-data", "Messages": [fields]},
    "no network header": lambda fields: [{"MessageType": "ua-keyframe", "Payload": fields}],
    "no header": lambda fields: fields,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_opc_ua_status_is_never_a_value(layout):
    good = [7.2, {"Type": 11, "Body": 7.2}, {"UaType": 11, "Value": 7.2}, {"Value": {"Type": 11, "Body": 7.2}}]
    bad = [
        *({"Type": 19, "Body": code} for code in (FAILED, 0, {"Code": FAILED})),
        *({"UaType": 19, "Value": code} for code in (FAILED, {"Code": FAILED}, {})),
        {"Code": FAILED},
        {"Code": FAILED, "Symbol": "BadNoCommunication"},
        {"Value": {"Type": 19, "Body": FAILED}},
        {"Type": 23, "Body": {"Value": {"Type": 11, "Body": 7.2}, "Status": UNCERTAIN}},
        {"UaType": 11, "Value": 7.2, "Status": {"Code": UNCERTAIN}},
        {"Status": {"Code": FAILED}, "SourceTimestamp": ISO},
    ]
    for ph in good:
        for orp in bad:
            plant = router("ph", "orp")
            assert values(plant, LAYOUTS[layout]({"ph": ph, "orp": orp})) == {"ph": 7.2, "orp": BAD}, (ph, orp)
            assert "status" in plant.faults["orp"].lower()


def test_a_header_status_is_about_every_field_only_if_none_owns_up_to_it():
    def data_set(orp):
        return {"Messages": [{"Status": FAILED, "Payload": {"ph": {"Value": 7.2}, "orp": orp}}]}

    assert values(router("ph", "orp"), data_set({"Status": FAILED})) == {"ph": 7.2, "orp": BAD}
    assert values(router("ph", "orp"), data_set(0)) == {"ph": BAD, "orp": BAD}


@pytest.mark.parametrize(
    ("header", "tag", "is_current"),
    [
        ({"MessageType": "ua-keyframe"}, {}, True),
        ({}, {}, True),
        ({"MessageType": "ua-deltaframe"}, {}, False),
        ({"MessageType": "ua-keyframe"}, {"lab_delay": "1d"}, False),
    ],
)
def test_a_key_frame_holds_when_it_is_sent(header, tag, is_current):
    message = {"Messages": [{**header, "Timestamp": ISO, "Payload": {"ph": {"Value": 7, "SourceTimestamp": LONG_AGO}}}]}
    assert send(router("ph", **tag), message) == [("ph", 7, T if is_current else 1_777_593_600_000)]


@pytest.mark.parametrize("name", ["a.1", "s.x", "ph.Value", "Payload.ph", "3:ph"])
def test_parts_of_opc_ua_fields(name):
    fields = {"a": {"Type": 11, "Body": [3, 4]}, "s": {"x": 4}, "ph": {"Value": 4}}
    assert values(router(name), {"DataSetWriterId": 3, "Payload": fields}) == {name: 4}


def test_siemens_needs_no_sequence_number():
    message = {"vals": [{"id": "1", "val": 7.2, "qc": 3}, {"id": "2", "val": 9, "qc": 0}]}
    assert (
        values(router("1", "2"), message)
        == values(router("1", "2"), {"records": [{"ts": ISO, **message}]})
        == {"1": 7.2, "2": BAD}
    )


def test_a_siemens_name_follows_its_data_point_and_a_moved_id_is_bad():
    data, metadata = "ie/d/j/simatic/v1/s7c1/dp/r/plc/default", "ie/m/j/simatic/v1/s7c1/dp"
    plant = router("pH", "101", topic=data)
    assert metadata in plant.filters

    def configure(version, *names):
        points = [{"name": name, "id": str(number)} for number, name in enumerate(names, 101)]
        connection = {"dataPoints": [{"topic": data, "dataPointDefinitions": points}]}
        send(plant, {"hashVersion": version, "connections": [connection]}, metadata, retained=True)

    def read(version):
        return values(plant, {"mdHashVer": version, "vals": [{"id": "101", "val": 1}, {"id": "102", "val": 2}]}, data)

    configure(1, "pH", "ORP")
    assert (read(1), read(2)) == ({"pH": 1, "101": 1}, {"pH": BAD, "101": BAD})
    configure(2, "ORP", "pH")
    assert read(2) == {"pH": 2, "101": BAD}
    assert "was 'pH' and is now 'ORP'" in plant.faults["101"]


def test_an_uplink_is_dated_when_the_network_received_it():
    name = "uplink_message.decoded_payload.level"
    message = {"end_device_ids": {}, "received_at": ISO, "uplink_message": {"decoded_payload": {"level": 1.7}}}
    assert send(router(name), message) == [(name, 1.7, T)]


def test_a_list_of_one_and_a_bare_point_are_read():
    assert values(router("d.Depth", "d.Depth.0"), {"d": {"Depth": [2.6]}}) == {"d.Depth": 2.6, "d.Depth.0": 2.6}
    assert values(router("a", "b", "c"), b'{"a":3.,"b":11.5,"c":-.5}') == {"a": 3, "b": 11.5, "c": -0.5}


@pytest.mark.parametrize("end", [{"extra": field(7, 1)}, {"quality": 0}, {"quality": 0, "extra": field(18, b"")}])
def test_a_null_or_bad_template_ends_its_members(end):
    plant = router("Basin/DO", topic="spBv1.0/works/NDATA/rtu")
    basin = metric("Basin", kind=TEMPLATE, extra=field(18, metric("DO", 2.5, kind=DOUBLE)))
    assert values(plant, payload(basin), "spBv1.0/works/NBIRTH/rtu") == {"Basin/DO": 2.5}
    assert values(plant, payload(metric("Basin", **end)), "spBv1.0/works/NDATA/rtu") == {"Basin/DO": BAD}


def test_a_field_that_never_comes_is_shown_with_the_nearest_until_it_does():
    plant = router("outlet.nh4", "flow")
    send(plant, {"flow": 3, "outlet": {"nh4_n": 1}})
    assert [problem.last for problem in plant.problems().values()] == [
        "no message has held the field 'outlet.nh4'; did you mean 'outlet.nh4_n'?"
    ]
    send(plant, {"outlet": {"nh4": 1}})
    assert not plant.problems()
    plant = router("Lane/D0", topic="spBv1.0/works/NDATA/rtu")
    send(plant, payload(metric("Lane/DO", 2.5)), "spBv1.0/works/NBIRTH/rtu")
    assert "did you mean 'Lane/DO'?" in str(plant.problems())


def test_the_fast_path_for_records_gives_what_the_walk_does():
    rng, tags = random.Random(0), {name: {"topic": "plant", "field": name} for name in "abcd"}
    fast, walk = Router(site(tags)), Router(site(tags | {"literal": {"topic": "plant", "field": "none.v"}}))
    choices = {"v": [1.5, 2, 3, "4", None, [5]], "q": [True] * 5 + [False, 192, 0], "t": [T] * 3 + [T + 1, None]}
    for _ in range(500):
        names = rng.sample(["a", "b", "c", "d", "a", "b "], 3)
        records = [{"id": name} | {key: rng.choice(some) for key, some in choices.items()} for name in names]
        message = {"time": T + 9, "values": records}
        assert send(fast, message) == send(walk, message), message


@pytest.mark.parametrize("by_alias", [False, True])
def test_the_fast_path_for_sparkplug_gives_way_to_any_mark(by_alias):
    plant, names = router(*"abc", topic="spBv1.0/works/NDATA/rtu"), "abcde"
    send(plant, payload(*(metric(name, 0.0, alias=n) for n, name in enumerate(names))), "spBv1.0/works/NBIRTH/rtu")
    marks = [({}, 0.5, T), ({"quality": 0}, BAD, T), ({"extra": field(7, 1)}, BAD, T), ({"time": T + 5}, 0.5, T + 5)]
    for mark, value, time in marks:
        metrics = [
            metric(None if by_alias else name, n + 0.5, alias=n, **({} if n else mark)) for n, name in enumerate(names)
        ]
        expected = [("a", value, time), ("b", 1.5, T), ("c", 2.5, T)]
        assert send(plant, payload(*metrics), "spBv1.0/works/NDATA/rtu") == expected


def test_a_topic_that_is_not_utf_8_spoils_nothing_else():
    heard = []
    listener = SimpleNamespace(on_message=lambda topic, *_: heard.append(topic))
    link = Link(site({"ph": {"topic": "#"}}), Topics("works"), "works", listener)
    for topic in b"plant/\xb0C", b"plant/ph":
        link._on_message(None, None, MQTTMessage(topic=topic))
    assert heard == ["plant/ph"]
