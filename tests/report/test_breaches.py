import numpy as np
import pytest

from outfall_training.breaches import review_predictions
from outfall_training.report.page import write_report
from tests.limits.bench import Bench, make_site, runs

RESULTS = [(34, "2026-03-01T11:00", 140), (82, "2026-03-03T11:00", 90), (130, "2026-03-05T11:00", 150)]


def review(site, value, labs=(), **readings):
    signals = Bench(site).signals(len(value), labs, **readings)
    return review_predictions(site, "permit", signals, value, value - 1, value + 1)


def test_lab_breaches_are_caught_or_missed_and_alerts_true_false_or_unchecked(tmp_path):
    # The last alert starts only once the result is known, which foretells nothing.
    value = runs(50, 5, 200, 10, 50, 40, 200, 10, 50, 65, 200, 10)
    section = review(make_site(of="cod_now", max=125), value, RESULTS)
    expected = {"breaches": 2, "caught": 1, "median_lead_s": 29 * 3600, "alarms": 3, "false_alarms": 1}
    assert section.figures.items() >= (expected | {"unchecked_alarms": 1}).items()
    assert [row[-1] for row in section.parts[-1].rows] == ["1.2 d", "missed"]
    write_report(tmp_path / "report.html", "Works", [section])
    assert "The prediction warned of 1, typically 1.2 d before the lab&#39;s result came back" in (
        tmp_path / "report.html"
    ).read_text("utf-8")


def test_predictions_for_the_samples_alone_will_do():
    value = np.full(140, np.nan)
    value[[10, 58, 106]] = 130, 130, 100
    figures = review(make_site(of="cod_now", max=125, on_delay="5h"), value, RESULTS).figures
    assert (figures["caught"], figures["breaches"], figures["median_lead_s"]) == (1, 2, 24 * 3600)


def test_a_forecast_gets_no_credit_for_following_the_probe():
    nh4, value = runs(1, 10, 20, 5, 1, 10, 20, 5, 1, 5), runs(1, 8, 20, 5, 1, 12, 20, 5, 1, 5)
    figures = review(make_site(of="nh4_soon", max=10), value, nh4=nh4).figures
    assert [figures[key] for key in ("breaches", "caught", "median_lead_s", "false_alarms")] == [2, 1, 7200, 0]


@pytest.mark.parametrize("of", ["nh4_soon", "cod_now"])
def test_a_mean_is_judged_by_its_complete_windows(of):
    truth = runs(5, 24, 20, 24, 5, 24, 50, 12)
    labs = [(80, f"2026-03-0{day}T09:00", value) for day, value in ((1, 5), (2, 20), (3, 5), (4, 50))]
    site = make_site(of=of, max=24, over="day", flow="flow", load={"factor": 0.024})
    section = review(site, truth, labs, nh4=truth, flow=100)
    assert [section.figures[key] for key in ("measurements", "breaches", "caught")] == [3, 1, 1]
    assert section.parts[-1].rows[0][:3] == ["2026-03-02 00:00", "2026-03-03 00:00", pytest.approx(48)]


def test_missing_most_breaches_is_a_warning():
    assert review(make_site(of="cod_now", max=125), runs(50, 140), RESULTS).parts[0].warning


def test_with_nothing_measured_it_says_so():
    assert "Nothing was measured" in review(make_site(of="cod_now", max=125), runs(50, 10)).parts[0].text


def test_an_alert_that_is_always_up_earns_little_lead_time_and_a_warning():
    section = review(make_site(of="cod_now", max=125), runs(200, 140), RESULTS)
    assert [row[-1] for row in section.parts[-1].rows] == ["1.4 d", "3 d"]
    assert section.figures["share_needless"] == 1
    assert section.parts[1].warning
