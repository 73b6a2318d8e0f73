"""The arm64 package on Debian's arm64 Python, under QEMU as a Cortex-A53. This shows correctness, and not speed."""

import json
import subprocess
from contextlib import ExitStack, closing
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.rig import Listener, Mosquitto, outfall, wait_until

DEMO = files("outfall_training.demo")
TRAINED_UNTIL, REPLAYED_UNTIL = "2026-01-28", "2026-02-09"  # a dead probe, a spill and a washout fall between these
CPUINFO = "".join(
    f"processor\t: {core}\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd03\nCPU revision\t: 4\n\n"
    for core in range(4)
)
EVERYTHING = """
import importlib, pkgutil, platform, sys, zoneinfo
import nacl.signing, outfall

for module in pkgutil.walk_packages(outfall.__path__, "outfall."):
    if module.name != "outfall.__main__":
        importlib.import_module(module.name)
key = nacl.signing.SigningKey.generate()
key.verify_key.verify(key.sign(b"a bundle"))
zoneinfo.reset_tzpath([])
zoneinfo.ZoneInfo("Europe/Berlin")
print(platform.machine(), outfall.__file__)
"""


@pytest.fixture(scope="module")
def pi(debian, packages):
    """`python` is the package's interpreter, under QEMU."""
    root = debian("--variant=extract", "--architectures=arm64", "--include=python3,libstdc++6")
    subprocess.run(["dpkg-deb", "--extract", packages["arm64"], root], check=True)
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text(CPUINFO)
    if not (root / "lib").exists():  # a merged /usr, which only an installation would link
        (root / "lib").symlink_to("usr/lib")
    interpreter = root / "opt/outfall/bin/python"
    interpreter.unlink()
    interpreter.symlink_to(root / "usr/bin/python3")
    (root / "opt/outfall/pyvenv.cfg").write_text(f"home = {root}/usr/bin\ninclude-system-site-packages = false\n")
    python = ["env", "-i", "qemu-aarch64-static", "-cpu", "cortex-a53", "-L", root, interpreter, "-I"]
    return SimpleNamespace(root=root, python=python)


@pytest.fixture(scope="session")
def x86(tmp_path_factory):
    """The demo's `model`, a `stretch` of history after its training, and what a backtest of that stretch says."""
    folder, site, history = tmp_path_factory.mktemp("demo"), DEMO / "site.toml", DEMO / "history.csv.gz"
    model, stretch = folder / "demo.outfall", folder / "stretch.csv"
    outfall("train", site, history, "--until", TRAINED_UNTIL, "-o", model)
    rows = pl.read_csv(history, infer_schema=False)
    rows.filter(pl.col("time").is_between(pl.lit(TRAINED_UNTIL), pl.lit(REPLAYED_UNTIL))).write_csv(stretch)
    outfall("backtest", site, model, stretch, "-o", folder)
    return SimpleNamespace(
        model=model,
        stretch=stretch,
        predictions=pl.read_csv(folder / "predictions.csv", infer_schema_length=None),
        scores=pl.read_csv(folder / "detections.csv", infer_schema_length=None),
        alerts=[json.loads(line) for line in (folder / "alerts.jsonl").read_text().splitlines()],
    )


def test_every_module_loads_with_only_what_is_in_the_package(pi):
    printed = subprocess.check_output([*pi.python, "-c", EVERYTHING], text=True)
    assert printed.startswith(f"aarch64 {pi.root}/opt/outfall/")


def test_arm_says_what_x86_says(pi, x86, tmp_path):
    heard = rehearse(pi, x86, tmp_path)

    predictions = heard.bodies("predictions/cod_now")
    assert [body["time"] for body in predictions] == x86.predictions["time"].to_list()
    assert x86.predictions["value"].count() > 900
    for column in "value", "low", "high":
        assert_allclose(numbers(predictions, column), x86.predictions[column].to_numpy(), rtol=1e-5)
    assert_allclose(numbers(heard.bodies("detections/inlet"), "score"), x86.scores["score"].to_numpy(), 1e-4, 1e-5)

    alerts = {body["sequence"]: body for topic, body in heard.heard if "/alerts/" in topic}.values()
    assert {"event", "limit", "sensor"} <= {alert["kind"] for alert in x86.alerts}
    assert changes(alerts) == changes(x86.alerts)


def rehearse(pi, x86, folder):
    with ExitStack() as stack:
        broker = Mosquitto(folder).start()
        stack.callback(broker.stop)
        site = folder / "site.toml"
        site.write_text((DEMO / "site.toml").read_text().replace(":1883", f":{broker.port}"))
        hear = stack.enter_context(closing(Listener(broker.port, "outfall-replay/#")))
        arguments = ["run", site, "--replay", "--model", x86.model, "--state", folder / "state"]
        service = subprocess.Popen([*pi.python, pi.root / "usr/bin/outfall", *arguments])
        stack.callback(service.kill)
        wait_until(lambda: hear.bodies("status") or service.poll() is not None, "the service", seconds=300)
        assert hear.expect("status", state="online")["model"]
        outfall("replay", site, x86.stretch)
        wait_until(lambda: len(hear.bodies("predictions/cod_now")) >= len(x86.predictions), "the last prediction")
        service.terminate()
        assert service.wait(60) == 0
        hear.expect("status", state="offline")
    return hear


def numbers(bodies, field):
    return np.array([body[field] for body in bodies], float)


def changes(alerts):
    """A backtest has no device, so it raises no `system` alerts. Of several refreshes, a device sends the newest."""
    fields = "time", "kind", "name", "raised", "active", "state", "severity", "message"
    compared = (alert for alert in alerts if alert["kind"] != "system" and not alert.get("refresh"))
    return sorted([alert[field] for field in fields] for alert in compared)
