import gzip
import random
from datetime import date

import pytest

from outfall.errors import OutfallError

A, B, C = "2025-10-21 08:00", "2025-10-22 08:00", "2025-10-23 08:00"
TAGS = {"nh4": {"column": "NH4"}, "temp": {"column": "Temp"}}
PLAIN = f"Time,NH4,Temp\n{A},1.5,12\n{B},2.5,13\n{C},3.5,14\n"
BODY = PLAIN.partition("\n")[2]
CELLS = [(A, 1.5, 12), (B, 2.5, 13), (C, 3.5, 14)]


def wide(header, row):
    return header + "\n" + "".join(row.format(t=t, n=n, c=c) + "\n" for t, n, c in CELLS)


def long(header, row):
    rows = (row.format(t=t, tag=tag, v=v) + "\n" for t, n, c in CELLS for tag, v in (("NH4", n), ("Temp", c)))
    return header + "\n" + "".join(rows)


LAYOUTS = {
    "gzip": gzip.compress(PLAIN.encode()),
    "utf-16": PLAIN.replace(",", "\t").encode("utf-16"),
    "windows": ("Kläranlage Süd;;\r\n" + PLAIN.replace(",", ";").replace(".", ",")).encode("cp1252"),
    "old mac": PLAIN.replace("\n", "\r"),
    "pipes": PLAIN.replace(",", "|"),
    "spaces": PLAIN.replace(",", " , "),
    "spaces and quotes": wide('"Time", "NH4", "Temp"', '"{t}", "{n}", "{c}"'),
    "trailing separators": wide("Time,NH4,Temp", "{t},{n},{c},"),
    "inch marks": wide("Time,Note,NH4,Temp", '{t},6" pipe,{n},{c}'),
    "semicolons in notes": wide("Time,Note,NH4,Temp", "{t},a; b; c; d,{n},{c}"),
    "line breaks": wide('Time,"NH4\nmg/l",Temp,Note', '{t},{n},{c},"a\nb"'),
    "export details": f"Plant,North\nFrom,{A}\nTo,{C}\nRows,3\n\n{PLAIN}",
    "long comments": "# a, b, c, d, e, f, g\n" * 60 + PLAIN,
    "units below": "Time,NH4,Temp\n,mg/l,°C\n" + BODY,
    "units in headings": "Time,NH4 [mg/l],Temp (°C)\n" + BODY,
    "tags and descriptions": "Tag,NH4,Temp\nDescription,Ammonium,Water temperature\nUnit,mg/l,°C\n" + BODY,
    "limits below": "Time,NH4,Temp\nPermit,10,30\n" + BODY,
    "groups": "Time,Outlet,\n,NH4,Temp\n" + BODY,
    "logger": wide(
        "TOA5,St,CR1000,123,OS,prog,4,T\nTIMESTAMP,RECORD,NH4,Temp\nTS,RN,mg/L,Deg C\n,,Avg,Smp", "{t},1,{n},{c}"
    ),
    "survey": wide(
        "# data\nagency\tdatetime\ttz_cd\tNH4\tNH4_cd\tTemp\n5s\t20d\t6s\t14n\t10s\t14n", "X\t{t}\tUTC\t{n}\tA\t{c}"
    ),
    "footers": PLAIN + f"\nMean,2.5,13\nTotal {C},7.5,39\nPrinted by J. Doe\n\x1a",
    "repeated header": PLAIN.replace(B, f"\nTime,NH4,Temp\n{B}"),
    "joined with other columns": f"Time,NH4,Temp\n{A},1.5,12\nTime,Temp,NH4\n{B},13,2.5\n{C},14,3.5\n",
    "joined with more columns": f"Time,NH4,Temp\n{A},1.5,12\nTime,pH,O2,Temp,NH4\n{B},7,2,13,2.5\n{C},7,2,14,3.5\n",
    "wide title": "Report,North works,Operator,J Doe,Page,1\n" + PLAIN + "Printed by A, on B, at C, in D\n" * 2,
    "means between": ",NH4,Temp\n" + BODY.replace(C, f"Mean,2,12.5\n{C}"),
    "means after one row": ",NH4,Temp\n" + BODY.replace(B, f"Mean,2,12.5\n{B}"),
    "statistics": wide("Time,NH4,,,Temp,,\n,Min,Max,Avg,Min,Max,Avg", "{t},0,99,{n},0,99,{c}"),
    "a date that is no time": wide("Time,NH4,Serviced,Temp", "{t},{n},2025-09-01,{c}"),
    "am and pm": wide("Time,AM/PM,NH4,Temp", "{t},AM,{n},{c}"),
    "long, with a window": long("_start,_stop,_time,_value,_field", "2025-10-01,2025-10-30,{t},{v},{tag}"),
    "time last": wide("Temp,NH4,Time", "{c},{n},{t}"),
    "analysis dates": wide("Sampled,NH4,Analysed,Temp", "{t},{n},2025-10-30,{c}"),
    "times for each tag": f"NH4 Time,NH4 ValueY,Temp Time,Temp Value\n{A},1.5,{C},14\n{B},2.5,{B},13\n{C},3.5,{A},12\n",
    "names over pairs": wide("NH4,,Temp,\nTimestamp,Value,Timestamp,Value", "{t},{n},{t},{c}"),
    "names over times": wide("NH4,,Temp,", "{t},{n},{t},{c}"),
    "sideways": f"Lab report\nParameter,Unit,{A},{B},{C}\nNH4,mg/l,1.5,2.5,3.5\nTemp,°C,12,13,14\n",
    "long": long("TagName,DateTime,Value", "{tag},{t},{v}"),
    "long, mirrored": long("Value,Tag,Time", "{v},{tag},{t}"),
    "long, with details": f"From,{A}\nTo,{C}\n" + long("Tag,Time,Value", "{tag},{t},{v}"),
    "long, with ids": long("id,tagid,name,time,value,min,max", "7,1,{tag},{t},{v},0,99"),
    "long, in any language": long("Czas,Wielkość,Odczyt", "{t},{tag},{v}"),
    "long, by measurement": long("_time,_value,_field,_measurement", "{t},{v},value,{tag}"),
    "lab system": long(
        "Sample ID,Location,Collected,Analyte,Result,Units,MDL,Method,Analysis Date",
        "S-{v},Outlet,{t},{tag},{v},mg/L,0.1,SM 4500,2025-10-30",
    ),
    "workbook": {
        "Notes": [["Read me"], ["Plant", "North"]],
        "Data": [[], ["", "Time", "NH4", "Temp"], *(["", *c] for c in CELLS)],
    },
    "a sheet a day": {f"Day {n}": [["Time", "NH4", "Temp"], row] for n, row in enumerate(CELLS)},
    "a sheet a tag": {
        "NH4": [["Time", "Value"], *([t, n] for t, n, _ in CELLS)],
        "Temp": [["Time", "Value"], *([t, c] for t, _, c in CELLS)],
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_readings(read, pairs, layout):
    history = read(LAYOUTS[layout], tags=TAGS)
    assert pairs(history) == [(t.replace(" ", "T"), n) for t, n, _ in CELLS]
    assert pairs(history, "temp") == [(t.replace(" ", "T"), c) for t, _, c in CELLS]


def test_damaged_exports_are_read_or_refused_but_never_crash(read):
    chance, outcomes = random.Random(1), set()
    texts = [text for text in LAYOUTS.values() if isinstance(text, str)]
    for _ in range(200):
        text = chance.choice(texts)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text) + 1)
            text = (
                text[:at] + chance.choice([*',;\n"0:-.<\0', "", "99999999999"]) + text[at + chance.choice([0, 1, 9]) :]
            )
        try:
            outcomes.add(type(read(text, tags=TAGS).account()))
        except OutfallError as error:
            outcomes.add(type(error))
    assert outcomes == {list, OutfallError}


