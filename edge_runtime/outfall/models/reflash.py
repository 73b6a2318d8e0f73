"""A change of settings, with or without a model: what is checked before its trial, and the roles that follow."""

from msgspec.structs import replace

from outfall.errors import OutfallError
from outfall.models.bundle import Bundle
from outfall.models.deployment import Deployment
from outfall.models.roles import Flashed, Pair, Roles
from outfall.models.trial import Trial
from outfall.payloads import Router
from outfall.site import Site
from outfall.site.settings import changes, settings_id, settings_of, summarised, with_settings


class Reflash:
    """`bundle` is the model that is to run with the settings: empty for none, and None for the running one."""

    def __init__(
        self, deployment: Deployment, settings: str, bundle: bytes | None, *, is_rollback: bool, rehearsal: bool
    ) -> None:
        self._rehearsal = rehearsal
        self._deployment, self._is_rollback, self._keeps_model = deployment, is_rollback, bundle is None
        self.declared = with_settings(deployment.settings.file, settings)
        self._site = deployment.settings.to_run(self.declared)
        self._changes = changes(deployment.settings.declared, self.declared)
        self._running = running = deployment.model_id
        self._bundle = (deployment.store.read(running) if running else b"") if bundle is None else bundle

    @property
    def changes_settings(self) -> bool:
        return bool(self._changes)

    def try_out(self) -> Trial:
        if not self._rehearsal and not Router(self._site).filters:
            raise OutfallError("no tag of these settings has a topic, so the device would hear nothing")
        if self._keeps_model and self._bundle and not self._is_rollback:
            _check_model_goes_on(self._deployment, Bundle(self._bundle), self._site)
        in_part = self._keeps_model or self._is_rollback
        return self._deployment.try_out(self._bundle, in_part=in_part, site=self._site)

    def roles(self, model: str | None, *, could_see: bool) -> tuple[Roles, str]:
        """Those to store once the trial has passed, and the confirmation."""
        deployment = self._deployment
        before, settings = deployment.store.roles, deployment.settings
        if self._keeps_model and (deployment.model_id != self._running or deployment.is_falling_back):
            raise OutfallError("the running model failed meanwhile; see `outfall status`, and flash again")
        roles = before
        if not self._keeps_model:
            roles = before.activating(model) if model else replace(before, active=None, previous=None)
        flashed = Flashed(
            settings_of(self.declared),
            over=settings_of(settings.file),
            before=Pair(settings_of(settings.declared), deployment.model_id),
            probation=None if self._is_rollback or self._rehearsal else "could see" if could_see else "was blind",
        )
        parts = [f"Settings {settings_id(self.declared)} are active" + f", with model {model}" * bool(model)]
        parts += [summarised(self._changes), f"The shadow {roles.shadow} is dropped" * bool(roles.shadow)]
        roles = replace(roles, shadow=None, flashed=flashed, lineage=settings.lineage_with(self.declared))
        return roles, ". ".join(filter(None, parts))


def _check_model_goes_on(deployment: Deployment, bundle: Bundle, site: Site) -> None:
    """Settings alone never stop a prediction or a detector that they still declare."""
    old, new = deployment.plant.model, bundle.model_for(site)
    stopped = (old.predictors.keys() & site.predictions.keys()) - new.predictors.keys()
    stopped |= (old.detectors.keys() & site.detectors.keys()) - new.detectors.keys()
    if stopped or (new.misfits and not (new.predictors or new.detectors)):
        raise OutfallError(
            f"the running model does not fit these settings: {'; '.join(new.misfits)}. "
            "Make one that does with `outfall retrain`, and flash the two together"
        )
