"""A simulated plant whose effluent follows its sensors, and the real training and engine around it."""

from functools import cache

import msgspec
import numpy as np
from scipy.signal import lfilter

from outfall.encoding import decode_custom
from outfall.engine.alarms import Alarms
from outfall.engine.plant import Plant
from outfall.site import Site
from outfall.times import DAY, HOUR
from outfall_training.backtest import backtest
from outfall_training.history import History, Series
from outfall_training.report.parts import Note
from outfall_training.training import train
from tests.engine.driving import steps_of, whole_block

START, LATER = 20_000 * DAY, 20_400 * DAY
SENSORS = ["load", "turbidity", "flow", "ph"]
PREDICTIONS = {
    "lab": {"target": "cod", "inputs": SENSORS},
    "forecast": {"target": "nh4", "inputs": [*SENSORS, "nh4"], "horizon": "3h"},
    "soft": {"target": "nh4", "inputs": SENSORS},
}


def make_site(kind="lab", tags=None, limits=None, step="1h", timezone="UTC", **prediction):
    every = {name: {"stale_after": "2h"} for name in (*SENSORS, "nh4")} | {"cod": {"lab_delay": "1d", "unit": "mg/L"}}
    raw = {"name": "works", "step": step, "timezone": timezone, "tags": every | (tags or {}), "limits": limits or {}}
    return msgspec.convert(raw | {"predictions": {"p": PREDICTIONS[kind] | prediction}}, Site, dec_hook=decode_custom)


def simulate(days, seed=0, extra_load=0.0):
    """Hourly columns. `true_cod` is the effluent itself, and `cod` a noisy sample of it at 10:00."""
    random, hours = np.random.default_rng(seed), 24 * days
    load, haze, flow, ph, hidden = lfilter([0.436], [1, -0.9], random.normal(size=(5, hours)))
    load = load + extra_load
    mixed = lfilter([0, 0, 0, 0.5], [1, -0.5], load)
    true_cod = 60 + 8 * mixed + 5 * flow + hidden
    return {
        "load": 50 + 5 * load,
        "turbidity": 20 + 2 * load + 1.5 * haze,
        "flow": 100 + 10 * flow,
        "ph": 7 + 0.1 * ph,
        "nh4": 10 + 2 * mixed + 0.2 * hidden + random.normal(0, 0.05, hours),
        "true_cod": true_cod,
        "cod": np.where(np.arange(hours) % 24 == 10, true_cod + random.normal(0, 1, hours), np.nan),
    }


def history_of(columns, start=START, step=HOUR):
    times = start + step * np.arange(len(columns["load"]))
    return History({name: Series(times[~np.isnan(one)], one[~np.isnan(one)]) for name, one in columns.items()})


@cache
def trained(kind="lab", method="default"):
    return train(make_site(kind, method=method), history_of(simulate(100 if kind == "lab" else 30)))


def try_out(columns, kind="lab", method="default", **site):
    """A backtest of a later history."""
    return backtest(make_site(kind, method=method, **site), trained(kind, method).bundle, history_of(columns, LATER))


def start_engine(kind="lab", method="default"):
    return Plant(make_site(kind, method=method), trained(kind, method).bundle.model)


def block_of(columns, start=LATER):
    return whole_block(make_site(), history_of(columns, start))


def run_blocks(engine, blocks, between=lambda engine: engine):
    """The value, low and high of every row, and the alerts."""
    alarms, rows = Alarms(engine.site), []
    for block in blocks:
        engine.alarms = alarms
        estimates = steps_of(engine, block).estimates["p"]
        rows.append(np.column_stack((estimates.value, estimates.low, estimates.high)))
        engine = between(engine)
    alerts = [(alert.name, alert.time, alert.active) for alert in alarms.take_alerts() if alert.kind == "model"]
    return np.concatenate(rows), alerts


def truth_of(columns, kind):
    return {"lab": columns["true_cod"], "soft": columns["nh4"], "forecast": np.roll(columns["nh4"], -3)}[kind]


def rmse(value, truth, rows=slice(48, -3)):
    return float(np.sqrt(np.mean((value - truth)[rows] ** 2)))


def warnings_of(*sections):
    return [part.text for section in sections for part in section.parts if isinstance(part, Note) and part.warning]
