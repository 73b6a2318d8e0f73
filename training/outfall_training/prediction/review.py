"""A prediction's part of the backtest report."""

from outfall_training.backtest import Backtest
from outfall_training.report.parts import Section


def review_prediction(name: str, run: Backtest) -> Section:
    return Section(f"Prediction {name}", [])
