"""No breach is missed, and the service never looks healthy while it is blind."""

import shutil

import pytest

from outfall.engine.blocks import Block, Fault
from outfall.engine.plant import Plant
from outfall.times import DAY, HOUR, MINUTE, SECOND, format_time, parse_time
from tests.limits.bench import make_site
from tests.service.scenario import PH

NH4 = 'tags.nh4 = { topic = "plant/nh4", sensor_range = [0, 20] }\nlimits.high = { of = "nh4", max = 10 }\n'
COLIFORMS = 'tags.fc = { topic = "plant/fc", lab_delay = "1d", lab_every = "1000d" }\n'


def mean_over(window, most=10):
    return f'tags.nh4.topic = "plant/nh4"\nlimits.mean = {{ of = "nh4", max = {most}, over = "{window}" }}\n'


@pytest.mark.parametrize("step", ["1min", "1h", "1d"])
def test_a_breach_alarms_within_minutes_at_any_step(scenario, step):
    works = scenario(step, PH)
    works.steady(10 * MINUTE, ph=7)
    works.steady(4 * MINUTE, ph=3)
    [alert] = works.raised("limit/acid")
    assert (alert.severity, alert.evidence["value"]) == ("alarm", 3)


@pytest.mark.parametrize("step", ["1min", "1h"])
def test_a_batch_raises_the_breach_that_it_holds_under_its_true_time_and_only_once(scenario, step):
    works = scenario(step, PH)
    start = works.now
    works.wait(10 * MINUTE, every=MINUTE)
    readings = [(start + minute * MINUTE, 3 if 2 <= minute <= 6 else 7) for minute in range(1, 11)]
    for _ in range(2):
        works.batch("ph", readings)
        works.wait(2 * MINUTE, every=MINUTE)
    [alert] = works.raised("limit/acid")
    assert start + 2 * MINUTE <= parse_time(alert.raised) <= start + 4 * MINUTE


def test_a_backfill_alarms_and_enters_the_mean(scenario):
    works = scenario("15min", mean_over("day"))
    start = works.now
    works.wait(8 * HOUR, every=5 * MINUTE)
    works.steady(HOUR, nh4=2)
    works.batch("nh4", [(start + minute * MINUTE, 29) for minute in range(1, 8 * 60 + 1)])
    works.steady(3 * MINUTE, nh4=2)
    assert works.status().permits[0].value == pytest.approx(26, abs=0.3)
    assert works.alarm("limit/mean").active


def test_a_reading_off_the_scale_counts_against_the_limit_and_one_glitch_does_not(scenario):
    works = scenario("15min", NH4)
    for value in 2, 2, 35, 2, 2, 2:
        works.steady(MINUTE, nh4=value)
    assert not works.raised("limit/high")
    works.steady(6 * MINUTE, nh4=35)
    assert works.alarm("limit/high").active
    assert works.status().tags["nh4"].state == "out of range"
    assert works.alarm("sensor/nh4").evidence["limits"] == ["high"]


def test_a_pegged_probe_stays_in_the_mean_when_it_is_called_stuck(scenario):
    works = scenario(
        "1min", mean_over("day").replace('.topic = "plant/nh4"', ' = { topic = "plant/nh4", stuck_after = "1h" }')
    )
    for minute in range(6 * 60):
        works.steady(MINUTE, nh4=2 + minute % 2 / 100)
    works.steady(12 * HOUR, nh4=20)
    assert works.alarm("sensor/nh4").evidence["fault"] == "stuck"
    assert works.status().permits[0].value == pytest.approx(14, abs=0.1)
    assert works.alarm("limit/mean").active


@pytest.mark.parametrize(("reported", "is_breach"), [(b">200", True), (b"200", False)])
def test_more_than_the_limit_is_a_breach(scenario, reported, is_breach):
    works = scenario("1h", COLIFORMS + 'limits.fc = { of = "fc", max = 200 }')
    works.send("plant/fc", reported)
    works.wait(SECOND, every=SECOND)
    assert bool(works.raised("limit/fc")) == is_breach


@pytest.mark.parametrize("acknowledged", [True, False])
def test_each_month_in_breach_is_an_alarm_of_its_own_with_a_final_figure(scenario, acknowledged):
    works = scenario("1h", COLIFORMS + 'limits.fc = { of = "fc", max = 200, over = "month" }', "2027-01-30")
    for day in "10", "20", "29":
        works.lab("fc", f"2027-01-{day} 08:00", 300)
    if acknowledged:
        works.ask("ack", alert="limit/fc")
    works.restart(lasting=25 * DAY)
    for day in "05", "12", "19":
        works.lab("fc", f"2027-02-{day} 08:00", 400)
    works.wait(2 * MINUTE)
    january, february = works.raised("limit/fc")
    assert "January" in january.message
    assert "February" in february.message
    assert works.alarm("limit/fc").state == "unacknowledged"
    assert [one["id"] for one in february.evidence.get("earlier", [])] == [january.id] * (not acknowledged)
    final = works.status().permits[0].previous
    assert (final.start[:10], final.final, final.value, final.breached) == ("2027-01-01", True, 300, True)


