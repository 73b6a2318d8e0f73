import pytest

from tests.rig import Gateway
from tests.updates.workshop import Works


@pytest.fixture
def live(tmp_path, mosquitto, trained, cleanup):
    works = cleanup.enter_context(Works(tmp_path, mosquitto.port, trained.model))
    works.gateway = Gateway(works.hear)
    cleanup.callback(works.gateway.close)
    return works


@pytest.fixture
def rehearsal(tmp_path, mosquitto, trained, cleanup):
    return cleanup.enter_context(Works(tmp_path, mosquitto.port, trained.model, rehearsal=True))
