"""The docs' commands run, their site files load, and their links lead somewhere."""

import gzip
import json
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from outfall.cli import DEVICE_COMMANDS, WORKSTATION_COMMANDS, load_command
from outfall.site import load_site
from tests.programs import need_program
from tests.rig import outfall, write_site

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("models/*.md")]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def calls(page):
    script = "".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    found = re.findall(
        rf"\boutfall ((?:{'|'.join(DEVICE_COMMANDS | WORKSTATION_COMMANDS)})\b.*?)(?= 2?>>? [a-z]+\.| &| \|\||$)",
        script,
        re.MULTILINE,
    )
    return [shlex.split(call, comments=True) for call in found]


def test_every_command_in_the_docs_has_the_right_arguments():
    found = [call for page in PAGES for call in calls(page)]
    for name, *arguments in found:
        load_command(name)[1].parse_intermixed_args(arguments)
    assert {name for name, *_ in found} == {*DEVICE_COMMANDS, *WORKSTATION_COMMANDS}


def test_every_whole_site_file_loads(tmp_path):
    whole = [text for page in PAGES for text in blocks(page, "toml") if "step" in tomllib.loads(text)]
    for text in whole:
        (tmp_path / "site.toml").write_text(text)
        assert load_site(tmp_path / "site.toml").tags
    assert len(whole) > 1


@each_page
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], link


def test_the_schemas_are_up_to_date():
    for name, schema in runpy.run_path(str(ROOT / "docs/schemas/generate.py"))["schemas"]().items():
        assert json.loads((ROOT / "docs/schemas" / name).read_text()) == json.loads(json.dumps(schema))


def test_the_walk_through_runs_as_written(tmp_path, mosquitto):
    history = gzip.decompress((ROOT / "training/outfall_training/demo/history.csv.gz").read_bytes())
    (tmp_path / "scada.csv").write_bytes(b"\n".join(history.splitlines()[:11_000]))
    first, *rest = blocks(ROOT / "docs/your-plant.md", "sh")
    script = f"{first}sed -i s/:1883/:{mosquitto.port}/ site.toml\n{''.join(rest)}wait"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [need_program("bash"), "-ec", script]
    with (tmp_path / "said").open("w") as said:
        shell = subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=said, stderr=said, start_new_session=True
        )
        try:
            assert shell.wait(400) == 0, (tmp_path / "said").read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert "event/water is acknowledged" in (tmp_path / "said").read_text()


def test_the_operators_commands_run_as_written(plant):
    write_site(plant.site, plant.broker.port, extra='[limits.cod_permit]\nof = "cod_now"\nmax = 125')
    plant.device.start()
    plant.hear.expect("status", health="ok")
    plant.gateway.overrides["cond"] = 140
    plant.hear.expect("alerts/event/outlet", active=True)
    said = [outfall(*call, cwd=plant.site.parent).stdout for call in calls(ROOT / "docs/alerts.md")]
    assert "judged real" in "".join(said)
    assert all(said)
