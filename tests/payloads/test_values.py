import math

import pytest

from outfall.values import parse_value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("7.2", 7.2), (" +7.20\r\n", 7.2), ("−3", -3), (".5", 0.5), ("1.5E3", 1500), ("7,2", 7.2), ("0,125", 0.125)],
        *[("<25", 12.5), ("< 0.05", 0.025), ("≤4", 2), ("<=4", 2), (">2400", 2400), ("TRUE", 1), ("Off", 0)],
    ],
)
def test_numbers_as_instruments_and_labs_write_them(text, value):
    assert parse_value(text) == value


def test_a_result_under_the_limit_counts_as_the_chosen_share():
    assert [parse_value("<25", share) for share in (0, 1)] == [0, 25]


@pytest.mark.parametrize("text", ["", "NaN", "-inf", "null", "unavailable", "1e999"])
def test_no_value(text):
    assert math.isnan(parse_value(text))


@pytest.mark.parametrize("text", ["Bad Input", "1_000", "1,234", "1.234,5", "7.2.1", "<", "0x10", "7 2"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"not a number|thousands"):
        parse_value(text)
