"""Small files in the layouts that agencies, labs and loggers use. All their values are made up."""

import csv
import gzip
import subprocess
import sys
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from msgspec.structs import replace

from outfall.cli import dispatch
from outfall.errors import OutfallError
from outfall.site import load_site
from outfall_training.history import read_history

CASES, AGENCIES = Path(__file__).parent / "cases", Path(__file__).parent / "agencies"
AMMONIA = [1.2, 1.9, 0.2, 2.4]  # the third is <0.4, which each layout says in its own way


def exports(case):
    return [path for path in (CASES / case).iterdir() if path.name not in ("site.toml", "expected.csv")]


def values(history, tag="nh4"):
    return history.readings[tag].values.tolist()


@pytest.fixture
def draft(tmp_path):
    """The site that `init` drafts, which `tidy` must accept."""

    def draft(*files, options=()):
        path, files = tmp_path / "site.toml", list(map(str, files))
        dispatch(["init", *files, "-o", str(path), *options])
        dispatch(["tidy", str(path), *files, "-o", str(tmp_path / "tidy.csv")])
        return load_site(path)

    return draft


@pytest.mark.parametrize("case", sorted(path.parent.name for path in CASES.glob("*/expected.csv")))
def test_a_case_is_tidied_as_expected(case, tmp_path):
    dispatch(["tidy", str(CASES / case / "site.toml"), *map(str, exports(case)), "-o", str(tmp_path / "tidy.csv")])
    assert pl.read_csv(tmp_path / "tidy.csv").equals(pl.read_csv(CASES / case / "expected.csv"))


@pytest.mark.parametrize(
    ("name", "tag", "count"),
    [
        ("dmr.csv", "mo_avg_nitrogen_ammonia_total_as_n_mg_l", 6),
        ("wqp.csv", "dissolved_ammonia", 3),
        ("wqx3.csv", "dissolved_ammonia", 3),
        ("usgs.rdb", "ammonia", 2),
        ("usgs.csv", "00608", 2),
        ("ea.csv", "brook_stw_fe_ammonia", 4),
        ("czech.csv", "odtok_amoniak", 4),
    ],
)
def test_a_download_is_drafted_and_read(draft, name, tag, count):
    site = draft(AGENCIES / name)
    assert values(read_history(site, [AGENCIES / name]), tag) == AMMONIA
    assert len(site.tags) == count and all(tag.is_lab for tag in site.tags.values())


def test_a_draft_reads_a_later_export_that_shows_less(draft, save):
    header, first, *_ = (AGENCIES / "czech.csv").read_text(encoding="utf-8").splitlines()
    history = read_history(draft(AGENCIES / "czech.csv"), [save(f"{header}\n{first}\n", "may.csv")], needs=())
    assert history.readings["odtok_amoniak"].times.tolist() == [datetime(2025, 4, 1, tzinfo=UTC).timestamp() * 1000]


@pytest.mark.parametrize(
    ("case", "tags"),
    [
        ("edit-date-column", {"ph": "std", "nitrate": "mg/l"}),
        ("elapsed-seconds-tag", {"ph": ""}),
        ("logger-heading-names", {"temp": "°C"}),
    ],
)
def test_what_is_drafted(draft, case, tags):
    assert {name: tag.unit for name, tag in draft(*exports(case)).tags.items()} == tags


def test_the_outlet_is_forecast_before_the_inlet(draft):
    assert [one.target for one in draft(*exports("inlet-as-target")).predictions.values()] == ["cod"]


def test_weekly_samples_are_lab_results(draft):
    assert [tag.is_lab for tag in draft(*exports("weekly-ph-as-sensor")).tags.values()] == [True] * 4


def test_a_report_is_named_by_parameter_and_not_by_permit_limit(draft):
    site = draft(*exports("permit-row-as-heading"))
    assert [name.split("_")[0] for name in site.tags][:6] == ["ammonia"] * 3 + ["suspended"] * 3
    series = read_history(site, exports("permit-row-as-heading")).readings["ammonia_average_mg_l"]
    assert pl.Series(series.values).fill_nan(None).to_list() == [1.2, 1.9, None, 2.4]


def test_nil_is_under_the_detection_limit():
    history = read_history(load_site(CASES / "nil-result/site.toml"), exports("nil-result"))
    assert history.tallies["oil"].share_below == 0.5


def test_dates_with_no_year_are_refused_as_such():
    with pytest.raises(OutfallError, match="'4月1日' have no year"):
        read_history(load_site(CASES / "sideways-no-year/site.toml"), exports("sideways-no-year"))


