"""Fitting and reviewing event detectors."""
