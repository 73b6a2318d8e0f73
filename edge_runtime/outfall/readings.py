"""What a sensor or a lab said, whichever way it came."""

from collections.abc import Iterable

from msgspec import Struct


class Reading(Struct, gc=False):
    tag: str
    value: float  # in the tag's unit; NaN if the source marked it bad or sent no number
    time: int | None = None  # None: stamp it on arrival
    historical: bool = False  # for the record only: it never becomes the tag's current value
    censored: int = 0  # 1 for `>x`, whose value is x; -1 for `<x`, whose value is `below_limit` × x


class LabResult(Struct, frozen=True):
    """A later result with the same tag and sampling time is a correction, and replaces the earlier one.

    Samples that share a stamp, as two rows of a sheet with only a date do, are told apart by a millisecond each.
    """

    tag: str
    sampled: int  # for a composite, the end of its window
    value: float
    known: int  # when it came back from the lab
    censored: int = 0  # as in a reading
    withdrawn: bool = False  # it takes the sample back, as if it had never been entered


def standing_results(results: Iterable[LabResult]) -> list[LabResult]:
    """The last word on each sample, unless that withdrew it. `results` are in the order in which they came."""
    latest = {(result.tag, result.sampled): result for result in results}
    return [result for result in latest.values() if not result.withdrawn]
