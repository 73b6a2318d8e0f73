"""Bringing a plant up to date: from its checkpoint if it has one, and from the journal."""

import logging
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from outfall.encoding import pack, unpack
from outfall.engine.blocks import Revealed
from outfall.engine.model import Model
from outfall.engine.plant import Plant
from outfall.files import write_atomically
from outfall.site import Site
from outfall.store.folder import StateFolder
from outfall.store.journal import Journal
from outfall.store.labs import LabStore

log = logging.getLogger("outfall")
_NO_MODEL = "no-model"
_MOST_SCANS_BEHIND = 50_000  # beyond a plant's memory; an older checkpoint is not worth catching up from
_MOST_WARM_UP = 1_100_000  # scans: two years of minutes, or a minute or two of a Pi's time
_LEAST_WARM_UP = (
    10_000  # scans in which the sensor checks learn how often each tag is heard, and how long it has been flat
)


class Checkpoint(Struct):
    position: int  # in the journal
    snapshot: bytes


class Recovery:
    def __init__(self, folder: StateFolder, site: Site, journal: Journal, labs: LabStore) -> None:
        self._folder, self._site, self._journal, self._labs = folder, site, journal, labs

    def with_site(self, site: Site) -> "Recovery":
        return Recovery(self._folder, site, self._journal, self._labs)

    def plant(self, model: Model) -> Plant:
        """Parts that the checkpoint does not fit, after a change to the site file, are warmed up afresh."""
        return self._recovered(self._site, model, model.id)

    def successor(self, model: Model, running: str | None) -> Plant:
        """A whole plant, with all that still fits of what was gathered under the `running` model."""
        return self._recovered(self._site, model, running)

    def resumed(self, model: Model, checkpoint: Checkpoint) -> Plant:
        return self._resumed(Plant(self._site, model), checkpoint)

    def without_model(self, saved_as: str | None) -> Plant:
        """What the sensor checks, lab checks and limits have gathered under a model, without running that model."""
        return self._recovered(self._site, Model(), saved_as)

    def candidate(self, model: Model, checkpoint: Checkpoint | None = None) -> Plant:
        """A plant with no limits, which only keeps a model warm."""
        if checkpoint is None:
            return self._recovered(self._site.as_modelled(), model, model.id)
        return self._resumed(Plant(self._site.as_modelled(), model), checkpoint)

    def save(self, plant: Plant) -> None:
        """The plant must have seen every scan of the journal. On a full disk the older checkpoint still serves."""
        checkpoint = Checkpoint(self._journal.position, plant.snapshot())
        try:
            write_atomically(self.path_for(plant.model.id), zlib.compress(pack(checkpoint), 1))
        except OSError as error:
            log.warning("Cannot save a checkpoint: %s", error)

    def prune(self, kept: Collection[str | None]) -> None:
        """Deletes the checkpoints of all other models. Damaged ones that were set aside stay."""
        paths = {self.path_for(model_id) for model_id in kept}
        with suppress(OSError):
            for path in self.path_for(None).parent.iterdir():
                if path.with_suffix("") not in paths and ".damaged" not in path.name:
                    path.unlink()

    def path_for(self, model_id: str | None) -> Path:
        return self._folder.path / "checkpoints" / (model_id or _NO_MODEL)

    def _resumed(self, plant: Plant, checkpoint: Checkpoint) -> Plant:
        plant.restore(checkpoint.snapshot)
        return self._caught_up(plant, checkpoint.position)

    def _recovered(self, site: Site, model: Model, saved_as: str | None) -> Plant:
        plant = Plant(site, model)
        loaded = self._load(plant, self.path_for(saved_as))
        if loaded is None or self._journal.position - loaded[0] > plant.memory() // site.scan + _MOST_SCANS_BEHIND:
            return self._warmed_up(Plant(site, model), None)
        position, unfit = loaded
        self._caught_up(plant, position)
        if not unfit and position <= self._journal.position:  # or else the journal has begun again
            return plant
        warmed = self._warmed_up(Plant(site, model), unfit)
        warmed.restore(plant.snapshot(leave_out=unfit))
        return warmed

    def _warmed_up(self, plant: Plant, parts: list[str] | None) -> Plant:
        """Lab results from before the scans that it is given come with the first of them."""
        scan = self._site.scan
        memory = max(plant.memory(parts), _LEAST_WARM_UP * scan if parts is None or "checks" in parts else 0)
        start = self._journal.position_before(min(memory, _MOST_WARM_UP * scan) + scan)
        if (first := next(self._journal.entries(start), None)) is None:
            return plant
        block, own = first.columns.rearrange(first.block, self._site), {lab.result for lab in first.block.labs}
        earlier = [Revealed(0, result) for result in self._labs.results(through=first.labs_seen) if result not in own]
        plant.advance(replace(block, labs=earlier + block.labs))
        return self._caught_up(plant, first.position)

    def _caught_up(self, plant: Plant, position: int) -> Plant:
        for block in self._journal.blocks(position, self._site):
            plant.advance(block)
        if plant.failure:
            raise plant.failure
        return plant

    def _load(self, plant: Plant, path: Path) -> tuple[int, list[str]] | None:
        try:
            checkpoint = unpack(zlib.decompress(path.read_bytes()), Checkpoint)
            return checkpoint.position, plant.restore(checkpoint.snapshot)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except msgspec.DecodeError:  # its checksum held, so it is whole, but from a release with other stages
            return None
        except (zlib.error, OSError) as error:
            self._folder.set_aside(path, error)
            return None