@pytest.mark.parametrize(
    ("cell", "text"), [("0.4 mg/L 미만", "미만"), ("0.4L", "L"), ("0.4 mg/L max", "max"), ("0.4<", "<")]
)
def test_text_after_a_number_is_refused_until_it_is_explained(read, draft, save, cell, text):
    export = f"date,NH4\n2025-04-01,1\n2025-04-02,{cell}\nTotal,2 rows\n"
    with pytest.raises(OutfallError, match=f"{cell}.*qualifiers"):
        read(export)
    assert values(read(export, qualifiers={text: "<"})) == [1, 0.2]
    assert list(draft(save(export)).qualifiers.values()) == ["bad"]


@pytest.mark.parametrize("clock", ["klo 11:00", "11時00分", "1100 hrs"])
def test_a_time_of_day_that_is_not_understood_is_refused(read, clock):
    with pytest.raises(OutfallError, match=clock):
        read(f"Date,Time,NH4\n2025-04-21,{clock},1\n2025-04-22,{clock},2\n")


def test_a_heading_counts_before_date_order_and_a_files_table_before_both(read, pairs):
    export = "Date (MM/DD/YYYY),NH4\n4/7/2025,1\n"
    history = read(export, date_order="dmy")
    assert pairs(history) == [("2025-04-07T00:00", 1)] and "as their heading says" in str(history.account())
    assert pairs(read(export, files={"log": {"date_order": "dmy"}})) == [("2025-07-04T00:00", 1)]


def test_every_guess_can_be_overruled(read, pairs):
    export = "a,b,c,d,e\nIn,Out,What,Raw,Final\n2025-04-01,2025-04-03,NH4,9,1\n2025-04-02,2025-04-04,NH4,8,2\n"
    settings = {"header_row": 2, "layout": "long", "time": "Out", "name": "What", "value": "Final"}
    assert pairs(read(export, files={"lab": settings})) == [("2025-04-03T00:00", 1), ("2025-04-04T00:00", 2)]
    with pytest.raises(OutfallError, match=r"files\.lab: there is no column 'Finale'.*did you mean 'Final'"):
        read(export, files={"lab": settings | {"sheet": "export*", "value": "Finale"}})
    wide = read("Date,Tag,Value\n2025-04-01,x,3\n", tags={"value": {}}, files={"all": {"layout": "wide"}})
    assert values(wide, "value") == [3]


@pytest.mark.parametrize(
    ("encoding", "name"), [("gbk", "出水氨氮"), ("shift_jis", "アンモニア"), ("cp1251", "Аммоний")]
)
def test_another_encoding_must_be_named_and_leaves_utf_8_alone(read, encoding, name):
    first, second = (f"time,{name}\n2025-04-0{day},{day}\n" for day in (1, 2))
    with pytest.raises(OutfallError, match="encoding = "):
        read(first.encode(encoding), tags={"nh4": {"column": name}})
    assert values(read(first.encode(encoding), second, tags={"nh4": {"column": name}}, encoding=encoding)) == [1, 2]


def test_parquet_and_zip(read, tmp_path):
    times = [datetime(2025, 4, 1, hour, tzinfo=UTC) for hour in (1, 2)]
    table = pl.DataFrame({"NH4": [1.234, 2.0], "at": times})
    table.with_columns(pl.col("at").dt.convert_time_zone("Asia/Tokyo")).write_parquet(tmp_path / "parquet")
    with zipfile.ZipFile(tmp_path / "zip", "w") as archive:
        archive.writestr("result.csv", table.write_csv())
    for name, settings in ("parquet", {"decimal": ","}), ("zip", {}):
        series = read((tmp_path / name).read_bytes(), **settings).readings["nh4"]
        assert (series.times.tolist(), series.values.tolist()) == ([t.timestamp() * 1000 for t in times], [1.234, 2])


def test_aligned_columns_may_have_gaps(read):
    lines = ["Time                 Temp    NH4", "2025-04-21 09:00     14,0    1,5", "2025-04-21 10:00             2,5"]
    assert values(read("\n".join(lines))) == [1.5, 2.5]


def test_a_later_block_with_another_time_heading_keeps_its_own_order(read):
    assert values(read("Time,pH,NH4\n2025-04-01,7,1\nZeit,NH4,pH\n2025-04-02,2,7\n")) == [1, 2]


def test_a_draft_is_not_tied_to_the_names_of_files(draft, save):
    def scada(month):
        return "Time,NH4,pH\n" + "".join(f"2025-{month}-01 {hour:02}:00,{hour % 5},7.{hour}\n" for hour in range(9))

    site = draft(save(scada("04"), "april.csv"), save("Sampled,NH4\n2025-04-01 03:30,9\n", "lab.csv"))
    assert values(read_history(site, [save(scada("05"), "may.csv")], needs=()), "april_nh4") == [
        0,
        1,
        2,
        3,
        4,
        0,
        1,
        2,
        3,
    ]


