import numpy as np
import pytest
import xlsxwriter

from outfall.errors import OutfallError
from outfall_training.study.reading import TableFile, read_trials

HEADER = ["Run", "Dose (mg/L)", "Coagulant", "Turbidity (NTU)"]
ROWS = [[n + 1, 2.5 * n, ["alum", "none", "2-propanol"][n % 3], 40.5 - n] for n in range(12)]


def text(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, targets=("turbidity",), **options):
        (path := tmp_path / "jars.csv").write_text(content)
        trials, notes = read_trials(TableFile(path), targets, **options)
        return trials, " | ".join(note.text for note in notes)

    return read


@pytest.mark.parametrize(
    "content",
    [
        text([HEADER, *ROWS]),
        text([HEADER, *ROWS], ";").replace(".", ","),
        text([["Jar tests, spring"], [], HEADER, *ROWS[:5], ["", "", "", ""], *ROWS[5:], []]),
        text([HEADER, *ROWS[:6], HEADER, *ROWS[6:]]),
        text([HEADER, *ROWS, ["Mean", 13.75, "", 35], ["Std dev", 9, "", 3.6]]),
        text([HEADER, *ROWS[:6]]) + text(ROWS[6:]).replace("alum", " ALUM "),
        text([["Run", "Dose", "Coagulant", "Turbidity"], ["", "mg/L", "", "NTU"], *ROWS]),
    ],
)
def test_every_spelling_gives_the_same_trials(read, content):
    trials, _ = read(content)
    assert [(one.label, one.levels) for one in trials.inputs] == [
        ("Dose (mg/L)", ()),
        ("Coagulant", ("2-propanol", "alum", "none")),
    ]
    assert trials.settings.tolist() == [[2.5 * n, (n + 1) % 3] for n in range(12)]
    assert trials.results[:, 0].tolist() == [row[3] for row in ROWS]
    assert trials.names == [f"Run {n + 1}" for n in range(12)]


def test_columns_that_are_no_inputs_are_named(read):
    rows = [[*row, f"2026-03-{n + 10}", f"looked {'very ' * n}clear", 20] for n, row in enumerate(ROWS)]
    trials, notes = read(text([[*HEADER, "Day", "Remark", "Temperature"], *rows]))
    assert [one.name for one in trials.inputs] == ["Dose", "Coagulant"]
    assert all(f"{name} is not an input" in notes for name in ("Run", "Day", "Remark", "Temperature"))


def test_gaps_words_and_detection_limits(read):
    extra = [[13, "", "n/a", 3], [14, "spilt", "alum", "<2"], [15, 5, "alum", ""]]
    trials, notes = read(text([HEADER, *ROWS, *extra]))
    np.testing.assert_equal(trials.settings[12:], [[np.nan, np.nan], [np.nan, 1]])
    assert trials.results[12:, 0].tolist() == [3, 1]
    assert "'spilt' as missing" in notes and "1 row with no result" in notes


def test_options_choose_the_roles(read):
    trials, _ = read(text([HEADER, *ROWS]), ignored=["COAGULANT"], categorical=["dose (mg/l)"])
    assert [len(one.levels) for one in trials.inputs] == [12]


def test_a_workbook_needs_a_sheet_only_when_several_fit(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "jars.xlsx") as book:
        for name, rows in ("Notes", [["a", "b"], [1, 2]]), ("May", [HEADER, *ROWS]), ("June", [HEADER, *ROWS[:11]]):
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    with pytest.raises(OutfallError, match=r"2 tables.*--sheet"):
        read_trials(TableFile(path), ["Turbidity"])
    assert len(read_trials(TableFile(path, "june"), ["Turbidity"])[0].names) == 11


@pytest.mark.parametrize(
    ("rows", "target", "message"),
    [
        ([HEADER, *ROWS], "turbidty", "did you mean 'Turbidity'"),
        ([HEADER, *ROWS], "coagulant", "holds no numbers"),
        ([HEADER, *ROWS[:9]], "turbidity", "9 different settings"),
        ([HEADER, *([*row[:3], 1] for row in ROWS)], "turbidity", "never changes"),
        ([HEADER, *ROWS, [13, 1e30, "alum", 1]], "turbidity", "beyond"),
        ([["Run", "Dose", "Dose", "Turbidity"], *ROWS], "turbidity", "2 columns called 'Dose'"),
        ([["Run", "Turbidity"], *([row[0], row[3]] for row in ROWS)], "turbidity", "no input"),
    ],
)
def test_a_table_that_cannot_be_studied_says_why(read, rows, target, message):
    with pytest.raises(OutfallError, match=message):
        read(text(rows), [target])
