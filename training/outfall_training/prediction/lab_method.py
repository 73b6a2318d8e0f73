"""The default method for a lab target: linear models with a drifting level, which the device keeps fitting.

Results are few and noisy, so the linear models do most of the work. With enough results, two non-linear learners each
add what the first linear model missed. They level off outside their training data, but the model under them does not.
"""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from outfall.engine.blocks import Floats, Ints
from outfall.engine.prediction.estimation import filter_update, to_error_scale
from outfall.engine.prediction.spec import FilterSpec, FilterState, LabSpec
from outfall.engine.prediction.targets import Measurements
from outfall_training import learners
from outfall_training.export import GraphBuilder
from outfall_training.prediction.task import FittedMembers, PredictionTask, centre_and_scale, checked_rows

_NON_LINEAR_FROM = 60  # results. Chosen: with fewer, trees and SVR mostly learn noise
_MOST_STUDIED = 500  # results; the cost of finding the variances grows with their cube
_MOST_FEATURES = 64  # the Kalman filter's state and cost grow with their square

# The members' prior weights. They are chosen, and matter only for the first dozen or so outcomes.
_LINEAR, _NON_LINEAR_WEIGHT = {"Linear": 4.0, "Linear, plain": 1.0, "Level only": 0.3}, 0.7
_NON_LINEAR = {"Linear + boosted trees": learners.boosted_trees, "Linear + SVR": learners.svr}

# Variances are in the target's standard units, and times in usual intervals between results. All of these are chosen.
# Wider priors let the results say more, and overfit a short history.
_INTERCEPT_VARIANCE = 0.3
_SLOW_TIME = 100.0  # about a season of daily results; a history is seldom long enough to estimate it
# Log-normal priors, as median and width, of: the inputs' part, the fast level, its time, the slow level, the noise.
_MEDIANS, _WIDTHS = np.log([0.2, 0.2, 4, 0.1, 0.3]), np.array([1.5, 1.5, 1, 1.5, 1.5])
_SOURCE_WIDTH, _KIND_WIDTH = 1.0, 0.8
_DERIVED_MEDIAN = 0.37  # 1/e: an average or a curve is first taken to matter less than the input itself

_LEAST_NOISE = 1e-3  # keeps the covariance positive definite
_CLIP = 5.0  # standard deviations, as in the Kalman filter


class FeatureGroups(Struct, frozen=True):
    """For each feature: the input that it comes from, and what was done to it. Features that share either are alike."""

    source: Ints
    kind: Ints
    kind_medians: Floats  # the prior's, by kind
    inputs: int


class LinearMember(Struct, frozen=True):
    """A Kalman filter's settings. The first six are those of `FilterSpec`, but with times in results."""

    rooted: float
    centre: float
    scale: float
    noise: float
    drift: tuple[float, float]
    drift_time: tuple[float, float]
    relevance: Floats  # the prior variance of each feature's coefficient
    residuals: Floats  # leave-one-out