def values(history, tag="nh4"):
    return [value if value == value else None for value in history.readings[tag].values.tolist()]


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [
        ("Quality", "Good", "Bad"),
        ("Quality", "Good", "Scan Off"),
        ("Quality", "192", "0"),
        ("Quality", "192", "64"),
        ("Quality", "0", "1"),
        ("Quality", "100", "0"),
        ("StatusCode", "0", "2147483648"),
        ("Status", "0x00000000", "0x80310000"),
        ("Status", "", "Comm Fail"),
        ("Validity", "1", "0"),
        ("Valid", "true", "false"),
        ("Questionable", "False", "True"),
        ("Flag", "", "1"),
        ("Good", "True", "False"),
        ("Quality", "", "E"),
        ("Qualifier", "J", "R"),
    ],
)
def test_quality_columns(read, heading, good, bad):
    rows = [(A, 1, good), (B, 0, bad), (C, 3, good)]
    assert values(read(f"Time,Tag,Value,{heading}\n" + "".join(f"{t},NH4,{v},{q}\n" for t, v, q in rows))) == [
        1,
        None,
        3,
    ]
    text = f"Time,NH4,NH4 {heading},Temp\n" + "".join(f"{t},{v},{q},5\n" for t, v, q in rows)
    history = read(text, tags=TAGS)
    assert (values(history), values(history, "temp")) == ([1, None, 3], [5, 5, 5])


