"""Kernel ridge regression of the next increment on a window of states, with Nyström features.

    x′ = x + [k(z, C), s, 1] w,    z = sP,    k(z, c) = exp(−‖z − c‖²)

s is the window, P a projection that includes the bandwidth, and C the projected centres.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from calibrant_models.arrays import Array, Floats, namespace
from calibrant_models.forecast.backtest import Backtest, Candidate, solve_ridge
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.dynamics import OneStep, Starts, Step
from calibrant_models.forecast.indexing import Indices, evenly, host, like

_AXES = 24  # of a window that distances use
_WATCH = 128  # steps between looks for a stalled rollout
_MAX_ROWS = 32_768


def gaussian(points: Array, centres: Array) -> Array:
    """k(points, centres), (..., centres)."""
    exponents = points @ (2 * centres.T)
    exponents -= (centres * centres).sum(-1)
    exponents -= (points * points).sum(-1)[..., None]
    return namespace(points).exp(exponents, out=exponents)


class Kernel(OneStep, kind="forecast_kernel"):
    """`anchors` are the centres as context windows. A window further than `reach` from all of them, where the
    regression would extrapolate, is moved to the nearest one before it steps. A `restless` system never stands still,
    so a rollout that does has met a fixed point that only the model has, and it is moved to some centre too.
    """

    projection: Array
    anchors: Array
    reach: float
    restless: bool = False

    @property
    def method(self) -> str:
        return "kernel"

    def work(self, steps: int) -> int:
        (size, axes), channels = self.projection.shape, self.weights.shape[-1]
        return int(steps * (len(self.anchors) + size) * (axes + channels + 8))

    def stepper(self, starts: Starts) -> Step:
        xp, count, projection = namespace(self.weights), len(self.anchors), self.projection
        centres = self.anchors @ projection
        # The exponent, 2z·c − ‖z‖² − ‖c‖², is one product of [z, z², 1] with this matrix.
        expand = xp.concatenate([2 * centres.T, -xp.ones_like(centres.T), -(centres * centres).sum(-1)[None]])
        curved, linear = self.weights[..., :count, :], self.weights[..., count:-1, :]
        constant, floor, axes = self.weights[..., -1:, :], -(self.reach**2), projection.shape[1]
        terms = xp.ones((*self.batch_shape(starts), len(expand)), **like(centres))
        points, squares = terms[..., :axes], terms[..., axes:-1]
        earlier = xp.zeros((*terms.shape[:-1], len(projection)), **like(terms))

        def exponents_of(windows: Array) -> Array:
            points[...] = windows @ projection
            xp.square(points, out=squares)
            return terms @ expand

        def step(windows: Array, number: int) -> Array:
            if self.restless and number % _WATCH >= _WATCH - 2:
                self._end_stalls(windows, earlier, number)
            exponents = exponents_of(windows)
            far = xp.amax(exponents, -1) < floor
            if far.any():
                anchors = self.anchors[exponents[far].argmax(-1)]
                # Keeping a trace of the offset stops a second visit from repeating the first exactly.
                windows[far] = anchors + 0.01 * xp.tanh(windows[far] - anchors)
                exponents = exponents_of(windows)
            return xp.exp(exponents, out=exponents) @ curved + windows @ linear + constant

        return step

    def _end_stalls(self, windows: Array, earlier: Array, number: int) -> None:
        """Called on two steps running: the first keeps `windows` in `earlier`, and the second compares them."""
        if number % _WATCH == _WATCH - 1:
            stalled = namespace(windows).amax(abs(windows - earlier), -1) < 1e-4
            windows[stalled] = self.anchors[number // _WATCH % len(self.anchors)]
        earlier[...] = windows


@dataclass(frozen=True)
class Shape:
    """What a kernel model is, apart from its penalty. `bandwidth` is in RMS distances of a window from the mean.

    `whiten` lifts the window's faint principal axes, which is where one coordinate keeps the rest of the state.
    """

    lags: int
    bandwidth: float
    centres: int
    whiten: bool = False


@dataclass(frozen=True)
class Features:
    """The Nyström features of a kernel: k(z, C) `mixing`, whose inner products approximate k."""

    projection: Tensor
    anchors: Tensor
    mixing: Tensor
    reach: float

    @classmethod
    def choose(cls, context: Context, windows: Tensor, shape: Shape) -> Self:
        sample = windows[context.tensor(evenly(np.arange(len(windows)), 2048))]
        projection = _projection(context, sample, shape)
        chosen, radius = _farthest_points(host(sample @ projection), min(shape.centres, len(sample) // 2 + 1))
        anchors, projection = sample[context.tensor(chosen)], projection / (2**0.5 * shape.bandwidth)
        identity = torch.eye(len(anchors)).to(anchors)
        centres = anchors @ projection
        distances = torch.cdist(centres, centres, compute_mode="donot_use_mm_for_euclid_dist")
        factor = torch.linalg.cholesky(torch.exp(-distances.square()) + 1e-12 * identity)
        mixing = torch.linalg.solve_triangular(factor, identity, upper=False).T
        # External inputs may rightly take the system where the context never went.
        reach = max(1, 1.5 * radius) * (4 if context.inputs else 1) / (2**0.5 * shape.bandwidth)
        return cls(projection, anchors, mixing, reach)

    def __call__(self, windows: Tensor) -> Tensor:
        """(..., features): the Nyström features, the window and 1."""
        curved = gaussian(windows @ self.projection, self.anchors @ self.projection) @ self.mixing
        return torch.cat([curved, windows, torch.ones_like(windows[..., :1])], -1)

    def kernel(self, weights: Tensor, lags: int, inputs: int) -> Kernel:
        """The model whose increment is the features times `weights`, (..., features, d)."""
        count, channels = self.mixing.shape[1], weights.shape[-1]
        weights = torch.cat([self.mixing @ weights[..., :count, :], weights[..., count:, :]], -2)
        newest = weights.shape[-2] - 1 - inputs - channels
        weights[..., newest : newest + channels, :] += torch.eye(channels).to(weights)
        return Kernel(weights=weights, lags=lags, projection=self.projection, anchors=self.anchors, reach=self.reach)


def try_kernel(backtest: Backtest, shape: Shape, ridges: Sequence[float]) -> dict[float, Candidate]:
    """Back-test one shape under each of `ridges`, the penalties for each row, and return the best two."""
    context = backtest.context
    ends = evenly(context.transitions(shape.lags), min(_MAX_ROWS, 2**22 // shape.centres))
    windows = context.windows(ends, shape.lags)
    features = Features.choose(context, windows, shape)
    grams = backtest.grams(torch.cat([features(windows), context.increments(ends)], 1), ends)
    count, size = len(features.anchors), windows.shape[1]
    # Weighting the linear terms by the window's size gives them the prior variance of the kernel.
    penalties = context.tensor(np.outer(ridges, np.r_[np.ones(count), np.full(size, size), 1]) * len(ends))
    known = count + size + 1
    weights = solve_ridge(grams[:, :known, :known], grams[:, :known, known:], penalties)
    name = f"kernel on {shape.lags} lags, {count} centres, bandwidth {shape.bandwidth:g}"
    labels = [f"{name}, ridge {ridge:.0e}" for ridge in ridges]
    candidates = backtest.score(features.kernel(weights, shape.lags, context.inputs), labels)
    return {ridges[labels.index(candidate.label)]: candidate for candidate in candidates}


def _projection(context: Context, windows: Tensor, shape: Shape) -> Tensor:
    """(size, axes): leading principal axes of the windows, with older rows faded, scaled to a total variance of 1."""
    age = (shape.lags - 1 - np.arange(windows.shape[1]) // context.rows.shape[1]).clip(0) / shape.lags
    fading = context.tensor(np.exp(-1.5 * age))
    centred = (windows - windows.mean(0)) * fading
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(windows))
    variances, axes = variances[-_AXES:].clamp(min=0) + 1e-12, axes[:, -_AXES:]
    gains = (variances + 1e-3 * variances.mean()) ** (-0.25 if shape.whiten else 0)
    projection: Tensor = fading[:, None] * axes * gains / (variances * gains**2).sum().sqrt()
    return projection


def _farthest_points(points: Floats, count: int) -> tuple[Indices, float]:
    """Up to `count` points, each the farthest from those before it, and the distance of the farthest one left."""
    # Rounding hides the last bits, by which other units would break ties between points differently.
    points = np.round(points - points.mean(0), 7)
    norms = np.einsum("ij,ij->i", points, points)
    left, right = np.c_[-2 * points, norms, np.ones_like(norms)], np.c_[points, np.ones_like(norms), norms].T.copy()
    chosen, distances = [0], left[0] @ right
    while len(chosen) < count and distances[index := int(distances.argmax())] > 1e-10:
        chosen.append(index)
        np.minimum(distances, left[index] @ right, out=distances)
    return np.array(chosen), float(np.sqrt(max(distances.max(), 0)))
