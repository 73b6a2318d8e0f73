"""The whole engine, with real ONNX models."""

from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from outfall.bundle import Bundle
from outfall.engine.alarms import Alarms
from outfall.engine.pipeline import Engine
from outfall.site import load_site
from outfall_training.history import read_history
from outfall_training.steps import to_block
from tests.rig import troubled_plant, write_history, write_site


@pytest.fixture(scope="module")
def setting(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    site = load_site(write_site(folder / "site.toml"))
    history = read_history(site, [write_history(folder / "history.csv", troubled_plant())])
    return site, Bundle.load(trained.model).verified_model(site), to_block(site, history)


def run(site, model, block, cuts, restart=False):
    engine, alarms, rows = Engine(site, model), Alarms(), []
    for start, stop in pairwise([0, *cuts, len(block)]):
        if restart:
            snapshot, engine = engine.snapshot(), Engine(site, model)
            assert engine.restore(snapshot) == []
        outputs = engine.advance(block.rows(start, stop))
        alarms.advance(outputs.signals.times, outputs.conditions)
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


def test_a_new_limit_keeps_what_the_models_have_learnt(setting):
    site, model, block = setting
    engine = Engine(site, model)
    engine.advance(block)
    stricter = replace(site, limits={"flow_permit": replace(site.limits["flow_permit"], max=120)})
    assert [key.split()[0] for key in Engine(stricter, model).restore(engine.snapshot())] == ["limits.flow_permit"]
