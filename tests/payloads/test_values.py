import math

import pytest

from outfall.units import same_unit
from outfall.values import parse_value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("7.2", 7.2), (" +7.20\r\n", 7.2), ("−3", -3), (".5", 0.5), ("1.5E3", 1500), ("7,2", 7.2), ("0,125", 0.125)],
        *[("<25", 12.5), ("< 0.05", 0.025), ("≤4", 2), ("<=4", 2), (">2400", 2400), ("TRUE", 1), ("Off", 0)],
        *[("ja", 1), ("1.234,5", 1234.5), ("1,234.5", 1234.5), ("1.234", 1.234), ("0.1 U", 0.05), ("7-", -7)],
    ],
)
def test_numbers_as_instruments_and_labs_write_them(text, value):
    assert parse_value(text) == value


def test_a_result_under_the_limit_counts_as_the_chosen_share():
    assert [parse_value("<25", share) for share in (0, 1)] == [0, 25]


@pytest.mark.parametrize("text", ["", "NaN", "-inf", "null", "unavailable", "1e999"])
def test_no_value(text):
    assert math.isnan(parse_value(text))


@pytest.mark.parametrize(
    "text", ["Bad Input", "1_000", "1,234", "100 200", "192.168.100.200", "7.2.1", "<", "0x10", "7 2", "ND", "7 apples"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"not a number|thousands"):
        parse_value(text)


SPELLINGS = [
    ["mg/L", "mg/l", "MG/L", "mg L-1", "mg·L⁻¹", "mg / l", "mg per litre", "mg.l^-1"],
    ["mg N/L", "mg/L as N", "mg-N/l", "mgN/L", "mg/l (N)"],
    ["m3/h", "m³/hr", "M3/H", "m^3 h-1", "m3/hour"],
    ["m3/m2/h", "m3/(m2·h)", "m³/m² h"],
    ["°C", "degC", "deg C", "ºC", "℃", "Deg. C", "degrees Celsius"],
    ["µS/cm", "uS/cm", "μS/cm", "US/CM", "umhos/cm"],
    ["CFU/100 mL", "cfu/100ml", "CFU/100ML", "KBE/100 ml"],
    ["ML/d", "Ml/day", "MLD", "ML/D"],
    ["%", "percent"],
    ["1/m", "m-1", "/m"],
    ["mV", "MV"],
    *[[unit] for unit in ("mL/d", "µg/L", "mg/L as P", "ppm", "L/mg", "m3/d", "1000 m3/d", "°F", "mS/cm", "CFU/mL")],
    *[[unit] for unit in ("MW", "mW", "MGD", "mg/d", "kWh/ML", "kWh/mL", "g/g", "L/L", "NTU", "FNU", "‰", "")],
]


def test_a_respelt_unit_is_the_same_and_no_other_is():
    units = [(unit, group) for group in SPELLINGS for unit in group]
    for first, group in units:
        assert [second for second, _ in units if same_unit(first, second)] == group, first
