"""The `model` alerts: inputs that training never saw, and errors that call for retraining."""

from typing import Any

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Condition, Floats, Ints, Level, Signals
from outfall.engine.delays import LONG_AGO, streak
from outfall.engine.prediction.spec import InputsSpec
from outfall.site import Site
from outfall.times import DAY, HOUR

_RAISE_AT, _CLEAR_AT = 0.6, 0.25  # shares of the latest results that missed badly; one in ten is normal
_NAMED = 4


class AlertState(Struct):
    outside_for: Ints | None = None  # by input
    range_clear_for: int = LONG_AGO  # steps since an input that had left the range was last outside it
    range_is_up: bool = False
    error_is_up: bool = False


class ModelAlerts:
    def __init__(self, site: Site, name: str, spec: InputsSpec) -> None:
        self._site, self._name, self._spec = site, name, spec
        self._delay = min(max(site.steps_in(2 * HOUR), 3), 60)
        self._off_delay = min(max(site.steps_in(DAY), 7), 300)

    def range(self, state: AlertState, signals: Signals, outside: Bools | None) -> list[Condition]:
        """Up once an input has stayed outside for a while, and down once all have been back for much longer."""
        if outside is None and not state.range_is_up:
            state.outside_for = None
            return []
        if outside is None:
            outside = np.zeros((len(signals), len(self._spec.tags)), bool)
        outside_for = streak(outside, 0 if state.outside_for is None else state.outside_for)
        left = outside_for >= self._delay
        calm_for = streak(np.count_nonzero(left, axis=1) == 0, state.range_clear_for)
        up = calm_for < self._off_delay
        state.outside_for, state.range_clear_for = outside_for[-1].copy(), int(calm_for[-1])
        state.range_is_up = bool(up[-1])
        if not up.any():
            return []
        rise, keep = (calm_for == 0) * Level.WARNING, up * Level.WARNING
        return [Condition("model", f"{self._name}.range", rise, keep, lambda row: self._left(signals, row, left[row]))]

    def error(self, state: AlertState, misses: list[tuple[slice, float]]) -> list[Condition]:
        """`misses` has an entry for each stretch of the block's rows."""
        raised = []
        for rows, share in misses:
            state.error_is_up = share >= _RAISE_AT or (state.error_is_up and share > _CLEAR_AT)
            if state.error_is_up:
                raised.append((rows, share))
        if not raised:
            return []
        shares = np.zeros(misses[-1][0].stop)
        for rows, share in raised:
            shares[rows] = share
        levels = (shares > 0) * Level.WARNING
        return [Condition("model", f"{self._name}.error", levels, levels, lambda row: self._missed(shares, row))]

    def _left(self, signals: Signals, row: int, left: Bools) -> tuple[str, dict[str, Any]]:
        spec, found = self._spec, {}
        for index in np.flatnonzero(left):
            tag = spec.tags[index]
            low, high = (
                float(end[index] * spec.scale[index] + spec.centre[index]) for end in (spec.lowest, spec.highest)
            )
            value = float(signals.values[row, self._site.columns([tag])[0]])
            found[tag] = {"value": value, "trained_min": low, "trained_max": high}
        named = [
            f"{tag} is {one['value']:.4g}, and was {one['trained_min']:.4g} to {one['trained_max']:.4g} in training"
            for tag, one in list(found.items())[:_NAMED]
        ]
        more = f"; and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
        message = f"{self._name} is outside its training range: {'; '.join(named)}{more}"
        return f"{message}. Check the probe; if it is right, trust the prediction less, and retrain", {"inputs": found}

    def _missed(self, shares: Floats, row: int) -> tuple[str, dict[str, Any]]:
        target, share = self._site.predictions[self._name].target, float(shares[row])
        message = (
            f"{self._name} has become less accurate: {share:.0%} of the latest measurements of {target} were far from "
            "it, against 10% in training. Check the probes; if they are right, it is time to retrain"
        )
        return message, {"share_missed": share, "share_missed_in_training": 0.1}
