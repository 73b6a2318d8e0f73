"""The whole engine, with real ONNX models."""

from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.engine.alarms import Alarms
from outfall.engine.plant import Plant
from outfall.models.bundle import Bundle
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