def test_a_bare_quality_column_is_about_its_neighbour_or_the_whole_row(read):
    history = read(f"Time,NH4,Quality,Temp,Quality\n{A},1,Bad,2,Good\n", tags=TAGS)
    assert (values(history), values(history, "temp")) == ([None], [2])
    history = read(f"Time,NH4,Temp,Quality\n{A},1,2,Bad\n", tags=TAGS)
    assert (values(history), values(history, "temp")) == ([None], [None])


def test_a_status_may_be_a_reading(read):
    tags = {"pump": {}, "running": {"column": "Pump status"}}
    history = read(f"Time,Pump,Pump status\n{A},50,1\n{B},0,0\n{C},49,1\n", tags=tags)
    assert (values(history, "pump"), values(history, "running")) == ([50, 0, 49], [1, 0, 1])


def test_codes_that_could_mean_either_are_refused_until_one_is_chosen(read):
    text = f"Time,Tag,Value,Quality\n{A},NH4,1,0\n{B},NH4,2,1\n"
    with pytest.raises(OutfallError, match="good_quality"):
        read(text)
    assert values(read(text, good_quality=[1])) == [None, 2]


def test_an_unknown_flag_is_kept_and_named(read):
    history = read(f"Time,NH4,NH4 flag\n{A},1,\n{B},2,H\n")
    assert values(history) == [1, 2]
    assert "kept values marked 'H'" in history.account()[-1]


def test_results_under_the_detection_limit(read):
    rows = [("<0.5", ""), ("0.5", "<"), ("ND", ""), ("", "U"), ("3", ""), (">80", "")]
    text = "Date,Analyte,Result,Flag,RL\n" + "".join(f"2025-10-2{n},NH4,{v},{f},0.2\n" for n, (v, f) in enumerate(rows))
    history = read(text)
    assert values(history) == [0.25, 0.25, 0.1, 0.1, 3, 80]
    assert "66.7% under the detection limit, 1 over the range" in history.account()[1]
    assert history.section().figures["nh4"]["share_below_limit"] == pytest.approx(4 / 6)
    assert values(read(text, tags={"nh4": {"below_limit": 1}}))[:3] == [0.5, 0.5, 0.2]


def test_one_name_in_two_units_is_refused_until_one_is_chosen(read):
    text = f"Date,Analyte,Result,Unit\n{A},NH4,2,mg/l\n{B},NH4,2000,ug/l\n{C},NH4,3,mg/L\n"
    with pytest.raises(OutfallError, match=r"comes in .*ug/l"):
        read(text)
    assert values(read(text, tags={"nh4": {"unit": "mg/L"}})) == [2, 3]


