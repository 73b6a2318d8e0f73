"""The trade-off between events caught and false alarms, beside the classic detector and a robust z-score."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from outfall.engine.blocks import Bools, Floats, Signals
from outfall.engine.detection.scoring import Scored, Scorer
from outfall.engine.detection.spec import TO_BASELINE, DetectorSpec, FeatureSpec
from outfall.engine.detection.trailing import Trail, quantile
from outfall.engine.graphs import Graph
from outfall.site import Site
from outfall_training.detection.labels import Labels
from outfall_training.detection.planting import plume
from outfall_training.detection.tally import alerting, false_alarms, peaks, share_caught, weeks_in

PLUME_STEPS, PLUME_HEIGHT = 20, 4  # the height is in units of a sensor's usual variation
PLANTED_STEPS = 20_000  # the most that are scored again with plumes in them
_PLUME_SPACING = 200
_LEVELS = 25


class Curve(Struct, frozen=True):
    """A point for each level, from the highest down."""

    per_week: Floats
    caught: Floats  # per cent

    def caught_within(self, budget: float) -> float:
        return float(self.caught[self.per_week <= budget].max(initial=0))


def with_plumes(values: Floats, spec: FeatureSpec) -> tuple[Floats, list[slice]]:
    """Plumes on two sensors each, wherever they could be seen."""
    random, planted, events = np.random.default_rng(0), values.copy(), []
    for start in range(_PLUME_SPACING // 4, len(values) - PLUME_STEPS, _PLUME_SPACING):
        rows, sensors = slice(start, start + PLUME_STEPS), random.permutation(values.shape[1])[:2]
        if np.isfinite(values[rows, sensors]).all():
            heights = PLUME_HEIGHT * spec.scales[sensors, TO_BASELINE] * random.choice([-1, 1], len(sensors))
            planted[rows, sensors] += plume(PLUME_STEPS)[:, None] * heights
            events.append(rows)
    return planted, events


def trade_offs(
    site: Site, name: str, spec: DetectorSpec, graphs: Mapping[str, Graph], signals: Signals, labels: Labels
) -> dict[str, Curve]:
    """On the labelled events; without any, on made-up plumes. Empty if there is nothing to compare."""
    if spec.features is None:
        return {}
    columns, features = site.columns(site.detectors[name].inputs), spec.features

    def score_all(signals: Signals) -> dict[str, tuple[Scored, float]]:
        """Each method's scores, and its release level as a share of its HRL."""
        values, scorer = signals.values[:, columns], Scorer(site, name, replace(spec, hrl=0), graphs[spec.graph])
        found = {"this detector": (scorer.score(signals), spec.release / spec.hrl)}
        if spec.rival:
            classic = replace(spec, features=None, usual=[(0, 1)] * len(columns))
            found["classic"] = Scorer(site, name, classic, graphs[spec.rival]).score(signals), 1
        z = _robust_z(features, signals.first, values)
        return found | {"robust z-score": (Scored(z, z, z, z, z, z), 1)}

    as_it_was = with_events = score_all(signals)
    events = [rows for rows, _ in labels.events]
    if not events:
        values = signals.values.copy()
        values[:, columns], events = with_plumes(values[:, columns], features)
        with_events = score_all(replace(signals, values=values, measured=signals.measured + values - signals.values))
    if not events:
        return {}
    return {
        method: _curve(scored, with_events[method][0], release, events, labels.in_event, site.step)
        for method, (scored, release) in as_it_was.items()
    }


def _curve(plain: Scored, eventful: Scored, release: float, events: list[slice], in_event: Bools, step: int) -> Curve:
    heights = np.unique(peaks(eventful.confirmed, events))
    heights = heights[~np.isnan(heights)]
    chosen = np.unique(np.linspace(0, len(heights) - 1, min(_LEVELS, len(heights))).astype(int))
    weeks, points = weeks_in(~np.isnan(plain.score) & ~in_event, step), []
    for level in np.nextafter(heights[chosen], -np.inf)[::-1]:
        anyway = alerting(plain, level, release * level)
        active = anyway if eventful is plain else alerting(eventful, level, release * level) & ~anyway
        points.append((false_alarms(anyway, in_event, step) / weeks, 100 * share_caught(active, events)))
    return Curve(*np.reshape(points, (-1, 2)).T)


def _robust_z(spec: FeatureSpec, first: int, values: Floats) -> Floats:
    """The largest distance of a sensor from its baseline, in median deviations, that has held for three steps."""
    trail = Trail.filled(spec.baseline, np.full(values.shape[1], np.nan))
    distances = np.abs(values - trail.follow(spec.baseline, first, values))
    z = distances / np.fmax(1.4826 * quantile(distances.T, 0.5), spec.floors[:, TO_BASELINE] / 2)
    z[2:] = np.minimum(np.minimum(z[2:], z[1:-1]), z[:-2])
    largest: Floats = np.fmax.reduce(z, axis=1)
    return largest
