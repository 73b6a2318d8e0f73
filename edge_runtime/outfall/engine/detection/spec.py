"""A trained detector's parameters, apart from its graph."""

from msgspec import Struct

from outfall.engine.blocks import Floats, Ints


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
    lags: Ints
    filters: Floats  # sensor × tap × residual. The taps are the lags and then the background, less the baseline
    scales: Floats  # sensor × residual, as in training
    floors: Floats


class DetectorSpec(Struct, frozen=True):
    graph: str
    hrl: float  # the high RBF level: an event is raised above it
    release: float  # and ends below this
    features: FeatureSpec
