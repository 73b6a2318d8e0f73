"""Which model runs."""

import logging
from pathlib import Path

from outfall.bundle import Bundle
from outfall.device.recovery import Recovery
from outfall.engine.blocks import Block
from outfall.engine.pipeline import Outputs
from outfall.messages import Models
from outfall.site import Site

log = logging.getLogger("outfall")


class Deployment:
    def __init__(self, site: Site, recovery: Recovery, given: Path | None) -> None:
        self._recovery = recovery
        self.engine = recovery.engine(Bundle.load(given).verified_model(site) if given else None)
        self.problem = None if given or not site.modelled_tags() else "There is no model; flash one"

    @property
    def model_id(self) -> str | None:
        return self.engine.model.id if self.engine.model else None

    def advance(self, block: Block) -> Outputs:
        return self.engine.advance(block)

    def tend(self) -> None:
        """Called about once a second, between steps."""

    def checkpoint(self) -> None:
        self._recovery.save(self.engine)

    def models(self) -> Models:
        return Models(self.model_id)
