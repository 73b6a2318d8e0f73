"""A model that runs beside the active one. It is scored, and nothing that it says is published."""

from contextlib import suppress

import msgspec

from outfall.device.recovery import Recovery
from outfall.encoding import pack, unpack
from outfall.engine.blocks import Block
from outfall.engine.pipeline import Outputs
from outfall.engine.prediction.targets import PairedErrors, PairedErrorsState
from outfall.files import write_atomically
from outfall.updates.soundness import CheckedEngine

_MOST_RESULTS = 2000


class Shadow:
    def __init__(self, engine: CheckedEngine, rival: str | None, recovery: Recovery) -> None:
        """Scores that were saved against the same `rival` are taken up again."""
        self.engine, self._rival, self._recovery = engine, rival, recovery
        self._errors = {name: PairedErrors(engine.site, name, _MOST_RESULTS) for name in engine.site.predictions}
        self._path = recovery.path_for(engine.model_id).with_suffix(".scores")
        with suppress(OSError, msgspec.DecodeError):
            saved_rival, states = unpack(self._path.read_bytes(), tuple[str | None, dict[str, PairedErrorsState]])
            for name in self._errors.keys() & states.keys() if saved_rival == rival else ():
                self._errors[name].state = states[name]

    def advance(self, block: Block, active: Outputs) -> None:
        own = self.engine.advance(block)
        for name, estimates in active.estimates.items():
            self._errors[name].advance(active.signals, estimates.value, own.estimates[name].value)

    def rmse(self) -> dict[str, dict[str, float]]:
        scored = ((name, paired.rmse()) for name, paired in self._errors.items())
        return {name: dict(zip(("active", "shadow"), errors, strict=True)) for name, errors in scored if errors}

    def checkpoint(self) -> None:
        self._recovery.save(self.engine)
        with suppress(OSError):  # the checkpoint has told of it
            write_atomically(
                self._path, pack((self._rival, {name: paired.state for name, paired in self._errors.items()}))
            )
