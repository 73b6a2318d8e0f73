"""How the service judges itself: its `system` alerts, and its status."""

from math import isfinite

import numpy as np

from outfall import __version__
from outfall.device.ledger import Ledger
from outfall.device.monitor import Monitor
from outfall.engine.blocks import Fault, Level
from outfall.messages import Health, Status, TagStatus
from outfall.payloads import Router
from outfall.site import Site
from outfall.times import MINUTE, SECOND, format_time

HEARTBEAT = 15 * SECOND
_NOTICE = 10 * MINUTE  # how long something that happened once stays active
_LASTING = "broker", "model", "disk"


class SelfCheck:
    def __init__(self, site: Site, ledger: Ledger, monitor: Monitor) -> None:
        self._site, self._ledger, self._alarms, self._monitor = site, ledger, ledger.alarms, monitor
        self._noticed: dict[str, int] = {}

    def notice(self, name: str, message: str, now: int) -> None:
        """Something that happened, and is over. It stays as `returned` until someone acknowledges it."""
        self._noticed[name] = now
        self._alarms.report(name, Level.WARNING, message, now)

    def review(self, problems: dict[str, str | None], now: int) -> None:
        """Raises each lasting problem, and ends the ones that are None and the notices that are old."""
        for name, problem in problems.items():
            if problem:
                self._alarms.report(name, Level.ALARM, problem, now)
            else:
                self._alarms.withdraw(name, now)
        for alarm in self._alarms.by_key.values():
            is_notice = alarm.level and not alarm.from_engine and alarm.name not in _LASTING
            if is_notice and abs(now - self._noticed.get(alarm.name, alarm.raised)) > _NOTICE:
                self._alarms.withdraw(alarm.name, now)

    def has_stale_tags(self) -> bool:
        outputs = self._monitor.outputs
        return outputs is not None and bool((outputs.signals.faults[-1] == Fault.STALE).any())

    def verdict(self) -> tuple[Health, list[str]]:
        alarms = self._alarms.by_key.values()
        problems = [alarm.message for alarm in alarms if alarm.level and alarm.kind == "system"]
        if (outputs := self._monitor.outputs) is None:
            return "blind", [*problems, "No step has closed yet"]
        faults = outputs.signals.faults[-1].tolist()
        if unusable := sum(map(bool, faults)):
            problems.append(f"{unusable} of {len(faults)} tags have no usable value")
        answers = {f"The prediction {name}": found.value[-1] for name, found in outputs.estimates.items()}
        answers |= {f"The detector {name}": scores[-1] for name, scores in outputs.scores.items()}
        silent = [f"{what} has no answer" for what, answer in answers.items() if not isfinite(answer)]
        sensors = sum(not tag.is_lab for tag in self._site.tags.values())
        blind = 0 < sensors == unusable or (len(silent) == len(answers) and bool(self._site.modelled_tags()))
        return "blind" if blind else "degraded" if problems or silent else "ok", problems + silent

    def status(self, router: Router, received: int, now: int, wall: int) -> Status:
        health, problems = self.verdict()
        outputs, deployment = self._monitor.outputs, self._monitor.deployment
        return Status(
            "online",
            deployment.model_id,
            received,
            time=format_time(wall),
            heartbeat_s=HEARTBEAT / SECOND,
            health=health,
            problems=problems,
            last_step=format_time(int(outputs.signals.times[-1])) if outputs else None,
            tags=self._tags(now),
            rejected=router.rejected,
            rejections=router.rejections,
            outbox=len(self._ledger.waiting),
            models=deployment.models(),
            version=__version__,
        )

    def _tags(self, now: int) -> dict[str, TagStatus]:
        outputs, tags = self._monitor.outputs, self._site.tags
        values = outputs.signals.values[-1] if outputs else np.full(len(tags), np.nan)
        faults = outputs.signals.faults[-1] if outputs else np.full(len(tags), Fault.WAITING)
        statuses = {}
        for name, value, fault, (heard, _) in zip(
            tags, values.tolist(), faults.tolist(), self._monitor.grid.state.newest, strict=True
        ):
            heard = self._monitor.labs.newest_sample(name) if tags[name].is_lab else heard
            state = Fault(fault or (0 if isfinite(value) else Fault.WAITING)).label
            age = max(now - heard, 0) / SECOND if heard else None
            statuses[name] = TagStatus(state, value if isfinite(value) else None, age)
        return statuses
