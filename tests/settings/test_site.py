"""Settings as text, and `was`."""

import numpy as np
import pytest

from outfall.engine.grid import Grid
from outfall.errors import OutfallError
from outfall.readings import LabResult, Reading
from outfall.site import load_site
from outfall.site.formula import parse_formula, written
from outfall.site.settings import changes, settings_id, settings_of, with_settings
from outfall.store.columns import Columns, rearrange_grid

OLD = """
[tags.temp]
unit = "°C"
[tags.level]
unit = "m"
on_change = true
[tags.nh4]
unit = "mg/L"
[tags.cod]
unit = "g/L"
lab_delay = "1d"
"""
NEW = """
[tags.added]
[tags.demand]
unit = "mg/L"
lab_delay = "1d"
was = ["cod", { unit = "g l-1", factor = 1000 }]
[tags.level]
unit = "cm"
on_change = true
was = [{ unit = "m", factor = 100 }]
[tags.nh4]
unit = "ug/L"
[tags.water]
unit = "°F"
was = ["temp", { unit = "°C", factor = 1.8, offset = 32 }]
"""
EVERYTHING = """
timezone = "Europe/Berlin"
wet_weather = { when = "flow", above = 3, settle = "2h" }
[device]
lateness = "0s"
[formats.own]
good = [true, "A", [192, 255]]
time = ["t", "ts"]
[tags.flow]
topic = "spBv1.0/g/DDATA/n/d"
field = "Flow"
missing = [nan, -inf]
sensor_range = [0, inf]
scale = { from = [4, 20], to = [0, 100] }
[tags.cod]
lab_delay = "0s"
composite = {}
[tags.half]
formula = "cod / 2"
[tags.mass]
formula = "cod * flow"
[limits.load]
of = "cod"
max = 10
over = "month"
flow = "flow"
load = { factor = 0.024 }
starts = 2026-01-01
seasons = [{ from = "05-01", to = "09-30", max = 5 }]
or = { max = 3 }
"""


@pytest.fixture
def site_of(tmp_path):
    def load(text):
        (tmp_path / "site.toml").write_text(f'name = "a"\nstep = "1min"\n{text}', "utf-8")
        return load_site(tmp_path / "site.toml")

    return load


@pytest.mark.parametrize("text", [NEW, EVERYTHING])
def test_settings_arrive_as_they_were_written(site_of, text):
    site = site_of(text)
    arrived = with_settings(site_of(OLD), settings_of(site))
    assert repr(arrived) == repr(site)
    assert (settings_id(arrived), changes(site, arrived)) == (settings_id(site), [])


def test_order_and_spelt_out_defaults_change_no_settings(site_of):
    assert settings_id(site_of("[tags.a]\n[tags.b]")) == settings_id(site_of("[tags.b]\non_change = false\n[tags.a]"))


def test_stored_values_equal_those_that_the_new_settings_would_have_read(site_of):
    old, new, random = site_of(OLD), site_of(NEW), np.random.default_rng(0)
    before, after = Grid(old, 11), Grid(new, 11)
    for arrival in range(600_001, 780_000, 7000):
        value, time = float(random.normal(10, 3)), arrival - int(random.choice([0, 0, 300_000]))
        before.add([Reading(tag, value, time) for tag in ("temp", "level", "nh4")], arrival)
        after.add([Reading("water", value * 1.8 + 32, time), Reading("level", value * 100, time)], arrival)
    closed = Columns.of(old).rearrange(before.close(11, [LabResult("cod", 1, 0.11, 2)]), new)
    moved = Grid(new, 0)
    moved.state = rearrange_grid(before.state, Columns.of(old).places_in(new), new)
    assert [lab.result for lab in closed.labs] == [LabResult("demand", 1, 110, 2)]
    for stored, read in (closed, after.close(11)), (moved.close(14), after.close(14)):
        np.testing.assert_allclose(stored.values, read.values)
        for key in "column", "value":
            np.testing.assert_allclose(stored.late_readings[key], read.late_readings[key])


def test_a_formula_is_the_same_with_its_tags_renamed():
    old, new = "-a ** 2 / max(a, 'b c', 1e-7) - (1 - a)", "-x ** 2 / max(x, 'b c', 1e-7) - (1 - x)"
    assert parse_formula(written(parse_formula(old), {"a": "x"})) == parse_formula(new)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[tags.a]\n[tags.b]\nwas = ["a"]', r"tags.b.was: 'a' belongs to tags.a"),
        ('[tags.a]\nwas = ["x"]\n[tags.b]\nwas = ["x"]', r"tags.b.was: 'x' belongs to tags.a"),
        ('[tags.a]\nunit = "m"\nwas = [{ unit = "m", factor = 2 }]', "which is the unit now"),
        ('[tags.a]\nwas = [{ unit = "m", factor = 0 }]', "factor must be above 0"),
        ('[tags.a]\nwas = [{ unit = "m" }]', "factor"),
    ],
)
def test_a_was_that_could_mix_values_is_refused(site_of, text, complaint):
    with pytest.raises(OutfallError, match=complaint):
        site_of(text)
