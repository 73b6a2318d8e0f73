import pytest

from tests.service.scenario import Scenario


@pytest.fixture
def scenario(tmp_path, mosquitto, cleanup):
    def start(*arguments, **options):
        works = Scenario(tmp_path, mosquitto.port, *arguments, **options)
        cleanup.callback(lambda: works.service.stop())
        return works

    return start
