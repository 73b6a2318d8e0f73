import re
import tomllib
from datetime import date
from pathlib import Path

import pytest

from outfall.errors import OutfallError
from outfall.site import load_site
from tests.limits.bench import make_site

SITE = 'name = "w"\nstep = "1h"\n[tags.nh4]\n[tags.flow]\n[limits.permit]\nof = "nh4"\n'


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("", "needs max, min or both"),
        ("min = 9\nmax = 6", "must be below max"),
        ("max = nan", "must be below max"),
        ("max = 1\nload = { factor = 1 }", "needs a flow"),
        ('max = 1\nflow = "flow"', "add over"),
        ("max = 1\nwarn_at = 25", "at most 0.5"),
        ("min = 6\nmax = 9\ndeadband = 2", "deadband"),
        ('seasons = [{ from = "31-05", to = "10-31", max = 1 }]', "not a month and a day"),
        ('seasons = [{ from = "0501", to = "10-31", max = 1 }]', "not a month and a day"),
        ('seasons = [{ from = "05-01", to = "10-31", mx = 1 }]', "mx"),
        ('seasons = [{ from = "11-01", to = "05-01", max = 1 }, { from = "05-01", to = "10-31", max = 2 }]', "05-01"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, complaint):
    (tmp_path / "site.toml").write_text(SITE + keys)
    with pytest.raises(OutfallError, match=f"limits.permit.*{complaint}"):
        load_site(tmp_path / "site.toml")


def test_a_winter_spans_new_year_and_the_leap_day():
    limit = make_site(of="nh4", min=1, max=5, seasons=[{"from": "11-01", "to": "02-28", "max": 9}]).limits["permit"]
    days = date(2027, 10, 31), date(2028, 1, 1), date(2028, 2, 29), date(2028, 3, 1)
    assert [limit.bounds(day) for day in days] == [(1, 5), (1, 9), (1, 9), (1, 5)]


def test_the_manual_s_examples_load():
    manual = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    examples = [tomllib.loads(text) for text in re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)]
    assert len([make_site(**limit) for example in examples for limit in example["limits"].values()]) >= 5
