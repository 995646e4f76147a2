"""Calibration maths, layers, surrogates and their training. No HTTP, store or metrics."""

from calibrant_models.whitening import AnchoredWhitening

__all__ = ["AnchoredWhitening"]
