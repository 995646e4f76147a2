"""Forecast accuracy against peers (`python -m benchmarks.forecasts`) and speed (`.timing`)."""
