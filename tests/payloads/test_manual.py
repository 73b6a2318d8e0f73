"""The examples in docs/gateways.md."""

import re
from pathlib import Path

import pytest

from outfall.payloads import Router
from outfall.site import load_site
from tests.payloads.gateway import router, values

PAGE = (Path(__file__).parents[2] / "docs" / "gateways.md").read_text()


@pytest.mark.parametrize(
    ("form", "message", "field"), re.findall(r"^\| `(\w+)` \| `(.*7\.2.*)` \| (.+) \|$", PAGE, re.M)
)
def test_the_table_of_formats(form, message, field):
    for chosen in None, form:
        plant = router(*re.findall("`(.+)`", field), format=chosen)
        assert list(values(plant, message.encode()).values()) == [7.2]


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", PAGE, re.S), ids=lambda text: text.split()[0])
def test_site_files(example, tmp_path):
    (tmp_path / "site.toml").write_text(f'name = "works"\nstep = "1min"\n{example}')
    assert Router(load_site(tmp_path / "site.toml")).filters
