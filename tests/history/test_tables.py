import gzip
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outfall.errors import OutfallError
from outfall.values import parse_number
from outfall_training.tables import read_numbers, read_sheets, write_csv

NAN = math.nan


def numbers(*cells, likely=".", chosen=None):
    return read_numbers(pl.Series(cells, dtype=pl.String), likely, "here", chosen)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", " 2 ", "-3e2", "+4", ".5", "−6", "7-", "８"], [1.5, 2, -300, 4, 0.5, -6, -7, 8]),  # noqa: RUF001
        (["1,5", "1.234", "1.234,5", "1\u202f234,5", "1,234", "1,5E+03"], [1.5, 1234, 1234.5, 1234.5, 1.234, 1500]),
        (
            ["1.5", "1,234", "1,234,567.5", "1'234.5", "1.234", "1,23,456"],
            [1.5, 1234, 1234567.5, 1234.5, 1.234, 123456],
        ),
        (["1.5", "2,5", "0,125"], [1.5, 2.5, 0.125]),
        (["7 mg/l", "8.5mg/l", '="9"'], [7, 8.5, 9]),
        (["True", "OFF", "WAHR"], [1, 0, 1]),
        (["inf", "NaN", "1e999", "#N/A", "1.2.3", "3 K", "2025-01-01", "1 2", "(3)", "5-7", "1.#INF"], [NAN] * 11),
    ],
)
def test_spellings_of_numbers(cells, expected):
    np.testing.assert_array_equal(numbers(*cells).values, expected)


def test_limits_words_and_blanks():
    read = numbers("<0.05", "< 2", "0.1 U", "ND", "<LOD", ">2400", "Bad", "Bad", " ", None)
    np.testing.assert_array_equal(read.values, [0.05, 2, 0.1, NAN, NAN, 2400, NAN, NAN, NAN, NAN])
    assert read.censored.tolist() == [-1] * 5 + [1] + [0] * 4
    assert read.filled.tolist() == [True] * 8 + [False] * 2
    assert read.words[0] == "Bad"


CELL = st.from_regex(
    r" ?(<|>|<=|≥)? ?[-+−]?[0-9]{0,4}([.,' ][0-9]{3}){0,2}([.,][0-9]{0,3})?([eE]-?[0-9])?( ?mg/L| U|-|x)? ?|ja|inf|ND",
    fullmatch=True,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(CELL, min_size=1, max_size=8), st.sampled_from(".,"))
def test_the_fast_paths_read_a_cell_as_the_grammar_does(cells, mark):
    read = numbers(*cells, f"1{mark}5", chosen=mark)
    for cell, value, censored in zip(cells, read.values, read.censored, strict=False):
        try:
            number = parse_number(cell, mark)
        except ValueError:
            assert math.isnan(value), cell
        else:
            np.testing.assert_equal((value, censored), (number.value, number.censored), cell)


@pytest.mark.parametrize("mark", ".,")
def test_a_mark_that_nothing_settles_is_refused_until_it_is_set(save, mark):
    (sheet,) = read_sheets(save(f"run;flow\n1;1{mark}234\n2;987\n"))
    with pytest.raises(OutfallError, match=f"column 'flow': the mark in '1{mark}234' .* decimal"):
        sheet.numbers(1)
    assert sheet.numbers(1, mark).values[0] == 1.234
    assert sheet.numbers(1, ".,".replace(mark, "")).values[0] == 1234


def test_other_columns_settle_the_mark(save):
    (sheet,) = read_sheets(save("ph;flow\n7,1;1.234\n7,2;987\n"))
    assert sheet.numbers(1).values.tolist() == [1234, 987]


def test_a_workbooks_numbers_are_not_taken_for_thousands(save):
    (sheet,) = read_sheets(save({"lab": [["run", "P"], [1, 1.234], [2, "<0,05"], [3, "0,5"]]}))
    assert sheet.numbers(1).values.tolist() == [1.234, 0.05, 0.5]


def test_two_units_in_one_column_are_not_numbers():
    assert numbers("900 W", "1.2 kW").words == ["1.2 kW", "900 W"]


def test_a_table_with_no_time_axis(save):
    (sheet,) = read_sheets(save("Jar tests\n\ncoagulant,dose,turbidity\n,mg/l,NTU\nalum,10,2.5\nferric,20,1.5\n"))
    assert [(each.text, each.unit) for each in sheet.headings] == [
        ("coagulant", ""),
        ("dose", "mg/l"),
        ("turbidity", "NTU"),
    ]
    assert (sheet.first_row, sheet.text(0).to_list()) == (5, ["alum", "ferric"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n \n", "holds no table"),
        (b"1,2\n3,4\n", "holds no table"),
        (b"PK\x03\x04 cut short", "cannot be read as a workbook"),
        (gzip.compress(b"a,b\n1,2\n" * 99)[:-12], "damaged gzip"),
        (b'a,b\n1,"open\n2,3\n', "quotation mark"),
        (b"a,b\n1,2,5\n2,3,5\n", "2 rows have more cells than the header, first in row 2"),
        (b"a," * 30_000 + b"\n1,2\n", "over 20,000 columns"),
    ],
    ids=range(8),
)
def test_a_broken_file_is_refused_with_its_cause(save, content, cause):
    with pytest.raises(OutfallError, match=f"export.csv.*{cause}"):
        read_sheets(save(content))


def test_written_text_cannot_become_a_formula(tmp_path):
    columns = {"time": [0, 1500], "=A1": ["-2+3", " @x"], "n": [-1.5, NAN], "note": ['a,"b"', None]}
    write_csv(tmp_path / "out.csv", columns, times=["time"])
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "time,'=A1,n,note",
        '1970-01-01T00:00:00Z,\'-2+3,-1.5,"a,""b"""',
        "1970-01-01T00:00:01.500Z,' @x,,",
    ]
