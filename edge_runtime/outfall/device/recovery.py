"""Bringing an engine up to date: from its checkpoint if it has one, and from the journal."""

import logging
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from outfall.device.folder import StateFolder
from outfall.device.journal import Journal
from outfall.device.labs import LabBook
from outfall.encoding import pack, unpack
from outfall.engine.blocks import Revealed
from outfall.engine.model import Model
from outfall.engine.pipeline import Engine
from outfall.files import write_atomically
from outfall.site import Site
from outfall.updates.soundness import CheckedEngine

log = logging.getLogger("outfall")

_NO_MODEL = "no-model"
_MOST_STEPS_BEHIND = 50_000  # beyond an engine's memory; an older checkpoint is not worth catching up from


class Checkpoint(Struct):
    position: int  # in the journal
    snapshot: bytes


class Recovery:
    def __init__(self, folder: StateFolder, site: Site, journal: Journal, labs: LabBook) -> None:
        self._folder, self._site, self._journal, self._labs = folder, site, journal, labs

    def engine(self, model: Model | None) -> CheckedEngine:
        """Stages that the checkpoint does not fit, after a change to the site file, are warmed up afresh."""
        return self._recovered(model, model.id if model else None)

    def without_model(self, model_id: str | None) -> CheckedEngine:
        """What the sensor checks, lab checks and limits have gathered under a model, without running that model."""
        return self._recovered(None, model_id)

    def salvage(self, failed: CheckedEngine) -> CheckedEngine:
        """An engine with no model, from one that stopped in the middle of a step and so cannot be used as it is."""
        engine = self.without_model(failed.model_id)
        with suppress(Exception):  # if the model still does the steps that it did before, its limits' state is exact
            engine.restore(self.engine(failed.model).snapshot())
        return engine

    def resume(self, model: Model, checkpoint: Checkpoint) -> CheckedEngine:
        engine = CheckedEngine(self._site, model)
        engine.restore(checkpoint.snapshot)
        self._catch_up(engine, checkpoint.position)
        return engine

    def save(self, engine: CheckedEngine) -> None:
        """The engine must have seen every step of the journal. On a full disk the older checkpoint still serves."""
        checkpoint = Checkpoint(self._journal.position, engine.snapshot())
        try:
            write_atomically(self.path_for(engine.model_id), zlib.compress(pack(checkpoint), 1))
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

    def _recovered(self, model: Model | None, saved_as: str | None) -> CheckedEngine:
        engine = CheckedEngine(self._site, model)
        loaded = self._load(engine, self.path_for(saved_as))
        if loaded is None or self._journal.position - loaded[0] > engine.memory + _MOST_STEPS_BEHIND:
            return self._warmed_up(model)
        position, unfit = loaded
        self._catch_up(engine, position)
        if not unfit and position <= self._journal.position:  # or else the journal has begun again
            return engine
        warmed = self._warmed_up(model)
        warmed.restore(engine.snapshot(leave_out=unfit))
        return warmed

    def _catch_up(self, engine: Engine, position: int) -> None:
        for block in self._journal.blocks(position):
            engine.advance(block)

    def _warmed_up(self, model: Model | None) -> CheckedEngine:
        engine = CheckedEngine(self._site, model)
        start = max(self._journal.position - engine.memory, 0)
        earlier = self._labs.results(through=self._journal.labs_seen_by(start))
        for block in self._journal.blocks(start):
            block.labs[:0] = [Revealed(0, result) for result in earlier if self._site.is_lab(result.tag)]
            earlier = []
            engine.advance(block)
        return engine

    def _load(self, engine: Engine, path: Path) -> tuple[int, list[str]] | None:
        try:
            checkpoint = unpack(zlib.decompress(path.read_bytes()), Checkpoint)
            return checkpoint.position, engine.restore(checkpoint.snapshot)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except msgspec.DecodeError:  # its checksum held, so it is whole, but from a release with other stages
            return None
        except (zlib.error, OSError) as error:
            self._folder.set_aside(path, error)
            return None
