"""Calibration maths, layers, surrogates and their training. No HTTP, store or metrics."""
