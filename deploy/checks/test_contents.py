"""What is in the packages, and what can be checked without installing them."""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement

ELF_MACHINES = {"arm64": 183, "amd64": 62}


@pytest.fixture(scope="module", params=ELF_MACHINES)
def architecture(request):
    return request.param


@pytest.fixture(scope="module")
def tree(architecture, packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp(architecture)
    subprocess.run(["dpkg-deb", "--raw-extract", packages[architecture], folder], check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def pins(deploy):
    return dict(re.findall(r"(?m)^(\S+)==(\S+)", (deploy / "requirements.txt").read_text()))


def test_a_package_is_at_most_60_mb(packages, architecture):
    assert packages[architecture].stat().st_size <= 60e6


def test_every_binary_is_for_the_packages_processor(tree, architecture):
    machines = {int.from_bytes(path.read_bytes()[18:20], "little") for path in tree.rglob("*.so*")}
    assert machines == {ELF_MACHINES[architecture]}


def test_the_pins_meet_the_projects_requirements(deploy, pins):
    project = tomllib.loads((deploy.parent / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for line in *project["dependencies"], *extras["console"], *extras["notify"]:
        wanted = Requirement(line)
        assert pins[wanted.name] in wanted.specifier, "run `make pin`"


def test_the_bill_of_materials_lists_all_that_is_there(deploy, tree, pins):
    components = json.loads((tree / "usr/share/outfall/sbom.cdx.json").read_text())["components"]
    assert {component["name"]: component["version"] for component in components} == pins
    for component in components:
        assert component["licenses"] and component["hashes"]
        assert all(digest["content"] in (deploy / "requirements.txt").read_text() for digest in component["hashes"])
    for folder in tree.glob("opt/outfall/lib/*/site-packages"):
        assert {path.stem.replace("_", "-") for path in folder.glob("*.dist-info")} == {
            f"{name}-{version}" for name, version in pins.items()
        }
        assert not {"outfall_training", "sklearn", "scipy", "polars", "onnx", "pip"} & {
            p.name for p in folder.iterdir()
        }


@pytest.mark.parametrize("system", ["armhf", "i386"])
def test_a_32_bit_system_is_told_why_it_is_refused(tree, tmp_path, system):
    (dpkg := tmp_path / "dpkg").write_text(f"#!/bin/sh\necho {system}\n")
    dpkg.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run([tree / "DEBIAN/preinst", "install"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"32-bit ({system})" in done.stderr and "install the 64-bit OS" in done.stderr


def test_the_scripts_pass_shellcheck(deploy):
    scripts = [deploy / "check", deploy / "mosquitto/certify", *deploy.glob("debian/p[ro][es]*")]
    assert subprocess.run(["shellcheck", *scripts]).returncode == 0


def test_the_playbook_passes_ansibles_syntax_check(deploy, tmp_path):
    command = ["ansible-playbook", "--syntax-check", "--inventory", "inventory.ini", "rollout.yml"]
    environment = os.environ | {"LC_ALL": "C.UTF-8", "ANSIBLE_HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=deploy / "fleet", env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
