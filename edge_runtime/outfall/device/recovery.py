"""Bringing an engine up to date: from its checkpoint if it has one, and from the journal."""

import logging
import zlib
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

log = logging.getLogger("outfall")


class Checkpoint(Struct):
    position: int  # in the journal
    snapshot: bytes


class Recovery:
    def __init__(self, folder: StateFolder, site: Site, journal: Journal, labs: LabBook) -> None:
        self._folder, self._site, self._journal, self._labs = folder, site, journal, labs

    def engine(self, model: Model | None) -> Engine:
        """Stages that the checkpoint does not fit, after a change to the site file, are warmed up afresh."""
        engine = Engine(self._site, model)
        loaded = self._load(engine)
        if loaded:
            position, unfit = loaded
            self.catch_up(engine, position)
            if not unfit and position <= self._journal.position:  # or else the journal has begun again
                return engine
        warmed = self._warm_up(Engine(self._site, model))
        if loaded:
            warmed.restore(engine.snapshot(leave_out=loaded[1]))
        self.save(warmed)
        return warmed

    def catch_up(self, engine: Engine, position: int) -> None:
        for block in self._journal.blocks(position):
            engine.advance(block)

    def save(self, engine: Engine) -> None:
        """The engine must have seen every step of the journal. On a full disk the older checkpoint still serves."""
        checkpoint = Checkpoint(self._journal.position, engine.snapshot())
        try:
            write_atomically(self.path_for(engine.model), zlib.compress(pack(checkpoint), 1))
        except OSError as error:
            log.warning("Cannot save a checkpoint: %s", error)

    def path_for(self, model: Model | None) -> Path:
        return self._folder.path / "checkpoints" / (model.id if model else "no-model")

    def _warm_up(self, engine: Engine) -> Engine:
        start = max(self._journal.position - engine.memory, 0)
        earlier = self._labs.results(through=self._journal.labs_seen_by(start))
        for block in self._journal.blocks(start):
            block.labs[:0] = [Revealed(0, result) for result in earlier if self._site.is_lab(result.tag)]
            earlier = []
            engine.advance(block)
        return engine

    def _load(self, engine: Engine) -> tuple[int, list[str]] | None:
        path = self.path_for(engine.model)
        try:
            checkpoint = unpack(zlib.decompress(path.read_bytes()), Checkpoint)
            return checkpoint.position, engine.restore(checkpoint.snapshot)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (zlib.error, msgspec.DecodeError, OSError) as error:
            self._folder.set_aside(path, error)
            return None
