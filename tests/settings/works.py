"""A simulated plant on a manual clock. Its readings and every command go through a real broker."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from outfall.site import load_site
from outfall.times import SECOND, format_time, parse_time
from outfall_training.fleet.signing import write_key
from tests.rig import Listener, ManualClock, wait_until
from tests.service.inprocess import Bench
from tests.updates.workshop import command

STEP = 10 * SECOND
SITE = """
name = "works"
step = "10s"
[broker]
url = "mqtt://127.0.0.1:{port}"
[tags.ph]
topic = "plant/frame"
field = "ph"
[tags.nh4]
topic = "plant/frame"
field = "nh4"
unit = "mg/L"
stale_after = "1min"
[tags.cod]
lab_delay = "10s"
unit = "mg/L"
[limits.ph_permit]
of = "ph"
max = 9
"""


class Works:
    """`file` is the workstation's site file, and `device_file` the device's own."""

    def __init__(self, folder, port, cleanup):
        self.folder, self.file, self.device_file = folder, folder / "site.toml", folder / "device.toml"
        self.file.write_text(SITE.format(port=port))
        self.hear, self.overrides, self._random = Listener(port), {}, np.random.default_rng(0)
        self.values = {"ph": 7.0, "nh4": 2.0}
        self._cleanup = cleanup
        cleanup.callback(self.hear.close)

    def start(self):
        self.file.write_text(
            f'{self.file.read_text()}\n[updates]\ntrusted_keys = ["{write_key(self.folder / "key")}"]\n'
        )
        self.device_file.write_text(self.file.read_text())
        start = int(time.time()) // 10 * STEP + STEP // 2  # orders are signed by the real clock
        self.bench = Bench(self.device_file, self.folder / "state", clock=ManualClock(start))
        self._cleanup.callback(lambda: self.service.stop())
        self.live(3)
        return self

    @property
    def service(self):
        return self.bench.service

    @property
    def is_linked(self):
        return self.service._link.ready

    def restart(self):
        self.bench.site = load_site(self.device_file)
        self.bench.cut_power()
        self.live(2)

    def edit(self, *replacements, add="", file=None):
        text = (file or self.file).read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (file or self.file).write_text(text + add)

    def live(self, steps=1):
        for _ in range(steps):
            self.bench.clock.advance(STEP)
            for name, centre in ("ph", 7), ("nh4", 2):
                self.values[name] = centre + 0.9 * (self.values[name] - centre) + self._random.normal(0, 0.05)
            received = self.service._intake.received
            self.hear.publish("plant/flow", 100 + self._random.normal(), qos=0)
            self.hear.publish("plant/frame", json.dumps(self.values | self.overrides), qos=0)
            wait_until(lambda n=received: self._turn() or self.service._intake.received > n or not self.is_linked)

    def until(self, holds):
        return wait_until(lambda: self.live() or holds())

    def run(self, name, *words):
        """A command, while the plant goes on."""
        key = ["--key", self.folder / "key"] if name in ("flash", "rollback") else []
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(command, name, self.file, *words, *key)
            while wait([running], 0.02).not_done:
                self.live()
        return running.result()

    def enter(self, tag, value):
        assert self.run("lab", tag, f"{value:.3f}", "--sampled", format_time(self.bench.clock.now())) == 0

    def status(self):
        since = len(self.hear.heard)
        self.until(lambda: self.is_linked)
        self.live(2)
        now = self.bench.clock.now()
        return self.hear.expect("status", lambda status: parse_time(status["time"]) >= now - STEP, since=since)

    def alarm(self, key):
        return self.bench.alarm(key)

    def _turn(self):
        self.service._link.poll(0.002)
        self.service._link.poll, poll = lambda _: None, self.service._link.poll  # it would wait in real time
        try:
            self.service.turn()
        finally:
            self.service._link.poll = poll
