"""A detector's part of the backtest's report."""

from outfall_training.backtest import Backtest
from outfall_training.detection.sections import Showing, rows_of
from outfall_training.report.parts import Section


def review_detector(name: str, run: Backtest) -> Section:
    model, signals = run.bundle.model, rows_of(run.signals, run.start, len(run.signals))
    showing = Showing(run.site, name, model.detectors[name], model.graphs, run.history, signals)
    return showing.section(run.scores[name][run.start :], run.active("event", name)[run.start :], [])
