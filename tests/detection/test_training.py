"""Budgets, labels, steps and the classic method."""

from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.errors import OutfallError
from outfall.site import Maintenance, Tag
from outfall.times import DAY, HOUR
from outfall_training.detection import network
from outfall_training.detection.classic_method import fit_classic
from outfall_training.detection.evaluation import review_detector
from outfall_training.report.parts import Chart, Table
from outfall_training.training import train
from tests.detection.waterworks import (
    LEVELS,
    TAGS,
    as_history,
    episode,
    make_site,
    raised,
    row_of,
    run,
    shift,
    unlabelled,
    warnings,
    water,
)

SPILLS = {"acid": {"ph": -30, "cond": 20}, "sludge": {"turb": 30}}


def with_spills(steps, seed):
    columns, labels = water(steps, seed), []
    for count, start in enumerate(range(300, steps - 100, 330)):
        name = list(SPILLS)[count % 2]
        shift(columns, start, 20, **SPILLS[name])
        labels.append(episode(start, 20, name=name))
    return columns, labels


@cache
def labelled(method):
    return train(make_site(labels="event", method=method), as_history(*with_spills(8000, 0)))


def test_a_short_history_says_so_errs_towards_quiet_and_gives_the_same_bytes_twice():
    first, second = (train(make_site(), as_history(water(400))) for _ in range(2))
    assert first.bundle.data == second.bundle.data
    assert "too short to tell" in warnings(first)[0]
    assert not warnings(unlabelled())
    assert [row_of(alert) for alert in raised(run(shift(water(8000, 2), 5000, 20, cond=25), first))] == [5002]


def test_a_smaller_budget_gives_fewer_alerts():
    strict, later = train(make_site(false_alarms_per_week=0.1), as_history(water(12_096, seed=0))), water(30 * 2016)
    assert len(raised(run(later, strict))) <= 4 < len(raised(run(later)))


def test_events_that_nobody_labelled_do_not_blunt_the_detector():
    trained = train(make_site(), as_history(with_spills(8000, 0)[0]))
    assert any("taken for events" in warning for warning in warnings(trained))
    assert [row_of(alert) for alert in raised(run(shift(water(600), 300, 20, turb=12), trained))] == [302]


def test_what_operators_call_a_false_alarm_stops_being_raised():
    columns, starts = water(8000, 0), range(300, 7900, 500)
    for start in starts:
        shift(columns, start, 8, turb=12)
    trained = train(make_site(), as_history(columns, [episode(start, 8, real=False) for start in starts]))
    later = shift(shift(water(900), 300, 8, turb=11), 600, 8, cond=25)
    assert [row_of(alert) for alert in raised(run(later))] == [302, 602]
    assert [row_of(alert) for alert in raised(run(later, trained))] == [602]


@pytest.mark.parametrize("method", ["default", "classic"])
def test_an_alert_names_the_known_event_that_it_resembles(method):
    alerts = raised(run(with_spills(1000, 5)[0], labelled(method)))
    assert [alert.evidence["resembles"]["name"] for alert in alerts][:1] == ["acid"]
    assert "resembles acid" in alerts[0].message


def test_a_new_kind_of_event_resembles_none():
    (alert,) = raised(run(shift(water(600), 300, 20, ph=30), labelled("default")))
    assert alert.evidence["resembles"] is None


@pytest.mark.parametrize("step", [200, 7000, HOUR, DAY])
def test_it_works_at_any_step_from_a_cold_start(step):
    trained = train(make_site(step), as_history(water(1500, 0, step), step=step))
    result = run(shift(water(300, 1, step), 70, 7, cond=30), trained)
    assert np.isfinite(result.scores["outlet"][30:]).all()
    active = result.active("event", "outlet")
    assert active[72:77].all()
    assert not active[:72].any() and not active[85:100].any()


def test_routine_backwash_keeps_the_baseline_so_an_event_that_starts_in_it_is_caught():
    def backwashed(columns):
        columns["switch"][np.arange(len(columns["switch"])) % 48 < 3] = 1
        return shift(columns, 0, len(columns["switch"]), turb=100 * columns["switch"])

    site = replace(make_site(), maintenance={"backwash": Maintenance(when="switch")})
    trained = train(site, as_history(backwashed(water(4000, 0))))
    result = run(shift(backwashed(water(600)), 289, 25, cond=20), trained)
    assert [row_of(alert) for alert in raised(result)] == [298]


