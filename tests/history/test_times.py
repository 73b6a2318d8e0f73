from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outfall.errors import OutfallError
from outfall.times import DAY, parse_time
from outfall_training.history.timestamps import read_dates

BERLIN = "Europe/Berlin"
SAME_MOMENT = [
    *("2025-10-21 14:30", "2025-10-21T14:30:00.000", "2025/10/21 14:30:00", "2025.10.21 14:30", "21.10.2025 14:30"),
    *(
        "10/21/2025 2:30 PM",
        "10/21/25 02:30:00 p.m.",
        "21-Oct-25 14:30:00",
        "21 October 2025 14:30",
        "14:30 21/10/2025",
    ),
    *("Oct 21, 2025 @ 14:30:00.000", "Tuesday, October 21st, 2025 2:30pm", "Tue Oct 21 14:30:00 2025"),
    *("21OCT2025:14:30:00", "21. Okt. 2025 14:30 Uhr", "21 de octubre de 2025 14:30", "21.10.2025 14.30.00"),
    *("2025-10-21_14-30-00", "2025-10-21-14:30:00", "2025年10月21日 14:30", "21/10/2025 14h30", "21. 10. 2025 14:30"),
    *("20251021143000", "202510211430", "20251021 1430", "20251021 14:30:00", "20251021T123000Z", "45951.60417"),
    *("45951,6042", "1761049800", "1761049800000", "1761049800000000000", "1761049800.0", "2025-10-21T12:30:00Z"),
    *("2025-10-21 14:30:00+02", "2025-10-21T07:00:00-05:30", "2025-10-21 14:30:00 +0200", "2025-10-21 12:30:00 UTC"),
    *("2025-10-21 14:30 CEST", "2025-10-21 13:30 MEZ", "Tue Oct 21 2025 14:30:00 GMT+0200 (Summer Time)"),
    *("2025-10-21 14:30:00 +0200 CEST", "2025-10-21T14:30:00+02:00[Europe/Berlin]", "Tue Oct 21 14:30:00 CEST 2025"),
]


@pytest.mark.parametrize("stamp", SAME_MOMENT)
def test_every_spelling_of_a_time(read, pairs, stamp):
    assert pairs(read(f"Time;NH4\n{stamp};1\n", timezone=BERLIN)) == [("2025-10-21T12:30", 1)]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("Date;Time", "21.10.2025;14:30"),
        ("Uhrzeit;Datum", "14:30:00;21.10.2025"),
        ("Date;Time", "10/21/2025 12:00:00 AM;2:30 PM"),
        ("Date;Time", "2025-10-21 00:00:00;1899-12-30 14:30:00"),
        ("Date;Time", "45951;0.604166667"),
        ("Date;Time", "45951;14:30"),
        ("Date;Time", "20251021;1430"),
        ("Date;Time", "21.10.2025;14.30"),
        ("Year;Month;Day;Hour;Minute", "2025;10;21;14;30"),
        ("datetime;tz_cd", "2025-10-21 08:30;EDT"),
        ("Time (UTC)", "2025-10-21 12:30"),
        ("timestamp_utc", "2025-10-21 12:30"),
        ("Date Time, GMT-05:00", "10/21/25 07:30:00 AM"),
        ("Received;Sampled", "2025-10-23 09:00;2025-10-21 14:30"),
        ("Start;End", "2025-10-21 14:15;2025-10-21 14:30"),
        ("", "45951.604166667"),
    ],
)
def test_times_spread_over_columns_and_headings(read, pairs, headings, cells):
    assert pairs(read(f"{headings};NH4\n{cells};1\n", timezone=BERLIN)) == [("2025-10-21T12:30", 1)]


def test_a_report_that_names_each_day_once_and_ends_it_at_24(read, pairs):
    history = read("Date,Hour,NH4\n2025-10-21,23,1\n,24,2\n2025-10-22,1,3\n")
    assert pairs(history) == [("2025-10-21T23:00", 1), ("2025-10-22T00:00", 2), ("2025-10-22T01:00", 3)]


def test_workbook_times(read, pairs):
    drifted = datetime(2025, 10, 21, 10, 0, 0, 3000)  # noqa: DTZ001
    assert pairs(read({"a": [["Time", "NH4"], [drifted, 1], [date(2025, 10, 22), 2]]})) == [
        ("2025-10-21T10:00", 1),
        ("2025-10-22T00:00", 2),
    ]
    split = {"a": [["Date", "Time", "NH4"], [date(2025, 10, 21), time(8, 15), 1]]}
    assert pairs(read(split)) == [("2025-10-21T08:15", 1)]


def test_fractions_of_a_second(read):
    times = read("Time,NH4\n2025-10-21 00:00:00.5,1\n2025-10-21 00:00:01.0250000,2\n").readings["nh4"].times
    assert (times % DAY).tolist() == [500, 1025]


@pytest.mark.parametrize("day", ["03/04/2025", "03.04.2025", "3-4-25", "25/04/03"])
def test_dates_that_read_both_ways_are_refused(read, day):
    with pytest.raises(OutfallError, match=rf"export1.csv, column 'Time': '{day}' could be .* date_order"):
        read(f"Time,NH4\n{day} 08:00,1\n")


