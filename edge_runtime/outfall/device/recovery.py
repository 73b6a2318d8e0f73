"""Bringing an engine up to date: from its checkpoint if it has one, and from the journal."""

import hashlib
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
    settings: str  # a snapshot only fits the settings that it was taken under
    position: int  # in the journal
    snapshot: bytes


class Recovery:
    def __init__(self, folder: StateFolder, site: Site, journal: Journal, labs: LabBook) -> None:
        self._folder, self._site, self._journal, self._labs = folder, site, journal, labs
        essentials = site.as_modelled(), site.limits
        self._settings = hashlib.sha256(pack(essentials)).hexdigest()

    def engine(self, model: Model | None) -> Engine:
        engine = Engine(self._site, model)
        checkpoint = self._load(engine)
        if checkpoint is None:
            self._warm_up(engine := Engine(self._site, model))
        else:
            self.catch_up(engine, checkpoint.position)
        if checkpoint is None or checkpoint.position > self._journal.position:  # or the journal has begun again
            self.save(engine)
        return engine

    def catch_up(self, engine: Engine, position: int) -> None:
        for block in self._journal.blocks(position):
            engine.advance(block)

    def save(self, engine: Engine) -> None:
        """The engine must have seen every step of the journal. On a full disk the older checkpoint still serves."""
        checkpoint = Checkpoint(self._settings, self._journal.position, engine.snapshot())
        try:
            write_atomically(self.path_for(engine.model), zlib.compress(pack(checkpoint), 1))
        except OSError as error:
            log.warning("Cannot save a checkpoint: %s", error)

    def path_for(self, model: Model | None) -> Path:
        return self._folder.path / "checkpoints" / (model.id if model else "no-model")

    def _warm_up(self, engine: Engine) -> None:
        start = max(self._journal.position - engine.memory, 0)
        earlier = self._labs.results(through=self._journal.labs_seen_by(start))
        for block in self._journal.blocks(start):
            block.labs[:0] = [Revealed(0, result) for result in earlier if self._site.is_lab(result.tag)]
            earlier = []
            engine.advance(block)

    def _load(self, engine: Engine) -> Checkpoint | None:
        path = self.path_for(engine.model)
        try:
            checkpoint = unpack(zlib.decompress(path.read_bytes()), Checkpoint)
            if checkpoint.settings != self._settings:
                return None
            engine.restore(checkpoint.snapshot)
        except FileNotFoundError:
            return None
        except (zlib.error, msgspec.DecodeError, KeyError, OSError) as error:
            self._folder.set_aside(path, error)
            return None
        return checkpoint
