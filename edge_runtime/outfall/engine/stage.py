"""What every stage is. A new kind is one file with such a class, and one line in plant.py."""

from typing import Any, Literal, Protocol

from msgspec import Struct

from outfall.engine.blocks import Condition, Estimates, Floats, Ints, Scans, Signals
from outfall.protocol.messages import PermitFigure

Pace = Literal["scan", "step"]


class Judged(Struct, frozen=True):
    """Single readings or results, as a limit found them."""

    limit: str
    times: Ints
    values: Floats
    excess: Floats  # above 0 for one that fails


class Outputs(Struct):
    """Some scans, or some steps, and what the stages have made of them so far."""

    signals: Signals
    estimates: dict[str, Estimates] = {}
    scores: dict[str, Floats] = {}
    chances: dict[str, Floats] = {}  # of passing each limit that is set on a prediction
    permits: list[PermitFigure] = []  # the final figures of windows that have closed, or have been corrected
    judged: list[Judged] = []

    @property
    def scans(self) -> Scans:
        assert isinstance(self.signals, Scans), "only for a stage whose pace is the scan"
        return self.signals


class Stage(Protocol):
    """It takes any number of rows at once, and keeps all that it carries between calls in `state`.

    No split of the rows into blocks changes what it finds, and nor does saving and restoring the state between two.
    """

    name: str
    pace: Pace
    fingerprint: object  # the settings that give the state its meaning; when they change, it is built up again
    memory: int  # how much of the past that takes, in milliseconds
    state: Any

    def advance(self, outputs: Outputs) -> list[Condition]:
        """Reads what earlier stages have put in `outputs`, and adds its own."""