def test_a_later_export_is_not_passed_over_for_its_name(read):
    with pytest.raises(OutfallError, match=r"export2\.csv looks like more of the same"):
        read("Time,NH4\n2025-04-01,1\n", "Time,NH4\n2025-05-01,2\n", tags={"nh4": {"sheet": "export1.csv"}})


def test_init_and_the_account_tell_of_many_zeros(draft, save, capsys):
    draft(save("Time,NH4\n" + "".join(f"2025-04-{day:02},{0 if day < 13 else day % 3 + 2}\n" for day in range(1, 29))))
    assert capsys.readouterr().err.count("nh4 is 0 in 43% of its readings") == 2


def test_the_labs_sheet_may_come_alone(read):
    history = read("Date,COD\n2025-04-01,30\n", tags={"ph": {}, "cod": {"lab_delay": "1d"}})
    assert values(history, "cod") == [30] and "nothing of ph" in str(history.account())


def test_escape_codes_do_not_reach_the_terminal(draft, save, capsys):
    draft(save("Time,NH4\x1b[2J,\x1b]0;x\x07Dead\u009b\n2025-04-01,1,Bad\n2025-04-02,2,Bad\n"))
    assert capsys.readouterr().err.replace("\n", "").isprintable()


def test_a_pasted_space_in_a_site_file_is_named(save):
    with pytest.raises(OutfallError, match=r"no-break space \(U\+00A0\) at line 2"):
        load_site(save('name = "works"\nstep =\u00a0"1h"\n', "site.toml"))


def test_small_files_that_would_fill_the_memory_are_refused(read, save, tmp_path):
    with pytest.raises(OutfallError, match="over 64 parts"):
        load_site(save("a." * 30_000 + "a = 1", "site.toml"))
    with pytest.raises(OutfallError, match="unpacks to over 100 times"):
        read(gzip.compress(b"0" * 1_000_000) * 3000)
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Time", "NH4"])
        sheet.write("Z1048576", "x")
    with pytest.raises(OutfallError, match="stray cell, as far out as Z1048576"):
        read((tmp_path / "book.xlsx").read_bytes())


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a cap on memory")
def test_a_file_too_large_for_a_memory_cap_is_refused(save, tmp_path):
    export = save("Time" + ",x" * 2000 + "\n2025-04-01" + ",1" * 2000 + "\n" * 100_000)
    command = [
        "sh",
        "-c",
        'ulimit -v 2000000; exec "$@"',
        "-",
        sys.executable,
        "-m",
        "outfall",
        "init",
        export,
        "-o",
        "s",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "too large" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("name", ["dmr.csv", "wqp.csv", "wqx3.csv", "ea.csv", "czech.csv"])
def test_letter_case_and_the_order_of_columns_do_not_matter(draft, save, name):
    site = replace(draft(AGENCIES / name), files={})
    header, *rows = csv.reader((AGENCIES / name).read_text("utf-8").splitlines(), delimiter=",;"[name == "czech.csv"])
    respelt = "\n".join("\t".join(row[::-1]) for row in ([text.upper() for text in header], *rows))
    first, second = (read_history(site, [path]) for path in (AGENCIES / name, save(respelt)))
    assert [values(first, tag) for tag in site.tags] == [values(second, tag) for tag in site.tags]


def test_a_spreadsheets_day_numbers_count_before_the_date_of_an_edit(read, pairs):
    assert pairs(read("time,NH4,last_modified\n45748,1,2025-06-10\n")) == [("2025-04-01T00:00", 1)]


def test_a_zone_in_words_is_not_passed_over(read, pairs):
    export = "Time,Time zone,NH4\n2025-04-01 10:00,America/Chicago,1\n"
    with pytest.raises(OutfallError, match="gives the zone 'America/Chicago'"):
        read(export, timezone="Europe/Berlin")
    assert pairs(read(export, timezone="America/Chicago")) == [("2025-04-01T15:00", 1)]


def test_places_under_an_unknown_heading_leave_a_table_wide(read):
    rows = (
        f"2025-04-0{day},{works},{day + n}.5,1{day}.5,3.6" for day in (1, 2) for n, works in enumerate(["Nord", "Ost"])
    )
    export = "\n".join(["Datum,Werk,NH4,Luft,Akku", *rows])
    assert values(read(export, tags={"nh4": {"point": "Ost"}})) == [2.5, 3.5]


def test_a_long_table_needs_no_known_heading(read):
    tests = [("NH4", 11, 0.5), ("COD", 12, 30.5)]
    rows = (f"2025-04-0{day},41230,{code},{name},{day + base}" for day in (1, 2, 3) for name, code, base in tests)
    assert values(read("\n".join(["Pvm,Paikka id,Koodi,Suure,Tulos", *rows]))) == [1.5, 2.5, 3.5]