class LabMethod:
    def __init__(self, task: PredictionTask) -> None:
        self._task, results = task, len(task.measurements)
        # A composite always ends at the same hour, and has no time of day of its own.
        calendar = task.calendar(0 if task.target.tag.composite else 1, each_day=False)
        self.inputs = replace(task.inputs, half_lives=task.half_lives(), calendar=calendar)
        self.is_simple = results < _NON_LINEAR_FROM
        self._non_linear = {} if self.is_simple else _NON_LINEAR
        self.weights = _LINEAR | dict.fromkeys(self._non_linear, _NON_LINEAR_WEIGHT)
        self.description = (
            f"With only {results} lab results, the model is a simple one: linear, with a drifting level."
            if self.is_simple
            else "Linear models with a drifting level, and non-linear learners for what they miss."
        ) + " The device keeps fitting the linear models as results arrive."

    def fit(self, cells: Floats, measurements: Measurements) -> FittedMembers:
        graph, recent = GraphBuilder(inputs=cells.shape[1]), slice(-_MOST_STUDIED, None)
        candidates, groups = self._candidates(graph, cells)
        values, not_time_of_day = graph.evaluate(candidates, cells)[recent], groups.source != len(self.inputs.tags)
        first = self._member(self._task.non_negative, values, groups, measurements[recent])
        plain = self._member(False, values * not_time_of_day, groups, measurements[recent])
        plain = replace(plain, relevance=plain.relevance * not_time_of_day)
        # With these variances, the level takes about 30% of each new result.
        level = replace(plain, relevance=0 * plain.relevance, noise=0.6, drift=(4.0, 0.0), drift_time=(_SLOW_TIME,) * 2)
        chosen = np.sort(np.argsort(-first.relevance - plain.relevance)[:_MOST_FEATURES])
        features = graph.columns(candidates, chosen)

        weighted = graph.op("Mul", features, np.sqrt(first.relevance[chosen] / first.relevance[chosen].mean()))
        table, scale = graph.evaluate(weighted, cells), float(first.residuals.std()) or 1.0
        fitted = [learners.fit(make, table[recent], first.residuals / scale) for make in self._non_linear.values()]
        answers = [graph.op("Mul", graph.learner(learner, weighted), scale) for learner in fitted]
        # The linear members' answers in the graph are 0: the Kalman filter makes all of theirs.
        outputs = graph.pad(graph.pad(graph.join(*answers, features), before=len(_LINEAR)), after=1, fill=1.0)
        checked = table[checked_rows(cells)]
        expected = [np.zeros(len(checked))] * len(_LINEAR) + [scale * learner.predict(checked) for learner in fitted]
        members = [first, plain, level, *[first] * len(fitted)]
        learning = self._run_filter(members, chosen, graph.evaluate(outputs, cells), measurements)
        return FittedMembers(graph.build(outputs=outputs), np.column_stack(expected), 1.0, learning, len(chosen) + 1)

    def _candidates(self, graph: GraphBuilder, cells: Floats) -> tuple[str, FeatureGroups]:
        """The table, and √(x² + 1) of two of each input's averages, with which a linear model can follow a curve."""
        inputs, copies, calendar = len(self.inputs.tags), len(self.inputs.half_lives) + 1, self.inputs.calendar
        middle = max(copies - 4, 1)
        curved = [middle, middle + 1] if copies > 3 else [0]
        straight = graph.columns("inputs", np.arange(inputs * copies).reshape(copies, -1)[curved].ravel())
        curves = graph.op("Sqrt", graph.op("Add", graph.op("Mul", straight, straight), 1.0))
        waves, flags = 2 * calendar.harmonics, len(calendar.weekdays)
        sizes = np.repeat([1.0, 1.4, 2.0], [inputs * copies, waves, flags])  # to a standard deviation of about 1
        joined = graph.join(graph.op("Mul", "inputs", sizes), curves)
        candidates = graph.op("Sub", joined, graph.evaluate(joined, cells).mean(axis=0))
        each = list(range(inputs))
        source = np.array(each * copies + [inputs] * waves + [inputs + 1] * flags + each * len(curved))
        counts = [inputs] * copies + [waves + flags] + [inputs] * len(curved)
        medians = np.array([1.0] + [_DERIVED_MEDIAN] * (copies - 1) + [1.0] + [_DERIVED_MEDIAN] * len(curved))
        return candidates, FeatureGroups(source, np.repeat(np.arange(len(counts)), counts), medians, inputs)

    def _member(self, rooted: bool, features: Floats, groups: FeatureGroups, results: Measurements) -> LinearMember:
        """Finds the most probable variances. A result that nothing explains is pulled in, and they are found again."""
        target, times = to_error_scale(results.value, rooted), (results.time - results.time[0]) / self._task.interval
        centre, scale = centre_and_scale(target, trimmed=0.02)
        posterior = _LogPosterior(
            features.astype(float), groups, times, ((target - centre) / scale).clip(-_CLIP, _CLIP)
        )
        position = np.zeros(len(posterior.widths))
        bounds, options = [(-5, 5)] * len(position), {"maxiter": 25, "ftol": 1e-4}
        for _ in range(3):
            position = minimize(posterior.cost, position, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
            posterior.cost(position)  # for its residuals
            clipped = posterior.residuals.clip(-_CLIP * posterior.deviations, _CLIP * posterior.deviations)
            if np.array_equal(clipped, posterior.residuals):
                break
            posterior.target = posterior.target + clipped - posterior.residuals
        relevance, fast, fast_time, slow, noise = posterior.unpack(position)
        drift = (fast, slow), (fast_time, _SLOW_TIME)
        return LinearMember(float(rooted), centre, scale, noise + _LEAST_NOISE, *drift, relevance, clipped)

    def _run_filter(self, members: list[LinearMember], chosen: Ints, outputs: Floats, results: Measurements) -> LabSpec:
        spec = FilterSpec(*(np.array([getattr(one, name) for one in members]) for name in FilterSpec.__struct_fields__))
        spec = replace(spec, drift_time=spec.drift_time * self._task.interval)
        prior = np.array([np.diag([*one.relevance[chosen], _INTERCEPT_VARIANCE, *one.drift]) for one in members])
        state = FilterState(int(results.time[0]), np.zeros(prior.shape[:2]), prior, *np.zeros((2, len(members))))
        for time, value, row in zip(results.time.tolist(), results.value.tolist(), outputs, strict=True):
            state = filter_update(spec, state, time, value, row)
        return LabSpec(self._task.interval, int(results.time[-1]), spec, state)


class _LogPosterior:
    """Automatic relevance determination: which inputs and lags matter, how noisy the lab is, and how the level drifts.

    The Kalman filter's model is also a Gaussian process. Its kernel is linear in the features, plus an exponential in
    time for each level, plus noise. `cost` is that process's negative log marginal likelihood plus the priors, which
    let 20 results say little and 500 say much. A feature's variance is the product of one for its source and one for
    its kind, so there are far fewer parameters than features.

    A position counts each log variance in prior widths from its median.
    """

    def __init__(self, features: Floats, groups: FeatureGroups, times: Floats, target: Floats) -> None:
        self._features, self._groups, self.target = features, groups, target
        self._apart = np.abs(times[:, None] - times)
        self._slow = np.exp(-self._apart / _SLOW_TIME)
        self._sources, kinds = int(groups.source.max()) + 1, len(groups.kind_medians)
        self._medians = np.concatenate((_MEDIANS, np.zeros(self._sources), np.log(groups.kind_medians)))
        self.widths = np.concatenate((_WIDTHS, np.full(self._sources, _SOURCE_WIDTH), np.full(kinds, _KIND_WIDTH)))

    def unpack(self, position: Floats) -> tuple[Floats, float, float, float, float]:
        groups, values = self._groups, np.exp(self._medians + position * self.widths)
        (signal, fast, fast_time, slow, noise), by_source, by_kind = np.split(values, [5, 5 + self._sources])
        return signal * by_source[groups.source] * by_kind[groups.kind] / groups.inputs, fast, fast_time, slow, noise

    def cost(self, position: Floats) -> tuple[float, Floats]:
        """With its gradient. It also sets the leave-one-out `residuals` and their `deviations`, which come free."""
        features, groups, target = self._features, self._groups, self.target
        variances, fast, fast_time, slow, noise = self.unpack(position)
        fast_part, slow_part, unit = fast * np.exp(-self._apart / fast_time), slow * self._slow, np.eye(len(target))
        covariance = (features * variances) @ features.T + fast_part + slow_part + _INTERCEPT_VARIANCE
        factor = cho_factor(covariance + (noise + _LEAST_NOISE) * unit, check_finite=False)
        inverse = cho_solve(factor, unit, check_finite=False)
        dual = inverse @ target
        self.residuals, self.deviations = dual / inverse.diagonal(), inverse.diagonal() ** -0.5
        slope = (inverse - np.outer(dual, dual)) / 2  # of the cost, by each cell of the covariance
        by_feature = (slope @ features * features).sum(axis=0) * variances
        fast_slope = slope * fast_part
        shared = by_feature.sum(), fast_slope.sum(), np.vdot(fast_slope, self._apart) / fast_time
        by_source = np.bincount(groups.source, by_feature)
        by_kind = np.bincount(groups.kind, by_feature, len(groups.kind_medians))
        gradient = np.concatenate((shared, (np.vdot(slope, slow_part), slope.trace() * noise), by_source, by_kind))
        cost = dual @ target / 2 + np.log(factor[0].diagonal()).sum() + position @ position / 2
        return float(cost), gradient * self.widths + position