def test_date_order_settles_them_but_yields_to_proof(read, pairs):
    history = read("Time,NH4\n03/04/2025,1\n", "Time,NH4\n04/05/2025,2\n04/13/2025,3\n", date_order="dmy")
    assert [time[:10] for time, _ in pairs(history)] == ["2025-04-03", "2025-04-05", "2025-04-13"]


def test_the_days_of_a_month_are_not_years(read, pairs):
    history = read("Time,NH4\n" + "".join(f"{day:02}/03/24,1\n" for day in range(1, 29)))
    assert pairs(history)[-1] == ("2024-03-28T00:00", 1)


def test_mixed_orders_are_refused(read):
    with pytest.raises(OutfallError, match="'04/13/2025' and '13/04/2025' are not written in the same order"):
        read("Time,NH4\n13/04/2025,1\n04/13/2025,2\n")


def test_dates_that_a_spreadsheet_half_converted_are_refused(read):
    rows = [[date(2025, day, 4), 1] for day in (10, 11, 12)] + [[f"{day}/04/2025", 1] for day in (13, 14, 15)]
    with pytest.raises(OutfallError, match="swapped their day and month"):
        read({"lab": [["Date", "NH4"], *rows]})


def test_times_that_a_spreadsheet_cut_short_are_refused(read):
    with pytest.raises(OutfallError, match="cut the times short"):
        read("timestamp,NH4\n1.76105E+12,1\n1.76105E+12,2\n")


def test_an_unknown_zone_is_refused_unless_it_is_the_sites(read, pairs):
    text = "Time,NH4\n2025-01-21 08:00 CST,1\n"
    assert pairs(read(text, timezone="America/Chicago")) == [("2025-01-21T14:00", 1)]
    assert pairs(read(text, timezone="Asia/Shanghai")) == [("2025-01-21T00:00", 1)]
    with pytest.raises(OutfallError, match="'CST'; set timezone"):
        read(text)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.dates(date(1990, 1, 1), date(2040, 1, 1)), min_size=1, max_size=6),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"]),
)
def test_a_date_is_read_rightly_or_refused(days, spelling):
    truth = {day.strftime(spelling): parse_time(day.isoformat()) for day in days}
    try:
        assert read_dates(truth, None, "here")[0] == truth
    except OutfallError as error:
        assert "date_order" in str(error)


@pytest.mark.parametrize("order", ["oldest first", "newest first", "by local time"])
@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize(("zone", "night"), [(BERLIN, (10, 25)), ("America/New_York", (11, 2)), (BERLIN, (3, 29))])
def test_a_night_when_the_clocks_change(read, order, minutes, zone, night):
    moments = [datetime(2025, *night, tzinfo=UTC) + timedelta(minutes=minutes * n) for n in range(2400 // minutes)]
    rows = [(f"{moment.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}", n) for n, moment in enumerate(moments)]
    rows = {"oldest first": rows, "newest first": rows[::-1], "by local time": sorted(rows)}[order]
    wide = "Time,NH4\n" + "".join(f"{stamp},{n}\n" for stamp, n in rows)
    long = "Time,Tag,Value\n" + "".join(f"{stamp},{tag},{n}\n" for stamp, n in rows for tag in ("pH", "NH4"))
    for text in wide, long:
        series = read(text, timezone=zone).readings["nh4"]
        assert series.times.tolist() == [moment.timestamp() * 1000 for moment in moments]
        assert series.values.tolist() == list(range(len(moments)))


def test_a_time_that_the_zone_skips_is_dropped_with_advice(read, pairs):
    history = read("Time,NH4\n2025-03-30 01:30,1\n2025-03-30 02:30,2\n", timezone=BERLIN)
    assert pairs(history) == [("2025-03-30T00:30", 1)]
    assert "row 3: '2025-03-30 02:30'; if this clock ignores summer time" in history.account()[-1]


def test_a_day_whose_midnight_is_skipped_is_kept(read, pairs):
    assert pairs(read("Date,NH4\n2025-09-07,1\n", timezone="America/Santiago")) == [("2025-09-07T04:00", 1)]


@pytest.mark.parametrize("stray", ["1970-01-01", "2052-03-05", "2024-03-05"])
def test_a_stray_date_is_dropped_and_named(read, stray):
    rows = [f"2025-03-{day:02} {hour:02}:00,1\n" for day in range(1, 9) for hour in range(24)]
    history = read("".join(["Time,NH4\n", *rows[:50], f"{stray} 08:00,9\n", *rows[50:]]))
    assert history.readings["nh4"].values.tolist() == [1] * len(rows)
    assert (
        f"dropped 1 row dated far from the rest (2025-03-01 to 2025-03-08), first row 52: '{stray}"
        in history.account()[-1]
    )


def test_campaigns_years_apart_are_kept(read):
    days = [f"{year}-06-{day:02},1\n" for year in (2012, 2015, 2025) for day in range(1, 20)]
    assert len(read("Date,NH4\n" + "".join(days)).readings["nh4"].times) == len(days)


def test_many_unreadable_times_are_refused(read):
    text = "Time,NH4\n" + "2025-03-01 08:00,1\n" * 10 + "2025-03-01 88:00,1\n" * 5
    with pytest.raises(OutfallError, match="5 times cannot be read, such as '2025-03-01 88:00' in row 12"):
        read(text)
