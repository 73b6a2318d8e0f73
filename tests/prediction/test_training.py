import numpy as np
import pytest
from sklearn.linear_model import Ridge

from outfall.engine.graphs import Graph
from outfall.errors import OutfallError
from outfall.times import DAY, HOUR
from outfall_training import learners
from outfall_training.backtest import backtest
from outfall_training.export import GraphBuilder
from outfall_training.prediction.evaluation import accuracy, review_prediction
from outfall_training.report.parts import Chart, Table
from outfall_training.training import train
from tests.prediction.works import (
    LATER,
    SENSORS,
    START,
    history_of,
    make_site,
    rmse,
    simulate,
    trained,
    truth_of,
    try_out,
    warnings_of,
)


@pytest.mark.parametrize("kind", ["lab", "forecast", "soft"])
def test_the_default_method_beats_the_classic_stack_and_no_model(kind):
    earlier, later = simulate(100 if kind == "lab" else 30), simulate(100, seed=1)
    history = history_of({name: np.concatenate([earlier[name], later[name]]) for name in earlier})
    run = backtest(make_site(kind), trained(kind).bundle, history, START + HOUR * len(earlier["load"]))
    figures = review_prediction("p", run).figures
    assert figures["rmse"] < 0.75 * min(figures["classic"]["rmse"], figures["no_model"]["rmse"])
    assert 0.83 < figures["coverage"] < 0.97
    assert figures["answered"] == 1
    assert not warnings_of(*trained(kind).sections)


def test_the_classic_method_is_a_fixed_linear_regression_on_its_three_learners():
    plant = simulate(30, seed=1)
    predicted = try_out(plant, method="classic").predicted["p"]
    assert trained(method="classic").bundle.model.predictors["p"].ensemble.members[:3] == ["PLS", "SVR", "Network"]
    answers = predicted.members[:, :3].astype(float)
    assert Ridge(1e-9).fit(answers, predicted.value).score(answers, predicted.value) > 0.99999
    assert rmse(predicted.value, plant["true_cod"]) < 0.8 * plant["true_cod"].std()


@pytest.mark.parametrize(("kind", "days"), [("lab", 100), ("forecast", 30)])
def test_the_same_history_gives_the_same_bytes(kind, days):
    assert train(make_site(kind), history_of(simulate(days))).bundle.data == trained(kind).bundle.data


def test_twenty_results_give_a_simple_model_that_says_so():
    few, plant = train(make_site(), history_of(simulate(21))), simulate(30, seed=1)
    assert any("only 20 lab results" in text and "simple" in text for text in warnings_of(*few.sections))
    value = backtest(make_site(), few.bundle, history_of(plant, LATER)).predicted["p"].value
    assert rmse(value, plant["true_cod"]) < 0.5 * plant["true_cod"].std()


@pytest.mark.parametrize(
    ("site", "change", "message"),
    [
        (make_site(), {"cod": np.where(np.arange(720) < 240, simulate(30)["cod"], np.nan)}, "has 10 lab results.*15"),
        (make_site(), {"cod": np.full(720, np.nan)}, "has 0 lab results"),
        (make_site(inputs=["ph"]), {"ph": np.full(720, 7.0)}, "no input varies"),
        (make_site("forecast", horizon="0s"), {}, "one of its own inputs"),
        (make_site("forecast", horizon="40d"), {}, "has 0 readings"),
    ],
)
def test_what_cannot_be_trained_is_explained(site, change, message):
    with pytest.raises(OutfallError, match=message):
        train(site, history_of(simulate(30) | change))


def test_empty_and_constant_inputs_are_left_out_aloud():
    result = train(make_site(), history_of(simulate(30) | {"ph": np.full(720, 7.0), "flow": np.full(720, np.nan)}))
    assert result.bundle.model.predictors["p"].ensemble.inputs.tags == ["load", "turbidity"]
    assert sum("leaves out" in text for text in warnings_of(*result.sections)) == 2


@pytest.mark.parametrize("method", ["default", "classic"])
@pytest.mark.parametrize("level", [0.0, -40.0])
def test_a_target_that_never_changes_is_predicted_as_it_is(level, method):
    site, plant = make_site(method=method), simulate(25)
    plant["cod"] = 0 * plant["cod"] + level
    run = backtest(site, train(site, history_of(plant)).bundle, history_of(plant, LATER))
    assert run.predicted["p"].value == pytest.approx(level, abs=0.01)


def test_the_fewest_results_train_even_if_the_inputs_only_begin_to_move_late():
    plant = simulate(16)
    for sensor in SENSORS:
        plant[sensor][:300] = plant[sensor][300]
    assert train(make_site(), history_of(plant)).sections[0].figures["scored"] >= 8


def test_a_mistyped_result_in_the_history_does_little_harm():
    history, plant = simulate(100), simulate(30, seed=1)
    history["cod"][24 * 70 + 10] *= 100
    run = backtest(make_site(), train(make_site(), history_of(history)).bundle, history_of(plant, LATER))
    clean = try_out(plant).predicted["p"].value
    assert rmse(run.predicted["p"].value, plant["true_cod"]) < 1.25 * rmse(clean, plant["true_cod"])


@pytest.mark.parametrize("flow", [None, "flow"])
def test_a_composite_is_fitted_and_scored_on_its_own_window(flow):
    def composites(days, seed):
        plant = simulate(days, seed)
        plant["flow"] = np.exp(plant["flow"] / 10 - 10)
        weights, window = plant["flow"] if flow else np.ones(24 * days), np.ones(24)
        means = (np.convolve(weights * plant["load"], window) / np.convolve(weights, window))[: 24 * days]
        return plant | {"cod": np.where(np.arange(24 * days) % 24 == 8, means, np.nan)}

    tag = {"lab_delay": "1d", "composite": {"hours": 24, "ends": "08:00", "flow": flow}}
    site = make_site(tags={"cod": tag}, inputs=["load", "ph"])
    run = backtest(site, train(site, history_of(composites(50, 0))).bundle, history_of(composites(30, 1), LATER))
    assert review_prediction("p", run).figures["r2"] > 0.99


