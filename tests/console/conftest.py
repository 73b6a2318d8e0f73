import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from outfall.site import load_site
from tests.console.browsing import Page, open_browser
from tests.programs import need_program
from tests.rig import Listener, Mosquitto, write_site

READ, ASK, ACT = "read outfall/works/#", "write outfall/works/queries/#", "write outfall/works/commands/#"
RIGHTS = {"device": ["readwrite #"], "anna": [READ, ASK, ACT], "display": [READ, ASK], "reader": [READ], "gateway": []}
LIMITS = """
[limits.cod_permit]
of = "cod"
max = 125
[limits.cod_action]
of = "cod"
max = 100
severity = "warning"
[limits.cod_count]
of = "cod"
max = 125
rolling = "30d"
allowed = 3
[limits.cod_year]
of = "cod"
max = 900
rolling = "365d"
"""


@pytest.fixture(scope="session")
def browser():
    with open_browser() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    yield (opened := Page(browser))
    errors = opened.errors()
    browser.get("about:blank")
    assert errors == []


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A broker with logins and an access list. Each password is the name and `-secret`."""
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "passwords").write_text("".join(f"{name}:{name}-secret\n" for name in RIGHTS))
    subprocess.run([need_program("mosquitto_passwd"), "-U", folder / "passwords"], check=True, capture_output=True)
    blocks = (f"user {name}\n" + "".join(f"topic {line}\n" for line in lines) for name, lines in RIGHTS.items())
    (folder / "acl").write_text("".join(blocks))
    for name in RIGHTS:
        (folder / name).write_text(f"{name}-secret")
    with ExitStack() as stack:
        broker = Mosquitto(folder, f"password_file {folder / 'passwords'}\nacl_file {folder / 'acl'}").start()
        stack.callback(broker.stop)
        path = write_site(folder / "site.toml", broker.port, 'username = "device"\npassword_file = "device"', LIMITS)
        path.write_text(path.read_text().replace('field = "flow"', 'field = "flow"\nstuck_after = "1h"'))
        hear = Listener(broker.port, prepare=lambda client: client.username_pw_set("device", "device-secret"))
        stack.callback(hear.close)

        def site_as(name):
            site = load_site(path)
            return replace(site, broker=replace(site.broker, username=name, password_file=str(folder / name)))

        yield SimpleNamespace(folder=folder, path=path, hear=hear, site_as=site_as)
