"""Calibration maths, layers, surrogates and their training. No HTTP, store or metrics."""

from calibrant_models.whitening import AnchoredWhitening
from calibrant_models.zca_output import ZcaOutput

__all__ = ["AnchoredWhitening", "ZcaOutput"]
