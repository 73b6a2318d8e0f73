"""The limits on a trial's process."""

import pytest

from outfall.errors import OutfallError
from outfall.site import load_site
from outfall.updates import trial
from tests.rig import wait_until, write_site

HANG = """
import time, outfall.bundle, outfall.updates.limits
outfall.updates.limits.TRIAL_S = 0.2
outfall.bundle.Bundle.__init__ = lambda *_: time.sleep(600)
"""


def test_a_trial_that_hangs_ends_itself(tmp_path, monkeypatch, cleanup):
    (tmp_path / "sitecustomize.py").write_text(HANG)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(trial, "TRIAL_S", 0.2)
    hanging = trial.Trial(trial.Brief(load_site(write_site(tmp_path / "site.toml")), str(tmp_path), b""))
    cleanup.callback(hanging.cancel)
    with pytest.raises(OutfallError, match=r"took over 0\.2 s"):
        wait_until(hanging.result)
