"""A kernel model fitted together with the true states that lie behind noisy observations.

The model is x′ = f(x) + q and y = x + r, with independent noise of variances Q and R in each channel. Regressing on y
is biased, and starting from y carries its noise into the forecast. So f is linearised about the current estimate of x,
with Jacobians A, and the misfits

    m_t = y_{t+1} − f(x_t) − A_t(y_t − x_t)    have covariance    S = B R Bᵀ + Q,    B = [−A_t, I] in block row t.

Generalised least squares on m updates f's weights, and x = y − R Bᵀ S⁻¹ m updates the states. This is the
Gauss-Helmert iteration, and with f fixed it is an iterated extended Kalman smoother. S is banded, so the cost is linear
in the rows; torch has no banded solver, so that part runs on the host.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from calibrant_models.arrays import Array, Floats, namespace
from calibrant_models.forecast.backtest import Backtest, Candidate, leave_out, solve_ridge
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.dynamics import Starts
from calibrant_models.forecast.indexing import Mask, beside, host
from calibrant_models.forecast.kernel import Features, Kernel, Shape, gaussian

MAX_CHANNELS = 6
_SPAN = 64  # rows of history that a start is smoothed over
_FEATURES, _WEIGHTS = 56, 224  # the most for each channel, and for all together
_SHAPE = Shape(lags=1, bandwidth=3.0, centres=128)
_PRIOR = 3e-3  # the precision of each weight
_ITERATIONS = 3
_DISTURBANCES = (1e-5, 1e-3, 1e-2, 1e-1, 1.0)


@dataclass(frozen=True)
class Chain:
    """n linearised transitions: `jacobians` A, (n, d, d), and `linked`, which marks those that follow the one before.

    `noise` is R's diagonal, and Q = `disturbance`·R.
    """

    jacobians: Floats
    linked: Mask
    noise: Floats
    disturbance: float

    @cached_property
    def factor(self) -> Floats:
        """The Cholesky factor of S, in LAPACK's lower band storage."""
        count, channels, _ = self.jacobians.shape
        spread = self.jacobians * self.noise
        # Column t of blocks holds S_tt = A R Aᵀ + R + Q over S_{t+1,t} = −A_{t+1} R.
        columns = np.zeros((count, 3 * channels, channels))
        columns[:, :channels] = spread @ self.jacobians.mT + np.diag(self.noise * (1 + self.disturbance))
        columns[:-1, channels : 2 * channels] = -spread[1:] * self.linked[1:, None, None]
        channel = np.arange(channels)[:, None]
        bands = columns[:, channel + np.arange(2 * channels), channel].reshape(count * channels, -1).T
        return np.asarray(lapack.dpbtrf(bands, lower=1)[0])

    def whiten(self, columns: Floats) -> Floats:
        """L⁻¹ `columns`, (n·d, any), which it may overwrite."""
        return np.asarray(lapack.dtbtrs(self.factor, columns, uplo="L", overwrite_b=1)[0])

    def corrections(self, misfits: Floats) -> tuple[Floats, Floats]:
        """x − y at the start and at the end of each transition, each (n, d). The end's ignores later transitions."""
        multipliers = lapack.dpbtrs(self.factor, misfits.reshape(-1, 1), lower=1)[0].reshape(misfits.shape)
        pull = np.einsum("nij,ni->nj", self.jacobians, multipliers)
        pull[1:] -= multipliers[:-1] * self.linked[1:, None]
        return self.noise * pull, -self.noise * multipliers

    def likeliest(self, misfits: Floats) -> "Chain":
        """This chain with the disturbance that best explains `misfits`."""
        return min((replace(self, disturbance=q) for q in _DISTURBANCES), key=lambda chain: chain.deviance(misfits))

    def deviance(self, misfits: Floats) -> float:
        """−2 log likelihood of `misfits`, up to a constant, at the best common scale of R and Q."""
        spread = np.square(self.whiten(misfits.reshape(-1, 1).copy())).mean() + 1e-300
        return float(misfits.size * np.log(spread) + 2 * np.log(np.abs(self.factor[0])).sum())


class SmoothedKernel(Kernel, kind="forecast_smoothed_kernel"):
    """A kernel on single states that starts from the smoothed end of `span` rows. See `Chain` for the noise."""

    noise: Array
    disturbance: float
    span: int

    @property
    def window(self) -> int:
        return self.span

    def work(self, steps: int) -> int:
        return super().work(steps + 4 * self.span)

    def parameters(self) -> dict[str, Array]:
        return {**super().parameters(), "noise_variance": self.noise}

    def roll(self, starts: Starts) -> Array:
        observed, following = starts.rows[..., -self.span : -1, :], starts.rows[..., 1 - self.span :, :]
        states = observed
        for _ in range(2):
            jacobians, misfits = _linearise(self, states, observed, following)
            linked = np.arange(len(misfits)) % (self.span - 1) > 0
            corrections = Chain(jacobians, linked, host(self.noise), self.disturbance).corrections(misfits)
            shape = (*self.batch_shape(starts), *observed.shape[-2:])
            early, late = (beside(part.reshape(shape), observed) for part in corrections)
            states = observed + early
        return super().roll(replace(starts, rows=(following + late)[..., -1:, :]))


