"""A value and its quality mean the same in a file as in a message."""

import json
import math

import pytest

from tests.payloads.gateway import router


def live(message, **tag):
    plant = router(**tag)
    (reading,) = plant.decode("plant", message if isinstance(message, bytes) else json.dumps(message).encode())
    return None if math.isnan(reading.value) else reading.value, reading.censored


@pytest.mark.parametrize(
    ("value", "quality", "expected"),
    [
        ("7.2 mg/L", "good", (7.2, 0)),
        ("7,2mg l-1", "OK", (7.2, 0)),
        ("ja", "approved", (1, 0)),
        ("1.234,5", "No error", (1234.5, 0)),
        ("<25", "gut", (12.5, -1)),
        (">200 mg/l", "valid", (200, 1)),
        ("25", "<", (12.5, -1)),
        ("200", ">", (200, 1)),
        ("20", "194", (20, 1)),
        (">200", "Comm Fail", (None, 0)),
        ("7", "normal, calibrating", (None, 0)),
    ],
)
def test_a_file_and_a_message_agree(read, value, quality, expected):
    assert live({"value": value, "quality": quality}, unit="mg/L") == expected
    export = f"time;tag;value;quality\n2026-03-02 08:00;NH4;{value};{quality}\n"
    series = read(export, tags={"nh4": {"unit": "mg/L"}}).readings["nh4"]
    assert [None if math.isnan(value) else value for value in series.values] == [expected[0]]
    assert (series.censored is None) if not expected[1] else series.censored.tolist() == [expected[1]]


def test_bounds_follow_their_rows_through_sorting_and_repeats(read):
    first = "time,NH4\n2026-03-02 10:00,>20\n2026-03-02 08:00,<1\n"
    series = read(first, "time,NH4\n2026-03-02 09:00,3\n2026-03-02 10:00,>20\n").readings["nh4"]
    assert (series.values.tolist(), series.censored.tolist()) == ([0.5, 3, 20], [-1, 0, 1])


def test_every_decoder_carries_a_bound():
    assert live(b">200") == live({"value": 200, "qualifier": ">"}) == (200, 1)
    assert live(b'lab cod="<25"', field="lab:cod") == (12.5, -1)
    assert live({"Messages": [{"Payload": {"do": {"Value": 20, "StatusCode": 0x600}}}]}, field="do") == (20, 1)
    assert live(b">8", scale={"from": [0, 10], "to": [5, 0]}) == (1, -1)


def test_a_live_number_in_another_unit_is_no_reading():
    plant = router(unit="mg/L")
    assert math.isnan(plant.decode("plant", "720 µg/L".encode())[0].value)
    assert "is in μg/L, not in mg/L" in plant.faults["whole"]
    loop = {"unit": "m", "scale": {"from": [4, 20], "to": [0, 6]}}
    assert (live(b"12 mA", **loop), live(b"12 m", **loop)) == ((3, 0), (None, 0))


def test_a_tag_with_no_unit_keeps_to_the_first_that_it_is_sent():
    plant = router()
    first, second = (plant.decode("plant", text)[0].value for text in (b"900 W", b"1.2 kW"))
    assert first == 900
    assert math.isnan(second)


def test_a_file_whose_numbers_name_another_unit_is_warned_of(read):
    history = read("time,NH4\n2026-03-02 08:00,720 ug/l\n", tags={"nh4": {"unit": "mg/L"}})
    assert "nh4 is given in mg/L and ug/l; units are not converted" in history.account()
