import pytest

from outfall.cli import dispatch


@pytest.fixture(scope="package", autouse=True)
def one_process():
    """Starting workers would cost more than these small studies do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        yield


@pytest.fixture(scope="package")
def command():
    return lambda *words: dispatch([str(word) for word in words])
