"""Fitting and evaluating predictions. `outfall.engine.prediction` says how one works; start here at `fitting`."""
