"""The status: what it says, and when it goes out."""

from math import isfinite, nan

from msgspec.structs import replace

from outfall import __version__
from outfall.engine.blocks import Fault, Mark, Scans
from outfall.engine.plant import Progress
from outfall.engine.stage import Outputs
from outfall.models.deployment import Deployment
from outfall.protocol.messages import HEARTBEAT_S, Health, PermitFigure, Status, TagStatus
from outfall.service.intake import Intake
from outfall.service.publisher import Publisher
from outfall.store.alerts import AlertStore
from outfall.store.columns import Columns
from outfall.store.labs import LabStore
from outfall.times import MINUTE, SECOND, Clock, format_time

_HEARTBEAT = HEARTBEAT_S * SECOND
_MOST_ALARMS = 50  # in one status: about 15 kB


class Heartbeat:
    def __init__(
        self,
        deployment: Deployment,
        store: AlertStore,
        labs: LabStore,
        intake: Intake,
        publisher: Publisher,
        clock: Clock,
        *,
        rehearsal: bool,
    ) -> None:
        self._deployment, self._plant, self._site = deployment, deployment.plant, deployment.plant.site
        self._store, self._labs, self._intake, self._publisher = store, labs, intake, publisher
        self._clock, self._rehearsal = clock, rehearsal
        sensors = [name for name, tag in self._site.tags.items() if tag.is_sensor]
        self._sensors = self._site.columns(
            [name for name in sensors if name not in self._site.trigger_tags()] or sensors
        )
        self.health: Health = "degraded"  # as last judged
        self.scans: Scans | None = None  # the latest
        self.steps: Outputs | None = None
        self._carried: dict[int, tuple[float, int]] = {}  # by column: a value and a fault, from before a flash
        self._permits: list[PermitFigure] = []
        self._figured: tuple[int, int] | None = None  # the minute and the lab result that the permits are as of
        self._beaten = clock.elapsed()
        self._announced: object = None

    def note(self, progress: Progress) -> None:
        self.scans, self.steps = progress.scans.scans, progress.steps[-1] if progress.steps else self.steps

    def take_over_from(self, earlier: "Heartbeat") -> None:
        """From that of the earlier settings, whose last scan stands until the next."""
        self.steps, self.health = earlier.steps, earlier.health
        if scans := earlier.scans:
            places = Columns.of(earlier._site).places_in(self._site).items()
            values, faults = scans.values[-1].tolist(), scans.faults[-1].tolist()
            self._carried = {now: (way.convert(values[then]), faults[then]) for then, (now, way) in places}

    def tend(self, now: int, *, at_once: bool = False) -> None:
        """Call about once a second. A change of health, an alarm or a model does not wait for the next beat."""
        models, elapsed = self._deployment.models(), self._clock.elapsed()
        health, problems = self._verdict(now)
        self.health = health
        alerts = self._store.latest.values()
        sequence = max((alert.sequence for alert in alerts), default=0)
        settings = self._deployment.settings.id, self._deployment.settings.is_on_probation
        essence = health, sequence, models.active, models.previous, models.shadow, self._labs.last, settings
        if not at_once and essence == self._announced and elapsed - self._beaten < _HEARTBEAT - SECOND:
            return
        self._announced, self._beaten = essence, elapsed
        if at_once or (now // MINUTE, self._labs.last) != self._figured:
            self._figured, self._permits = (now // MINUTE, self._labs.last), self._plant.permits(now)
            self._publisher.permits(self._permits)
        router = self._intake.router
        standing = sorted((alert for alert in alerts if alert.state != "normal"), key=lambda alert: alert.priority)
        status = Status(
            "online",
            models.active,
            self._intake.received,
            time=format_time(self._clock.wall()),
            heartbeat_s=_HEARTBEAT / SECOND,
            health=health,
            problems=problems,
            last_step=format_time(int(self.steps.signals.times[-1])) if self.steps else None,
            tags=self._tags(now),
            rejected=router.rejected,
            rejections=router.problems(),
            outbox=len(self._store.waiting),
            models=models,
            learning=self._deployment.learning(),
            settings=settings[0],
            on_probation=settings[1],
            version=__version__,
            permits=self._permits,
            alarms=[replace(alert, evidence={}) for alert in standing[:_MOST_ALARMS]],
            more_alarms=len(standing[_MOST_ALARMS:]),
            sequence=sequence,
        )
        self._publisher.status(status, alerts)

    def _verdict(self, now: int) -> tuple[Health, list[str]]:
        (values, faults), needs_model = self._readings(now), self._deployment.needs_model
        raised = (alarm for alarm in self._store.alarms.by_key.values() if alarm.level)
        problems = [one.message for one in raised if one.kind == "system" or one.name.endswith(".overdue")]
        unusable = sum(not isfinite(values[column]) for column in self._sensors)
        is_blind = 0 < len(self._sensors) == unusable or (needs_model and not self._deployment.model_id)
        if faulty := sum(map(bool, faults)):
            problems.append(f"{faulty} of {len(values)} tags have no usable value")
        if self.steps:
            answers = {f"The prediction {name}": found.value[-1] for name, found in self.steps.estimates.items()}
            answers |= {f"The detector {name}": scores[-1] for name, scores in self.steps.scores.items()}
            silent = [f"{what} has no answer" for what, answer in answers.items() if not isfinite(answer)]
            is_blind |= needs_model and 0 < len(silent) == len(answers)
            problems += silent
        awaits_step = needs_model and not (self.steps and (answers or not self._deployment.model_id))
        if awaits_step or not (self.scans or self._carried):
            what, length = ("step", self._site.step) if awaits_step else ("scan", self._site.scan)
            due = format_time((now // length + 1) * length + self._site.lateness)
            when = "with `outfall replay`" if self._rehearsal else f"at {due}"
            problems.append(f"No {what} has closed yet; the first does {when}")
        return "blind" if is_blind else "degraded" if problems else "ok", problems

    def values(self, now: int) -> list[float]:
        """NaN for a tag with no usable one."""
        return self._readings(now)[0]

    def _readings(self, now: int) -> tuple[list[float], list[int]]:
        """Each tag's value and fault. Before a scan has closed, there is only its newest reading to show."""
        if self.scans:
            return self.scans.values[-1].tolist(), self.scans.faults[-1].tolist()
        values = []
        for tag, (heard, value) in zip(self._site.tags.values(), self._plant.grid.state.newest, strict=True):
            is_fresh = tag.on_change or now - heard <= (tag.stale_after or self._site.oldest_current)
            values.append(value if is_fresh and tag.bounds[0] <= value <= tag.bounds[1] else nan)
        pairs = [self._carried.get(column, (value, Fault.NONE)) for column, value in enumerate(values)]
        return [value for value, _ in pairs], [fault for _, fault in pairs]

    def _tags(self, now: int) -> dict[str, TagStatus]:
        statuses, tags, newest = {}, self._site.tags, self._plant.grid.state.newest
        for column, (name, value, fault) in enumerate(zip(tags, *self._readings(now), strict=True)):
            heard = self._labs.newest_sample(name) if tags[name].is_lab else newest[column][0]
            if self.scans and self.scans.marks[-1, column] > Mark.CARRIED and isfinite(value):
                heard = self.scans.block.end - int(self.scans.age[-1, column])  # what has come since is not this value
            if self.scans and tags[name].formula and not tags[name].is_lab:
                heard = self.scans.block.end - int(self.scans.age[-1, column])
            state = Fault(fault or (0 if isfinite(value) else Fault.WAITING)).label
            age = max(now - heard, 0) / SECOND if heard else None
            statuses[name] = TagStatus(state, value if isfinite(value) else None, age)
        return statuses
