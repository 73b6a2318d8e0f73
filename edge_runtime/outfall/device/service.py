"""The service's one loop, and the wiring between its parts."""

import logging
from pathlib import Path

import msgspec
from paho.mqtt.client import topic_matches_sub

from outfall.device import systemd
from outfall.device.clock import Clock
from outfall.device.courier import Courier
from outfall.device.database import Database
from outfall.device.desk import Desk
from outfall.device.folder import StateFolder
from outfall.device.health import HEARTBEAT, SelfCheck
from outfall.device.intake import Intake
from outfall.device.ledger import MOST_WAITING, Ledger
from outfall.device.link import Link
from outfall.device.monitor import Monitor
from outfall.device.operations import Operations
from outfall.device.publisher import Publisher
from outfall.engine.grid import step_of
from outfall.engine.pipeline import Outputs
from outfall.messages import Alert, Status, decode
from outfall.requests import ReplaySteps, Reply
from outfall.site import Site
from outfall.times import MINUTE, SECOND, roughly
from outfall.topics import Topics
from outfall.updates.serving import UpdateDesk

log = logging.getLogger("outfall")

_HOUSEKEEPING = SECOND
_OUTAGE = MINUTE  # a shorter loss of the broker raises nothing


class Service:
    def __init__(self, site: Site, state: Path, model: Path | None, *, replay: bool, clock: Clock) -> None:
        self._site, self._replay, self._clock = site, replay, clock
        self._topics = Topics(site.name, replay)
        self._own = self._topics.root + "/"
        self._folder = StateFolder(state, replay=replay)
        # Starting from the time keeps the sequence rising even if the ledger is lost, or restored from a backup.
        self.ledger = Ledger(self._folder, 0 if replay else clock.now())
        self.monitor = Monitor(site, self._folder, model, clock.now())
        self._desk = Desk(self.ledger)
        self._operations = Operations(site, self.ledger, self._desk, self.now)
        self._intake = Intake(site, self.monitor.grid, self.monitor.labs, self._desk, self.now)
        self._self_check = SelfCheck(site, self.ledger, self.monitor)
        self._link = Link(site.broker, self._topics.root.replace("/", "-"), self)
        self._courier = Courier(self.ledger, self._link, self._topics)
        self._publisher = Publisher(site, self._topics, self._link)
        self._updates = UpdateDesk(site, self.monitor, self.ledger, clock, rehearsal=replay)
        self._updates.open(self._desk, lambda: self._link.largest_payload)
        self.monitor.on_block, self.monitor.on_outputs = self._operations.mark_maintenance, self._on_outputs
        self._replies: list[Reply] = []
        self._linked = self._kept_house = self._beaten = clock.elapsed()
        self._announced: object = None
        if replay:
            self._desk.serve(ReplaySteps, self.monitor.rehearse)

    def now(self) -> int:
        """In a rehearsal, the time comes from the readings."""
        outputs = self.monitor.outputs
        return int(outputs.signals.times[-1]) if self._replay and outputs else self._clock.now()

    def start(self) -> None:
        if not self._replay and (gone_back := self.monitor.resume(self.now())):
            self._self_check.notice("clock", f"The clock is {roughly(gone_back)} behind where it last was", self.now())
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
        self.monitor.flush(self.now())
        self._updates.close()
        self._link.close()
        for database in self._databases():
            database.close()
        self._folder.close()

    def last_will(self) -> tuple[str, bytes]:
        status = Status("offline", self.monitor.deployment.model_id, self._intake.received)
        return self._topics.of("status"), msgspec.json.encode(status)

    def subscriptions(self) -> tuple[dict[str, int], list[str]]:
        """Only lab results are worth queueing while we are away: an old reading with no time would pass for new."""
        labs = [tag.topic for tag in self._site.tags.values() if tag.is_lab and tag.topic]
        wanted = {self._topics.under("commands"): 0, self._topics.under("alerts"): 0}
        for topic_filter in [] if self._replay else self._intake.router.filters:
            wanted[topic_filter] = int(any(topic_matches_sub(topic_filter, topic) for topic in labs))
        return wanted, [topic_filter for topic_filter in self.ledger.notes.filters if topic_filter not in wanted]

    def on_ready(self) -> None:
        if (filters := list(self.subscriptions()[0])) != self.ledger.notes.filters:
            self.ledger.notes.filters = filters
            self.ledger.save_notes()
        self._courier.start_again()
        self._announce(always=True)

    def on_lost(self) -> None:
        if not self._replay:
            self._intake.lose_link()

    def on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        if not topic.startswith(self._own):
            if not self._replay:
                self._intake.receive(topic, payload, retained)
            return
        group, _, name = topic.removeprefix(self._own).partition("/")
        if group == "commands":
            if not retained and name != "ping" and (reply := self._desk.handle(name, payload, self.now())):
                self._intake.received += self._replay
                self._replies.append(reply)
        elif group == "alerts" and (alert := decode(payload, Alert)):
            self._courier.on_echo(alert)
            if retained and alert.state != "normal" and alert.key not in self.ledger.latest:
                self.ledger.alarms.close_unknown(alert.kind, alert.name, alert.id, self.now())

    def on_answer(self, packet: int, denial: str | None) -> None:
        self._courier.on_answer(packet, denial)

    def _on_outputs(self, outputs: Outputs) -> None:
        self.ledger.alarms.advance(outputs.signals.times, outputs.conditions)
        self._commit_alerts()
        self._publisher.steps(outputs, self.monitor.deployment.engine.model)
        self._publisher.lab_results([lab.result for lab in outputs.signals.labs])

    def _commit_alerts(self) -> None:
        for alert in self.ledger.commit():
            log.info("%s is %s: %r", alert.key, alert.state, alert.message)
            self._publisher.plain_alert(alert)
        self._courier.send()

    def _settle(self) -> None:
        """Whatever was promised is on disk before the promise goes out."""
        self._commit_alerts()
        if self.monitor.labs.commit():
            self._link.acknowledge()
        if self._replies:
            self._announce()
        while self._replies:
            reply = self._replies.pop(0)
            self._link.publish(self._topics.of("replies", reply.id), msgspec.json.encode(reply))

    def _keep_house(self) -> None:
        self._kept_house = self._clock.elapsed()
        if (jump := self._clock.synchronise()) and not self._replay:
            self._follow_jump(jump)
        self._link.tend()
        self._updates.tend()
        self.ledger.alarms.expire_shelves(self.now())
        self._check_self()
        self._announce()
        if self._link.ready and not self._replay:
            for topic, payload in self._intake.router.outgoing():
                self._link.publish(topic, payload)
        if self._replay or self._clock.now() < self.monitor.due + 2 * _HOUSEKEEPING:  # steps are really being closed
            systemd.notify("WATCHDOG=1")

    def _follow_jump(self, jump: int) -> None:
        now = self.now()
        self.monitor.grid.jump(step_of(now, self._site.step))
        self._operations.shift_deadlines(jump)
        direction = "forward" if jump > 0 else "back"
        self._self_check.notice("clock", f"The clock jumped {direction} by {roughly(abs(jump))}", now)

    def _check_self(self) -> None:
        now, notice, grid, link = self.now(), self._self_check.notice, self.monitor.grid, self._link
        if self._folder.damaged:
            notice("state", f"Damaged state files were set aside: {', '.join(self._folder.damaged)}", now)
            self._folder.damaged.clear()
        while self.monitor.deployment.notices:
            notice("fallback", self.monitor.deployment.notices.pop(0), now)
        if grid.from_the_future:
            notice("timestamps", "Readings are dated in the future; check the gateway's clock and ours", now)
        elif grid.too_old and self._self_check.has_stale_tags():
            notice(
                "timestamps", "Readings are too old to use when they arrive; check the gateway's clock and ours", now
            )
        grid.from_the_future = grid.too_old = 0
        if self.ledger.overflowed:
            notice("outbox", f"Over {MOST_WAITING:,} alerts were waiting, and the oldest were dropped", now)
            self.ledger.overflowed = False
        if link.ready:
            self._linked = self._clock.elapsed()
        stores = self._databases()
        failure = next(
            (store.failure for store in stores if not store.is_sound()), self.monitor.deployment.store.failure
        )
        problems = {"model": self.monitor.deployment.problem, "disk": failure and f"Cannot store data: {failure}"}
        if link.ready:
            problems["broker"] = link.problem or self._courier.denial
        elif self._clock.elapsed() - self._linked > _OUTAGE:
            problems["broker"] = "The broker cannot be reached, so readings and alerts do not get through"
        self._self_check.review(problems, now)

    def _announce(self, *, always: bool = False) -> None:
        """The status goes out with every heartbeat, and at once when the health or a model changes."""
        deployment, elapsed = self.monitor.deployment, self._clock.elapsed()
        models = deployment.models()
        essence = self._self_check.verdict()[0], models.active, models.previous, models.shadow
        if always or essence != self._announced or elapsed - self._beaten >= HEARTBEAT - _HOUSEKEEPING:
            self._announced, self._beaten = essence, elapsed
            status = self._self_check.status(self._intake.router, self._intake.received, self.now(), self._clock.wall())
            self._publisher.status(status, self.ledger.latest.values())

    def _databases(self) -> list[Database]:
        return [self.ledger.database, self.monitor.labs.database, self.monitor.journal.database]
