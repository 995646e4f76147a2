"""The forecasters to beat. Each takes a context, (rows, channels), and gives (steps, channels)."""

import itertools
from functools import cache

import numpy as np
import torch
from chronos import BaseChronosPipeline
from numpy.lib.stride_tricks import sliding_window_view

CHRONOS = "amazon/chronos-bolt-small"


def chronos(context, steps):
    """Chronos-Bolt-small's median, channel by channel."""
    series = torch.tensor(context.T, dtype=torch.float32)
    quantiles, _ = _chronos().predict_quantiles(series, prediction_length=steps, quantile_levels=[0.5])
    return quantiles[..., 0].numpy().T


@cache
def _chronos():
    return BaseChronosPipeline.from_pretrained(CHRONOS)


def parroting(context, steps):
    """Replay what followed the best match of the last rows. The match's length is tuned on the context."""
    scaled = context / context.std(0)

    def replay(end, length):
        windows = sliding_window_view(scaled[: end - steps], length, axis=0)
        match = np.square(windows - scaled[end - length : end].T).sum((1, 2)).argmin() + length
        return context[match : match + steps]

    length = min((1, 2, 4, 8, 16), key=lambda length: _validate(context, steps, lambda end: replay(end, length)))
    return replay(len(context), length)


def nvar(context, steps):
    """Ridge regression on polynomials of recent rows. Lags, degree and ridge are tuned on the last quarter."""
    mean, scale = context.mean(0), context.std(0)
    rows, split, best = (context - mean) / scale, _split(context, steps), (np.inf,)
    origins = _origins(context, steps)
    truth = np.stack([rows[origin : origin + steps] for origin in origins])
    for lags, degree in itertools.product((1, 2, 4, 8, 16), (1, 2, 3)):
        terms = np.array(list(itertools.combinations_with_replacement(range(lags * rows.shape[1] + 1), degree)))
        if len(terms) > min(300, split - lags):
            continue
        table = _polynomials(sliding_window_view(rows[:-1], lags, axis=0), terms)
        targets = np.diff(rows, axis=0)[lags - 1 :]
        early, late = table[: split - lags], table[split - lags :]
        gram, moments = early.T @ early, early.T @ targets[: len(early)]
        for ridge in (1e-13, 1e-10, 1e-7, 1e-5, 1e-3, 1e-1):
            matrix = gram + ridge * len(early) * np.eye(len(terms))
            error = _log_error(_roll(rows, origins, steps, lags, terms, np.linalg.solve(matrix, moments)), truth)
            if error < best[0]:
                best = error, lags, terms, np.linalg.solve(matrix + late.T @ late, table.T @ targets)
    return _roll(rows, [len(rows)], steps, *best[1:])[0] * scale + mean


def _polynomials(windows, terms):
    return np.c_[np.ones(len(windows)), windows.reshape(len(windows), -1)][:, terms].prod(-1)


def _roll(rows, origins, steps, lags, terms, weights):
    trail = np.stack([rows[origin - lags : origin].T for origin in origins])
    for _ in range(steps):
        following = (trail[..., -1] + _polynomials(trail[..., -lags:], terms) @ weights).clip(-10, 10)
        trail = np.concatenate([trail, following[..., None]], -1)
    return trail[..., lags:].mT


def _split(context, steps):
    return min(len(context) * 3 // 4, len(context) - steps)


def _origins(context, steps):
    return np.linspace(_split(context, steps), len(context) - steps, 12).astype(int)


def _validate(context, steps, forecast):
    origins = _origins(context, steps)
    truth = np.stack([context[origin : origin + steps] for origin in origins])
    return _log_error(np.stack([forecast(origin) for origin in origins]) / context.std(0), truth / context.std(0))


def _log_error(forecasts, truth):
    return np.log(np.square(forecasts - truth).mean((1, 2)) + 1e-30).mean()


PEERS = {"NVAR": nvar, "parroting": parroting, "Chronos-Bolt-small": chronos}
