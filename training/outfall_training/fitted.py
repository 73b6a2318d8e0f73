"""What fitting one prediction or detector takes and gives."""

from typing import Generic, TypeVar

from msgspec import Struct

from outfall.engine.blocks import Block, Signals
from outfall.engine.profile import TagProfile
from outfall.site import Site
from outfall_training.history import History
from outfall_training.report.parts import Section

Spec = TypeVar("Spec")


class TrainingSet(Struct, frozen=True):
    site: Site
    history: History
    block: Block  # the whole history, as steps
    signals: Signals  # the same, after the sensor checks
    profiles: dict[str, TagProfile]


class Fitted(Struct, Generic[Spec], frozen=True):
    spec: Spec
    graphs: dict[str, bytes]  # ONNX, by names that are unique in the bundle
    section: Section  # `train` also prints its warnings
