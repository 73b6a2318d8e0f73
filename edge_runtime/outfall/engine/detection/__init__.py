"""Event detection: each sensor's departure from what was expected of it, scored by an RBF network."""

from outfall.engine.detection.detector import EventDetector
from outfall.engine.detection.spec import DetectorSpec

__all__ = ["DetectorSpec", "EventDetector"]
