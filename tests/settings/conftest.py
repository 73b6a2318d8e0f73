import pytest

from tests.settings.works import Works


@pytest.fixture
def unstarted(tmp_path, mosquitto, cleanup):
    return Works(tmp_path, mosquitto.port, cleanup)


@pytest.fixture
def works(unstarted):
    return unstarted.start()