def test_an_export_that_differs_from_the_fitted_model_fails_training(monkeypatch):
    export = GraphBuilder.learner
    monkeypatch.setattr(GraphBuilder, "learner", lambda self, *what: self.op("Add", export(self, *what), 0.05))
    with pytest.raises(OutfallError, match="ONNX export differs"):
        train(make_site(method="classic"), history_of(simulate(25)))


def test_boosted_trees_export_exactly_even_between_neighbouring_floats():
    features = (1 + np.arange(40) * np.finfo(np.float32).eps).astype(np.float32).repeat(10)[:, None]
    trees = learners.fit(learners.boosted_trees, features, np.arange(40).repeat(10) % 2)
    expected, graph = trees.predict(features), GraphBuilder(x=1)
    exported = Graph(graph.build(y=graph.learner(trees, "x"))).run({"x": features})[0]
    assert np.ptp(expected) > 0.1
    assert exported[:, 0] == pytest.approx(expected, abs=1e-5)


def test_accuracy_leaves_zeros_out_of_the_percentage():
    found = accuracy(np.array([0.0, 2, 4]), np.array([1.0, 3, 3]))
    assert (found.r2, found.mape, found.rmse) == pytest.approx((1 - 3 / 8, 37.5, 1))
    assert accuracy(np.zeros(2), np.ones(2)).r2 is accuracy(np.zeros(2), np.ones(2)).mape is None


def test_the_report_compares_every_learner_and_draws_the_permit():
    plant = simulate(30, seed=1)
    run = try_out(plant, limits={"permit": {"of": "p", "max": 125}})
    section = review_prediction("p", run)
    (table,), (chart,) = ([part for part in section.parts if isinstance(part, kind)] for kind in (Table, Chart))
    assert len(table.rows) == 2 + run.predicted["p"].members.shape[1]
    assert list(chart.levels.values()) == [125]
    assert section.figures["rmse"] == pytest.approx(rmse(run.predicted["p"].value, plant["cod"], slice(10, -24, 24)))


def test_the_classic_stack_is_not_in_the_bundle_and_a_backtest_fits_it_only_on_the_training_period():
    assert list(trained().bundle.manifest.graphs) == ["prediction/p"]
    section = review_prediction("p", try_out(simulate(30, seed=1)))
    assert section.figures["classic"] is None
    assert any("give the history that it was trained on" in getattr(part, "text", "") for part in section.parts)

    plant, classic = simulate(130), make_site(method="classic")
    earlier = history_of({name: column[: 24 * 100] for name, column in plant.items()})
    sections = [
        review_prediction("p", backtest(site, train(site, earlier).bundle, history_of(plant), START + 100 * DAY))
        for site in (make_site(), classic)
    ]
    assert sections[0].figures["classic"]["rmse"] == pytest.approx(sections[1].figures["rmse"])
    assert "The classic stack" in [row[0] for row in sections[0].parts[-1].rows]


def test_no_model_for_a_forecast_is_the_last_reading():
    plant = simulate(10, seed=1)
    figures = review_prediction("p", try_out(plant, "forecast")).figures
    assert figures["no_model"]["rmse"] == pytest.approx(rmse(plant["nh4"], truth_of(plant, "forecast"), slice(-3)))


def test_the_report_says_when_the_inputs_are_useless():
    plant = simulate(60)
    plant["cod"] = 0 * plant["cod"] + 100 + np.random.default_rng(0).normal(0, 0.3, 24 * 60).cumsum() / 10
    plant["cod"] += np.random.default_rng(1).normal(0, 0.4, 24 * 60)
    assert any(
        "no better than no model" in text for text in warnings_of(*train(make_site(), history_of(plant)).sections)
    )


def test_a_backtest_on_the_training_history_is_called_flattering():
    run = backtest(make_site(), trained().bundle, history_of(simulate(100)))
    assert any("trained on all" in text for text in warnings_of(review_prediction("p", run)))


def test_inputs_that_are_not_known_in_time_are_flagged():
    plant = simulate(30)
    plant["removal"] = (100 * (1 - plant["cod"] / (10 * plant["load"]))).round(2)
    plant["tss"] = plant["cod"] + plant["turbidity"] * np.random.default_rng(0).random(720)
    tags = {"removal": {"stale_after": "2d"}, "tss": {"stale_after": "2d"}}
    found = warnings_of(*train(make_site(tags=tags, inputs=[*SENSORS, "removal", "tss"]), history_of(plant)).sections)
    assert [text.split(" looks")[0] for text in found if "computed" in text] == ["load or removal"]
    assert [text.split(" looks")[0] for text in found if "lab_delay" in text] == ["removal", "tss"]


def test_the_daily_rhythm_follows_the_local_clock():
    def rhythm(start, days, utc_offset):
        plant, hours = simulate(days), np.arange(24 * days) + utc_offset
        return history_of(plant | {"nh4": 10 + 3 * np.sin(2 * np.pi * hours / 24)}, start), hours

    site, winter = make_site("soft", timezone="Europe/Berlin"), 20_089 * DAY
    summer, hours = rhythm(winter + 180 * DAY, 1, utc_offset=2)
    value = backtest(site, train(site, rhythm(winter, 6, utc_offset=1)[0]).bundle, summer).predicted["p"].value
    assert value == pytest.approx(10 + 3 * np.sin(2 * np.pi * hours / 24), abs=0.4)
