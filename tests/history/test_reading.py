import pytest

from outfall.errors import OutfallError
from outfall.times import DAY, HOUR, parse_time
from outfall_training.history import Episode

START = parse_time("2025-10-21")
DETECTORS = {"outlet": {"inputs": ["nh4"], "labels": "Event"}, "inlet": {"inputs": ["nh4"]}}


def hourly(cells, first=0, heading="NH4", minute=0):
    return f"Time,{heading}\n" + "".join(f"2025-10-21 {first + n:02}:{minute:02},{c}\n" for n, c in enumerate(cells))


def values(history, tag="nh4"):
    return [value if value == value else None for value in history.readings[tag].values.tolist()]


def test_the_account_says_what_was_used_and_dropped(read):
    tags = {"nh4": {"sensor_range": [0, 50], "scale": {"from": [4, 20], "to": [0, 50]}}}
    text = hourly(["1,7", ",7", "I/O Timeout,7", "-9999,7", "99,7", "ND,7", "2,7", "3,7"], heading="NH4,pH")
    history = read(text + "Total,5,\n", tags=tags, until=START + 6 * HOUR)
    assert values(history) == [1, None, None, 99, None, 2]
    assert history.account() == [
        "History from 2025-10-21T00:00:00Z to 2025-10-21T06:00:00Z",
        "  nh4: used 2 readings, 33.3% under the detection limit; dropped 1 outside sensor_range, "
        "1 under a detection limit that is not given, 1 with no number ('I/O Timeout'), "
        "1 with a value that means missing, 1 after the end asked for",
        "export1.csv: dropped 1 row with no readable time, first row 10: 'Total'",
        "export1.csv: no tag reads pH",
    ]


def test_an_absent_column_is_an_error_only_if_it_is_needed(read):
    tags = {"nh4": {"column": "NH4-N"}, "ph": {}}
    with pytest.raises(OutfallError, match=r"tags.nh4: there is no column 'NH4-N' .* did you mean 'NH4-M'"):
        read(hourly(["1,7"], heading="NH4-M,PH"), tags=tags)
    history = read(hourly(["1,7"], heading="NH4-M,PH"), tags=tags, needs=["ph"])
    assert (values(history), values(history, "ph")) == ([], [7])


def test_case_is_forgiven_only_where_it_is_unambiguous(read):
    text = hourly(["1,2"], heading="Co,CO")
    assert values(read(text, tags={"nh4": {"column": "CO"}})) == [2]
    with pytest.raises(OutfallError, match="both 'Co' and 'CO'"):
        read(text, tags={"nh4": {"column": "co"}})
    with pytest.raises(OutfallError, match="'NH4' twice, in columns 2 and 3"):
        read(hourly(["1,2"], heading="NH4,NH4"))


def test_a_tags_name_does_not_pick_up_another_column(read):
    tags = {"cod": {"column": "COD out"}}
    assert values(read(hourly([40], heading="COD out"), hourly([500], 1, "COD"), tags=tags), "cod") == [40]


def test_overlapping_files_count_once_and_the_last_has_the_say(read):
    history = read(hourly([1, 2, 3, 4, 5]), hourly([3, 4, 55, 6], first=2))
    assert values(history) == [1, 2, 3, 4, 55, 6]
    assert history.account()[1].endswith("dropped 2 repeated, 1 replaced by another for the same time")


def test_a_second_lab_result_corrects_the_first_but_a_sensors_does_not(read):
    text = "time,nh4\n" + "".join(f"2025-10-21 09:00,{cell}\n" for cell in (500, 50, "pending"))
    assert values(read(text, tags={"nh4": {"lab_delay": "1d"}})) == [50]
    assert values(read(text)) == [500, 50]


@pytest.mark.parametrize("tag", [{}, {"composite": {"ends": "08:00"}}])
def test_two_results_with_the_same_date_and_no_time_are_two_samples_however_often_the_sheet_is_read(read, tag):
    sheet = "date,nh4\n2025-10-20,12\n2025-10-21,2400\n2025-10-21,pending\n2025-10-21,30\n"
    for sheets in [sheet], [sheet, sheet + "2025-10-22,\n"]:
        assert values(read(*sheets, tags={"nh4": {"lab_delay": "1d", **tag}})) == [12, 2400, 30]


