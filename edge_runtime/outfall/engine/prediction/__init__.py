"""Soft sensors and forecasts."""

from outfall.engine.prediction.predictor import Predictor
from outfall.engine.prediction.spec import PredictorSpec

__all__ = ["Predictor", "PredictorSpec"]
