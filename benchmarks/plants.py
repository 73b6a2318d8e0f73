"""Simulated plants of any size, at a 1-minute step unless told otherwise."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from outfall.times import Duration
from tests.rig import write_history

START_MS = 1_704_067_200_000
LAB_EVERY = 60  # steps


@dataclass(frozen=True)
class Plant:
    tags: int
    predictions: int
    detectors: int
    inputs: int  # of each prediction; a detector has up to six
    step: str = "1min"

    @property
    def sensors(self):
        return [f"s{number}" for number in range(self.tags - self.predictions)]

    def group(self, number, size):
        return [self.sensors[(number * size + offset) % len(self.sensors)] for offset in range(size)]

    def values(self, steps, seed=0):
        noise = np.random.default_rng(seed).normal(0, 0.3, (steps, len(self.sensors)))
        return (100 + lfilter([1], [1, -0.95], noise, axis=0)).round(3)

    def lab_value(self, values, number):
        first, second = (self.sensors.index(name) for name in self.group(number, self.inputs)[:2])
        return 50 + 3 * (values[..., first] - 100) - 2 * (values[..., second] - 100)

    def columns(self, steps, seed=0, start=0):
        values, rows = self.values(steps, seed), start + np.arange(steps)
        columns = {
            "time": START_MS + rows * Duration.parse(self.step),
            **dict(zip(self.sensors, values.T, strict=True)),
        }
        for number in range(self.predictions):
            columns[f"lab{number}"] = np.where(rows % LAB_EVERY, np.nan, self.lab_value(values, number).round(1))
        return columns

    def write_history(self, path, steps, seed=0, start=0):
        return write_history(path, self.columns(steps, seed, start))

    def write_site(self, path, port=1883, extra=""):
        lines = ['name = "bench"', f'step = "{self.step}"', f'broker.url = "mqtt://127.0.0.1:{port}"']
        lines += [f'tags.{name} = {{ topic = "plant/frame", field = "{name}" }}' for name in self.sensors]
        for n in range(self.predictions):
            lines += [
                f'tags.lab{n} = {{ topic = "plant/lab{n}", lab_delay = "{self.step}", lab_every = "1d" }}',
                f'predictions.p{n} = {{ target = "lab{n}", inputs = {self.group(n, self.inputs)} }}',
                f'limits.p{n} = {{ of = "p{n}", max = 70 }}',
            ]
        lines += [f"detectors.d{n}.inputs = {self.group(n, min(self.inputs, 6))}" for n in range(self.detectors)]
        lines += ['limits.s0 = { of = "s0", max = 120, on_delay = "0s", off_delay = "0s" }', extra]
        path.write_text("\n".join(lines))
        return path
