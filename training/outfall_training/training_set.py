"""What fitting a prediction or a detector takes and gives, with a profile of how each tag behaved in the history."""

from typing import Generic, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Floats, Ints, Revealed, Signals
from outfall.engine.delays import streak
from outfall.engine.model import TagProfile
from outfall.engine.sensors.alerts import SPIKE_STEPS, excursions
from outfall.readings import standing_results
from outfall.site import Site, Tag
from outfall.times import WEEK
from outfall_training.backtest import Backtest
from outfall_training.history import History, Series
from outfall_training.report.parts import Section
from outfall_training.scans import check_sensors

Spec = TypeVar("Spec")

_MOST_STATES = 3  # a tag with no more values than this is a state, such as off, slow and fast
_RESTING_SHARE = 0.2  # of readings at the lowest value, like a rain gauge's. Chosen: no healthy probe comes near it
_LONGEST_GAP = 10  # usual intervals; a longer silence between two equal readings is no flat spell
# The least height of a spike: in usual jumps between readings, and over the height seen about once a fortnight.
# Both are chosen. Lower ones report smaller spikes, and more often.
_SPIKE_IN_JUMPS, _SPIKE_MARGIN = 5, 1.5


class TrainingSet(Struct, frozen=True):
    site: Site
    history: History
    signals: Signals  # the whole history as steps, after the sensor checks
    profiles: dict[str, TagProfile]


class Fitted(Struct, Generic[Spec], frozen=True):
    spec: Spec
    graphs: dict[str, bytes]  # ONNX, by names that are unique in the bundle
    section: Section  # `train` also prints its warnings


def training_set(site: Site, history: History) -> TrainingSet:
    """The sensor checks run twice, since those for stuck and spiking probes need the profiles."""
    profiles = profile_tags(site, history)
    return TrainingSet(site, history, check_sensors(site, history, profiles), profiles)


def slice_signals(signals: Signals, start: int, stop: int, labs_from: int | None = None) -> Signals:
    """With `labs_from`, the lab results since that earlier row come with the first one, as they do in a warm-up."""
    rows, since = slice(start, stop), start if labs_from is None else labs_from
    labs = [Revealed(max(lab.row - start, 0), lab.result) for lab in signals.labs if since <= lab.row < stop]
    arrays = signals.times[rows], signals.values[rows], signals.measured[rows], signals.faults[rows], signals.wet[rows]
    return Signals(signals.first + start, *arrays, labs)


def spread_evenly(rows: int, most: int) -> Ints:
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(int)


def training_period(run: Backtest) -> Signals | None:
    """The part of a backtest that its model was trained on; None if the history does not hold all of it."""
    signals = run.signals
    start, last = (time // run.site.step - signals.first for time in run.trained)
    return slice_signals(signals, start, last + 1) if start >= 0 and last < len(signals) else None


def profile_tags(site: Site, history: History) -> dict[str, TagProfile]:
    """A tag with fewer than two readings gets no profile."""
    profiles, signals = {}, check_sensors(site, history, {})
    standing = standing_results(lab.result for lab in signals.labs)
    for column, (name, tag) in enumerate(site.tags.items()):
        if tag.is_lab:
            results = {one.sampled: one.value for one in standing if one.tag == name}
            times, values = np.array(sorted(results)), np.array(list(results.values()))
        else:
            read = ~np.isnan(signals.measured[:, column])
            times, values = signals.times[read], signals.measured[read, column]
        if len(times) > 1:
            low, median, high = np.quantile(values, [0.005, 0.5, 0.995]).tolist()
            profiles[name] = TagProfile(low, high, median, int(np.median(np.diff(times))))
            if tag.is_sensor and len(np.unique(values)) > _MOST_STATES:
                spike = _least_spike(values, signals.values[:, column], site.step)
                profiles[name] = replace(_with_flat_spells(profiles[name], history.readings[name], tag), spike=spike)
    return profiles


def _with_flat_spells(profile: TagProfile, series: Series, tag: Tag) -> TagProfile:
    """How long the probe stayed at one value, from its readings: the means of long steps are never flat."""
    good = (series.values >= tag.bounds[0]) & (series.values <= tag.bounds[1])
    times, values = series.times[good], series.values[good]
    gaps = np.diff(times)
    usual = max(int(np.median(gaps)), 1)
    lengths = streak(values[1:] == values[:-1], 0, np.minimum(gaps, _LONGEST_GAP * usual)) + usual
    lowest = float(values.min())
    if np.mean(values == lowest) < _RESTING_SHARE:
        return replace(profile, longest_flat=int(lengths.max()))
    flat, rest = (int(lengths[rows].max(initial=usual)) for rows in (values[1:] != lowest, values[1:] == lowest))
    return replace(profile, longest_flat=flat, rest=(lowest, rest))


def _least_spike(readings: Floats, held: Floats, step: int) -> float:
    jumps = np.abs(np.diff(readings))
    heights = np.sort(np.abs(excursions(held)))[::-1] if len(held) > SPIKE_STEPS + 1 else np.zeros(1)
    fortnightly = heights[min(np.isfinite(held).sum() * step // (2 * WEEK), len(heights) // 100)]
    return float(max(_SPIKE_IN_JUMPS * np.quantile(jumps[jumps > 0], 0.9), _SPIKE_MARGIN * fortnightly))
