import pytest

from tests.payloads.gateway import BAD, ISO, T, router, send, values

OPC_BAD, OPC_UNCERTAIN = 0x808C0000, 0x40930000


def opcua(*messages):
    return {"MessageId": "7", "MessageType": "ua-data", "Messages": list(messages)}


# Each gateway sends a good `do` of 2.5 and a bad `orp`, both at T.
GATEWAYS = {
    "kepware": {
        "timestamp": T + 700,
        "values": [{"id": "do", "v": 2.5, "q": True, "t": T}, {"id": "orp", "v": 0, "q": False, "t": T}],
    },
    "siemens": {
        "seq": 3,
        "records": [{"ts": ISO, "vals": [{"id": "do", "val": "2.5", "qc": 3}, {"id": "orp", "val": 9, "qc": 1}]}],
    },
    "neuron": {"node": "n", "group": "g", "timestamp": T, "values": {"do": 2.5}, "errors": {"orp": 3002}},
    "opcua": opcua(
        {"Timestamp": ISO, "Payload": {"do": {"Type": 11, "Body": 2.5}}},
        {"Timestamp": ISO, "Status": OPC_UNCERTAIN, "Payload": {"orp": 9}},
    ),
    "chirpstack": {"time": ISO, "deviceInfo": {}, "fPort": 1, "object": {"do": 2.5, "orp": None}},
    "json": {"ts": T, "data": [{"Tag": "do", "Value": 2.5}, {"Tag": "orp", "Value": 9, "Quality": "Bad"}]},
}


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("name", GATEWAYS)
def test_a_gateway_is_read_with_or_without_naming_it(name, explicit):
    plant = router("do", "orp", format=name if explicit else None)
    assert sorted(send(plant, GATEWAYS[name])) == [("do", 2.5, T), ("orp", BAD, T)]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("a.b.c", {"a": {"b": {"c": 4}}}),
        ("a.b.c", {"a.b": {"c": 4}}),
        ("levels.1", {"levels": [3, 4]}),
        ("probes.1.do", {"probes": [{"do": 3}, {"do": 4}]}),
        ("east.do", [{"id": "west", "do": 3}, {"id": "east", "do": 4}]),
        ("out.do", {"in": [{"name": "do", "value": 3}], "out": [{"name": "do", "value": 4}]}),
        ("12", {"values": [{"id": 11, "v": 3}, {"id": 12, "v": 4}]}),
        ("do", {"do": {"value": 4, "unit": "mg/L"}}),
        ("do", {"do": {"name": "Oxygen", "value": 4}}),
        ("do", {"name": "do", "value": 4}),
        ("do", [{"name": "do  \0", "value": 4}]),
        ("do", {"v": 1, "do": 4}),
        ("do", [{"NodeId": "do", "Value": {"Value": 4, "StatusCode": 0}}]),
        ("do.value", {"do": {"value": 4}}),
        ("value", {"value": 4}),
        ("q", {"q": 4, "t": 12.5, "status": "running"}),
        ("object.do", {"deviceInfo": {}, "fPort": 1, "object": {"do": 4}}),
        ("Value", opcua({"Payload": {"Value": 4, "Status": "running", "Time": 3}})),
        ("2:do", opcua(*({"DataSetWriterId": n, "Payload": {"do": n + 2}} for n in (1, 2)))),
        ("air,lane=2,plant=a:do", {"name": "air", "tags": {"plant": "a", "lane": "2"}, "fields": {"do": 4}}),
        ("air:do", {"metrics": [{"name": "air", "tags": {}, "fields": {"do": 4}}]}),
    ],
)
def test_how_fields_are_named(field, message):
    plant = router(field)
    assert send(plant, message) == [(field, 4, None)]
    assert not plant.rejected


def test_a_batch_keeps_each_time():
    assert send(router("do"), [{"time": T, "do": 1}, {"time": T + 5, "do": 2}]) == [("do", 1, T), ("do", 2, T + 5)]
    assert send(router(), [{"t": T, "v": 1}, {"t": T + 5, "v": 2}]) == [("whole", 1, T), ("whole", 2, T + 5)]


