"""Soft sensors and forecasts: a value and a 90% interval for one target tag, at every step.

A prediction is the weighted mean of a few models, its *members*. At each step:

1. `inputs` standardises the input tags, imputes those that have failed, and adds moving averages and the calendar.
2. One ONNX graph turns that row into an answer for each member, and into features. The graph never changes.
3. `learning` corrects each answer by a linear model on those features, which it goes on fitting: a Kalman filter for
   a lab target, and a ridge regression that forgets for an analyser.
4. `predictor` blends the answers, puts the interval around them, and raises the `model` alerts.

The step is then kept as a *snapshot*. When the target is measured, which for a lab is days later, `targets` says which
snapshot predicted it. The pair is an *outcome*. From the latest outcomes, `estimation` finds the members' weights
(stacked regression) and the interval's width (conformal prediction).

Learning is scheduled by the step's number, so no split into blocks changes a result. Durations are in ms unless they
are said to be in steps. A constant that is called chosen is a judgement, and follows from no theory.
"""

from outfall.engine.prediction.predictor import Predictor
from outfall.engine.prediction.spec import PredictorSpec

__all__ = ["Predictor", "PredictorSpec"]
