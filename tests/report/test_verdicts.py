"""What a backtest's report says before anything else."""

import numpy as np

from outfall.cli import dispatch
from tests.rig import simulate, write_history, write_site


def test_the_period_a_call_for_retraining_and_a_useless_detector_are_said_first(tmp_path, trained):
    site, columns = write_site(tmp_path / "site.toml"), simulate(1500, seed=3, start_ms=1_767_312_000_100)
    site.write_text(site.read_text().replace("[detectors.outlet]", '[detectors.outlet]\nlabels = "event"'))
    columns["flow"][500:] += 40
    columns["event"] = np.isin(np.arange(1500), range(300, 303)).astype(int)  # in which nothing happened
    history = write_history(tmp_path / "history.csv", columns)
    dispatch(["backtest", str(site), str(trained.model), str(history), "-o", str(tmp_path)])
    top = (tmp_path / "report.html").read_text("utf-8").partition("</header>")[0]
    assert "Tested on 2.5 min, from 2026-01-02 00:00 to 2026-01-02 00:02 (UTC)" in top
    assert "cod_now asked to be retrained for" in top
    assert "outlet catches none of the labelled events. Do not rely on it" in top