def test_one_sample_is_not_told_as_the_months_mean(scenario):
    works = scenario("1h", COLIFORMS + 'limits.fc = { of = "fc", max = 200, over = "month" }', "2027-01-02 09:00")
    works.lab("fc", "2027-01-01 08:00", 300)
    [alert] = works.raised("limit/fc")
    assert "so far" in alert.message


@pytest.mark.parametrize("mishap", ["edit", "wrong clock", "power cut"])
def test_a_windows_sums_survive(scenario, mishap):
    works = scenario("30s", mean_over("day"))
    works.steady(9 * HOUR, every=2 * MINUTE, nh4=30)
    [alert] = works.raised("limit/mean")
    if mishap == "edit":
        works.restart(text='tags.ph.topic = "plant/ph"\n' + mean_over("day", most=11))
    elif mishap == "power cut":
        works.cut_power(lasting=HOUR)
    else:
        works.clock.error = -400 * DAY
        works.steady(2 * HOUR, nh4=2)
        works.clock.error = 0
    works.steady(HOUR, nh4=2)
    assert works.status().permits[0].value == pytest.approx(27.2, abs=0.3)
    assert (works.alarm("limit/mean").id, works.alarm("limit/mean").active) == (alert.id, True)


def test_a_day_that_ends_while_the_device_is_off_is_told_as_that_day(scenario):
    works = scenario("15min", mean_over("day"), "2027-03-01 21:00")
    works.steady(2 * HOUR, nh4=30)
    works.restart(lasting=3 * HOUR)
    works.steady(5 * MINUTE, nh4=2)
    final = works.status().permits[0].previous
    assert (final.start[:10], final.value, final.breached) == ("2027-03-01", 30, True)
    told = [alert for alert in works.alerts if alert.key == "limit/mean" and alert.active][-1]
    assert told.evidence["value"] == 30
    assert "2027-03-01" in told.message or "1 March" in told.message


def test_maintenance_takes_only_its_own_time(scenario):
    works = scenario("1d", PH)
    works.steady(5 * MINUTE, ph=7)
    assert works.ask("maintain", tag="ph", seconds=120).ok
    works.steady(2 * MINUTE, ph=3)
    assert not works.raised("limit/acid")
    works.steady(35 * MINUTE, ph=3)  # it settles for half an hour
    assert works.alarm("limit/acid").active


@pytest.mark.parametrize("step", ["1min", "1h", "1d"])
def test_silence_is_noticed_by_how_often_a_tag_was_heard(scenario, step):
    works = scenario(step, PH)
    works.steady(30 * MINUTE, ph=7)
    assert works.status().health == "ok"
    works.wait(18 * MINUTE, every=MINUTE)
    assert works.status().health != "ok"
    assert "acid cannot be checked" in works.alarm("sensor/ph").message


def test_a_trigger_that_dies_while_it_is_on_alerts_within_a_day(scenario):
    trigger = (
        'tags.wash = { topic = "plant/wash", on_change = true }\nmaintenance.wash = { when = "wash", tags = ["ph"] }'
    )
    works = scenario("15min", PH + trigger)
    works.steady(10 * MINUTE, ph=7, wash=0)
    works.steady(MINUTE, ph=7, wash=1)
    works.steady(23 * HOUR, every=5 * MINUTE, ph=3)
    alert = works.alarm("sensor/wash")
    assert (alert.state, alert.evidence["limits"]) == ("unacknowledged", ["acid"])
    assert works.status().health != "ok"


def test_a_standing_alarm_tells_the_present_and_the_worst(scenario):
    works = scenario("1h", PH)
    works.steady(5 * MINUTE, ph=5)
    works.ask("ack", alert="limit/acid")
    works.steady(2 * MINUTE, every=10 * SECOND, ph=2)
    worst_by = works.now
    works.steady(2 * MINUTE + 10 * SECOND, every=10 * SECOND, ph=4)
    [first], alert = works.raised("limit/acid"), works.alarm("limit/acid")
    assert (alert.id, alert.state, alert.refresh) == (first.id, "acknowledged", True)
    assert (alert.evidence["value"], alert.evidence["worst"]["value"]) == (4, 2)
    assert alert.evidence["worst"]["time"] <= format_time(worst_by + MINUTE) <= alert.evidence["time"]


