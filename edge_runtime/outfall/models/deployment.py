"""Which models run, and what happens when one is replaced or fails."""

import gc
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from outfall.encoding import pack, unpack
from outfall.engine.blocks import Block
from outfall.engine.model import Model
from outfall.engine.plant import Plant, Progress
from outfall.engine.prediction.targets import PairedErrors, PairedErrorsState
from outfall.errors import OutfallError, describe_failure
from outfall.files import write_atomically
from outfall.models.bundle import Bundle, lacking
from outfall.models.crashes import CrashWatch
from outfall.models.recovery import Recovery
from outfall.models.roles import Roles
from outfall.models.settings import Modelled, Settings
from outfall.models.starting import Start
from outfall.protocol.messages import Learning, Models
from outfall.site import Site
from outfall.store.columns import Columns, rearrange_grid
from outfall.store.folder import StateFolder
from outfall.store.journal import Journal
from outfall.store.labs import LabStore

if TYPE_CHECKING:
    from outfall.models.trial import Trial

log = logging.getLogger("outfall")
_WATCHED_STEPS = 300  # after a start or a swap: a crash loop shows by then, and later the note would only wear the disk
_SHADOW_RESULTS = 2000  # the latest, on which a shadow is scored


class Shadow:
    """A model that runs beside the active one. It is scored, and nothing that it says is published."""

    def __init__(self, plant: Plant, active_id: str | None, recovery: Recovery) -> None:
        """Scores that were saved against the same `active_id` are taken up again."""
        self.plant, self._active_id, self._recovery = plant, active_id, recovery
        self._errors = {name: PairedErrors(plant.site, name, _SHADOW_RESULTS) for name in plant.model.predictors}
        self._path = recovery.path_for(plant.model.id).with_suffix(".scores")
        with suppress(OSError, msgspec.DecodeError):
            saved_against, states = unpack(self._path.read_bytes(), tuple[str | None, dict[str, PairedErrorsState]])
            for name in self._errors.keys() & states.keys() if saved_against == active_id else ():
                self._errors[name].state = states[name]

    def advance(self, block: Block, active: list[Progress]) -> None:
        own = {(one.signals.first, len(one.signals)): one for done in self.plant.advance(block) for one in done.steps}
        for outputs in (one for done in active for one in done.steps):
            if twin := own.get((outputs.signals.first, len(outputs.signals))):
                for name in outputs.estimates.keys() & twin.estimates.keys():
                    self._errors[name].advance(
                        outputs.signals, outputs.estimates[name].value, twin.estimates[name].value
                    )

    def rmse(self) -> dict[str, dict[str, float]]:
        scored = ((name, paired.rmse()) for name, paired in self._errors.items())
        return {name: dict(zip(("active", "shadow"), errors, strict=True)) for name, errors in scored if errors}

    def checkpoint(self) -> None:
        self._recovery.save(self.plant)
        with suppress(OSError):  # the checkpoint has told of it
            write_atomically(
                self._path, pack((self._active_id, {name: one.state for name, one in self._errors.items()}))
            )


