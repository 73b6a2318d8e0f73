"""The learners that a study compares, and the settings that each may be tuned to."""

from collections.abc import Callable
from itertools import product
from typing import Any

from msgspec import Struct

from outfall.engine.blocks import Floats
from outfall_training import learners
from outfall_training.learners import Learner
from outfall_training.study.gaussian import GaussianTuner

STACK = "stack"


class Candidate(Struct, frozen=True):
    learner: str
    make: Callable[[Floats], Learner]
    parameters: dict[str, Any]
    on_roots: bool  # fitted to the target's square root, which suits one whose errors grow with it
    most_rows: int

    def __call__(self, features: Floats) -> Learner:
        return self.make(features).set_params(**self.parameters)

    def __str__(self) -> str:
        return f"{self.learner} of the square root" if self.on_roots else self.learner


def candidates(features: int, non_negative: bool) -> list[Candidate]:
    def grid(
        learner: str, make: Callable[[Floats], Learner], *, roots: bool, most_rows: int = 5000, **choices: list[Any]
    ) -> list[Candidate]:
        return [
            Candidate(learner, make, dict(zip(choices, values, strict=True)), on_roots, most_rows)
            for on_roots in ([False, True] if roots and non_negative else [False])
            for values in product(*choices.values())
        ]

    widths = [0.15 / features, 1 / features]
    return [
        *grid("linear", learners.ridge, roots=False, alpha=[0.001, 1, 10, 100]),
        *grid("boosted_trees", learners.boosted_trees, roots=False, max_iter=[50], learning_rate=[0.12]),
        *grid("network", _sigmoid_network, roots=False, alpha=[0.1, 1]),
        *grid("svm", learners.svr, roots=False, most_rows=1500, C=[2, 30], gamma=widths),
        *grid("extra_trees", _deep_extra_trees, roots=False),
        *grid("gaussian_process", lambda _: GaussianTuner(), roots=True, most_rows=400, smooth=[False, True]),
    ]


def _sigmoid_network(features: Floats) -> Learner:
    return learners.shallow_network(features).set_params(hidden_layer_sizes=(6,), activation="logistic", max_iter=60)


def _deep_extra_trees(features: Floats) -> Learner:
    """A trial, unlike a sensor's reading, is precise enough for a leaf of its own."""
    return learners.extra_trees(features).set_params(
        n_estimators=40, max_leaf_nodes=None, min_samples_leaf=1 + len(features) // 500, max_features=0.6
    )
