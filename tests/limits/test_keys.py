from datetime import date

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
        ('max = 1\nstatistic = "p95"', "need a window"),
        ('max = 1\nover = "day"\nstatistic = "p0"', "a percentile such as"),
        ('max = 1\nover = "day"\nstatistic = "p101"', "a percentile such as"),
        ('max = 1\nover = "day"\nrolling = "1d"', "keep one"),
        ('max = 1\nrolling = "5min"', "from 1h"),
        ('max = 1\nover = "year"\nallowed = -1', "0 or more"),
        ('max = 1\nover = "year"\nallowed = 2\nstatistic = "median"', "takes no statistic"),
        ("max = 1\nstarts = 2026-05-01\nends = 2026-04-30", "ends is before starts"),
        ('min = 85\nremoval_from = "nh4"', "influent's tag"),
        ('max = 1\nor = { min = 70, removal_from = "nh4" }', "`or`.*influent's tag"),
        ('max = 1\nor = { min = 70, removal_from = "flwo" }', "no tag 'flwo'"),
        ("max = 1\nor = { max = 70, load = { factor = 1 } }", "`or`.*needs a flow"),
        ("max = 1\nor = { min = 9, max = 6 }", "`or`.*must be below max"),
        ('max = 1\nover = "day"\nstatistic = "geomean"\nor = { min = 70, removal_from = "flow" }', "no geometric"),
        ('over = "year"\nseasons = [{ from = "04-01", to = "09-30", max = 1 }]', "starts and ends"),
        ('over = "quarter"\nseasons = [{ from = "05-01", to = "09-30", max = 1 }]', "starts and ends"),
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
