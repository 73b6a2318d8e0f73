import shutil
import subprocess
from pathlib import Path

import pytest

from outfall import __version__


@pytest.fixture(scope="session")
def deploy():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def packages(deploy):
    return {name: deploy.parent / f"dist/outfall_{__version__}_{name}.deb" for name in ("arm64", "amd64")}


@pytest.fixture(scope="module", params=["bookworm", "trixie"])
def debian(request, tmp_path_factory):
    """Makes a scratch root of each Debian that Raspberry Pi OS is built on, from mmdebstrap's options."""
    root = tmp_path_factory.mktemp(request.param) / "root"

    def bootstrap(*options):
        command = ["mmdebstrap", "--dpkgopt=force-unsafe-io", *options, request.param, root]
        subprocess.run(["unshare", "--mount", *command], check=True)  # so that no mount can outlive it
        return root

    yield bootstrap
    shutil.rmtree(root, ignore_errors=True)
