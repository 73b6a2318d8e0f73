"""Outfall's runtime: all that runs on the device."""

import os

__version__ = "0.1.0"

# onnxruntime reads this once, on import; its API call comes too late.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
