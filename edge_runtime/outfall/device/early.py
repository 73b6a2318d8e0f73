"""At a slow step, a breach that the lab has measured does not wait for the step to close."""

from outfall.device.monitor import Monitor
from outfall.engine.alarms import Alarms
from outfall.engine.blocks import Block, Condition, Revealed
from outfall.engine.limits.permit import Permit
from outfall.engine.pipeline import Engine
from outfall.site import Site
from outfall.times import MINUTE


class EarlyBreaches:
    """A throwaway copy of the engine, with no model, is shown the results. It may raise an alarm, but not end one."""

    def __init__(self, site: Site, monitor: Monitor, alarms: Alarms) -> None:
        self._site, self._monitor, self._alarms = site, monitor, alarms
        self._limits = {name for name in site.limits if site.step > MINUTE and _needs_only_the_lab(site, name)}
        self._judged = 0  # the number of the last result that has been looked at

    def tend(self, now: int) -> None:
        labs = self._monitor.labs
        if not (self._limits and labs.unseen) or labs.last == self._judged:
            return
        self._judged = labs.last
        engine = Engine(self._site)
        engine.restore(self._monitor.deployment.engine.snapshot())
        block = Block.empty(self._monitor.grid.state.next_step, 1, len(self._site.tags))
        block.labs.extend(Revealed(0, result) for result in labs.unseen if self._site.is_lab(result.tag))
        conditions = self._own(engine.advance(block).conditions)
        self.drop_repeats(conditions)
        for condition in conditions:
            if condition.describe(0)[1].get("source") == "lab":
                self._alarms.anticipate(condition, now)

    def drop_repeats(self, conditions: list[Condition]) -> None:
        """What has been told early is no news when its step closes, and needs no second acknowledgement."""
        for condition in self._own(conditions):
            if condition.news is not None and (alarm := self._alarms.by_key.get(f"limit/{condition.name}")):
                for row in condition.news.nonzero()[0].tolist():
                    condition.news[row] = condition.describe(row) != (alarm.message, alarm.evidence)

    def _own(self, conditions: list[Condition]) -> list[Condition]:
        return [condition for condition in conditions if condition.kind == "limit" and condition.name in self._limits]


def _needs_only_the_lab(site: Site, name: str) -> bool:
    """A meter's flow is not known until the step has closed."""
    limit = site.limits[name]
    return site.is_lab(Permit(site, limit).tag) and (limit.flow is None or site.is_lab(limit.flow))
