"""A small plant's service in the test's own process, with clients that talk to it."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from outfall.cli import dispatch
from outfall.client.session import Session
from outfall.engine.blocks import Condition, Level
from outfall.engine.claims import Findings
from outfall.times import MINUTE
from tests.service.inprocess import Bench

SITE = """
name = "works"
step = "1min"
[broker]
url = "mqtt://127.0.0.1:{port}"
[tags.ph]
topic = "plant/frame"
field = "ph"
sensor_range = [0, 14]
[tags.pump]
topic = "plant/pump"
on_change = true
[tags.cod]
lab_delay = "1h"
[tags.double]
formula = "2 * cod"
[limits.double]
of = "double"
max = 200
[limits.ph]
of = "ph"
max = 9
[limits.cod]
of = "cod"
max = 100
[limits.cod_day]
of = "cod"
max = 80
over = "day"
[detectors.outlet]
inputs = ["ph"]
"""


class Works(Bench):
    """Clients run in a thread, while the service turns."""

    def __init__(self, folder, port, cleanup, capsys):
        self.file, self.port, self.capsys = folder / "site.toml", port, capsys
        self.file.write_text(SITE.format(port=port))
        super().__init__(self.file, folder / "state")
        cleanup.callback(lambda: self.service.stop())
        self.session, self.start = cleanup.enter_context(Session(self.site)), self.clock.now()

    def run(self, work):
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(work)
            while not done.done():
                self.service._link.poll(0.002)
                self.service._settle()
                if (queries := self.service._handlers.queries) and queries.waiting:
                    self.service.turn()
            return done.result()

    def ask(self, function, *arguments, **options):
        return self.run(lambda: function(self.session, *arguments, **options))

    def request(self, request):
        return self.ask(Session.request, request).message

    def command(self, name, *words):
        self.run(lambda: dispatch([name, str(self.file), *map(str, words)]))
        return self.capsys.readouterr().out

    def read(self, *values):
        """One for each minute; None is silence."""
        for value in values:
            self.clock.advance(MINUTE)
            if value is not None:
                self.service.on_message("plant/frame", json.dumps({"ph": value}).encode(), False)
            self.service.turn()

    def event(self, *, ends=True):
        """As the detector's stage would raise it. Returns its id."""
        for level in (Level.ALARM, Level.CLEAR)[: 1 + ends]:
            self.clock.advance(MINUTE)
            levels = np.array([level])
            found = Condition("event", "outlet", levels, levels, lambda _: ("The pH moved", {}))
            self.service.store.alarms.advance([Findings("detectors.outlet", np.array([self.clock.now()]), [found])])
        self.service.turn()
        return self.alarm("event/outlet").id
