"""Every lab result and late reading is stored, or refused aloud."""

import pytest

from outfall.times import DAY, HOUR, MINUTE, SECOND, format_time
from outfall_training.history.record import SiteRecord
from tests.rig import Listener, outfall, wait_until
from tests.service.scenario import PH

LAB = """tags.tss = { topic = "plant/tss", unit = "mg/L", lab_delay = "1d", lab_every = "1d" }
limits.solids = { of = "tss", max = 100 }
"""


def sheet(works, *rows):
    results = [{"tag": "tss", "sampled": sampled, "value": value} for sampled, value in rows]
    return works.ask("lab", results=results, from_file=True)


def test_undated_results_that_were_queued_are_all_kept(scenario):
    works, values = scenario("1h", LAB), [*range(10, 27), 300]
    for value in values:
        works.send("plant/tss", value, queued=True)
    works.wait(SECOND, every=SECOND)
    assert works.results("tss") == values
    assert works.raised("limit/solids")


def test_a_polled_value_is_one_result_even_over_a_restart(scenario):
    works = scenario("1h", LAB)
    works.steady(HOUR, tss=12)
    works.restart()
    works.steady(HOUR, tss=12)
    works.steady(HOUR, tss=15)
    assert works.results("tss") == [12, 15]


def test_a_resample_does_not_erase_the_failure_and_a_sheet_adds_nothing_twice(scenario):
    works, rows = scenario("1h", LAB), [("2027-02-27", 2400), ("2027-02-27", 30)]
    for sent in rows, rows, rows[::-1], [("2027-02-26", 20), *rows]:
        assert sheet(works, *sent).ok
    assert works.results("tss") == [20, 2400, 30]
    assert works.raised("limit/solids")[0].evidence["value"] == 2400
    sheet(works, ("2027-02-27", 240), ("2027-02-27", 30))
    assert works.results("tss") == [20, 240, 30]


def test_a_correction_of_one_of_two_samples_asks_which(scenario):
    works = scenario("1h", LAB)
    sheet(works, ("2027-02-27", 2400), ("2027-02-27", 30))
    refusal = works.lab("tss", "2027-02-27", 24)
    assert not refusal.ok
    assert "2400 and 30; pick one with --was VALUE" in refusal.message
    assert works.lab("tss", "2027-02-27", 24, was=2400).ok
    assert works.results("tss") == [24, 30]


@pytest.mark.parametrize("way", ["typed", "mqtt", "sheet"])
def test_a_correction_can_be_corrected_back(scenario, way):
    works = scenario("1h", LAB)
    for value in 130, 13, 130:
        if way == "mqtt":
            works.batch("tss", [(works.now - works.now % DAY - 16 * HOUR, value)])
        else:
            works.ask(
                "lab", results=[{"tag": "tss", "sampled": "2027-02-28 08:00", "value": value}], from_file=way == "sheet"
            )
        works.wait(2 * MINUTE)
        assert works.results("tss") == [value]
        assert works.alarm("limit/solids").active == (value == 130)


def test_twelve_thousand_results_in_one_message_are_stored(scenario):
    works = scenario("1h", LAB)
    works.batch("tss", [(works.now - hours * HOUR, 10 + hours % 7) for hours in range(1, 12_001)])
    works.wait(SECOND, every=SECOND)
    assert len(works.results("tss")) == 12_000


def test_an_older_result_does_not_become_the_retained_one(scenario, mosquitto, cleanup):
    works, hear = scenario("1h", LAB), Listener(mosquitto.port)
    cleanup.callback(hear.close)
    works.lab("tss", "2027-02-28", 20)
    works.lab("tss", "2027-02-20", 50)
    works.until(lambda: len(hear.bodies("labs/tss")) == 2)
    latecomer = Listener(mosquitto.port)
    cleanup.callback(latecomer.close)
    assert wait_until(lambda: latecomer.bodies("labs/tss"))[0]["value"] == 20


def test_results_in_another_unit_do_not_alarm_in_the_new_one(scenario):
    works = scenario("1h", LAB.replace("max = 100", 'max = 100, over = "month"'), "2027-03-20")
    works.lab("tss", "2027-03-10", 30)
    works.restart(text=LAB.replace("mg/L", "g/L").replace("max = 100", 'max = 0.1, over = "month"'))
    works.lab("tss", "2027-03-19", 0.03)
    works.wait(5 * MINUTE)
    assert not works.raised("limit/solids")
    assert works.results("tss") == [0.03]
    assert "1 value of tss, which were recorded in mg/L" in SiteRecord(works.site, works.record()).left_out[0]


