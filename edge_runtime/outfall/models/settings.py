"""Which settings a device runs: those of its own site file, or those that were flashed since it was last edited."""

from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from outfall.engine.model_stages import model_stage_names
from outfall.engine.plant import Plant
from outfall.errors import OutfallError
from outfall.files import write_atomically
from outfall.models.roles import ModelStore, Roles
from outfall.protocol.transfer import Part, SettingsPage
from outfall.site import Site
from outfall.site.renames import Lineage, extended_lineage, with_later_names
from outfall.site.settings import changes, settings_id, settings_of, summarised, with_settings


class Settings:
    """`declared` is the site as its author wrote it. What runs also knows the later names of its tags."""

    def __init__(self, file: Site, store: ModelStore) -> None:
        self.file = self.declared = file
        self.notices: list[str] = []  # what became of flashed settings that no longer run; not yet reported
        self.store = store
        if flashed := store.roles.flashed:
            try:
                declared = with_settings(file, flashed.settings)
                if not changes(with_settings(file, flashed.over), file):
                    self.declared = declared
                elif lines := changes(declared, file):
                    self.notices.append(f"The edited site file replaces the flashed settings: {summarised(lines)}")
            except OutfallError as error:
                self.notices.append(f"The site file runs in place of the flashed settings, since {error}")
        self.id = settings_id(self.declared)

    def save(self) -> None:
        """Call at the service's start."""
        roles = self.store.roles
        flashed = None if self.declared is self.file else roles.flashed
        if (updated := replace(roles, flashed=flashed, lineage=self.lineage_with(self.declared))) != roles:
            self.store.change(updated)

    def adopt(self, declared: Site) -> None:
        self.declared, self.id = declared, settings_id(declared)

    @property
    def is_on_probation(self) -> bool:
        return bool((flashed := self.store.roles.flashed) and flashed.probation)

    def end_probation(self) -> None:
        if flashed := self.store.roles.flashed:
            self.store.change(replace(self.store.roles, flashed=replace(flashed, probation=None)))

    def page(self, part: Part) -> bytes:
        """For `pull`: the settings, or else the model that goes with them."""
        if part == "model":
            return self.store.read_active()
        return msgspec.json.encode(SettingsPage(settings_of(self.declared), self.store.roles.lineage))

    def lineage_with(self, declared: Site) -> Lineage:
        return extended_lineage(self.store.roles.lineage, declared.tags)

    def to_run(self, declared: Site | None = None) -> Site:
        site = declared or self.declared
        lineage = self.lineage_with(site)
        return replace(site, tags=with_later_names(site.tags, lineage)) if lineage else site


class Modelled:
    """The predictions and detectors that have had a model here. With none, such a one is lost; another is learning.

    The list is kept apart from the models, so that it outlives them.
    """

    def __init__(self, path: Path, roles: Roles, site: Site) -> None:
        self._path = path
        self._stored: set[str] | None = None
        with suppress(OSError, ValueError, msgspec.DecodeError):
            self._stored = msgspec.json.decode(path.read_bytes(), type=set[str])
        self.names = set(model_stage_names(site) if roles.active else ()) if self._stored is None else self._stored

    def note(self, plant: Plant, *, anew: bool = False) -> None:
        """`anew` forgets the others, as an operator has taken their model away."""
        model = plant.model
        running = {f"predictions.{name}" for name in model.predictors} | {
            f"detectors.{name}" for name in model.detectors
        }
        self.names = running | (set() if anew else self.names.intersection(model_stage_names(plant.site)))
        if self.names != (self._stored or set()):
            with suppress(OSError):  # `system/disk` tells of it
                write_atomically(self._path, msgspec.json.encode(sorted(self.names)))
                self._stored = self.names