def test_only_the_newest_refresh_waits_in_the_outbox(scenario, mosquitto):
    works = scenario("1min", PH)
    mosquitto.stop()
    for value in 7, 5, 4, 3, 2:
        works.steady(3 * MINUTE, ph=value)
    waiting = [alert for alert in works.service.store.waiting.values() if alert.key == "limit/acid"]
    assert [(alert.evidence["value"], bool(alert.refresh)) for alert in waiting] == [(5, False), (2, True)]


def test_an_old_reading_never_replaces_a_newer_one(scenario):
    works = scenario("1min", PH.replace('.topic = "plant/ph"', ' = { topic = "plant/ph", on_change = true }'))
    works.steady(MINUTE, ph=7)
    works.batch("ph", [(works.now - 6 * HOUR, 6.5)])
    works.wait(5 * MINUTE)
    assert works.status().tags["ph"].value == 7


def test_a_dip_of_a_second_in_a_tag_that_reports_on_change_counts_for_a_second(scenario):
    works = scenario("15min", PH.replace('.topic = "plant/ph"', ' = { topic = "plant/ph", on_change = true }'))
    works.steady(MINUTE, ph=7)
    works.wait(20 * MINUTE + 20 * SECOND)
    works.steady(SECOND, every=SECOND, ph=3)
    works.steady(SECOND, every=SECOND, ph=7)
    works.wait(3 * MINUTE)
    assert min(value for _, value in works.recorded("ph")) == pytest.approx(7 - 4 / 60)
    assert not works.raised("limit/acid")


def test_a_restored_backup_does_not_undo_a_standing_alarm(scenario, tmp_path):
    works = scenario("1min", PH)
    for value in 3, 7:
        works.steady(20 * MINUTE, ph=value)
    works.ask("ack", alert="limit/acid")
    works.until(lambda: not works.service.store.waiting)
    backup = shutil.copytree(works.state, tmp_path / "backup")
    works.steady(5 * MINUTE, ph=3)
    works.until(lambda: not works.service.store.waiting)
    standing, works.state = works.alarm("limit/acid"), backup
    works.restart()
    works.until(lambda: works.alarm("system/state"))
    alert = works.alarm("limit/acid")
    assert (alert.id, alert.active) == (standing.id, True)
    assert alert.sequence >= standing.sequence


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("pattern", [(2, 7.5), (2, 7.5, 7.5, 7.5), (20, 20, 7.5), (20, 7.5, 7.5)])
def test_a_value_that_comes_and_goes_does_not_dodge_the_on_delay(scenario, pattern, is_late):
    site = 'tags.ph = { topic = "plant/ph", sensor_range = [0, 14] }\nlimits.ph = { of = "ph", min = 6, max = 9 }'
    works, values = scenario("15min", site), pattern * 6
    works.steady(MINUTE, ph=7)
    if is_late:
        works.batch("ph", [(works.now - HOUR + row * MINUTE, value) for row, value in enumerate(values)])
    for value in [7] * 3 if is_late else values:
        works.steady(MINUTE, ph=value)
    assert len(works.raised("limit/ph")) == 1


def test_odd_readings_far_apart_are_no_breach(scenario):
    works = scenario("1d", PH)
    for value in ([3] + [7] * 20) * 3:
        works.steady(MINUTE, ph=value)
    assert not works.raised("limit/acid")


@pytest.mark.parametrize(("on_change", "value", "state"), [(False, 7, "stuck"), (True, 7, "stuck"), (True, 0, "ok")])
def test_a_limit_does_not_rest_for_ever_on_a_value_that_never_moves(on_change, value, state):
    site = make_site(tags={"nh4": {"on_change": on_change}}, of="nh4", max=10)
    block = Block.empty(1, 8 * 24, len(site.tags), HOUR)
    block.values[: 1 if on_change else None, 0] = block.counts[: 1 if on_change else None, 0] = value
    faults = Plant(site).advance(block)[-1].scans.signals.faults[:, 0]
    assert (Fault(faults[6 * 24]).label, Fault(faults[-1]).label) == ("ok", state)


def test_overdue_results_are_not_good_health(scenario):
    works = scenario("1h", COLIFORMS.replace("1000d", "1d") + 'limits.fc = { of = "fc", max = 200 }')
    works.lab("fc", "2027-02-28", 10)
    works.wait(2 * MINUTE)
    assert works.status().health == "ok"
    works.wait(8 * DAY, every=4 * HOUR)
    assert works.status().health == "degraded"