def test_a_field_may_carry_its_own_time():
    message = {"time": T + 9, "do": {"value": 1, "time": ISO}, "orp": 2}
    assert sorted(send(router("do", "orp"), message)) == [("do", 1, T), ("orp", 2, T + 9)]


@pytest.mark.parametrize(
    "mark",
    [
        *(
            {"quality": code}
            for code in (0, 1, 3, 64, 500, False, None, "Bad", "uncertain", "0", [], {"Code": OPC_BAD})
        ),
        *[{"Q": False}, {"qc": 0}, {"valid": False}, {"status": "FAULT"}, {"state": "calibrating"}],
        *[{"error": 5}, {"error": {"code": 5}}, {"errors": ["timeout"]}, {"StatusCode": OPC_BAD}],
    ],
    ids=str,
)
def test_a_mark_that_is_not_known_to_be_good_is_bad_wherever_it_stands(mark):
    for message in (
        {"do": 2.5, **mark},
        {"do": {"value": 2.5, **mark}},
        {"do": {"value": 2.5, "quality": "good"}, **mark},
        {"values": [{"id": "do", "v": 2.5, **mark}]},
        {"values": [{"id": "do", **mark}]},
        {"name": "do", **mark},
    ):
        plant = router("do")
        assert values(plant, message) == {"do": BAD}, message
        assert next(iter(mark)) in plant.faults["do"]


@pytest.mark.parametrize(
    "mark",
    [{"q": True}, {"q": 192}, {"quality": "192"}, {"Quality": "GOOD"}, {"status": "ok"}, {"error": None}, {"err": 0}],
    ids=str,
)
def test_good_marks(mark):
    assert values(router(), {"value": 2.5, **mark}) == {"whole": 2.5}


@pytest.mark.parametrize(
    ("status", "value"),
    [
        (0, 4),
        ({}, 4),
        (0x00960000, 4),
        ({"Symbol": "Good"}, 4),
        (0x8000, BAD),
        (OPC_BAD, BAD),
        ({"Code": OPC_BAD}, BAD),
    ],
)
def test_opc_ua_status_codes(status, value):
    assert values(router("do"), opcua({"Payload": {"do": {"Value": 4, "StatusCode": status}}})) == {"do": value}


def test_a_mark_named_after_a_field_touches_that_field_only():
    message = {"do": 1, "do_quality": "bad", "orp": 2, "orp_status": 1}
    assert values(router("do", "orp"), message) == {"do": BAD, "orp": 2}


def test_advantech_channels():
    message = {"s": 4, "t": ISO, "q": 192, "c": 0, "ai1": 8.0, "ai_st1": 3, "ai2": 9999.9999, "ai_st2": 0}
    assert sorted(send(router("ai1", "ai2"), message)) == [("ai1", 8, T), ("ai2", BAD, T)]
    assert values(router("ai1"), message | {"q": 4}) == {"ai1": BAD}


def test_a_format_of_ones_own():
    formats = {"rtu": {"records": "pts", "name": "p", "value": "x", "time": "at", "quality": "f", "good": [0, [8, 9]]}}
    points = [{"p": name, "x": 4, "f": flag} for name, flag in zip("abcd", (0, 9, 192, False), strict=True)]
    readings = send(router(*"abcd", format="rtu", formats=formats), {"at": T, "pts": points})
    assert readings == [("a", 4, T), ("b", 4, T), ("c", BAD, T), ("d", BAD, T)]


def test_an_unknown_code_says_how_to_accept_it_and_marks_can_be_turned_off():
    plant, message = router("quality"), {"quality": 87, "fault": 1}
    assert values(plant, message) == {"quality": BAD}
    assert "`good` in a [formats] table" in plant.rejections["plant"].last
    plant = router("quality", format="plain", formats={"plain": {"quality": [], "error": []}})
    assert values(plant, message) == {"quality": 87}


@pytest.mark.parametrize("broken", [b"nan", b"-NaN", b"Infinity", b"1e999", b'"Bad"', b"{}", b"[]", b"9" * 400])
def test_a_broken_field_spares_the_others(broken):
    message = b'\xef\xbb\xbf{"note": "nan \\" \xb0C", "orp": %s, "do": 2.5}\r\n\0' % broken
    assert values(router("do", "orp"), message) == {"do": 2.5, "orp": BAD}
