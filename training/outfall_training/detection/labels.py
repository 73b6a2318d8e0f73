"""Labelled stretches of time, as rows."""

import numpy as np
from msgspec import Struct

from outfall.engine.blocks import Bools, Signals
from outfall.site import Site
from outfall_training.history import Episode, History


class Labels(Struct, frozen=True):
    events: list[tuple[slice, Episode]]
    in_event: Bools
    judged_normal: Bools  # an operator called it a false alarm
    complete: bool  # the site file names labels, so whatever they do not mark is normal


def label_rows(site: Site, name: str, history: History, signals: Signals) -> Labels:
    in_event, judged_normal = np.zeros((2, len(signals)), bool)
    events = []
    for episode in sorted(history.labels.get(name, []), key=lambda episode: episode.start):
        start, last = (site.steps_in(time) - signals.first for time in (episode.start, episode.end))
        if last < 0 or start >= len(signals):
            continue
        rows = slice(max(start, 0), min(last + 1, len(signals)))
        if episode.real:
            events.append((rows, episode))
            in_event[rows] = True
        else:
            judged_normal[rows] = True
    complete = bool(events) and site.detectors[name].labels is not None
    return Labels(events, in_event, judged_normal & ~in_event, complete)
