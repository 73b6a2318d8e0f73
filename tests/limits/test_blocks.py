"""Where blocks are split, and where the state is saved and restored, changes nothing."""

from itertools import pairwise

import numpy as np
import pytest

from outfall.times import HOUR
from tests.limits.bench import Bench, make_site

STEPS = 400
SEASONS = [{"from": "11-01", "to": "03-29", "max": 12}]
LIMITS = [
    {"of": of, "max": 10, "on_delay": "3h", "off_delay": "4h", **more}
    for of in ("nh4", "cod", "nh4_soon", "cod_now")
    for more in (
        {"min": 6, "seasons": SEASONS},
        {"over": "day", "flow": "flow"},
        {"over": "week", "flow": "flow", "load": {"factor": 0.1}},
        {"over": "month"},
    )
]


def wander(random):
    values = 9.5 + 3 * np.sin(np.arange(STEPS) / random.uniform(4, 20)) + random.normal(0, 1, STEPS)
    return np.where(np.repeat(random.random(STEPS // 20) < 0.15, 20), np.nan, values)


def replay(limit, seed, cuts):
    random = np.random.default_rng(seed)
    tags = {"cod": {"lab_delay": "6h", "lab_every": "3h"}}
    bench = Bench(make_site(tags=tags, timezone="Europe/Berlin", **limit), "2026-03-22")
    series = {"nh4": wander(random), "flow": wander(random)}
    if limit.get("of") in bench.site.predictions:
        series["predicted"] = wander(random)
    jumps = {250: -30, 330: 500}
    labs = [
        (row, ((bench.step + row) // 8 - int(random.integers(6))) * 8 * HOUR, float(random.choice([8, 9, 10, 13, 90])))
        for row in sorted(random.integers(0, STEPS, 40).tolist())
    ]
    edges = sorted({0, STEPS, *jumps, *cuts})
    for start, stop in pairwise(edges):
        bench.step += jumps.get(start, 0)
        arrived = [(row - start, *rest) for row, *rest in labs if start <= row < stop]
        bench.run(stop - start, reach=2, labs=arrived, **{name: one[start:stop] for name, one in series.items()})
        if len(cuts):
            bench.restart()
    return bench


@pytest.mark.parametrize(("seed", "limit"), list(enumerate([*LIMITS, {}, {}])))
def test_any_split_gives_the_same_alerts(seed, limit):
    whole = replay(limit, seed, [])
    assert whole.alerts
    for cuts in range(STEPS), np.random.default_rng(seed).integers(0, STEPS, 25).tolist():
        parts = replay(limit, seed, cuts)
        assert parts.alerts == whole.alerts
        np.testing.assert_allclose(parts.chances, whole.chances, rtol=1e-12, atol=1e-15)
