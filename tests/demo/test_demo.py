import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest

from outfall.models.bundle import Bundle
from outfall.site import load_site
from outfall_training.demo.workspace import SITE
from tests.rig import OUTFALL, PATIENCE_S, wait_until


@contextmanager
def demo(tmp_path, *options):
    """In a process group of its own, as in a terminal. Afterwards, no process or file of it may be left."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch), "BROWSER": "true"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*OUTFALL, "demo", *options], cwd=scratch, env=environment, start_new_session=True, **pipes
    ) as process:
        try:
            yield process
            wait_until(lambda: not is_alive(process.pid), "the demo's processes to end")
            assert not list(scratch.iterdir())
        finally:
            if is_alive(process.pid):
                os.killpg(process.pid, signal.SIGKILL)


def is_alive(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    return True


def read_until(process, pattern):
    return next(match for line in process.stdout if (match := re.search(pattern, line)))


def test_the_demo_tells_its_whole_story_with_the_console_open(tmp_path):
    with demo(tmp_path, "--speed", "20", "--console") as process:
        with urlopen(read_until(process, r"http://127\.0\.0\.1:\d+/")[0]) as page:
            assert b"<html" in page.read()
        story, errors = process.stdout.read(), process.stderr.read()
        assert (process.wait(), errors) == (0, ""), story
    alerts = "sensor/temperature", "event/inlet", "limit/cod_permit", "model/cod_now.error"
    places = [
        story.index(words) for words in (*alerts, "outfall retrain", "--shadow", "outfall promote", "loop worked")
    ]
    assert places == sorted(places)
    before, after = re.search(r"down from ([\d.]+) to ([\d.]+)", story).groups()
    assert float(after) < float(before)


def test_ctrl_c_leaves_nothing_behind(tmp_path):
    with demo(tmp_path) as process:
        read_until(process, "outfall train")
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=PATIENCE_S)[1] == ""
        assert process.returncode == 130


@pytest.mark.skipif(sys.platform != "linux", reason="finds the child in /proc")
def test_the_demo_fails_when_one_of_its_commands_does(tmp_path):
    with demo(tmp_path) as process:
        read_until(process, "outfall train")
        child = wait_until(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text)
        os.kill(int(child), signal.SIGKILL)
        story, errors = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == 1 and "outfall train" in errors and "loop worked" not in story


def test_the_committed_bundle_passes_its_check_vectors():
    """If not, rebuild it as models/README.md says."""
    bundle = Bundle.load(Path(__file__).parents[2] / "models/riverside.outfall")
    model = bundle.verified_model(load_site(SITE))
    assert (list(model.predictors), list(model.detectors)) == (["cod_now"], ["inlet"])
