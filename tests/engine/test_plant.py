"""The whole engine, with real ONNX models."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.engine.alarms import Alarms
from outfall.engine.blocks import join_blocks
from outfall.engine.plant import Plant
from outfall.models.bundle import Bundle
from outfall.readings import Reading
from outfall.site import load_site
from outfall_training.history import read_history
from tests.engine.driving import steps_of, whole_block
from tests.rig import troubled_plant, write_history, write_site


@pytest.fixture(scope="module")
def setting(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    site = load_site(write_site(folder / "site.toml"))
    history = read_history(site, [write_history(folder / "history.csv", troubled_plant())])
    return site, Bundle.load(trained.model).verified_model(site), whole_block(site, history)


def run(site, model, block, cuts, restart=False):
    alarms, rows = Alarms(site), []
    plant = Plant(site, model, alarms)
    for start, stop in pairwise([0, *cuts, len(block)]):
        if restart:
            snapshot, plant = plant.snapshot(), Plant(site, model, alarms)
            assert plant.restore(snapshot) == []
        outputs = steps_of(plant, block.rows(start, stop))
        found = outputs.estimates["cod_now"]
        rows.append(np.column_stack([found.value, found.low, found.high, outputs.scores["outlet"]]))
    return np.concatenate(rows), [(a.key, a.id, a.time, a.state, a.severity) for a in alarms.take_alerts()]


@pytest.mark.parametrize(("seed", "cuts", "restart"), [(0, 5, False), (1, 500, False), (2, 150, True)])
def test_no_split_into_blocks_and_no_restart_changes_any_output(setting, seed, cuts, restart):
    rows = np.sort(np.random.default_rng(seed).choice(np.arange(1, len(setting[2])), cuts, replace=False))
    (expected, expected_alerts), (actual, alerts) = run(*setting, []), run(*setting, rows.tolist(), restart)
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    assert alerts == expected_alerts
    assert {"event/outlet", "limit/flow_permit", "sensor/ph", "system/inputs"} <= {alert[0] for alert in alerts}


def test_a_new_limit_keeps_what_the_models_have_learnt_and_a_new_bound_keeps_everything(setting):
    site, model, block = setting
    plant = Plant(site, model)
    plant.advance(block)
    stricter = replace(site.limits["flow_permit"], max=120)
    edited = replace(site, limits={"flow_permit": stricter, "new": stricter})
    assert Plant(edited, model).restore(plant.snapshot()) == ["limits.new.probe"]


def gateway_blocks(site, model, block, arrival_of):
    """Runs a plant live on a block's readings, each arriving in the scan that `arrival_of` gives for its row."""
    alarms, arrivals, closed, steps = Alarms(site), defaultdict(list), [], []
    plant = Plant(site, model, alarms)
    plant.grid.skip_to(block.first)
    for row, column in np.argwhere(~np.isnan(block.values)).tolist():
        reading = Reading(list(site.tags)[column], block.values[row, column], int(block.times[row]))
        arrivals[arrival_of(row)].append(reading)
    for row in range(max(arrivals) + 2):
        plant.add(arrivals[row], (block.first + row) * site.step)
        closed.append(plant.close_through(block.first + row))
        steps += [outputs for progress in plant.advance(closed[-1]) for outputs in progress.steps]
    return closed, by_step(steps), alarms.take_alerts()


def by_step(steps):
    """A step that is run again replaces the first."""
    return {
        outputs.signals.first + row: (outputs.estimates["cod_now"].value[row], outputs.scores["outlet"][row])
        for outputs in steps
        for row in range(len(outputs.signals))
    }


def test_a_logger_that_uploads_in_batches_gets_the_same_predictions_and_events_later(setting):
    site, model, block = setting[0], setting[1], setting[2].rows(0, 400)
    _, expected, alerts = gateway_blocks(site, model, block, lambda row: row)
    _, batched, later = gateway_blocks(site, model, block, lambda row: row // 10 * 10 + 10)
    numbers = range(block.first, block.first + len(block))
    np.testing.assert_allclose([batched[n] for n in numbers], [expected[n] for n in numbers], rtol=1e-3, atol=1e-4)
    events = [[(one.time, one.state) for one in some if one.kind == "event"] for some in (alerts, later)]
    assert events[0] == events[1] != []


@pytest.mark.parametrize("seed", range(4))
def test_late_readings_skip_no_step_and_give_the_same_from_the_record(setting, seed):
    site, model, block = setting[0], setting[1], setting[2].rows(250, 400)
    random = np.random.default_rng(seed)
    delays = random.integers(0, 3 + 4 * seed, len(block)) * (random.random(len(block)) < 0.5)
    closed, live, _ = gateway_blocks(site, model, block, lambda row: row + int(delays[row]))
    plant, [whole] = Plant(site, model), join_blocks(closed, 10**6)
    again = by_step(outputs for progress in plant.advance(whole) for outputs in progress.steps)
    assert sorted(live) == sorted(again) == list(range(block.first, max(live) + 1))
    np.testing.assert_allclose([again[n] for n in live], list(live.values()), rtol=1e-3, atol=1e-4)


def test_a_changed_detector_stops_only_itself_and_the_message_names_the_key(setting, trained):
    site, _, block = setting
    edited = replace(site, detectors={"outlet": replace(site.detectors["outlet"], inputs=("ph", "cond"))})
    model = Bundle.load(trained.model).verified_model(edited, in_part=True)
    outputs = steps_of(Plant(edited, model), block)
    assert (list(outputs.estimates), list(outputs.scores)) == (["cod_now"], [])
    [misfit] = model.misfits
    assert "detectors.outlet.inputs" in misfit
