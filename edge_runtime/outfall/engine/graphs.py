"""Running an ONNX graph."""

from collections.abc import Mapping
from typing import Any

import onnxruntime

from outfall.errors import OutfallError


class Graph:
    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_cpu_mem_arena = False  # an arena would keep the memory of the largest block for ever
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no base class
            raise OutfallError(f"onnxruntime {onnxruntime.__version__} cannot load the model: {error}") from None
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        outputs: list[Any] = self._session.run(self._outputs, inputs)
        return outputs
