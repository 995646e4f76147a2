"""Least-squares interpolation of one channel by its own autoregression.

The autoregression, run both ways in time, has residuals e = Ex. Unknown values are those that minimise ‖e‖².
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solveh_banded

from calibrant_models.arrays import Floats
from calibrant_models.forecast.indexing import Mask, evenly

ORDER = 8


@dataclass(frozen=True)
class Interpolator:
    """`taps` is the residual filter. `whole[t]` says that rows t to t + ORDER are one unbroken run."""

    taps: Floats
    whole: Mask

    @classmethod
    def fit(cls, signal: Floats, whole: Mask, unknown: Mask) -> Self:
        """Fit on the windows that hold no `unknown` value, where enough of them do."""
        intact = whole & (np.convolve(unknown, np.ones(ORDER + 1), "valid") == 0)
        chosen = np.flatnonzero(intact if intact.sum() >= 4 * ORDER else whole)
        # Fitting increments makes the filter blind to the level, so trends and drifts need no care.
        steps = sliding_window_view(np.diff(signal), ORDER)[evenly(chosen, 8192)]
        gram = steps.T @ steps
        gram = gram + gram[::-1, ::-1] + (1e-10 * np.trace(gram) + 1e-20) * np.eye(ORDER)
        step_taps = np.append(-np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]), 1)
        return cls(np.convolve(step_taps, [-1, 1]), whole)

    def residuals(self, signal: Floats) -> tuple[Floats, Floats]:
        """Forward and backward residuals, one of each for every window."""
        return np.correlate(signal, self.taps) * self.whole, np.correlate(signal, self.taps[::-1]) * self.whole

    def gradient(self, signal: Floats) -> Floats:
        """Eᵀe."""
        forward, backward = self.residuals(signal)
        return np.convolve(forward, self.taps) + np.convolve(backward, self.taps[::-1])

    def curvature(self, lag: int = 0) -> Floats:
        """The entries (t, t + lag) of EᵀE."""
        products = self.taps[: ORDER + 1 - lag] * self.taps[lag:]
        return np.convolve(self.whole.astype(float), np.append(products + products[::-1], np.zeros(lag)))

    def fill(self, signal: Floats, unknown: Mask) -> Floats:
        """`signal` with its `unknown` values replaced. EᵀE over them is banded, so the cost is linear."""
        rows = np.flatnonzero(unknown)
        if not len(rows):
            return signal
        curvatures = np.stack([self.curvature(lag)[rows] for lag in range(ORDER + 1)] + [np.zeros(len(rows))])
        bands = np.zeros((min(ORDER + 1, len(rows)), len(rows)))
        for band in range(len(bands)):
            lags = np.minimum(rows[band:] - rows[: len(rows) - band], ORDER + 1)
            bands[band, : len(lags)] = curvatures[lags, np.arange(len(lags))]
        bands[0] += 1e-12 * (self.taps @ self.taps)
        filled = signal.copy()
        filled[rows] -= solveh_banded(bands, self.gradient(signal)[rows], lower=True)
        return filled
