"""Fitting a detector: one radial basis function on normal water for each sensor."""

import numpy as np

from outfall.engine.detection.features import FeatureState, residuals, taps
from outfall.engine.detection.spec import DetectorSpec, FeatureSpec, Window
from outfall.engine.detection.trailing import quantile
from outfall.times import HOUR
from outfall_training.export import GraphBuilder
from outfall_training.fitted import Fitted, TrainingSet
from outfall_training.report.parts import Section


def fit_detector(name: str, data: TrainingSet) -> Fitted[DetectorSpec]:
    values = data.signals.values[:, data.site.columns(data.site.detectors[name].inputs)]
    stride, sensors = int(np.clip(6 * HOUR // data.site.step // 45, 1, 8)), values.shape[1]
    windows = Window(stride, 45, least=3), Window(45 * stride, 9), Window(4 * stride, 256, 16, 0.9)
    filters, ones = np.tile([[1.0], [0.0], [0.0]], (sensors, 1, 1)), np.ones((sensors, 1))
    draft = FeatureSpec(*windows, np.array([0, 4]), filters, ones, ones)
    state = FeatureState.cold(draft)
    lasting = residuals(draft, state, taps(draft, state, data.signals.first, values)[0])
    usual = np.fmax(quantile(np.abs(lasting).transpose(1, 2, 0), 0.9), 1e-6)
    graph = GraphBuilder(features=sensors)
    nearness = graph.op("Exp", graph.op("Mul", graph.op("Mul", "features", "features"), -0.02))
    spec = DetectorSpec(f"detectors/{name}", 0.7, 0.4, FeatureSpec(*windows, draft.lags, filters, usual, usual))
    return Fitted(
        spec, {spec.graph: graph.build(shares=graph.op("Sub", 1.0, nearness))}, Section(f"Detector {name}", [])
    )
