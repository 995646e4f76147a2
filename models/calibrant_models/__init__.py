"""Calibration maths, layers, surrogates and their training. No HTTP, store or metrics."""

import os

from calibrant_models.whitening import AnchoredWhitening
from calibrant_models.zca_output import ZcaOutput

__all__ = ["AnchoredWhitening", "ZcaOutput"]

# From the moment it is imported, ONNX Runtime would keep a device id and report on each model to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ.get("ORT_DISABLE_TELEMETRY") or "1"