def test_a_backfill_survives_a_restart_before_its_scan_closes(scenario):
    works = scenario("1h", PH)
    readings = [(works.now - minutes * MINUTE, 3.0) for minutes in range(90, 30, -1)]
    works.wait(10 * SECOND, every=10 * SECOND)
    works.batch("ph", readings)
    works.restart()
    works.wait(2 * MINUTE)
    assert works.recorded("ph") == readings
    assert works.raised("limit/acid")


def test_a_days_backfill_of_many_tags_is_kept_whole(scenario):
    tags = [f"t{number}" for number in range(25)]
    works = scenario("10s", "".join(f'tags.{tag}.topic = "plant/{tag}"\n' for tag in tags))
    rows = [{"time": time, "value": 1} for time in range(works.now - DAY, works.now - 10 * SECOND, 10 * SECOND)]
    for tag in tags:
        works.send(f"plant/{tag}", rows)
    works.wait(MINUTE)
    record = SiteRecord(works.site, works.record())
    assert {len(record.series(tag).times) for tag in tags} == {8639}


@pytest.mark.parametrize(("before", "after"), [("", "mg/L"), ("mg/l", "mg/L"), ("m3/h", "m³/h")])
def test_a_unit_that_is_added_or_respelt_keeps_the_record(scenario, before, after):
    works = scenario("1min", f'tags.x = {{ topic = "plant/x", unit = "{before}" }}')
    works.steady(5 * MINUTE, x=4)
    works.restart(text=f'tags.x = {{ topic = "plant/x", unit = "{after}" }}')
    assert [value for _, value in works.recorded("x")][:4] == [4] * 4


def test_pull_says_what_it_leaves_out(scenario):
    works = scenario("1min", PH)
    works.steady(6 * MINUTE, ph=7)
    works.restart(text='tags.acidity.topic = "plant/ph"')
    [note] = SiteRecord(works.site, works.record()).left_out
    assert "values of ph, which the site file does not have" in note


def test_adding_a_tag_keeps_the_open_step(scenario):
    mean = 'tags.nh4.topic = "plant/nh4"\nlimits.mean = { of = "nh4", max = 50, over = "day" }\n'
    works = scenario("1d", mean)
    works.steady(10 * HOUR, every=5 * MINUTE, nh4=25)
    works.restart(text='tags.added.topic = "plant/added"\n' + mean)
    works.steady(2 * HOUR, every=5 * MINUTE, nh4=5)
    assert works.status().permits[0].value == pytest.approx(21.7, abs=0.3)
    assert len(works.recorded("nh4")) >= 143


def test_the_record_keeps_the_bad_marks_of_a_tag_that_reports_on_change(scenario):
    works = scenario("1min", 'tags.ph = { topic = "plant/ph", on_change = true }')
    works.steady(MINUTE, ph=7)
    works.steady(MINUTE, ph={"value": 7, "quality": "bad"})
    works.wait(3 * MINUTE)
    assert [value == value for _, value in works.recorded("ph")][-1] is False


def test_scans_of_a_wrong_clock_are_left_out_of_retraining_and_named(scenario):
    works = scenario("1min", PH)
    works.steady(3 * HOUR, ph=7)
    works.clock.error = 900 * DAY
    works.steady(4 * MINUTE, ph=7)
    works.clock.error = 0
    works.steady(5 * MINUTE, ph=7)
    record = SiteRecord(works.site, works.record())
    record.without_strays()
    assert max(block.end for block in record.blocks) <= works.now
    assert format_time(works.now + 900 * DAY)[:10] in record.left_out[0]


def test_a_polled_value_that_is_stamped_with_each_poll_is_one_result(scenario):
    works = scenario("1h", LAB)
    for value in [12] * 10 + [15] * 10:
        works.batch("tss", [(works.now, value)])
        works.wait(MINUTE)
    assert works.results("tss") == [12, 15]


@pytest.mark.parametrize("payload", [b"1,234", b'{"value": 12, "time": "the day before"}', b'{"value": '])
def test_a_result_that_cannot_be_read_is_refused_aloud(scenario, payload):
    works = scenario("1h", LAB)
    works.send("plant/tss", payload)
    works.wait(MINUTE)
    assert "A lab result was refused" in works.alarm("system/labs").message
    assert not works.results("tss")


def test_undated_readings_that_waited_at_the_broker_are_counted_as_rejected(scenario):
    works = scenario("1h", PH)
    works.send("plant/ph", 3, queued=True)
    assert "unknown age" in works.status().rejections["plant/ph"].last


def test_a_sheet_in_another_unit_is_refused(scenario, tmp_path):
    (tmp_path / "lab.csv").write_text("Sampled,tss (g/L)\n2025-02-27,0.4\n2025-02-28,0.02\n")
    refusal = outfall("lab", scenario("1h", LAB).path, tmp_path / "lab.csv", ok=False)
    assert "tss is given in mg/L and g/L; units are not converted, so nothing was sent" in refusal.stderr
