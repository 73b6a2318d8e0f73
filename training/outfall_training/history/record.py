"""A history as it was understood."""

from msgspec import Struct

from outfall.engine.blocks import Floats, Ints
from outfall_training.report.parts import Note, Section


class Series(Struct, frozen=True):
    times: Ints  # sorted
    values: Floats  # NaN where the source says bad or missing


class Episode(Struct, frozen=True):
    """A labelled stretch of time, both ends included. One that is not `real` is a known false alarm."""

    start: int
    end: int
    real: bool = True
    name: str = ""


class History(Struct, frozen=True):
    readings: dict[str, Series]  # for every tag
    labels: dict[str, list[Episode]] = {}  # by detector

    def account(self) -> list[str]:
        return [f"{tag}: {len(series.times):,} readings" for tag, series in self.readings.items()]

    def section(self) -> Section:
        return Section("History", [Note(line) for line in self.account()])
