"""A trained predictor's parameters, apart from its graph. Bundles store them, so names on disk must not change."""

from msgspec import Struct, field

from outfall.engine.blocks import Floats

# The columns of a snapshot: the measurement (NaN until it is known), the prediction, the unit of its error, and whether
# an input was missing. The members' answers begin at MEMBERS, and the graph's outputs follow them.
# An outcome is a snapshot whose measurement is known, without the graph's outputs.
MEASURED, VALUE, SPREAD, DEGRADED, MEMBERS = range(5)


class Calendar(Struct, frozen=True):
    harmonics: int = 0  # of the local day
    weekdays: tuple[tuple[int, ...], ...] = ()  # a flag for each group of days; Monday is 0


class InputsSpec(Struct, frozen=True):
    """Arrays have an entry for each tag. All but `centre` and `scale` are in standard units."""

    tags: list[str]
    centre: Floats
    scale: Floats
    lowest: Floats  # in training
    highest: Floats
    covariance: Floats
    persistence: Floats  # the lag-1 autocorrelation of the part of each input that the others do not explain
    half_lives: tuple[float, ...]  # in steps; each moving average smooths the one before it
    calendar: Calendar = Calendar()
    aged: str | None = None  # an analyser that reports less than once a step: the age of its reading is an input too


class FilterSpec(Struct, frozen=True):
    """A Kalman filter for each member. The first axis of every array is the member."""

    rooted: Floats  # 1 if it works on the target's square root, else 0
    centre: Floats
    scale: Floats
    noise: Floats  # the variance of one result
    drift: Floats  # the variances of a fast and a slow level
    drift_time: Floats  # their time constants


class FilterState(Struct, frozen=True):
    """For each member: a coefficient for every feature, then the two levels."""

    time: int  # of the last sample
    mean: Floats
    covariance: Floats
    innovation: Floats = field(name="surprise")  # the last result's error, in standard deviations
    bias: Floats  # a moving average of the innovations


class LabSpec(Struct, frozen=True, tag=True):
    interval: int  # the usual time between samples
    last_sampled: int  # samples up to this one were trained on
    filter: FilterSpec | None = None  # None: the graph's answers are not corrected
    filter_state: FilterState | None = field(name="belief", default=None)  # at the end of training


class AnalyserSpec(Struct, frozen=True, tag=True):
    last_step: int  # steps up to this one were trained on
    adapts: Floats  # 1 for each member that gets a linear correction, else 0
    half_life: float  # of an outcome's weight in that correction, in steps


class Ensemble(Struct, frozen=True):
    """The graph takes the table of inputs. It gives an answer for each member, then `features` more columns."""

    graph: str
    inputs: InputsSpec
    members: list[str]
    weights: Floats  # the prior, before any outcome
    features: int = 0


class PredictorSpec(Struct, frozen=True):
    ensemble: Ensemble
    learning: LabSpec | AnalyserSpec
    non_negative: bool  # errors are then measured between square roots, so the interval widens with the value
    spread: float  # the unit of errors, where no Kalman filter gives one
    reliance: Floats  # how far each input moves the prediction, on the scale of errors
    outcomes: Floats = field(name="record")  # the last ones in training, out of sample
    widening: Floats | None = None  # of the interval, in each equal part of the UTC day; None: no part needs any
