import fcntl
import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from outfall_training.embedded import embedded_broker
from tests.rig import Device, Gateway, Listener, Mosquitto, outfall, simulate, write_history, write_site


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Elsewhere a test may lack its program; in CI that is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def mosquitto(tmp_path, cleanup):
    broker = Mosquitto(tmp_path)
    cleanup.callback(broker.stop)
    return broker.start()


@pytest.fixture
def embedded_port():
    with embedded_broker() as port:
        yield port


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The simulated plant's `history` and `model`, trained once for all of pytest-xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base
    history, model = folder / "plant.csv", folder / "plant.outfall"
    with (folder / "plant.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not model.exists():
            outfall("train", write_site(folder / "plant.toml"), write_history(history, simulate(6000)), "-o", model)
    return SimpleNamespace(history=history, model=model)


@pytest.fixture
def plant(tmp_path, mosquitto, trained, cleanup):
    """Mosquitto, a `gateway` that feeds it, a listener (`hear`), and a `device` that has not been started."""
    site, hear = write_site(tmp_path / "site.toml", mosquitto.port), Listener(mosquitto.port)
    cleanup.callback(hear.close)
    gateway, device = Gateway(hear), Device(site, tmp_path / "state", trained.model)
    cleanup.callback(gateway.close)
    cleanup.callback(device.kill)
    return SimpleNamespace(broker=mosquitto, site=site, hear=hear, gateway=gateway, device=device)
