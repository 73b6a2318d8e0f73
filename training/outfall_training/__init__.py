"""Outfall's workstation side: history, training, reports and fleet tools."""

import outfall  # noqa: F401  (turns onnxruntime's telemetry off before any library can import it)
