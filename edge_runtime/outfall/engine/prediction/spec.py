"""What training hands to a predictor."""

from msgspec import Struct

from outfall.engine.blocks import Floats

# The columns of a snapshot, which is one step as the predictor saw it. The members' answers follow; then come the
# graph's outputs. A record is a table of snapshots whose truth has since been measured, cut off after the members.
TRUTH, VALUE, SPREAD, DEGRADED, MEMBERS = range(5)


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
    persistence: Floats  # how much of what the other inputs do not explain still holds one step later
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
    drift_time: Floats  # how long each lasts, in ms


class Belief(Struct, frozen=True):
    """For each member: a coefficient for every feature, then the two levels."""

    time: int
    mean: Floats
    covariance: Floats
    surprise: Floats  # the last result's error, in standard deviations
    bias: Floats  # a moving average of those


class LabSpec(Struct, frozen=True, tag=True):
    interval: int  # the usual time between samples
    last_sampled: int  # samples up to this one were trained on
    filter: FilterSpec | None = None  # None: the graph's answers stand as they are
    belief: Belief | None = None


class AnalyserSpec(Struct, frozen=True, tag=True):
    last_step: int  # steps up to this one were trained on
    adapts: Floats  # 1 for each member that gets a linear correction, else 0
    half_life: float  # of that correction's memory, in steps


class Ensemble(Struct, frozen=True):
    """The graph takes the table of inputs. It gives an answer for each member, then `features` more columns."""

    graph: str
    inputs: InputsSpec
    members: list[str]
    weights: Floats  # before any evidence
    features: int = 0


class PredictorSpec(Struct, frozen=True):
    ensemble: Ensemble
    learning: LabSpec | AnalyserSpec
    non_negative: bool  # errors are then measured between square roots, so they grow with the level
    spread: float  # the unit of errors, unless a filter knows better
    reliance: Floats  # how far each input moves the prediction, on that same scale
    record: Floats  # from the end of training, out of sample
    rival: Ensemble | None = None  # the classic stack, for reports
    widening: Floats | None = None  # of the interval, in each equal part of the UTC day; None: no part needs any