def _linearise(kernel: Kernel, states: Array, observed: Array, following: Array) -> tuple[Floats, Floats]:
    """A, (n, d, d), and m, (n, d), about (..., rows, d) `states`, given their observations and the next ones."""
    count, channels = kernel.anchors.shape
    weights = kernel.weights[..., None, :, :]
    curved, linear, constant = weights[..., :count, :], weights[..., count:-1, :], weights[..., -1:, :]
    closeness = gaussian(states @ kernel.projection, kernel.anchors @ kernel.projection)
    bend = closeness @ curved
    # ∂k(x, c)/∂x = k(x, c)(c − x)·2PPᵀ
    moments = closeness @ (curved[..., None] * kernel.anchors[:, None]).reshape(*curved.shape[:-1], -1)
    slopes = moments.reshape(*bend.shape, channels) - bend[..., None] * states[..., None, :]
    metric = 2 * kernel.projection @ kernel.projection.T
    jacobians = (slopes.reshape(-1, channels) @ metric).reshape(slopes.shape) + linear.mT[..., None, :, :]
    carried = namespace(states).einsum("...ij,...j->...i", jacobians, observed - states)
    misfits = following - (bend + states @ linear + constant) - carried
    return host(jacobians).reshape(-1, channels, channels), host(misfits).reshape(-1, channels)


def try_smoothing(backtest: Backtest) -> Candidate:
    """Fit and back-test the smoothed kernel, on as many of the latest rows as a bounded cost allows.

    Folds share the last linearisation, and differ in the misfits that determine their weights.
    """
    context, channels = backtest.context, backtest.context.channels
    ends = np.flatnonzero(context.after >= 1)[-(2**17) // channels**2 :]
    linked = (np.diff(ends, prepend=-2) == 1) & ~np.isin(ends, backtest.edges)
    blocks = [slice(rows.start * channels, rows.stop * channels) for rows in backtest.blocks(ends)]
    observed = states = context.windows(ends, 1)
    increments = context.increments(ends)
    features = _leading_features(context, observed)
    table = features(states)
    ones = torch.ones_like(table[:1])
    weights = torch.linalg.solve(table.T @ table + 1e-6 * len(table) * torch.diag(ones[0]), table.T @ increments)
    noise, disturbance = noise_variances(context), 0.03
    for _ in range(_ITERATIONS):
        jacobians, misfits = _linearise(features.kernel(weights, 1, 0), states, observed, observed + increments)
        chain = Chain(jacobians, linked, noise, disturbance)
        targets = misfits + host(table @ weights)
        design = context.tensor(chain.whiten(_design(host(table), targets)))
        grams = leave_out(torch.stack([design[rows].T @ design[rows] for rows in blocks]))
        folded = solve_ridge(grams[:, :-1, :-1], grams[:, :-1, -1:], _PRIOR * ones.repeat(1, channels))
        weights = folded[0, -1].reshape(-1, channels)
        misfits = targets - host(table @ weights)
        chain = chain.likeliest(misfits)
        corrections = chain.corrections(misfits)[0]
        states = observed + context.tensor(corrections)
        table = features(states)
        # Misfits shrink as the weights improve, so the next iteration asks for less disturbance than these show.
        noise, disturbance = np.square(corrections).mean(0) + 1e-12, chain.disturbance / 5
    kernel = features.kernel(folded.reshape(1, len(grams), -1, channels), 1, 0)
    span = min(_SPAN, backtest.past)
    model = SmoothedKernel(**vars(kernel), noise=context.tensor(noise), disturbance=chain.disturbance, span=span)
    return backtest.score(model, [f"kernel on smoothed states, noise {np.sqrt(noise.mean()):.2g}"])[0]


def noise_variances(context: Context) -> Floats:
    """Each channel's white noise, from sixth differences, which remove a smooth signal and multiply it by 924."""
    differences = np.diff(host(context.states[-8192:]), 6, axis=0)
    return np.asarray((np.median(np.abs(differences), 0) / 0.6745) ** 2 / 924 + 1e-12)


def _leading_features(context: Context, states: Tensor) -> Features:
    """The kernel's features that vary most over `states`: noisy data cannot determine the rest."""
    features = Features.choose(context, states, _SHAPE)
    count = min(_FEATURES, _WEIGHTS // context.channels)
    table = features(states)[:, : len(features.anchors)]
    return replace(features, mixing=features.mixing @ torch.linalg.eigh(table.T @ table)[1][:, -count:])


def _design(table: Floats, targets: Floats) -> Floats:
    """[`table` ⊗ I, `targets`], (n·d, features·d + 1), in the column order that LAPACK works in."""
    count, channels = targets.shape
    columns = np.zeros((table.shape[1] * channels + 1, count, channels))
    for channel in range(channels):
        columns[channel:-1:channels, :, channel] = table.T
    columns[-1] = targets
    return columns.reshape(len(columns), -1).T
