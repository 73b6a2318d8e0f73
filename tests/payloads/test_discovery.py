import json

from outfall.payloads.discovery import Field, Survey, match_columns
from tests.payloads.gateway import T, metric, payload, router, values

HEARD = [
    ("plant/eff/ph", b"7.0"),
    ("plant/eff/ph", b'{"value": 7.5, "time": %d}' % T),
    ("plant/air", json.dumps({"time": T, "mode": "auto", "lane": {"do": {"value": 2}}}).encode()),
    ("kep", json.dumps({"timestamp": T, "values": [{"id": "PLC.FLOW", "v": 3, "q": True, "t": T}]}).encode()),
    ("lines", b"air,lane=2 do=4"),
    ("spBv1.0/g/DBIRTH/n/d", payload(metric("Eff/TSS", 5.0, alias=1), metric("Device Control/Reboot", False))),
    ("outfall/works/predictions/cod", b'{"value": 1}'),
    ("junk", b"\xff{"),
]


def surveyed():
    survey = Survey()
    for topic, message in HEARD:
        survey.hear(topic, message)
    return survey.fields()


def test_each_number_is_listed_once():
    assert surveyed() == [
        Field("kep", "PLC.FLOW", "json", 3, 1),
        Field("lines", "air,lane=2:do", "influx", 4, 1),
        Field("plant/air", "lane.do", "json", 2, 1),
        Field("plant/eff/ph", None, "bare", 7.5, 2),
        Field("spBv1.0/g/DDATA/n/d", "Eff/TSS", "sparkplug", 5, 1),
    ]


def test_what_is_proposed_works_as_a_tag():
    for found in surveyed():
        plant = router(*filter(None, [found.field]), topic=found.topic)
        read = [value for topic, message in HEARD for value in values(plant, message, topic).values()]
        assert read[-1] == found.value


def test_columns_match_only_when_there_is_no_choice():
    matches = match_columns(["EFF_PH", "Flow (m3/h)", "EffTSS.PV", "DO", "h", "COD", "()"], surveyed())
    assert {column: found.value for column, found in matches.items()} == {
        "EFF_PH": 7.5,
        "Flow (m3/h)": 3,
        "EffTSS.PV": 5,
    }
    assert match_columns(["flow", "PLC flow"], surveyed()) == {}
