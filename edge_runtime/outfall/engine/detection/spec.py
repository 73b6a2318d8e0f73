"""A trained detector's parameters, apart from its graph. Bundles store them, so names on disk must not change."""

from msgspec import Struct, field

from outfall.engine.blocks import Floats, Ints

FORECASTS = 3  # a sensor's residuals are to this many forecasts, to its baseline, and to that and its background
TO_BASELINE = FORECASTS
RESIDUALS = FORECASTS + 2


class QuantileWindow(Struct, frozen=True):
    """A rolling quantile of `count` samples, taken `stride` steps apart and computed anew at every `refresh`th."""

    stride: int
    count: int
    refresh: int = 1
    quantile: float = 0.5
    least: int = 1  # with fewer samples it is NaN

    @property
    def steps(self) -> int:
        return self.stride * self.count


class FeatureSpec(Struct, frozen=True):
    baseline: QuantileWindow
    background: QuantileWindow  # of the baseline
    scale: QuantileWindow  # of the residuals' sizes
    daily_cycle: Floats | None = field(name="rhythm")  # step of the day × sensor, as in training
    lags: Ints
    filters: Floats  # sensor × lag × forecast: autoregressive coefficients, for departures from the baseline
    scales: Floats  # sensor × residual, as in training
    floors: Floats  # the least that each scale may become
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
