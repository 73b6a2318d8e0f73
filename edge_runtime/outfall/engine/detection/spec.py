"""A trained detector's parameters, apart from its graph."""

from msgspec import Struct

from outfall.engine.blocks import Floats, Ints

FORECASTS = 3  # a sensor's residuals are to this many forecasts, to its baseline, and to that and its background
TO_BASELINE = FORECASTS
RESIDUALS = FORECASTS + 2


class Window(Struct, frozen=True):
    """A trailing quantile of `count` samples, taken `stride` steps apart and refreshed at every `refresh`-th."""

    stride: int
    count: int
    refresh: int = 1
    quantile: float = 0.5
    least: int = 1  # with fewer samples it is NaN

    @property
    def steps(self) -> int:
        return self.stride * self.count


class FeatureSpec(Struct, frozen=True):
    baseline: Window
    background: Window  # of the baseline
    scale: Window  # of the residuals' sizes
    rhythm: Floats | None  # step of the day × sensor: the daily cycle in training
    lags: Ints
    filters: Floats  # sensor × lag × forecast, for values that are measured from the baseline
    scales: Floats  # sensor × residual, as in training
    floors: Floats
    restarts: list[int]  # the sensors that maintenance gives a new baseline; for the others it is routine


class KnownEvent(Struct, frozen=True):
    name: str
    start: int
    signature: list[float]


class DetectorSpec(Struct, frozen=True):
    """The graph takes `features` and gives `scores` (to raise an event, and to keep it) and each sensor's `shares`."""

    graph: str
    hrl: float  # the high RBF level: an event is raised when the first score passes it
    release: float  # and lasts while the second is above this
    features: FeatureSpec | None  # None: the classic detector, which reads raw values
    usual: list[tuple[float, float]] = []  # the classic detector's mean and spread of each sensor
    known: list[KnownEvent] = []
    smallest: list[float | None] = []  # change of each sensor that is caught
    rival: str | None = None  # the graph of a classic detector, for reports
