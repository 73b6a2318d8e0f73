"""Inputs that make a model look better in history than it can be live, because they are not known in time."""

import re

import numpy as np

from outfall.engine.blocks import Floats, Signals
from outfall.site import Site
from outfall.times import HOUR, roughly
from outfall_training.prediction.truths import find_truths
from outfall_training.report.parts import Note

_EXACT = 0.02  # a formula's typical error, as a share of the target's typical deviation: little more than rounding
_FEWEST, _MOST = 15, 300  # measurements that a formula is tried on
_LAB_NAME = re.compile(r"(?<![a-z])(lab|c?bod|dbo|bsb|bzv|cod|dqo|dco|csb|czv|tkn|e\W?coli)(?![a-z])", re.IGNORECASE)


def suspect_inputs(site: Site, name: str, signals: Signals) -> list[Note]:
    prediction = site.predictions[name]
    sensors = [tag for tag in dict.fromkeys([*prediction.inputs, prediction.target]) if not site.tags[tag].is_lab]
    notes = [note for tag in sensors if (note := _like_a_lab_result(site, signals, tag))]
    if not prediction.horizon or site.tags[prediction.target].is_lab:
        notes += _computed(site, name, signals, [tag for tag in sensors if tag != prediction.target])
    return notes


def _like_a_lab_result(site: Site, signals: Signals, tag: str) -> Note | None:
    """Read twice a day at most, and either far less often than the step or under the name of a lab analysis."""
    settings, times = site.tags[tag], signals.times[~np.isnan(signals.measured[:, site.columns([tag])[0]])]
    interval = float(np.median(np.diff(times))) if len(times) > 3 and not settings.on_change else 0
    if interval < 12 * HOUR or not (interval >= 3 * site.step or _LAB_NAME.search(f"{tag} {settings.column or ''}")):
        return None
    return Note(
        f"{tag} looks like a lab result (one every {roughly(interval)}), but has no lab_delay, so it counts as known "
        "when it was sampled. If it is one, set lab_delay, or the figures here will be too good.",
        warning=True,
    )


def _computed(site: Site, name: str, signals: Signals, tags: list[str]) -> list[Note]:
    """Looks for an exact formula in one input or two, as a removal efficiency or a load would give."""
    prediction = site.predictions[name]
    truths = find_truths(site, name, signals)
    truths = truths[:: -(-len(truths) // _MOST) or 1]
    rows = np.minimum(truths.row + site.steps_in(prediction.horizon), len(signals) - 1)
    readings = dict(zip(tags, signals.measured[rows][:, site.columns(tags)].T, strict=True))
    found = [tag for tag in tags if _is_formula(truths.value, [readings[tag]])]
    others = [tag for tag in tags if tag not in found]
    with np.errstate(all="ignore"):
        for index, first in enumerate(others):
            for second in others[:index]:
                a, b = readings[first], readings[second]
                if any(_is_formula(truths.value, terms) for terms in ([a, b, a * b], [a / b], [b / a])):
                    found.append(f"{second} or {first}")
    return [
        Note(
            f"{suspect} looks computed from the target: a simple formula gives {prediction.target} almost exactly. If "
            "so, it is not known in time, and these figures are false; take it out of the inputs.",
            warning=True,
        )
        for suspect in found[:5]
    ]


def _is_formula(target: Floats, terms: list[Floats]) -> bool:
    table = np.column_stack((*terms, np.ones(len(target))))
    usable = np.isfinite(table).all(axis=1)
    table, target = table[usable], target[usable]
    if len(target) < _FEWEST:
        return False
    table, kept = table / (np.abs(table).max(axis=0) + 1e-300), np.ones(len(target), bool)
    for _ in range(2):  # the second time without the worst rows, which may be slips of the pen
        errors = np.abs(table @ np.linalg.lstsq(table[kept], target[kept])[0] - target)
        kept = errors <= np.sort(errors)[len(errors) * 4 // 5]
    return bool(np.median(errors) < _EXACT * np.median(np.abs(target - np.median(target))))