@pytest.mark.parametrize(
    "other",
    [hourly(range(50, 60)), hourly(range(50, 60), minute=30), hourly(["3,40", "4,41"], 3, "NH4,COD", minute=30)],
    ids=["same times", "other level", "the lab beside the analyser"],
)
def test_two_files_with_different_things_under_one_name_are_refused(read, other):
    with pytest.raises(OutfallError, match=r'set sheet = "export1.csv" or sheet = "export2.csv"'):
        read(hourly(range(10)), other)
    assert values(read(hourly(range(10)), other, tags={"nh4": {"sheet": "*1"}})) == list(range(10))


def test_a_record_of_our_own_fills_in_around_the_exports(read):
    record = "time,ammonium\n" + "".join(f"2025-10-21T0{hour}:00:00Z,{hour}.5\n" for hour in range(1, 6))
    tags = {"ammonium": {"column": "NH4", "sheet": "export1"}}
    assert values(read(hourly([1, 2, 3], minute=30), record, tags=tags), "ammonium") == [1, 2, 3, 4.5, 5.5]


def test_a_fault_on_a_sheet_that_no_tag_reads_stops_nothing(read):
    assert values(read(hourly([1]), "Date,Rain\n03/04/2025,1\n")) == [1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("Run,NH4\n1,2\n", "none of the columns .'Run', 'NH4'. holds dates"), ("Time,NH4\n", "no rows under its header")],
)
def test_a_file_with_no_dates(read, text, cause):
    with pytest.raises(OutfallError, match=cause):
        read(text)


def test_labels_from_a_column(read):
    history = read(hourly(["1,0", "1,TRUE", "1,1", "1,", "1,1.0"], heading="NH4,EVENT"), detectors=DETECTORS)
    assert history.labels == {
        "outlet": [Episode(START + HOUR, START + 2 * HOUR), Episode(START + 4 * HOUR, START + 4 * HOUR)]
    }
    assert read(hourly([1]), detectors=DETECTORS).labels == {}
    with pytest.raises(OutfallError, match="hold 'maybe'"):
        read(hourly(["1,maybe"], heading="NH4,Event"), detectors=DETECTORS)


def test_labels_from_a_list_of_events(read):
    events = (
        "start,end,name,detector,real\n2025-10-21 01:00,2025-10-21 02:00,spill,,\n"
        "2025-10-22,2025-10-22,,inlet,false\n2025-10-23,2025-10-23,,gone,1\n"
    )
    history = read(hourly([1]), events, detectors=DETECTORS)
    spill = Episode(START + HOUR, START + 2 * HOUR, True, "spill")
    assert history.labels == {"outlet": [spill], "inlet": [spill, Episode(START + DAY, START + 2 * DAY - 1, False)]}
    assert any("left out the events of 'gone'" in line for line in history.account())
    cut = read(hourly([1]), events, detectors=DETECTORS, until=START + HOUR)
    assert cut.labels["inlet"] == [Episode(START + HOUR, START + HOUR, True, "spill")]
    assert read(hourly([1]), "start,end,name,detector,real\n", detectors=DETECTORS).labels == {}


def test_an_event_that_ends_before_it_starts_is_refused(read):
    with pytest.raises(OutfallError, match=r"export2.csv, row 2: the event needs an end"):
        read(hourly([1]), "From,To\n2025-10-22,2025-10-21\n", detectors=DETECTORS)


def test_verdicts_in_a_devices_record(read):
    cells = ["real: spill", "real: spill", "", "false alarm"]
    record = "time,nh4,inlet verdict\n" + "".join(f"2025-10-21T0{n}:00:00Z,1,{c}\n" for n, c in enumerate(cells))
    assert read(record, detectors=DETECTORS).labels == {
        "inlet": [Episode(START, START + HOUR, True, "spill"), Episode(START + 3 * HOUR, START + 3 * HOUR, False)]
    }
