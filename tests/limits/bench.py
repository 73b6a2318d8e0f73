"""The real sensor checks and alarms around one stage, fed with made-up readings and predictions."""

import msgspec
import numpy as np

from outfall.encoding import decode_custom, pack, unpack
from outfall.engine.alarms import Alarms
from outfall.engine.blocks import Block, Driver, Estimates, Revealed
from outfall.engine.grid import step_of
from outfall.engine.labs import LabChecks
from outfall.engine.limits import LimitWatch
from outfall.engine.sensors import Sensors
from outfall.readings import LabResult
from outfall.site import Site
from outfall.times import parse_time

TAGS = {"nh4": {"unit": "mg/L"}, "flow": {}, "cod": {"unit": "mg/L", "lab_delay": "1d"}}
PREDICTIONS = {
    "cod_now": {"target": "cod", "inputs": ["nh4"]},
    "nh4_soon": {"target": "nh4", "inputs": ["flow"], "horizon": "2h"},
}


def make_site(step="1h", tags=None, timezone="UTC", **limit):
    raw = {"name": "works", "step": step, "timezone": timezone, "tags": TAGS | (tags or {}), "predictions": PREDICTIONS}
    return msgspec.convert(raw | {"limits": {"permit": limit} if limit else {}}, Site, dec_hook=decode_custom)


def runs(*pairs):
    """runs(5, 2, 7, 1) is [5, 5, 7]."""
    return np.repeat(np.array(pairs[::2], float), pairs[1::2])


def estimates_of(value, reach):
    drivers = [Driver("flow", 80.0, -1.0), Driver("nh4", 9.0, 12.0)]
    calm = np.zeros(len(value), bool)
    return Estimates(value, value - reach, value + reach, calm, lambda row: "", lambda row: drivers, value[:, None])


class Bench:
    def __init__(self, site, start="2026-03-01", profiles=None):
        self.site, self.profiles, self.sensors, self.alarms = site, profiles or {}, Sensors(site, {}), Alarms()
        self.step = step_of(self.time(start), site.step) + 1
        self.alerts, self.chances = [], []
        self.stage = self.new_stage()

    def new_stage(self):
        return LimitWatch(self.site, "permit") if self.site.limits else LabChecks(self.site, self.profiles)

    def restart(self):
        state, self.stage = pack(self.stage.state), self.new_stage()
        self.stage.state = unpack(state, type(self.stage.state))

    def time(self, text):
        return parse_time(text, self.site.zone) if isinstance(text, str) else text

    def signals(self, steps, labs=(), **readings):
        """`labs` holds a row, a sampling time, a value and, unless it is cod, a tag."""
        block = Block.empty(self.step, steps, len(self.site.tags))
        for tag, values in readings.items():
            block.values[:, self.site.columns([tag])[0]] = values
        for row, sampled, value, *tag in labs:
            known = (self.step + row) * self.site.step
            block.labs.append(Revealed(row, LabResult(tag[0] if tag else "cod", self.time(sampled), value, known)))
        self.step += steps
        return self.sensors.advance(block)[0]

    def run(self, steps, predicted=None, reach=10, labs=(), **readings):
        """Returns what was published meanwhile."""
        signals = self.signals(steps, labs, **readings)
        if self.site.limits:
            estimates = None if predicted is None else estimates_of(np.zeros(steps) + predicted, reach)
            chance, conditions = self.stage.advance(signals, estimates)
            self.chances += [] if chance is None else chance.tolist()
        else:
            conditions = self.stage.advance(signals)
        self.alarms.advance(signals.times, conditions)
        alerts = self.alarms.take_alerts()
        self.alerts += alerts
        return alerts

    def result(self, sampled, value, **more):
        return self.run(1, labs=[(0, sampled, value)], **more)


def story(alerts):
    return [alert.severity if alert.active else "ended" for alert in alerts]
