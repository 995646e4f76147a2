"""Anchored whitening: `python -m benchmarks.whitening.training` and `python -m benchmarks.whitening.solver`."""
