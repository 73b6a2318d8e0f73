"""Fitting and evaluating event detectors. `outfall.engine.detection` says how one works; start here at `fitting`."""
