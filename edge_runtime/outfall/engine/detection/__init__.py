"""Event detection: a score for a group of sensors at every step, and an alert while it is high.

1. `features` takes each sensor's daily cycle off, and finds five residuals: to three linear forecasts, which show a
   sudden change; to its baseline, the median of the last hours, which shows a slow one; and to the band between that
   and its background, the median of about a day, which ignores water that only returns to normal.
2. Each residual must hold for three steps, so that no spike counts, and is divided by its usual size over recent days.
3. A radial basis function (RBF) network, as an ONNX graph, gives each sensor's share of the score from its five
   features. The score is the sum of the shares, so a failed sensor only drops a term.
4. `detector` raises an event when the score passes the alert level, or HRL, which training set from the false alarm
   budget. A second score keeps the event up until it falls to a lower level.

Baselines and scales follow the water, but the network and its levels stay as they were trained. The classic method
skips steps 1 and 2, and scores raw values. A constant that is called chosen follows from no theory.
"""

from outfall.engine.detection.detector import EventDetector
from outfall.engine.detection.spec import DetectorSpec

__all__ = ["DetectorSpec", "EventDetector"]
