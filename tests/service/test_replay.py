import json

import numpy as np
import polars as pl
import pytest

from tests.rig import Device, Listener, outfall, troubled_plant, wait_until, write_history, write_site


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_replay_through_a_broker_gives_the_backtests_outputs(request, protocol, trained, tmp_path, cleanup):
    port = request.getfixturevalue("mosquitto").port if protocol == "5" else request.getfixturevalue("embedded_port")
    site = write_site(tmp_path / "site.toml", port, broker=f'protocol = "{protocol}"')
    history = write_history(tmp_path / "history.csv", troubled_plant())
    outfall("backtest", site, trained.model, history, "-o", tmp_path / "out")
    expected = pl.read_csv(tmp_path / "out/predictions.csv")
    alerts = [json.loads(line) for line in (tmp_path / "out/alerts.jsonl").read_text().splitlines()]

    hear = Listener(port, "#")
    cleanup.callback(hear.close)
    cleanup.callback(Device(site, tmp_path / "state", trained.model, "--replay").start().kill)
    outfall("replay", site, history)

    def heard_alerts():
        return {body["sequence"]: body for topic, body in hear.heard if "/alerts/" in topic}

    wait_until(lambda: len(hear.bodies("predictions/cod_now")) == len(expected) and len(heard_alerts()) >= len(alerts))
    live = pl.DataFrame(hear.bodies("predictions/cod_now"), infer_schema_length=None)
    assert live["time"].to_list() == expected["time"].to_list()
    np.testing.assert_allclose(live["value", "low", "high"], expected["value", "low", "high"], rtol=1e-4)
    scores = [np.nan if body["score"] is None else body["score"] for body in hear.bodies("detections/outlet")]
    np.testing.assert_allclose(scores, pl.read_csv(tmp_path / "out/detections.csv")["score"], rtol=1e-3, atol=1e-4)
    essentials = "id", "kind", "name", "time", "active", "state", "severity"
    assert [[a[key] for key in essentials] for _, a in sorted(heard_alerts().items())] == [
        [a[key] for key in essentials] for a in alerts
    ]
    assert len(alerts) > 6
    assert all(topic.startswith("outfall-replay/works/") for topic, _ in hear.heard)


def test_live_and_rehearsal_state_folders_are_kept_apart(plant, tmp_path):
    plant.device.start()
    plant.hear.expect("status", state="online")
    assert "another service" in outfall("run", plant.site, "--state", plant.device.state, ok=False).stderr
    assert plant.device.terminate() == 0
    refusal = outfall("run", plant.site, "--state", plant.device.state, "--replay", ok=False)
    assert "live state folder" in refusal.stderr
