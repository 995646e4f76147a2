"""Ridge autoregression, one for each channel, which carries trends and seasons.

x′ = own lags·a + recent rows of every channel and input·b + harmonics of the clock·c + constant
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from calibrant_models.arrays import Array, Floats, namespace
from calibrant_models.forecast.backtest import Backtest, Candidate, solve_ridge
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.dynamics import OneStep, Starts, Step
from calibrant_models.forecast.indexing import Indices, evenly, like

_MAX_INPUT_WEIGHTS = 2048  # every channel solves for every input


def waves(times: Array, period: float, count: int) -> Array:
    """(..., 2·count + 1): the cosines and sines of the first `count` harmonics of `period`, then 1."""
    xp = namespace(times)
    angles = times[..., None] * xp.arange(1, count + 1, **like(times)) * (2 * np.pi / period)
    return xp.concatenate([xp.cos(angles), xp.sin(angles), xp.ones_like(times[..., None])], -1)


class Autoregression(OneStep, kind="forecast_autoregression"):
    """The rows of `weights` multiply the `lags` own values, the window's last `shared` values, and `waves`."""

    shared: int = 0
    period: float = 1.0
    harmonics: int = 0

    @property
    def method(self) -> str:
        return "autoregression"

    @property
    def window(self) -> int:
        return self.lags + (round(self.period) if self.harmonics else 0)

    def work(self, steps: int) -> int:
        return int(4 * (steps + self.window - self.lags) * self.weights.shape[-2] * self.weights.shape[-1])

    def stepper(self, starts: Starts) -> Step:
        xp, inputs, width = namespace(self.weights), starts.inputs.shape[-1], starts.rows.shape[-1]
        own, shared = self.weights[..., None, : self.lags, :], self.weights[..., self.lags : self.lags + self.shared, :]
        forcing, shape = self.weights[..., None, self.lags + self.shared :, :], (*self.batch_shape(starts), -1, width)
        if self.harmonics:
            clock = self._phase(starts) if starts.clock is None else starts.clock
            times = clock[..., None] + xp.arange(1, starts.steps + 1, **like(clock))
            forcing = waves(times, self.period, self.harmonics) @ forcing

        def step(windows: Array, number: int) -> Array:
            rows = windows[..., : self.lags * width].reshape(shape)
            states = xp.linalg.vecdot(rows[..., inputs:].mT, own.mT) + forcing[..., number if self.harmonics else 0, :]
            return states + windows[..., -self.shared :] @ shared if self.shared else states

        return step

    def _phase(self, starts: Starts) -> Array:
        """The clock at which the harmonics best match what the own lags leave unexplained in the last few periods."""
        xp, states, count = namespace(self.weights), starts.states, self.harmonics
        spare = states.shape[-2] - self.lags
        rows = min(spare, round(self.period * np.clip(spare // self.period, 1, 8)))
        residuals = states[..., -rows:, :] - sum(
            self.weights[self.lags - lag] * states[..., -rows - lag : -lag, :] for lag in range(1, self.lags + 1)
        )
        residuals = residuals - residuals.mean(-2)[..., None, :]
        # Moving the clock rotates each harmonic, so the match is a sum of the same harmonics of the clock.
        seen = waves(xp.arange(1 - rows, 1, **like(states)), self.period, count).T @ residuals
        fitted = self.weights[self.lags + self.shared :]
        cosines, sines = slice(count), slice(count, -1)
        along = seen[..., cosines, :] * fitted[cosines] + seen[..., sines, :] * fitted[sines]
        across = seen[..., cosines, :] * fitted[sines] - seen[..., sines, :] * fitted[cosines]
        clocks = xp.arange(0, self.period, 1 if self.period.is_integer() else 0.25, **like(states))
        match = xp.concatenate([along.sum(-1), across.sum(-1)], -1) @ waves(clocks, self.period, count)[:, :-1].T
        return clocks[match.argmax(-1)]


@dataclass(frozen=True)
class Form:
    """Which terms a model has. The columns of `filters`, (lags, features), turn its own lags into features."""

    name: str
    filters: Floats
    constant: bool = True
    coupled_lags: int = 0
    period: float = 1.0
    harmonics: int = 0


def try_autoregression(backtest: Backtest, form: Form, ridges: Sequence[float]) -> list[Candidate]:
    """Back-test one form under each of `ridges`; nothing, if the context has too few rows for it."""
    context, (lags, filters) = backtest.context, form.filters.shape
    coupled = min(form.coupled_lags, lags)
    driven = context.inputs * context.channels <= _MAX_INPUT_WEIGHTS
    shared = coupled * context.rows.shape[1] + context.inputs * driven
    known = filters + shared + 2 * form.harmonics + 1
    ends = evenly(context.transitions(lags), max(8 * known, min(16_384, 2**22 // (context.channels * (lags + known)))))
    if len(ends) < 2 * known + 1:
        return []
    grams = backtest.grams(_table(context, form, coupled if shared else None, ends), ends)
    # Ridges are relative to the increments, so that a smooth trend does not make every one of them large.
    slopes = np.r_[np.ones(filters + shared), np.zeros(2 * form.harmonics + 1)]
    ripples = np.r_[np.zeros(filters + shared), 1e-4 * np.tile(np.arange(1, form.harmonics + 1) ** 2, 2), 1e-14]
    penalties = (grams[-1, :, -1:, -1] + 1e-18) * context.tensor(np.outer(ridges, slopes))[:, None]
    penalties = penalties + context.tensor(len(ends) * ripples)
    fitted = solve_ridge(grams[..., :known, :known], grams[..., :known, known:], penalties)[..., 0].mT
    weights = torch.cat([context.tensor(form.filters) @ fitted[..., :filters, :], fitted[..., filters:, :]], -2)
    weights[..., lags - 1, :] += 1
    models = Autoregression(weights=weights, lags=lags, shared=shared, period=form.period, harmonics=form.harmonics)
    return backtest.score(models, [f"autoregression on {form.name}, ridge {ridge:.0e}" for ridge in ridges])


def try_persistence(backtest: Backtest) -> Candidate:
    """The forecast that repeats the last state."""
    weights = np.zeros((1, backtest.folds + 1, 2, backtest.context.channels))
    weights[..., 0, :] = 1
    return backtest.score(Autoregression(weights=backtest.context.tensor(weights), lags=1), ["persistence"])[0]


def _table(context: Context, form: Form, coupled: int | None, ends: Indices) -> Tensor:
    """(d, transitions, features + 1): each channel's features, then the increment that they predict.

    The shared features are `coupled` whole rows and the next row's inputs, or none at all.
    """
    lags = len(form.filters)
    own = context.states.T.contiguous().unfold(1, lags, 1)[:, context.tensor(ends + 1 - lags)] @ context.tensor(
        form.filters
    )
    common = waves(context.tensor(ends + 1.0), form.period, form.harmonics)
    if not form.constant:
        common[:, -1] = 0
    if coupled is not None:
        common = torch.cat([context.windows(ends, coupled), common], 1)
    return torch.cat([own, common.expand(len(own), -1, -1), context.increments(ends).T[..., None]], -1)
