"""Fitted scikit-learn learners to one ONNX graph, and the check that the graph answers as they do."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from skl2onnx import to_onnx

from outfall.engine.blocks import Floats, Ints
from outfall.engine.graphs import Graph
from outfall.errors import OutfallError

OPSETS = {"": 17, "ai.onnx.ml": 3}
_IR_VERSION = 8  # the one that goes with those opsets: onnx's own default is too new for onnxruntime
_TOLERANCE = 2e-3  # of the target's spread; 32-bit sums differ by far less, and a wrong branch by far more


class GraphBuilder:
    """Values are known by name. Inputs and outputs are 32-bit tables with any number of rows."""

    def __init__(self, **input_widths: int) -> None:
        self._inputs = [_table(name, width) for name, width in input_widths.items()]
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *operands: str | float | Floats | Ints, **attributes: Any) -> str:
        names = [operand if isinstance(operand, str) else self._constant(operand) for operand in operands]
        result = f"n{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def join(self, *tables: str) -> str:
        return self.op("Concat", *tables, axis=1)

    def columns(self, table: str, chosen: Ints) -> str:
        return self.op("Gather", table, chosen, axis=1)

    def pad(self, table: str, before: int = 0, after: int = 0, fill: float = 0.0) -> str:
        """With constant columns added."""
        return self.op("Pad", table, np.array([0, before, 0, after]), fill)

    def evaluate(self, value: str, inputs: Floats) -> Floats:
        """Runs the graph as it stands, so that learners are fitted on exactly the numbers that they will be given."""
        result: Floats = Graph(self.build(outputs=value)).run({"inputs": inputs})[0]
        return result

    def learner(self, learner: Any, features: str) -> str:
        """A fitted regressor's answers, as one column."""
        if len(getattr(learner, "support_", [0])) == 0:  # an SVR of a flat target, which skl2onnx cannot convert
            flat = self.op("MatMul", features, np.zeros((learner.n_features_in_, 1)))
            return self.op("Add", flat, learner.intercept_)
        _round_thresholds_down(learner)
        example = np.zeros((1, learner.n_features_in_), np.float32)
        model = to_onnx(learner, example, name="learner", target_opset=OPSETS)
        graph = onnx.compose.add_prefix(model, f"l{len(self._nodes)}_").graph
        self._nodes.append(helper.make_node("Identity", [features], [graph.input[0].name]))
        self._nodes += graph.node
        self._constants += graph.initializer
        return str(graph.output[0].name)

    def build(self, **outputs: str) -> bytes:
        nodes = self._nodes + [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        results = [_table(name, None) for name in outputs]
        graph = helper.make_graph(nodes, "outfall", self._inputs, results, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString(deterministic=True))

    def _constant(self, value: float | Floats | Ints) -> str:
        array = np.asarray(value)
        name = f"c{len(self._constants)}"
        self._constants.append(
            numpy_helper.from_array(array.astype(np.int64 if array.dtype.kind == "i" else np.float32), name)
        )
        return name


def check_parity(what: str, exported: Floats, fitted: Floats, spread: float) -> float:
    """Fails unless the graph's answers are the learners' own. Returns the largest difference, in spreads."""
    rounding = 4 * np.finfo(np.float32).eps * np.abs(fitted)  # matters for a small spread on a large value
    worst = float(np.max(np.abs(exported - fitted) - rounding, initial=0)) / spread
    if not worst <= _TOLERANCE:
        raise OutfallError(
            f"{what}: the ONNX export differs from the fitted model by {worst:.2%} of the target's spread, so it was "
            "not written. Upgrade skl2onnx and onnxruntime, and train again"
        )
    return worst


def _round_thresholds_down(learner: Any) -> None:
    """To 32 bits, which changes no answer. skl2onnx does it for other trees, but rounds boosted ones to the nearest.

    scikit-learn has no public way to these trees, and skl2onnx reads the same attribute. If it goes, this does nothing,
    and `check_parity` still refuses a graph that differs.
    """
    for (tree,) in getattr(learner, "_predictors", ()):
        exact = tree.nodes["num_threshold"]
        nearest = exact.astype(np.float32)
        exact[:] = np.where(nearest > exact, np.nextafter(nearest, -np.inf), nearest)


def _table(name: str, width: int | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, width])
