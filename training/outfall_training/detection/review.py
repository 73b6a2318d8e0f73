"""A detector's part of the backtest's report."""

from typing import Any

from outfall_training.report.parts import Section


def review_detector(name: str, run: Any) -> Section:
    return Section(f"Detector {name}", [])
