"""The status: what it says, and when it goes out."""

from math import isfinite, nan

from msgspec.structs import replace

from outfall import __version__
from outfall.device.clock import Clock
from outfall.device.intake import Intake
from outfall.device.ledger import Ledger
from outfall.device.monitor import Monitor
from outfall.device.publisher import Publisher
from outfall.engine.blocks import Fault
from outfall.protocol.messages import HEARTBEAT_S, Health, Status, TagStatus
from outfall.site import Site
from outfall.times import SECOND, format_time

_HEARTBEAT = HEARTBEAT_S * SECOND
_MOST_ALARMS = 50  # in one status: about 15 kB


class Heartbeat:
    def __init__(
        self,
        site: Site,
        ledger: Ledger,
        monitor: Monitor,
        intake: Intake,
        publisher: Publisher,
        clock: Clock,
        *,
        rehearsal: bool,
    ) -> None:
        self._site, self._ledger, self._monitor = site, ledger, monitor
        self._intake, self._publisher, self._clock = intake, publisher, clock
        self._sensors = sum(not tag.is_lab for tag in site.tags.values())
        self._needs_model = bool(site.modelled_tags())
        self._rehearsal = rehearsal
        self._beaten = clock.elapsed()
        self._announced: object = None

    def tend(self, now: int, *, at_once: bool = False) -> None:
        """Call about once a second. A change of health, an alarm or a model does not wait for the next beat."""
        models, elapsed = self._monitor.deployment.models(), self._clock.elapsed()
        health, problems = self._verdict(now)
        alerts = self._ledger.latest.values()
        sequence = max((alert.sequence for alert in alerts), default=0)
        essence = health, sequence, models.active, models.previous, models.shadow
        if not at_once and essence == self._announced and elapsed - self._beaten < _HEARTBEAT - SECOND:
            return
        self._announced, self._beaten = essence, elapsed
        outputs, router = self._monitor.outputs, self._intake.router
        standing = sorted((alert for alert in alerts if alert.state != "normal"), key=lambda alert: alert.priority)
        status = Status(
            "online",
            models.active,
            self._intake.received,
            time=format_time(self._clock.wall()),
            heartbeat_s=_HEARTBEAT / SECOND,
            health=health,
            problems=problems,
            last_step=format_time(int(outputs.signals.times[-1])) if outputs else None,
            tags=self._tags(now),
            rejected=router.rejected,
            rejections=router.rejections,
            outbox=len(self._ledger.waiting),
            models=models,
            version=__version__,
            alarms=[replace(alert, evidence={}) for alert in standing[:_MOST_ALARMS]],
            more_alarms=len(standing[_MOST_ALARMS:]),
            sequence=sequence,
        )
        self._publisher.status(status, alerts)

    def _verdict(self, now: int) -> tuple[Health, list[str]]:
        alarms = self._ledger.alarms.by_key.values()
        problems = [alarm.message for alarm in alarms if alarm.level and alarm.kind == "system"]
        if (outputs := self._monitor.outputs) is None:
            can_see = not self._sensors or any(map(isfinite, self._fresh_readings(now)))
            when = "with `outfall replay`" if self._rehearsal else f"at {format_time(self._monitor.due)}"
            problems.append(f"No step has closed yet; the first does {when}")
            return "degraded" if can_see and not self._monitor.deployment.problem else "blind", problems
        faults = outputs.signals.faults[-1].tolist()
        if unusable := sum(map(bool, faults)):
            problems.append(f"{unusable} of {len(faults)} tags have no usable value")
        answers = {f"The prediction {name}": found.value[-1] for name, found in outputs.estimates.items()}
        answers |= {f"The detector {name}": scores[-1] for name, scores in outputs.scores.items()}
        silent = [f"{what} has no answer" for what, answer in answers.items() if not isfinite(answer)]
        blind = 0 < self._sensors == unusable or (self._needs_model and len(silent) == len(answers))
        return "blind" if blind else "degraded" if problems or silent else "ok", problems + silent

    def _fresh_readings(self, now: int) -> list[float]:
        """What there is to show before a step has closed, which may take a day: each tag's newest good reading."""
        values = []
        for (name, tag), (heard, value) in zip(self._site.tags.items(), self._monitor.grid.state.newest, strict=True):
            (low, high), stale_after = tag.bounds, self._site.stale_after(name)
            is_fresh = stale_after is None or now - heard <= stale_after
            values.append(value if is_fresh and low <= value <= high else nan)
        return values

    def _tags(self, now: int) -> dict[str, TagStatus]:
        outputs, tags = self._monitor.outputs, self._site.tags
        values = outputs.signals.values[-1].tolist() if outputs else self._fresh_readings(now)
        faults = outputs.signals.faults[-1].tolist() if outputs else [Fault.NONE] * len(tags)
        statuses = {}
        for name, value, fault, (heard, _) in zip(tags, values, faults, self._monitor.grid.state.newest, strict=True):
            heard = self._monitor.labs.newest_sample(name) if tags[name].is_lab else heard
            state = Fault(fault or (0 if isfinite(value) else Fault.WAITING)).label
            age = max(now - heard, 0) / SECOND if heard else None
            statuses[name] = TagStatus(state, value if isfinite(value) else None, age)
        return statuses
