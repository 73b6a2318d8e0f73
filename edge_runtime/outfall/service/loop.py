"""The service's one loop, and the order in which things reach the disk and the broker."""

import logging
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from outfall.engine.blocks import Block
from outfall.engine.commands import shift_deadlines
from outfall.models.deployment import Deployment
from outfall.models.roles import ModelStore
from outfall.models.settings import Settings
from outfall.protocol.messages import Status
from outfall.protocol.requests import QUERIES, ReplaySteps, Reply
from outfall.protocol.topics import Topics
from outfall.service.dispatcher import Dispatcher
from outfall.service.handlers import Handlers
from outfall.service.health import SelfCheck
from outfall.service.intake import Intake
from outfall.service.link import Link, service_subscriptions
from outfall.service.outbox import Outbox
from outfall.service.probation import Probation
from outfall.service.publisher import Publisher
from outfall.service.status import Heartbeat
from outfall.site import Site
from outfall.site.renames import name_now
from outfall.store.alerts import AlertStore
from outfall.store.folder import StateFolder
from outfall.store.journal import Journal
from outfall.store.labs import LabStore
from outfall.store.published import Published
from outfall.times import HOUR, JUMP, SECOND, Clock, roughly

log = logging.getLogger("outfall")
_HOUSEKEEPING = SECOND
_CHECKPOINT_EVERY, _CHECKPOINT_SCANS = 6 * HOUR, 5000  # whichever comes first; so many are run again at a restart
_LONGEST_START_S = 1800  # a migration, or a year's window, may take minutes on a Pi


