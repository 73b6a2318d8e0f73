"""Fitting one prediction."""

import numpy as np
from sklearn.linear_model import Ridge

from outfall.engine.prediction import PredictorSpec
from outfall.errors import OutfallError
from outfall_training.export import GraphBuilder
from outfall_training.fitted import Fitted, TrainingSet
from outfall_training.report.parts import Section


def fit_prediction(name: str, data: TrainingSet) -> Fitted[PredictorSpec]:
    site, signals = data.site, data.signals
    prediction = site.predictions[name]
    inputs = signals.values[:, site.columns(prediction.inputs)]
    truth = signals.measured[:, site.columns([prediction.target])[0]].copy()
    for lab in signals.labs:
        row = site.steps_in(lab.result.sampled) - signals.first
        if lab.result.tag == prediction.target and 0 <= row < len(truth):
            truth[row] = lab.result.value
    truth = truth[site.steps_in(prediction.horizon) :]
    rows = np.flatnonzero(~np.isnan(truth))
    if len(rows) < 15:
        raise OutfallError(f"predictions.{name}: only {len(rows)} results of {prediction.target}; bring more history")
    centre, scale = np.nanmean(inputs, axis=0), np.nanstd(inputs, axis=0) + 1e-9
    features = np.nan_to_num((inputs[rows] - centre) / scale)
    ridge = Ridge(10).fit(features, truth[rows])
    builder = GraphBuilder(inputs=len(centre))
    graph = builder.build(members=builder.learner(ridge, "inputs"))
    spec = PredictorSpec(
        f"prediction-{name}", centre, scale, 1.7 * float(np.std(ridge.predict(features) - truth[rows]))
    )
    return Fitted(spec, {spec.graph: graph}, Section(f"Prediction {name}", []))
