"""The real sensor checks and alarms around a limit, fed with made-up readings and predictions."""

from types import SimpleNamespace

import msgspec
import numpy as np
from msgspec.structs import replace

from outfall.encoding import decode_custom
from outfall.engine.alarms import Alarms
from outfall.engine.blocks import LATE_READING, Block, Driver, Estimates, Revealed, step_of
from outfall.engine.labs import lab_stages
from outfall.engine.limits import limit_stages
from outfall.engine.model import Model
from outfall.engine.plant import Plant
from outfall.readings import LabResult
from outfall.site import Site
from outfall.times import parse_time
from outfall.values import parse_number, parse_value
from tests.engine.driving import steps_of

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
    """`predicted` stands in for a model: it is what every prediction says."""

    def __init__(self, site, start="2026-03-01", profiles=None):
        self.site, self.model, self.alarms = site, Model(profiles=profiles or {}), Alarms(site)
        self.step = step_of(self.time(start), site.step) + 1
        self.alerts, self.chances, self.figures, self._estimates = [], [], [], None
        self.plant = self.new_plant()

    def new_plant(self):
        def predict(outputs):
            if self._estimates and outputs.signals.first + len(outputs.signals) == self.step:
                outputs.estimates.update(dict.fromkeys(PREDICTIONS, self._estimates))
            return []

        stand_in = SimpleNamespace(name="stand-in", pace="step", fingerprint=0, memory=0, state=0, advance=predict)
        kinds = [lambda *_: [stand_in], limit_stages] if self.site.limits else [lab_stages]
        return Plant(self.site, self.model, self.alarms, kinds)

    def restart(self, site=None):
        snapshot, self.site = self.plant.snapshot(), site or self.site
        self.plant = self.new_plant()
        return self.plant.restore(snapshot)

    def time(self, text):
        return parse_time(text, self.site.zone) if isinstance(text, str) else text

    def block(self, steps, labs=(), late=(), **readings):
        """`labs` holds a row, a sampling time, a value and, unless it is cod, a tag. A value may be `<x` or `>x`.

        `late` holds a time, a tag and a value.
        """
        block = Block.empty(self.step, steps, len(self.site.tags), int(self.site.step))
        for tag, values in readings.items():
            block.values[:, self.site.columns([tag])[0]] = values
        block.counts[:] = ~np.isnan(block.values)
        for row, sampled, value, *tag in labs:
            known = (self.step + row) * self.site.step
            name = tag[0] if tag else "cod"
            number, side = parse_value(str(value), self.site.tags[name].below_limit), parse_number(str(value)).censored
            block.labs.append(Revealed(row, LabResult(name, self.time(sampled), number, known, side)))
        arrived = [(self.step, self.time(time), value, *self.site.columns([tag]), 0) for time, tag, value in late]
        self.step += steps
        return replace(block, late=np.array(arrived, LATE_READING).tobytes())

    def signals(self, steps, labs=(), **readings):
        return steps_of(Plant(self.site), self.block(steps, labs, **readings)).signals

    def run(self, steps, predicted=None, reach=10, labs=(), **readings):
        """Returns what was published meanwhile, but for refreshes."""
        block = self.block(steps, labs, **readings)
        self._estimates = None if predicted is None else estimates_of(np.zeros(steps) + predicted, reach)
        for progress in self.plant.advance(block):
            self.figures += progress.scans.permits
        self.chances += progress.steps[0].chances.get("permit", np.empty(0)).tolist()
        alerts = self.alarms.take_alerts()
        self.alerts += alerts
        return [alert for alert in alerts if not alert.refresh]

    def result(self, sampled, value, **more):
        return self.run(1, labs=[(0, sampled, value)], **more)

    def running(self):
        [figure] = self.plant.permits(self.plant.end)
        return figure


def story(alerts):
    return [alert.severity if alert.active else "ended" for alert in alerts]
