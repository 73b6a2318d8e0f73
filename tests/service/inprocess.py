"""The service inside the test's own process, on a clock that the test moves, with a real broker and a real disk."""

import shutil

from outfall.service.loop import Service
from outfall.site import load_site
from outfall.times import SECOND
from tests.rig import ManualClock, wait_until


class Bench:
    def __init__(self, site, state, model=None, clock=None):
        self.site, self.state, self.model, self.clock = load_site(site), state, model, clock or ManualClock()
        self.boot()

    def boot(self):
        self.service = Service(self.site, self.state, self.model, replay=False, clock=self.clock)
        self.before_start()
        self.service.start()
        wait_until(lambda: self.service.turn() or self.service._link.ready)

    def before_start(self):
        pass

    def cut_power(self, lasting=0):
        """Boots from a copy of the disk as it is now, with no chance to save anything."""
        old, self.state = self.service, shutil.copytree(self.state, self.state.with_name(f"{self.state.name}+"))
        old.stop()
        self.clock.advance(lasting)
        self.boot()

    def live(self, duration, payload, topic="plant/ph", every=20 * SECOND):
        for _ in range(duration // every):
            self.clock.advance(every)
            self.service.on_message(topic, payload, False)
            self.service.turn()

    def alarm(self, key):
        return self.service.store.latest.get(key)

    def wait(self, duration, every=20 * SECOND):
        self.live(duration, b"", "plant/other", every)

    def until(self, holds):
        """For what goes through the broker, which takes real time."""
        return wait_until(lambda: self.wait(SECOND, every=SECOND) or holds())
