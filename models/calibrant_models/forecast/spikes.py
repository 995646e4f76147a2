"""Finding spikes: lone values that neither their neighbours nor the rest of the channel account for."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d

from calibrant_models.arrays import Floats
from calibrant_models.forecast.indexing import Indices, Mask, evenly
from calibrant_models.forecast.interpolation import ORDER, Interpolator

_SIZE = 6.0  # a spike's least surprise, in standard deviations of the ordinary ones
_LEAST = 0.1  # and its least height, in the channel's mean absolute deviations
_ROUNDS = 6


def find_spikes(signal: Floats, whole: Mask, gaps: Mask, after: Indices) -> Mask:
    """Mark the spikes of a standardised channel whose `gaps` are filled. `after` counts the rows that follow each.

    Spikes blunt the interpolator and hide each other, so suspects are removed in rounds, and judged at the end.
    """
    suspects, smooth = np.zeros_like(gaps), signal
    model = Interpolator.fit(signal, whole, gaps)
    for _ in range(_ROUNDS):
        found = _suspects(model, smooth) & ~(suspects | gaps)
        if not found.any():
            break
        suspects |= found
        model = Interpolator.fit(smooth, whole, suspects | gaps)
        smooth = model.fill(smooth, suspects | gaps)
    if not suspects.any():
        return suspects

    heights = np.abs(signal - smooth)
    surprise = heights * np.sqrt(model.curvature())
    rest = _surprise(model, smooth)
    large = suspects & (heights > _LEAST) & (surprise > _SIZE * _ordinary(rest))
    # A real feature is wider than two values, or disturbs its surroundings as well.
    spikes = large & (_count_near(large, 2) <= 2) & (surprise > 3 * maximum_filter1d(rest, 2 * ORDER + 1))
    # The newest values may be the start of a real change, unless the channel has other spikes like them.
    newest = after < 2
    inner = heights[spikes & ~newest]
    spikes &= ~newest | (len(inner) >= 2 and heights > inner.min() / 2)
    if not spikes.any() or spikes.mean() > 0.05 or _is_rhythm(np.flatnonzero(spikes), signal, smooth):
        return np.zeros_like(spikes)
    return spikes & ~_recurring(spikes, suspects, smooth)


def _surprise(model: Interpolator, signal: Floats) -> Floats:
    """For each value, the root of the fall in ‖e‖² if it alone were interpolated."""
    return np.abs(model.gradient(signal)) / np.sqrt(model.curvature() + 1e-300)


def _ordinary(surprise: Floats) -> float:
    """A standard deviation that spikes do not inflate. 1.28 is the 80% point of a normal's magnitude."""
    return float(np.quantile(surprise[:: len(surprise) // 8192 | 1], 0.8)) / 1.28


def _suspects(model: Interpolator, signal: Floats) -> Mask:
    """The values whose surprise is large, the largest nearby, and much of what the residuals around them hold."""
    surprise = _surprise(model, signal)
    forward, backward = model.residuals(signal)
    energy = np.convolve(forward**2 + backward**2, np.ones(ORDER + 1))
    large = surprise > np.maximum(_SIZE * _ordinary(surprise), _LEAST / 2 * np.sqrt(model.curvature()))
    return large & (surprise**2 > 0.3 * energy) & (surprise == maximum_filter1d(surprise, ORDER + 1))


def _count_near(marks: Mask, reach: int) -> Floats:
    return np.convolve(marks, np.ones(2 * reach + 1), "same")


def _is_rhythm(rows: Indices, signal: Floats, smooth: Floats) -> bool:
    """Whether evenly spaced spikes are the signal itself: frequent enough to forecast, or most of its variance."""
    if len(rows) < 4:
        return False
    spacing = np.diff(rows)
    beat = np.median(spacing)
    even = np.mean(np.abs(spacing - beat) <= 0.15 * beat) > 0.6
    return bool(even and (beat <= 64 or smooth.var() < 0.2 * signal.var()))


def _recurring(spikes: Mask, suspects: Mask, smooth: Floats) -> Mask:
    """All of `spikes` if their surroundings predict them, as the P and T waves predict a heartbeat; otherwise none.

    They do if the most similar surroundings elsewhere tend to hold a suspect too.
    """
    around = sliding_window_view(np.pad(smooth, 2 * ORDER, mode="edge"), 4 * ORDER + 1)
    rows = evenly(np.flatnonzero(spikes), 32)
    others = np.arange(max(0, rows[len(rows) // 2] - 8192), min(len(smooth), rows[len(rows) // 2] + 8192))
    library = around[others]
    distances = (library**2).sum(1) - 2 * around[rows] @ library.T
    distances[np.abs(rows[:, None] - others) <= ORDER] = np.inf
    alike = _count_near(suspects, 1)[others[distances.argmin(1)]] > 0
    return spikes & (alike.sum() >= max(2, 0.4 * len(rows)))
