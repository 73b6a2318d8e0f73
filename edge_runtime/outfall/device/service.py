"""The service's one loop, and the wiring between its parts."""

import logging
from pathlib import Path

import msgspec

from outfall.device import systemd
from outfall.device.clock import Clock
from outfall.device.desk import Desk
from outfall.device.early import EarlyBreaches
from outfall.device.folder import StateFolder
from outfall.device.health import SelfCheck
from outfall.device.heartbeat import Heartbeat
from outfall.device.intake import Intake
from outfall.device.ledger import Ledger
from outfall.device.link import Link, service_subscriptions
from outfall.device.monitor import Monitor
from outfall.device.operations import Operations
from outfall.device.outbox import Outbox
from outfall.device.publisher import Publisher
from outfall.engine.pipeline import Outputs
from outfall.protocol.messages import Status
from outfall.protocol.requests import ReplaySteps, Reply
from outfall.protocol.topics import Topics
from outfall.site import Site
from outfall.times import SECOND, roughly
from outfall.updates.serving import UpdateDesk

log = logging.getLogger("outfall")

_HOUSEKEEPING = SECOND


class Service:
    def __init__(self, site: Site, state: Path, model: Path | None, *, replay: bool, clock: Clock) -> None:
        self._replay, self._clock = replay, clock
        self._topics = topics = Topics(site.name, replay)
        self._own = topics.root + "/"
        self._folder = folder = StateFolder(state, replay=replay)
        # Starting from the time keeps the sequence rising even if the ledger is lost, or restored from a backup.
        self.ledger = ledger = Ledger(folder, 0 if replay else clock.now())
        self.monitor = monitor = Monitor(site, folder, model, clock.now())
        self._link = link = Link(site, topics, topics.client_id, self)
        self._outbox = Outbox(ledger, link, topics)
        self._publisher = Publisher(site, topics, link)
        self._desk = desk = Desk(ledger)
        self._operations = Operations(site, ledger, desk, self.now)
        self._intake = Intake(site, monitor.grid, monitor.labs, desk, self.now)
        self._filters = service_subscriptions(site, topics, self._intake.router.filters)
        self._takes_lab_messages = not replay and any(tag.is_lab and tag.topic for tag in site.tags.values())
        self._updates = UpdateDesk(site, monitor, ledger, clock, rehearsal=replay)
        self._updates.open(desk, lambda: link.largest_payload)
        self._early = EarlyBreaches(site, monitor, ledger.alarms)
        self._self_check = SelfCheck(folder, ledger, monitor, link, self._outbox, clock)
        self._heartbeat = Heartbeat(site, ledger, monitor, self._intake, self._publisher, clock, rehearsal=replay)
        monitor.on_block, monitor.on_outputs = self._operations.mark_maintenance, self._on_outputs
        if replay:
            desk.serve(ReplaySteps, monitor.rehearse)
        self._replies: list[Reply] = []
        self._kept_house = clock.elapsed()

    def now(self) -> int:
        """In a rehearsal, the time comes from the readings."""
        outputs = self.monitor.outputs
        return int(outputs.signals.times[-1]) if self._replay and outputs else self._clock.now()

    def start(self) -> None:
        if not self._replay:
            if gone_back := self.monitor.resume(self.now()):
                self._clock_moved(-gone_back, f"The clock is {roughly(gone_back)} behind where it last was")
            if self.monitor.journal.position:
                self.on_lost()  # to the plant, a restart is one more break in the link
        self._keep_house()
        systemd.notify("READY=1")

    def turn(self) -> None:
        """One turn of the loop: it returns within about a second."""
        clock = self._clock
        wait = self._kept_house + _HOUSEKEEPING - clock.elapsed()
        if not self._replay:
            wait = min(wait, self.monitor.due - clock.now())
        self._link.poll(max(wait, 0) / SECOND)
        if not self._replay:
            self.monitor.close_due_steps(clock.now())
        if clock.elapsed() - self._kept_house >= _HOUSEKEEPING:
            self._keep_house()
        self._settle()

    def stop(self) -> None:
        systemd.notify("STOPPING=1")
        self._settle()
        self._updates.close()
        self._link.close()
        for database in self.ledger.database, *self.monitor.databases:
            database.close()
        self._folder.close()

    # What the link asks, and what it tells.

    def last_will(self) -> tuple[str, bytes]:
        status = Status("offline", self.monitor.deployment.model_id, self._intake.received)
        return self._topics.of("status"), msgspec.json.encode(status)

    def subscriptions(self) -> tuple[dict[str, int], list[str]]:
        return self._filters, [one for one in self.ledger.notes.filters if one not in self._filters]

    def on_ready(self) -> None:
        if self._takes_lab_messages and self.ledger.notes.filters:  # so it has had a session
            self._self_check.check_session(self.now())
        if (filters := list(self._filters)) != self.ledger.notes.filters:
            self.ledger.notes.filters = filters
            self.ledger.save_notes()
        self._outbox.start_again()
        self._heartbeat.tend(self.now(), at_once=True)

    def on_lost(self) -> None:
        if not self._replay:
            self._intake.lose_link()
            self.monitor.grace.begin()

    def on_message(self, topic: str, payload: bytes, retained: bool, queued: bool = False) -> None:
        if not topic.startswith(self._own):
            if not self._replay:
                self._intake.receive(topic, payload, retained, queued)
            return
        group, _, action = topic.removeprefix(self._own).partition("/")
        if group == "alerts":
            self._outbox.on_alert(topic, payload, retained, self.now())
        elif retained or queued:  # whoever sent this command was told that it was not carried out
            return
        elif group == "commands" and (reply := self._desk.handle(action, payload, self.now())):
            self._intake.received += self._replay
            self._replies.append(reply)

    def on_answer(self, packet: int, denial: str | None) -> None:
        self._outbox.on_answer(packet, denial)

    def _on_outputs(self, outputs: Outputs) -> None:
        if outputs.signals.labs:
            self._early.drop_repeats(outputs.conditions)
        self.ledger.alarms.advance(outputs.signals.times, outputs.conditions)
        self._commit_alerts()
        self._publisher.steps(outputs, self.monitor.deployment.engine.model)
        self._publisher.lab_results([lab.result for lab in outputs.signals.labs])

    def _commit_alerts(self) -> None:
        for alert in self.ledger.commit():
            log.info("%s is %s: %r", alert.key, alert.state, alert.message)
            self._publisher.plain_alert(alert)
        self._outbox.send()

    def _settle(self) -> None:
        """Whatever was promised is on disk before the promise goes out."""
        if self.monitor.labs.commit():
            self._link.acknowledge()
        self._commit_alerts()
        if self._replies:
            self._heartbeat.tend(self.now(), at_once=self._replay)  # there, days pass between two beats
        while self._replies:
            self._publisher.reply(self._replies.pop(0))

    def _keep_house(self) -> None:
        self._kept_house = self._clock.elapsed()
        jump = self._clock.synchronise()
        self._link.tend()
        self._updates.tend()
        if not self._replay:
            self._keep_up_with_the_plant(jump)
        now = self.now()
        self.ledger.alarms.expire_shelves(now)
        self._self_check.review(now)
        self._heartbeat.tend(now)
        if self._replay or now < self.monitor.due + 2 * _HOUSEKEEPING:  # steps are really being closed
            systemd.notify("WATCHDOG=1")

    def _keep_up_with_the_plant(self, jump: int) -> None:
        if jump:
            self.monitor.follow_jump(jump, self.now())
            self._clock_moved(jump, f"The clock jumped {'forward' if jump > 0 else 'back'} by {roughly(abs(jump))}")
        self._early.tend(self.now())
        if self._link.ready:
            for topic, payload in self._intake.router.outgoing():
                self._link.publish(topic, payload)

    def _clock_moved(self, jump: int, message: str) -> None:
        self._operations.shift_deadlines(jump)
        self._self_check.notice("clock", message, self.now())
