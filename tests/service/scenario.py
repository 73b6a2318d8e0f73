"""A site of a few lines, its service on a manual clock, and every alert that the service stores."""

import json
from itertools import count
from unittest.mock import patch

from outfall.site import load_site
from outfall.store.record import RecordPages, ScansPage
from outfall.times import MINUTE, format_time, parse_time
from outfall_training.history.record import Record, SiteRecord, read_page
from tests.service.inprocess import Bench

PH = 'tags.ph.topic = "plant/ph"\nlimits.acid = { of = "ph", min = 6 }\n'


class Scenario(Bench):
    def __init__(self, folder, port, step, text, start="2027-03-01", model=None):
        self.path, self.alerts, self._port, self._requests, self._start = folder / "site.toml", [], port, count(), start
        self._write(step, text)
        super().__init__(self.path, folder / "state", model)

    def boot(self):
        if self._start:
            self.clock.start_ms, self._start = parse_time(self._start), None
            self.clock.synchronise()
        super().boot()

    def before_start(self):
        commit = self.service.store.commit

        def noting():
            self.alerts += (alerts := list(commit()))
            return alerts

        self.service.store.commit = noting

    def restart(self, lasting=0, text=None, step=None):
        """A clean stop, and a start with another site file if `text` is given."""
        self.service.stop()
        self.clock.advance(lasting)
        if text:
            self._write(step or self._step, text)
            self.site = load_site(self.path)
        self.boot()

    @property
    def now(self):
        return self.clock.wall()

    def send(self, topic, body, **flags):
        self.service.on_message(topic, body if isinstance(body, bytes) else json.dumps(body).encode(), False, **flags)

    def steady(self, duration, every=MINUTE, **values):
        for _ in range(duration // every):
            self.clock.advance(every)
            for tag, value in values.items():
                self.send(f"plant/{tag}", value)
            self.service.turn()

    def batch(self, tag, readings):
        self.send(f"plant/{tag}", [{"time": format_time(time), "value": value} for time, value in readings])

    def ask(self, action, **fields):
        request = json.dumps({"id": f"r{next(self._requests)}", **fields}).encode()
        reply = self.service._dispatcher.handle(action, request, self.service.now())
        self.steady(1000, every=1000)
        return reply

    def lab(self, tag, sampled, value, **more):
        return self.ask("lab", results=[{"tag": tag, "sampled": sampled, "value": value, **more}])

    def results(self, tag):
        """Each sample's last value, in order of sampling."""
        latest = {one.sampled: one.value for one in self.service._labs.results() if one.tag == tag}
        return [latest[sampled] for sampled in sorted(latest)]

    def raised(self, key):
        """The first alert of each time that an alarm went up."""
        firsts = {alert.id: alert for alert in reversed(self.alerts) if alert.key == key and alert.active}
        return sorted(firsts.values(), key=lambda alert: alert.sequence)

    def status(self):
        with patch.object(self.service._publisher, "status") as publish:
            self.service.heartbeat.tend(self.service.now(), at_once=True)
        return publish.call_args.args[0]

    def record(self):
        service, scans, after = self.service, [], 0
        service._flush()
        pages = RecordPages(service.journal, service._labs, service.store, bytes)
        while True:
            scans.append(pages.page("steps", after))
            page = read_page(scans[-1], ScansPage)
            if (after := page.position) >= page.end:
                return Record(self.site.name, scans, pages.page("results"))

    def recorded(self, tag):
        series = SiteRecord(self.site, self.record()).series(tag)
        return list(zip(series.times.tolist(), series.values.tolist(), strict=True))

    def _write(self, step, text):
        self._step = step
        head = f'name = "works"\nstep = "{step}"\ntimezone = "UTC"\nbroker.url = "mqtt://127.0.0.1:{self._port}"\n'
        self.path.write_text(head + text)