class Deployment:
    """`plant` stays the same when its model changes. New settings bring a new one, and `on_switch` is then called."""

    def __init__(
        self, settings: Settings, folder: StateFolder, journal: Journal, labs: LabStore, given: Path | None
    ) -> None:
        self.settings, self._folder, self._journal, self._labs = settings, folder, journal, labs
        self.on_switch: Callable[[], None] = lambda: None
        self._site = site = settings.to_run()
        self._recovery = recovery = Recovery(folder, site, journal, labs)
        self.store, self._watch = settings.store, CrashWatch(folder.path / "in-model")
        self._modelled = Modelled(folder.path / "modelled.json", self.store.roles, site)
        self._comeback: Trial | None = None  # of the previous model, after the active one failed
        self._steps_to_watch = _WATCHED_STEPS
        self._has_retired = False  # a model, whose memory is still to be freed
        start = Start(site, self.store, recovery, self._watch)
        self.plant = start.active(given)
        self.plant.grid.state = journal.open_scans() or self.plant.grid.state
        self._failure = "; ".join(start.failures)
        self._shadow = Shadow(plant, self.model_id, recovery) if (plant := start.shadow()) else None
        self.notices: list[str] = []  # what happened, and has not been reported
        if start.failures and self.model_id:
            self._notice(f"{'; '.join(start.failures)}. Model {self.model_id} runs")
        self._settle()

    @property
    def model_id(self) -> str | None:
        return self.plant.model.id

    @property
    def problem(self) -> str | None:
        learning = self.learning()
        if misfits := [one for one in self.plant.model.misfits if one not in map(lacking, learning)]:
            return f"Only a part of model {self.model_id} runs: {'; '.join(misfits)}. Train it again, and flash it"
        if self.model_id or not self.needs_model:
            return None
        mend = "Going back to the previous model" if self._comeback else "There is no model; flash one"
        return f"{self._failure}. {mend}" if self._failure else mend

    @property
    def needs_model(self) -> bool:
        """Whether any prediction or detector is past learning."""
        return len(self.learning()) < len(self._site.predictions) + len(self._site.detectors)

    @property
    def is_falling_back(self) -> bool:
        return self._comeback is not None

    def learning(self) -> dict[str, Learning]:
        """The predictions and detectors that have never had a model here."""
        if self.store.roles.active and not self.model_id:
            return {}
        return {name: one for name, one in self.plant.learning().items() if name not in self._modelled.names}

    def models(self) -> Models:
        roles = self.store.roles
        return Models(self.model_id, roles.previous, roles.shadow, self._shadow.rmse() if self._shadow else {})

    def advance(self, block: Block) -> list[Progress]:
        with self._watching(self.plant):
            progress = self.plant.advance(block)
        if self._shadow:
            with self._watching(self._shadow.plant):
                self._shadow.advance(block, progress)
            if failure := self._shadow.plant.failure:
                self._notice(
                    f"The shadow {self.store.roles.shadow} failed, and is dropped: {describe_failure(failure)}"
                )
                self._shadow = None
                self.store.change(self.store.roles.shadowing(None))
        self._steps_to_watch -= len(progress[-1].steps)
        return progress

    def tend(self) -> None:
        """Called between scans: about once a second, and before a request is answered."""
        self.store.save()
        if self._has_retired and self._steps_to_watch < _WATCHED_STEPS:  # its last outputs have been replaced
            self._has_retired = False
            gc.collect()  # a bundle and its graphs refer to each other, and a quiet service seldom collects
        if self.store.roles.previous and (reason := self.plant.no_output_reason):  # or else the status says blind
            self.plant.drop_model(OutfallError(reason))
        if failure := self.plant.failure:
            self._fall_back(failure)
        try:
            if self._comeback and (plant := self.plant_from(self._comeback)):
                self._swap(plant)
                self._notice(f"{self._failure}. Rolled back to {self.model_id}")
        except Exception as error:
            self._give_up(error)

    def try_out(self, bundle: bytes, *, in_part: bool = False, site: Site | None = None) -> "Trial":
        """With `site`, those settings are tried too."""
        from outfall.models.trial import Brief, Trial

        self.checkpoint() if site else self.flush()
        state, running = str(self._folder.path), self.model_id
        return Trial(Brief(site or self._site, state, bundle, in_part, has_new_settings=bool(site), running=running))

    def plant_from(self, trial: "Trial") -> Plant | None:
        """Once the trial is over, a plant with its model that has caught up with the running one."""
        if (checkpoint := trial.result()) is None:
            return None
        self.flush()
        if trial.site and not trial.bundle:
            return self._recovery.with_site(trial.site).resumed(Model(), checkpoint)
        bundle = Bundle(trial.bundle)
        recover = self._recovery.with_site(trial.site).resumed if trial.site else self._recovery.candidate
        try:
            with self._watch.inside(bundle.id):
                plant = recover(bundle.model_for(trial.site or self._site), checkpoint)
        except Exception as error:
            raise OutfallError(f"the model fails on the latest steps: {describe_failure(error)}") from None
        self.store.keep(bundle)
        return plant

    def activate(self, candidate: Plant, roles: Roles) -> None:
        """`roles` are stored first: a kill leaves the old model or the new one, and a full disk the old."""
        self.checkpoint()
        self.store.commit(roles)
        self._swap(candidate)

    def switch(self, candidate: Plant, declared: Site, roles: Roles) -> None:
        """To other settings, and perhaps another model. One write of `roles` decides both, as in `activate`."""
        old, site = self.plant, candidate.site
        candidate.take_over_from(old)
        candidate.grid.state = rearrange_grid(old.grid.state, Columns.of(old.site).places_in(site), site)
        self.checkpoint()
        if candidate.model.id != self.model_id:  # or else a start after a kill would have no sums to go on from
            self._recovery.save(candidate)
        self.store.commit(roles)
        self._cancel_comeback()
        self.settings.adopt(declared)
        self._journal.follow(site)
        self._labs.follow(site)
        self.plant, self._site, self._recovery, self._shadow = candidate, site, self._recovery.with_site(site), None
        self._modelled.note(candidate, anew=candidate.model.id != old.model.id)
        self._steps_to_watch, self._has_retired = _WATCHED_STEPS, True
        self._settle()
        self.on_switch()

    def promote(self, roles: Roles) -> None:
        assert self._shadow, "the roles name a shadow"
        self.activate(self._shadow.plant, roles)

    def set_shadow(self, candidate: Plant | None, roles: Roles) -> None:
        self.store.commit(roles)
        self._shadow = Shadow(candidate, self.model_id, self._recovery) if candidate else None
        self._steps_to_watch, self._has_retired = _WATCHED_STEPS, True
        self._settle()

    def flush(self) -> None:
        self._journal.flush(self.plant.grid.state)

    def checkpoint(self) -> None:
        self.flush()
        self._recovery.save(self.plant)
        if self._shadow:
            self._shadow.checkpoint()

    def close(self) -> None:
        self.checkpoint()
        self._cancel_comeback()
        self._watch.close()

    def _watching(self, plant: Plant) -> AbstractContextManager[None]:
        return self._watch.inside(plant.model.id) if self._steps_to_watch > 0 and plant.model.id else nullcontext()

    def _fall_back(self, failure: Exception) -> None:
        """Goes on with no model until the previous one is warm. A model with none before it is tried at a restart."""
        roles, self.plant.failure = self.store.roles, None
        self._failure = f"Model {roles.active} failed: {describe_failure(failure)}"
        log.error(self._failure, exc_info=failure)
        self.checkpoint()
        if roles.previous:
            self.store.change(roles.activating(roles.previous, keep_previous=False))
            try:
                self._comeback = self.try_out(self.store.read(roles.previous), in_part=True)
            except Exception as error:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._comeback = None
        self._failure += f". The previous model cannot run either: {describe_failure(error)}"

    def _swap(self, candidate: Plant) -> None:
        self._cancel_comeback()
        self.plant.take_model(candidate)
        shadow = self._shadow.plant if self._shadow and self.store.roles.shadow else None
        self._shadow = Shadow(shadow, self.model_id, self._recovery) if shadow else None
        self._steps_to_watch, self._has_retired = _WATCHED_STEPS, True
        self._settle()

    def _settle(self) -> None:
        self.checkpoint()
        self._modelled.note(self.plant)
        self._recovery.prune({self.model_id, *self.store.roles.held})

    def _cancel_comeback(self) -> None:
        if self._comeback:
            self._comeback.cancel()
        self._comeback = None

    def _notice(self, message: str) -> None:
        log.warning(message)
        self.notices.append(message)
