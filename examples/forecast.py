"""Forecast a chaotic system from one noisy trajectory, with no training.

Run it with `python examples/forecast.py`. It needs no server, and keeps nothing.
"""

from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from calibrant import Client
from calibrant.demo import lorenz63

states = lorenz63(1524, dt=0.03)
measured = states + np.random.default_rng(0).normal(scale=0.01 * states.std(axis=0), size=states.shape)
log = pl.DataFrame(measured, ["x", "y", "z"]).with_columns(time=pl.int_range(len(measured)) * 0.03)
past, later, future = log[:1400], log[1400:1500], log[1500:]

with TemporaryDirectory() as scratch, Client.in_process(scratch, f"sqlite:///{scratch}/calibrations.db") as client:
    # The time column is checked for even steps, and is not forecast.
    calibration = client.calibrate("forecast", "lorenz", trajectory=past)

    # New measurements move the starting point without a new calibration.
    forecast = client.predict("forecast", "lorenz", steps=len(future), history=later, interval=0.9).to_polars()
    score = client.evaluate("forecast", "lorenz", history=later, trajectory=future)

print(f"Back-tests chose the method {calibration.method}")
print(f"Error: {score.error:.3g} standard deviations, against {score.source_error:.3g} for no change")
print(forecast.select("x_lower", "x", "x_upper").with_columns(measured=future["x"]))
