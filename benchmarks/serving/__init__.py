"""Calibrant against other model servers."""
