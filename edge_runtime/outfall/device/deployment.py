"""Which models run, and what happens when one is replaced or fails."""

import gc
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from outfall.bundle import Bundle
from outfall.device.folder import StateFolder
from outfall.device.recovery import Recovery
from outfall.engine.blocks import Block
from outfall.engine.pipeline import Outputs
from outfall.errors import OutfallError
from outfall.protocol.messages import Models
from outfall.site import Site
from outfall.updates.crashes import CrashWatch
from outfall.updates.handover import handover_steps, hold_alarms
from outfall.updates.shadow import Shadow
from outfall.updates.soundness import CheckedEngine, describe_failure
from outfall.updates.starting import Start
from outfall.updates.store import ModelStore, Roles

if TYPE_CHECKING:
    from outfall.updates.trial import Trial

log = logging.getLogger("outfall")

_WATCHED_STEPS = 300  # after a start or a swap: a crash loop shows by then, and later the note would only wear the disk


class Deployment:
    def __init__(self, site: Site, folder: StateFolder, recovery: Recovery, given: Path | None) -> None:
        self._site, self._folder, self._recovery = site, folder, recovery
        self.store, self._watch = ModelStore(folder), CrashWatch(folder.path / "in-model")
        self.flush: Callable[[], None] = lambda: None  # puts every closed step in the journal
        self._comeback: Trial | None = None  # of the previous model, after the active one failed
        self._steps_to_watch, self._steps_to_hold = _WATCHED_STEPS, 0
        self._has_retired = False  # a model, whose memory is still to be freed
        start = Start(site, self.store, recovery, self._watch)
        self.engine = start.active(given)
        self._failure = "; ".join(start.failures)
        self._shadow = Shadow(engine, self.model_id, recovery) if (engine := start.shadow()) else None
        self.notices: list[str] = []  # what happened, and has not been reported
        if start.failures and self.model_id:
            self._notice(f"{'; '.join(start.failures)}. Model {self.model_id} runs")
        self._settle()

    @property
    def model_id(self) -> str | None:
        return self.engine.model_id

    @property
    def problem(self) -> str | None:
        if self.model_id or not self._site.modelled_tags():
            return None
        mend = "Going back to the previous model" if self._comeback else "There is no model; flash one"
        return f"{self._failure}. {mend}" if self._failure else mend

    def models(self) -> Models:
        roles = self.store.roles
        return Models(self.model_id, roles.previous, roles.shadow, self._shadow.rmse() if self._shadow else {})

    def advance(self, block: Block) -> Outputs:
        outputs = self._advance_active(block)
        if self._shadow:
            try:
                with self._watching(self._shadow.engine):
                    self._shadow.advance(block, outputs)
            except Exception as error:
                self._notice(f"The shadow {self.store.roles.shadow} failed, and is dropped: {describe_failure(error)}")
                self._shadow = None
                self.store.change(self.store.roles.shadowing(None))
        if self.model_id is None:  # with no detector, nobody can say that an event is over
            hold_alarms(self._site, outputs, len(block), limits=self._comeback is not None)
        elif self._steps_to_hold > 0:
            hold_alarms(self._site, outputs, self._steps_to_hold, limits=True)
        self._steps_to_watch -= len(block)
        self._steps_to_hold -= len(block)
        return outputs

    def tend(self) -> None:
        """Called about once a second, between steps."""
        self.store.save()
        if self._has_retired and self._steps_to_watch < _WATCHED_STEPS:  # its last outputs have been replaced
            self._has_retired = False
            gc.collect()  # a bundle and its graphs refer to each other, and a quiet service seldom collects
        if self.engine.muteness and self.store.roles.previous:  # with nothing to go back to, the status says blind
            self._fail(self.engine.muteness)
            self.checkpoint()
        try:
            if self._comeback and (engine := self.engine_from(self._comeback)):
                self._swap(engine)
                self._notice(f"{self._failure}. Rolled back to {self.model_id}")
        except Exception as error:
            self._give_up(error)

    def try_out(self, bundle: bytes) -> "Trial":
        from outfall.updates.trial import Brief, Trial

        return Trial(Brief(self._site, str(self._folder.path), bundle))

    def engine_from(self, trial: "Trial") -> CheckedEngine | None:
        """Once the trial is over, an engine that has caught up with the running one."""
        if (checkpoint := trial.result()) is None:
            return None
        self.flush()
        bundle = Bundle(trial.bundle)
        try:
            with self._watch.inside(bundle.id):
                engine = self._recovery.resume(bundle.model, checkpoint)
        except Exception as error:
            raise OutfallError(f"the model fails on the latest steps: {describe_failure(error)}") from None
        self.store.keep(bundle)
        return engine

    def activate(self, engine: CheckedEngine, roles: Roles) -> None:
        """`roles` are stored first: a kill leaves the old model or the new one, and a full disk the old."""
        self.checkpoint()
        self.store.commit(roles)
        self._swap(engine)

    def promote(self, roles: Roles) -> None:
        assert self._shadow, "the roles name a shadow"
        self.activate(self._shadow.engine, roles)

    def set_shadow(self, engine: CheckedEngine | None, roles: Roles) -> None:
        self.store.commit(roles)
        self._shadow = Shadow(engine, self.model_id, self._recovery) if engine else None
        self._steps_to_watch, self._has_retired = _WATCHED_STEPS, True
        self._settle()

    def checkpoint(self) -> None:
        self.flush()
        self._recovery.save(self.engine)
        if self._shadow:
            self._shadow.checkpoint()

    def close(self) -> None:
        self.checkpoint()
        self._cancel_comeback()
        self._watch.close()

    def _advance_active(self, block: Block) -> Outputs:
        try:
            with self._watching(self.engine):
                return self.engine.advance(block)
        except Exception as error:
            if self.model_id is None:
                raise
            log.exception("Model %s failed", self.model_id)
            self._fail(describe_failure(error))
        return self.engine.advance(block)

    def _watching(self, engine: CheckedEngine) -> AbstractContextManager[None]:
        return self._watch.inside(engine.model_id) if self._steps_to_watch > 0 and engine.model_id else nullcontext()

    def _fail(self, why: str) -> None:
        """Goes on with no model until the previous one is warm. A model with none before it is tried at a restart."""
        roles = self.store.roles
        self._failure = f"Model {self.model_id} failed: {why}"
        self.flush()
        self.engine = self._recovery.salvage(self.engine)
        self._recovery.save(self.engine)
        if roles.previous:
            self.store.change(roles.activating(roles.previous, keep_previous=False))
            try:
                self._comeback = self.try_out(self.store.read(roles.previous))
            except Exception as error:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._comeback = None
        self._failure += f". The previous model cannot run either: {describe_failure(error)}"

    def _swap(self, engine: CheckedEngine) -> None:
        self._cancel_comeback()
        engine.restore(self.engine.snapshot())
        self.engine = engine
        shadow = self._shadow.engine if self._shadow and self.store.roles.shadow else None
        self._shadow = Shadow(shadow, self.model_id, self._recovery) if shadow else None
        self._steps_to_watch, self._has_retired = _WATCHED_STEPS, True
        self._steps_to_hold = handover_steps(self._site)
        self._settle()

    def _settle(self) -> None:
        self.checkpoint()
        self._recovery.prune({self.model_id, *self.store.roles.held})

    def _cancel_comeback(self) -> None:
        if self._comeback:
            self._comeback.cancel()
        self._comeback = None

    def _notice(self, message: str) -> None:
        log.warning(message)
        self.notices.append(message)
