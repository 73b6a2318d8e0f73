"""The `model` alerts: inputs that training never saw, and errors that call for retraining."""

from typing import Any

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Condition, Floats, Ints, Level, Signals
from outfall.engine.delays import LONG_AGO, streak
from outfall.engine.prediction.spec import InputsSpec
from outfall.site import Site
from outfall.times import DAY, HOUR

# Shares of results that missed badly, where one in ten is normal: a sudden loss shows soon, and a lesser one in time.
_SUDDEN, _LASTING, _CLEAR_AT = 0.6, 0.4, 0.25
_FAR = 0.25  # widths of the training range
_NAMED = 4


class AlertState(Struct):
    outside_for: Ints | None = None  # for each input, the steps outside and far outside; None while all is calm
    calm_for: int = LONG_AGO
    error_is_up: bool = False


class ModelAlerts:
    def __init__(self, site: Site, name: str, spec: InputsSpec) -> None:
        self._site, self._name, self._spec = site, name, spec
        self._on_delay = min(max(site.steps_in(2 * HOUR), 3), 60)
        self._off_delay = min(max(site.steps_in(3 * DAY), 7), 300)

    def range(self, state: AlertState, signals: Signals, excess: Floats | None) -> list[Condition]:
        """Up once an input has stayed far outside for a while; down once none has stayed outside at all for long."""
        if excess is None and state.calm_for >= self._off_delay:
            state.outside_for = None
            return []
        if excess is None:
            excess = np.zeros((len(signals), len(self._spec.tags)))
        outside_for = streak(excess[:, None] > [[0], [_FAR]], 0 if state.outside_for is None else state.outside_for)
        outside, far = (outside_for >= self._on_delay).swapaxes(0, 1)
        calm_for = streak(~outside.any(axis=1), state.calm_for)
        state.outside_for, state.calm_for = outside_for[-1].copy(), int(calm_for[-1])
        rise, keep = far.any(axis=1) * Level.WARNING, (calm_for < self._off_delay) * Level.WARNING
        if not keep.any():
            return []
        return [Condition("model", f"{self._name}.range", rise, keep, lambda row: self._left(signals, row, far[row]))]

    def error(self, state: AlertState, misses: list[tuple[slice, tuple[float, float]]]) -> list[Condition]:
        """`misses` has an entry for each stretch of the block's rows."""
        raised = []
        for rows, (latest, longer) in misses:
            share = max(latest, longer)
            state.error_is_up = latest >= _SUDDEN or longer >= _LASTING or (state.error_is_up and share > _CLEAR_AT)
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