class Service:
    def __init__(self, site: Site, state: Path, model: Path | None, *, replay: bool, clock: Clock) -> None:
        _notify_systemd(f"EXTEND_TIMEOUT_USEC={_LONGEST_START_S * 10**6}")
        self._replay, self._clock = replay, clock
        self._topics = topics = Topics(site.name, replay)
        self._own = topics.root + "/"
        self._folder = folder = StateFolder(state, replay=replay)
        settings = Settings(site, ModelStore(folder))
        site = settings.to_run()
        # Starting from the time keeps the sequence rising even if the store is lost, or restored from a backup.
        self.store = store = AlertStore(folder, site, 0 if replay else clock.now())
        self.journal = journal = Journal(folder, site)
        self._labs = labs = LabStore(folder, site, journal.labs_seen)
        self._databases = store.database, labs.database, journal.database
        self.deployment = deployment = Deployment(settings, folder, journal, labs, model)
        deployment.on_switch = self._switch
        settings.save()
        self._link = link = Link(site, topics, topics.client_id, self)
        self._outbox = Outbox(store, link, topics)
        self._dispatcher = Dispatcher(store)
        self._handlers = Handlers(deployment, store, journal, labs, link, clock, rehearsal=replay)
        if replay:
            self._dispatcher.serve(ReplaySteps, self._rehearse)
        self._self_check = SelfCheck(folder, self._databases, store, deployment, link, self._outbox, clock)
        self._replies: list[Reply] = []
        self._kept_house = self._flushed = clock.elapsed()
        self._checkpointed = journal.position
        self._wire()

    def _wire(self) -> None:
        """Builds all that depends on the settings that a flash can change."""
        deployment, store, labs = self.deployment, self.store, self._labs
        self.plant = plant = deployment.plant
        self._site = site = store.alarms.site = plant.site
        plant.alarms = store.alarms
        paused = ((name_now(site.tags, tag), until) for tag, until in store.notes.maintenance.items())
        plant.maintenance = {tag: until for tag, until in paused if tag}
        self._publisher = Publisher(site, self._topics, self._link)
        self._intake = intake = Intake(plant, labs)
        self._probation = None if self._replay else Probation.of(deployment, self._clock.elapsed())
        self._choose_filters()
        self._handlers.register(self._dispatcher, intake, self.now, lambda: self.heartbeat.health != "blind")
        self.heartbeat = Heartbeat(
            deployment, store, labs, intake, self._publisher, self._clock, rehearsal=self._replay
        )
        self._flush_every = max(site.scan // 3, SECOND)

    def _choose_filters(self) -> None:
        earlier = self._probation.router.filters if self._probation else []
        self._filters = service_subscriptions(self._site, self._topics, [*self._intake.router.filters, *earlier])

    def _resubscribe(self) -> None:
        self._link.resubscribe(self._site)
        self.store.notes.filters = list(dict.fromkeys([*self.store.notes.filters, *self._filters]))
        self.store.save_notes()

    def _switch(self) -> None:
        """The deployment has gone over to other settings, between two scans."""
        now, earlier, intake, heartbeat = self.now(), self._site, self._intake, self.heartbeat
        self._commit_alerts()
        self._labs.commit()
        self._wire()
        self.heartbeat.take_over_from(heartbeat)
        self._intake.take_over_from(intake)
        if self._probation:
            self._probation.router.take_aliases(intake.router)
        self._resubscribe()
        if self._link.ready:
            self._publisher.connected()
        self.plant.end_removed_alarms(now)
        self.plant.enter(self._labs.results(after=self.journal.labs_seen))
        if not self._replay:
            self._advance(self.plant.skip_to(now) if earlier.scan != self._site.scan else [])
            self._intake.expect_new_sources(earlier, now)

    def _review_probation(self, probation: Probation) -> None:
        heartbeat = self.heartbeat
        probation.review(self._kept_house, is_blind=heartbeat.health == "blind", values=heartbeat.values(self.now()))
        if failure := probation.failure(self._link.closed_on_subscribing):
            self._handlers.undo_settings(failure)
        elif probation.has_passed and self._link.is_subscribed:
            self.deployment.settings.end_probation()
        if self._probation and not self.deployment.settings.is_on_probation:
            self._probation = None
            self._choose_filters()
            self._resubscribe()

    def now(self) -> int:
        """In a rehearsal, the time comes from the readings."""
        return (
            self.plant.end or 0
            if self._replay and (self.heartbeat.scans or self.heartbeat.steps)
            else self._clock.now()
        )

    def start(self) -> None:
        now, grid = self.now(), self.plant.grid.state
        self._handlers.audit_site_file(now)
        self.plant.end_removed_alarms(now)
        self.plant.enter(self._labs.results(after=self.journal.labs_seen))
        if not self._replay:
            behind = max((grid.next_scan - 1) * grid.scan, *(heard for heard, _ in grid.newest)) - now
            self._advance(self.plant.skip_to(now))
            if behind > min(JUMP, self._site.scan):
                self._clock_moved(-behind, f"The clock is {roughly(behind)} behind where it last was")
        self._keep_house()
        _notify_systemd("READY=1")

    def turn(self) -> None:
        """One turn of the loop: it returns within about a second."""
        clock = self._clock
        wait = self._kept_house + _HOUSEKEEPING - clock.elapsed()
        if not self._replay:
            wait = min(wait, self.plant.due - clock.now())
        queries = self._handlers.queries
        self._link.poll(0 if queries and queries.waiting else max(wait, 0) / SECOND)
        if not self._replay and (now := clock.now()) >= self.plant.due:
            self._advance(self.plant.close(now))
        if clock.elapsed() - self._kept_house >= _HOUSEKEEPING:
            self._keep_house()
        self._settle()
        if (queries := self._handlers.queries) and queries.waiting and (reply := queries.answer(self.now())):
            self._publisher.reply(reply)

    def stop(self) -> None:
        _notify_systemd("STOPPING=1")
        self._settle()
        self._handlers.close()
        self.deployment.close()
        self._link.close()
        for database in self._databases:
            database.close()
        self._folder.close()

    # What the link asks, and what it tells.

    def last_will(self) -> tuple[str, bytes]:
        status = Status("offline", self.deployment.model_id, self._intake.received)
        return self._topics.of("status"), msgspec.json.encode(status)

    def subscriptions(self) -> tuple[dict[str, int], list[str]]:
        return self._filters, [one for one in self.store.notes.filters if one not in self._filters]

    def on_ready(self) -> None:
        takes_lab_messages = not self._replay and any(tag.is_lab and tag.topic for tag in self._site.tags.values())
        if takes_lab_messages and self.store.notes.filters:  # so it has had a session
            self._self_check.check_session(self.now())
        if (filters := list(self._filters)) != self.store.notes.filters:
            self.store.notes.filters = filters
            self.store.save_notes()
        self._outbox.start_again()
        self._publisher.connected()
        self.heartbeat.tend(self.now(), at_once=True)

    def on_lost(self) -> None:
        if not self._replay:
            self._intake.lose_link(self.now())

    def on_message(self, topic: str, payload: bytes, retained: bool, queued: bool = False) -> None:
        if not topic.startswith(self._own):
            if not self._replay:
                self._intake.receive(topic, payload, self._clock.now(), retained=retained, queued=queued)
            if self._probation:
                self._probation.hear(topic, payload, retained or queued, self._clock.elapsed())
            return
        group, _, action = topic.removeprefix(self._own).partition("/")
        if group == "alerts":
            self._outbox.on_alert(topic, payload, retained, self.now())
        elif retained or queued:  # whoever sent this command was told that it was not carried out
            return
        elif group == "queries" or (group == "commands" and action in QUERIES):
            self._replies += filter(None, [self._handlers.take_query(action, payload)])
        elif group == "commands" and (reply := self._dispatcher.handle(action, payload, self.now())):
            self._intake.received += self._replay
            self._replies.append(reply)

    def on_answer(self, packet: int, denial: str | None) -> None:
        self._outbox.on_answer(packet, denial)

    def _rehearse(self, request: ReplaySteps) -> str:
        if (block := self._intake.replay(request)) is None:
            return "These steps were taken already"
        self._advance([block])
        return f"Took {request.steps} steps"

    def _advance(self, blocks: list[Block]) -> None:
        """Alerts are stored before their scan is: a kill in between repeats a lab result, and never loses its alert."""
        for block in blocks:
            progress = self.deployment.advance(block)
            self.store.record_figures([figure for done in progress for figure in done.scans.permits])
            self._commit_alerts()
            for done in progress:
                self._publisher.permits(done.scans.permits)
                if not done.is_missed:
                    self.heartbeat.note(done)
                    for outputs in done.steps:
                        self._publisher.steps(outputs, self.plant.model, self.deployment.learning())
            self.journal.append(block, self._labs.last, Published.of(self.plant, progress))
        if any(block.scan >= SECOND or block.labs or self._replay for block in blocks):
            self._flush()
        if self.plant.failure:
            self.deployment.tend()

    def _flush(self) -> None:
        self._flushed, scans = self._clock.elapsed(), self.journal.position - self._checkpointed
        if scans < _CHECKPOINT_SCANS and scans * self._site.scan < _CHECKPOINT_EVERY:
            self.deployment.flush()
        else:
            self.deployment.checkpoint()
            self._checkpointed = self.journal.position

    def _commit_alerts(self) -> None:
        if self.plant.maintenance != self.store.notes.maintenance:
            self.store.notes.maintenance = dict(self.plant.maintenance)
            self.store.save_notes()
        for alert in self.store.commit():
            log.log(
                logging.DEBUG if alert.refresh else logging.INFO, "%s is %s: %r", alert.key, alert.state, alert.message
            )
            self._publisher.alert(alert)
        self._outbox.send()

    def _settle(self) -> None:
        """Whatever was promised is on disk before the promise goes out."""
        if self._labs.commit():
            self._link.acknowledge()
        self._commit_alerts()
        if self._intake.stored and self._link.ready:
            for result in self._intake.stored:
                is_newest = result.sampled >= self._labs.newest_sample(result.tag)
                self._publisher.lab_result(result, is_newest=is_newest and not result.withdrawn)
                if is_newest and result.withdrawn:
                    self._publisher.retain_instead(result.tag, self._labs.newest_result(result.tag))
            self._intake.stored = []
        if self._replies:
            self.heartbeat.tend(self.now(), at_once=self._replay)  # there, days pass between two beats
        while self._replies:
            self._publisher.reply(self._replies.pop(0))

    def _keep_house(self) -> None:
        self._kept_house = self._clock.elapsed()
        jump = self._clock.synchronise()
        self._link.tend()
        self.deployment.tend()
        self._handlers.tend()
        if not self._replay:
            self._keep_up_with_the_plant(jump)
        now = self.now()
        self.store.alarms.expire_shelves(now)
        self._self_check.review(now, self.heartbeat.scans, self._intake.router)
        self.heartbeat.tend(now)
        if self._probation:
            self._review_probation(self._probation)
        if self._replay or now < self.plant.due + 2 * _HOUSEKEEPING:  # scans are really being closed
            _notify_systemd("WATCHDOG=1")

    def _keep_up_with_the_plant(self, jump: int) -> None:
        if abs(jump) >= self._site.scan:  # a smaller one only makes the open scan longer or shorter
            self._advance(self.plant.skip_to(self.now()))
        if jump:
            self._clock_moved(jump, f"The clock jumped {'forward' if jump > 0 else 'back'} by {roughly(abs(jump))}")
        if self._kept_house - self._flushed >= self._flush_every:
            self._flush()
        if self._link.ready:
            for topic, payload in self._intake.router.outgoing():
                self._link.publish(topic, payload)

    def _clock_moved(self, jump: int, message: str) -> None:
        shift_deadlines(self.plant, self.store.alarms, jump, self.now())
        self._self_check.notice("clock", message, self.now())


def _notify_systemd(state: str) -> None:
    """See sd_notify(3)."""
    if sys.platform == "linux" and (address := os.environ.get("NOTIFY_SOCKET")):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
