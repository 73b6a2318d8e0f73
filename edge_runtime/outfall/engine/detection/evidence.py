"""What an event alert says: which sensors moved, which way, how far, and the known event that it is like."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from outfall.engine.blocks import Floats
from outfall.engine.detection.scoring import Scored
from outfall.engine.detection.spec import DetectorSpec, KnownEvent
from outfall.times import format_time

_LEAST_SHARE = 0.15  # of the leading sensor's, for another to count as having moved
_LEAST_LIKENESS = 0.9
_SENSORS_IN_MESSAGE = 4


def signature(scored: Scored, row: int) -> Floats:
    """A unit vector of how the sensors moved, with 0 for those that did not."""
    shares = scored.shares[row]
    moves = np.nan_to_num(np.arcsinh(scored.sizes[row])) * (shares >= _LEAST_SHARE * shares.max())
    unit: Floats = moves / (np.linalg.norm(moves) or 1)
    return unit


def describe_event(
    spec: DetectorSpec, units: Mapping[str, str], scored: Scored, row: int, values: Floats, wet: bool
) -> tuple[str, dict[str, Any]]:
    """`units` and `values` are those of the detector's inputs."""
    tags, moves = list(units), signature(scored, row)
    moved = [
        {
            "tag": tags[sensor],
            "direction": "up" if moves[sensor] > 0 else "down",
            "value": _rounded(values[sensor], 7),
            "baseline": _rounded(values[sensor] - scored.changes[row, sensor], 7),
            "change": _rounded(scored.changes[row, sensor], 3),
            "unit": units[tags[sensor]],
            "times_usual": _rounded(abs(scored.sizes[row, sensor]), 2),
        }
        for sensor in np.argsort(-scored.shares[row], kind="stable")
        if moves[sensor]
    ]
    known = _most_alike(spec.known, moves)
    evidence = {
        "score": _rounded(scored.score[row], 4),
        "hrl": _rounded(spec.hrl, 4),
        "sensors": moved,
        "missing": [tag for tag, size in zip(tags, scored.sizes[row], strict=True) if np.isnan(size)],
        "resembles": known and {"name": known.name or None, "time": format_time(known.start)},
        "wet_weather": wet,
    }
    message = f"Water quality event{' in wet weather' * wet}: {_in_words(moved)}"
    if known:
        message += f". It resembles {known.name or 'the event'} of {format_time(known.start)}"
    return message, evidence


def _in_words(moved: list[dict[str, Any]]) -> str:
    phrases = [
        f"{one['tag']} {one['direction']} {abs(one['change']):g} {one['unit']}".rstrip() + f" to {one['value']:.4g}"
        for one in moved[:_SENSORS_IN_MESSAGE]
    ]
    more = f" and {len(moved) - len(phrases)} more" if len(moved) > len(phrases) else ""
    return ", ".join(phrases) + more or "the sensors changed faster than usual"


def _most_alike(known: list[KnownEvent], moves: Floats) -> KnownEvent | None:
    likeness = [float(moves @ event.signature) for event in known]
    return known[int(np.argmax(likeness))] if max(likeness, default=0) >= _LEAST_LIKENESS else None


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
