"""Sensor checks: which values may be used, and which probes need a visit."""

from outfall.engine.sensors.stage import Sensors

__all__ = ["Sensors"]
