"""Which model a start runs: the active one, or else the previous one, or else the one given with --model."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from outfall.engine.model import Model
from outfall.engine.plant import Plant
from outfall.errors import OutfallError, describe_failure
from outfall.models.bundle import Bundle
from outfall.models.crashes import MOST_DEATHS, CrashWatch
from outfall.models.recovery import Recovery
from outfall.models.roles import ModelStore
from outfall.site import Site


class Start:
    def __init__(self, site: Site, store: ModelStore, recovery: Recovery, watch: CrashWatch) -> None:
        self._site, self._store, self._recovery, self._watch = site, store, recovery, watch
        self._given: Bundle | None = None
        self.failures: list[str] = []
        if killer := watch.take_killer():
            store.change(replace(store.roles, barred=(*store.roles.barred, killer)))

    def active(self, given: Path | None) -> Plant:
        """If no model works, the roles stay as they are: the cause may be a slip in the site file."""
        store, before, recovery = self._store, self._store.roles, self._recovery
        self._given = self._read_given(given) if given else None
        given_id = self._given.id if self._given else None
        is_new = given_id is not None and given_id not in before.given and not store.is_guessed
        leading = given_id if is_new else before.active
        for model_id in dict.fromkeys([leading, before.active, before.previous, given_id]):
            recover = recovery.plant if model_id == before.active else recovery.candidate
            if model_id and (plant := self._plant(model_id, recover, is_demanded=model_id == given_id == leading)):
                break
        else:
            return recovery.without_model(None if recovery.path_for(None).exists() else before.active)
        roles = before
        if model_id != before.active:
            candidate, plant = plant, recovery.without_model(before.active)
            plant.take_model(candidate)
            roles = roles.activating(model_id, keep_previous=model_id == leading)
        if self._given and given_id in roles.held:
            store.keep(self._given)
        if given_id and given_id not in roles.given:
            roles = replace(roles, given=(*roles.given, given_id))
        store.change(roles)
        return plant

    def shadow(self) -> Plant | None:
        if (model_id := self._store.roles.shadow) is None:
            return None
        if (plant := self._plant(model_id, self._recovery.candidate)) is None:
            self._store.change(self._store.roles.shadowing(None))
        return plant

    def _read_given(self, path: Path) -> Bundle | None:
        """Once a model is installed, a file that has gone or rotted must not keep the service down."""
        try:
            return Bundle.load(path)
        except (OSError, OutfallError) as error:
            if self._store.roles.active is None:
                raise
            self.failures.append(f"--model cannot be used: {error}")
            return None

    def _plant(self, model_id: str, recover: Callable[[Model], Plant], *, is_demanded: bool = False) -> Plant | None:
        """A model that --model demands, and of which nothing fits, stops the start."""
        model: Model | None = None
        if model_id in self._store.roles.barred:
            self.failures.append(f"Model {model_id} killed the service {MOST_DEATHS} times in a row")
            return None
        try:
            with self._watch.inside(model_id):
                model = self._bundle(model_id).verified_model(self._site, in_part=True)
                return recover(model)
        except Exception as error:
            if is_demanded and model is None:
                raise
            self.failures.append(f"Model {model_id} cannot run: {describe_failure(error)}")
            return None

    def _bundle(self, model_id: str) -> Bundle:
        if self._given and self._given.id == model_id:
            return self._given
        return Bundle(self._store.read(model_id), "it")
