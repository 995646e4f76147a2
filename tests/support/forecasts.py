"""Series with known dynamics, and forecasters fitted on them as the service fits them."""

from functools import cache

import numpy as np
import torch
from scipy.integrate import odeint

from calibrant_models.forecast import METHODS
from calibrant_models.forecast.contract import ForecastQuery, ForecastSamples
from calibrant_models.parts import pack, unpack


@cache
def lorenz(steps=3000):
    """Standardised Lorenz-63 on its attractor, at about 30 rows a period."""

    def flow(state, _):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    rows = odeint(flow, [-5.0, -7.0, 20.0], 0.025 * np.arange(steps), rtol=1e-10, atol=1e-10)
    rows = (rows - rows.mean(0)) / rows.std(0)
    rows.flags.writeable = False
    return rows


def noisy(rows, level, seed=0):
    return rows + level * np.random.default_rng(seed).standard_normal(rows.shape)


def calibrate(*trajectories, method="auto", inputs=None, codec=None, device="cpu", **options):
    def tensors(tables):
        return tuple(torch.tensor(np.reshape(t, (len(t), -1)), dtype=torch.float64, device=device) for t in tables)

    samples = ForecastSamples(tensors(trajectories), None if inputs is None else tensors([inputs]), codec)
    return METHODS[method].fit(samples, METHODS[method].options(**options))


def stored(fit):
    """The forecaster as the store hands it back: unpacked, on read-only arrays."""
    layout, arrays = pack(fit.calibration.to(None))
    arrays = {name: array.copy() for name, array in arrays.items()}
    for array in arrays.values():
        array.flags.writeable = False
    return unpack(layout, arrays)


def forecast(fit, steps, **query):
    return stored(fit).forecast(ForecastQuery(steps, **query))


def cut(rows, origins, first, last):
    """(origins, last − first, channels): the rows from `first` to `last` after each origin."""
    return np.stack([rows[origin + first : origin + last] for origin in origins])


def rmse(outputs, truth):
    """The geometric mean over starts."""
    return np.exp(np.log(np.square(outputs - truth).mean((-2, -1))).mean() / 2)


def codes(result):
    return {notice.code for notice in result.warnings}