@pytest.mark.parametrize(
    "text",
    [
        f"Date,Sample point,Parameter,Result\n{A},Inlet,COD,500\n{B},outlet ,COD,40\n{C},Outlet,COD,50\n",
        f"Date,Strom,Parameter,Result\n{B},Inlet,COD,500\n{B},Outlet,COD,40\n{C},Inlet,COD,600\n{C},Outlet,COD,50\n",
        f"Date,Type,COD\n2025-10-20,Inlet,510\n{A},Inlet,500\n{B},Outlet,40\n{C},Outlet,50\n",
        f"Date,Location,COD,BOD\n{A},Inlet,500,200\n{B},Outlet,40,4\n{C},Outlet,50,5\n",
        f"Date,Inlet,,Outlet,\n,COD,BOD,COD,BOD\n{A},500,200,,\n{B},,,40,4\n{C},,,50,5\n",
    ],
)
def test_a_name_at_two_sample_points_is_refused_until_one_is_named(read, text):
    with pytest.raises(OutfallError, match=r'tags.cod: .* set point = "Inlet" or point = "[Oo]utlet"'):
        read(text, tags={"cod": {}})
    assert values(read(text, tags={"cod": {"point": "Outlet"}}), "cod") == [40, 50]
    with pytest.raises(OutfallError, match=r"no sample point 'Outlt'.*did you mean '[Oo]utlet'"):
        read(text, tags={"cod": {"point": "Outlt"}})


def test_a_name_on_two_sheets_is_refused_until_one_is_named(read):
    book = {
        "Inlet": [["", "COD"], [date(2025, 1, 1), 500], [date(2025, 1, 8), 520]],
        "Outlet": [["", "COD", "TSS"], [date(2025, 1, 2), 40], [date(2025, 1, 9), 50]],
    }
    with pytest.raises(OutfallError, match='set sheet = "Inlet" or sheet = "Outlet"'):
        read(book, tags={"cod": {}})
    assert values(read(book, tags={"cod": {"sheet": "outlet"}}), "cod") == [40, 50]
    with pytest.raises(OutfallError, match=r"no column 'tss' in export1.xlsx, sheet 'Inlet'"):
        read(book, tags={"tss": {"sheet": "Inlet"}})


def test_two_tables_under_one_another_are_not_mixed(read):
    with pytest.raises(OutfallError, match="put each table on a sheet of its own"):
        read(f"Inlet\nDate,NH4\n{A},40\n{B},41\n\nOutlet\nDate,NH4\n{A},1\n{B},2\n")
    assert values(read(PLAIN + PLAIN)) == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("header", ["Date,,NH4,,Temp", "Date,Qual,NH4,Qual,Temp"])
def test_a_sign_in_the_column_before_its_value(read, header):
    history = read(f"{header}\n{A},<,0.5,,10\n{B},,2,<,4\n", tags=TAGS)
    assert (values(history), values(history, "temp")) == ([0.25, 2], [10, 2])


def test_a_labs_own_checks_are_not_results(read):
    rows = [f"2025-10-2{day},Grab,NH4,{day}\n" for day in range(1, 6)]
    text = "".join(["Date,Sample type,Analyte,Result\n", *rows, "2025-10-21,Field blank,NH4,0\n"])
    assert values(read(text, tags={"nh4": {"lab_delay": "1d"}})) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("heading", ["Name", "Description", "Operator"])
def test_a_column_of_words_does_not_make_a_table_long(read, heading):
    assert values(read(f"Date,{heading},NH4\n{A},a,1\n{B},b,2\n")) == [1, 2]


def test_a_concentration_and_its_load_are_told_apart_by_unit(read):
    text = f"Date,NH4,NH4\n,mg/l,kg/d\n{A},2,40\n"
    with pytest.raises(OutfallError, match=r"both 'NH4 \(mg/l\)' and 'NH4 \(kg/d\)'"):
        read(text)
    assert values(read(text, tags={"nh4": {"column": "NH4 (kg/d)"}})) == [40]


def test_names_in_a_long_table_are_joined_by_spelling_but_not_across_digits(read):
    text = f"Time,Tag,Value\n{A},T1_1,1\n{A},T11,2\n{B},t1 1.,3\n"
    assert values(read(text, tags={"nh4": {"column": "T1_1"}})) == [1, 3]
