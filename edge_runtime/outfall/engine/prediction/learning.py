"""What the two ways of learning on the device have in common."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from outfall.engine.blocks import Floats, Ints, Signals
from outfall.engine.prediction.blending import Blend
from outfall.engine.prediction.from_analyser import FromAnalyser
from outfall.engine.prediction.from_labs import FromLabs
from outfall.engine.prediction.spec import LabSpec, PredictorSpec
from outfall.site import Site

# From the times of some rows and the graph's outputs, to each member's answers and the spread of their errors.
Answer = Callable[[Ints, Floats], tuple[Floats, Floats | float]]


class Learning(Protocol):
    memory: int
    state: Any
    blend: Blend

    @property
    def answer(self) -> Answer:
        """As things stand: later lessons do not change it."""

    def restore(self, state: Any) -> None: ...

    def stretches(self, signals: Signals) -> Iterator[slice]:
        """The rows between lessons. Answer and remember each stretch before asking for the next."""

    def remember(self, signals: Signals, rows: slice, snapshots: Floats) -> None: ...

    def record(self) -> Floats: ...


def learning_for(site: Site, name: str, spec: PredictorSpec) -> Learning:
    if isinstance(spec.learning, LabSpec):
        return FromLabs(site, name, spec, spec.learning)
    return FromAnalyser(site, name, spec, spec.learning)
