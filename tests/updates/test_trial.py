"""The limits on a trial's process."""

import pytest

from outfall.errors import OutfallError
from outfall.models import trial
from outfall.site import load_site
from tests.rig import wait_until, write_site

HANG = """
import time, outfall.models.bundle
outfall.models.bundle.Bundle.__init__ = lambda *_: time.sleep(600)
"""


def test_a_trial_that_hangs_ends_itself(tmp_path, monkeypatch, cleanup):
    (tmp_path / "sitecustomize.py").write_text(HANG)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    hanging = trial.Trial(trial.Brief(load_site(write_site(tmp_path / "site.toml")), str(tmp_path), b"", seconds=0.2))
    cleanup.callback(hanging.cancel)
    with pytest.raises(OutfallError, match=r"took over 0\.2 s"):
        wait_until(hanging.result)