def test_a_sensor_that_never_moved_is_watched():
    history, later = water(1500, 0), water(600)
    history["turb"][:], later["turb"][:] = 4, 4
    result = run(shift(later, 300, 20, turb=5), train(make_site(), as_history(history)))
    assert [(alert.name, row_of(alert)) for alert in raised(result) + raised(result, "sensor")] == [("outlet", 302)]


def test_an_input_with_no_history_is_named():
    columns = water(500)
    columns["turb"][20:] = np.nan
    with pytest.raises(OutfallError, match=r"detectors.outlet.*'turb'.*needs 100"):
        train(make_site(), as_history(columns))


def test_readings_in_short_bursts_train_and_lone_ones_are_refused():
    bursts, lone, rows = water(4000, 0), water(4000, 0), np.arange(4000)
    for name in LEVELS:
        bursts[name][rows % 30 > 9] = np.nan
    lone["ph"][rows % 10 > 0] = 99
    lone["ph"][rows % 10 == 1] = 7
    assert raised(run(shift(water(600), 300, 20, cond=25), train(make_site(), as_history(bursts))))
    site = replace(make_site(), tags=TAGS | {"ph": Tag(sensor_range=(0, 14), on_change=True)})
    with pytest.raises(OutfallError, match="'ph' seldom has a value in three steps"):
        train(site, as_history(lone))


def test_an_export_that_differs_fails_training(monkeypatch):
    scores = network.RbfNetwork.scores
    monkeypatch.setattr(network.RbfNetwork, "scores", lambda self, features: 1.01 * scores(self, features))
    with pytest.raises(OutfallError, match="ONNX export differs"):
        train(make_site(), as_history(water(300)))


def test_classic_needs_labels():
    with pytest.raises(OutfallError, match="learns from known events"):
        train(make_site(method="classic"), as_history(water(500)))


def test_classic_misses_no_known_event_and_is_quiet_between_them():
    columns, labels = with_spills(8000, 0)
    figures = review_detector("outlet", run(columns, labelled("classic"), labels)).figures
    assert (figures["caught"], figures["false_alarms_per_week"]) == (len(labels), 0)


def test_classic_scores_one_over_the_number_of_centroids_at_each_centroid():
    values = np.random.default_rng(0).normal(size=(300, 2))
    centres = np.array([[9, 0], [0, 9], [7, 7]])
    values[:3] = centres
    classic = fit_classic(values, [slice(row, row + 1) for row in range(3)])
    assert classic.scores(centres) == pytest.approx(np.full(3, 1 / 3))


def test_the_backtest_counts_events_with_no_point_adjustment():
    columns, labels = with_spills(1000, 5)
    section = review_detector("outlet", run(columns, labelled("default"), [*labels, episode(800, 20)]))
    assert (section.figures["events"], section.figures["caught"], section.figures["median_delay_s"]) == (3, 2, 600)
    assert section.figures["f1"] == pytest.approx(2 * 36 / (36 + 60))


def test_reports_show_the_record_the_trade_off_and_the_smallest_changes():
    for section in (
        unlabelled().sections[0],
        labelled("default").sections[0],
        review_detector("outlet", run(water(12_096, seed=0))),
    ):
        parts = {part.title: part for part in section.parts if isinstance(part, Chart | Table)}
        assert "HRL" in parts["Score (not a probability)"].levels
        curves = {trace.label: trace.y for trace in parts["Events caught against false alarms"].traces}
        assert list(curves) == ["this detector", "classic", "robust z-score"]
        assert curves["this detector"][-1] > 80
        assert [row[0] for row in parts["The smallest change that is caught"].rows] == ["ph", "cond", "turb"]


def test_the_classic_detector_is_not_in_the_bundle_so_a_backtest_needs_the_training_period_for_it():
    assert list(unlabelled().bundle.manifest.graphs) == ["detectors/outlet"]
    parts = review_detector("outlet", run(water(2000))).parts
    (table,) = (part for part in parts if isinstance(part, Table) and part.title.startswith("Caught"))
    assert [row[0] for row in table.rows] == ["this detector", "robust z-score"]
    assert any("To compare with the classic detector" in getattr(part, "text", "") for part in parts)
