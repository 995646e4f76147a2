"""Finding spikes: lone values that neither their neighbours nor the rest of the channel account for."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d, median_filter

from calibrant_models.arrays import Floats
from calibrant_models.forecast.indexing import Indices, Mask
from calibrant_models.forecast.interpolation import ORDER, Interpolator

_SIZE = 6.0  # a spike's least surprise, in standard deviations of the ordinary ones
_LEAST = 0.1  # and its least height, in the channel's mean absolute deviations
_ROUNDS = 4


def find_spikes(signal: Floats, whole: Mask, gaps: Mask, after: Indices) -> Mask:
    """Mark the spikes of a standardised channel whose `gaps` are filled. `after` counts the rows that follow each."""
    if _is_intermittent(signal):
        return np.zeros_like(gaps)
    median = median_filter(signal, 5, mode="mirror")
    threshold = np.maximum(_steepest(median, 7), max(_LEAST, 4 * _ordinary(np.abs(np.diff(signal)))))
    suspects, smooth, model = _remove_suspects(signal, whole, gaps, (np.abs(signal - median) > threshold) & ~gaps)
    if not suspects.any():
        return suspects

    offsets = (signal - smooth) * suspects
    heights = np.abs(offsets)
    surprise, rest = heights * np.sqrt(model.curvature()), _surprise(model, smooth)
    unrest = maximum_filter1d(rest, 2 * ORDER + 1)
    steps = _steepest(smooth, 9)
    # A real feature is wider than two values, or comes amid steep changes, or disturbs its surroundings as well.
    towering = (heights > 1.5 * steps) & ((surprise > 3 * unrest) | (heights > 3 * threshold))
    amid_calm = (surprise > 6 * unrest) & (unrest < 4 * _ordinary(rest)) & (heights > 0.7 * steps)
    amid_calm &= np.convolve(suspects, np.ones(ORDER + 1), "same") == 1
    spikes = (towering | amid_calm) & (heights > _LEAST) & (surprise > _SIZE * _ordinary(rest)) & _is_narrow(heights)
    # The newest values may be the start of a real change, unless the channel has other spikes like them.
    inner = heights[spikes & (after >= 2)]
    spikes &= (after >= 2) | (len(inner) >= 2 and heights > np.median(inner) / 4)
    if not spikes.any() or spikes.mean() > 0.05 or _is_rhythm(np.flatnonzero(spikes), signal, smooth):
        return np.zeros_like(gaps)
    spikes[_recurring(np.flatnonzero(spikes), offsets, smooth)] = False
    return np.asarray(spikes)


def _remove_suspects(signal: Floats, whole: Mask, gaps: Mask, suspects: Mask) -> tuple[Mask, Floats, Interpolator]:
    """Add to `suspects` in rounds, since large spikes hide small ones. Also gives the signal without any of them."""
    smooth = signal
    for number in range(_ROUNDS):
        model = Interpolator.fit(smooth, whole, suspects | gaps)
        smooth = model.fill(smooth, suspects | gaps)
        found = _stand_out(model, smooth) & ~(suspects | gaps)
        if not found.any() or number == _ROUNDS - 1:
            break
        suspects = suspects | found
    return suspects, smooth, model


def _stand_out(model: Interpolator, signal: Floats) -> Mask:
    """The values whose surprise is large, the largest nearby, and much of what the residuals around them hold."""
    surprise = _surprise(model, signal)
    forward, backward = model.residuals(signal)
    energy = np.convolve(forward**2 + backward**2, np.ones(ORDER + 1))
    large = surprise > np.maximum(_SIZE * _ordinary(surprise), _LEAST / 2 * np.sqrt(model.curvature()))
    peak: Mask = surprise == maximum_filter1d(surprise, ORDER + 1)
    return np.asarray(large & peak & (surprise**2 > 0.3 * energy))


def _steepest(signal: Floats, rows: int) -> Floats:
    """The largest step within the `rows` around each value."""
    return np.asarray(maximum_filter1d(np.abs(np.diff(signal, prepend=signal[0])), rows))


def _surprise(model: Interpolator, signal: Floats) -> Floats:
    """For each value, the root of the fall in ‖e‖² if it alone were interpolated."""
    return np.abs(model.gradient(signal)) / np.sqrt(model.curvature() + 1e-300)


def _ordinary(magnitudes: Floats) -> float:
    """A standard deviation that spikes do not inflate. 1.28 is the 80% point of a normal's magnitude."""
    return _quantile(magnitudes, 0.8) / 1.28


def _quantile(values: Floats, level: float) -> float:
    sample = np.sort(values[:: len(values) // 8192 | 1])
    return float(sample[int(level * len(sample))])


def _is_narrow(heights: Floats) -> Mask:
    """Whether a value is outside every run of three whose heights are all comparable with its own."""
    lowest = -maximum_filter1d(-heights, 3, mode="constant")
    return np.asarray(maximum_filter1d(lowest, 3) < 0.2 * heights)


def _is_intermittent(signal: Floats) -> bool:
    """Whether the channel mostly rests at one value and leaves it several times, as sales or rainfall do."""
    resting = signal == _quantile(signal, 0.5)
    return bool(resting.mean() > 0.5 and np.count_nonzero(resting[:-1] & ~resting[1:]) >= 4)


def _is_rhythm(rows: Indices, signal: Floats, smooth: Floats) -> bool:
    """Whether evenly spaced spikes are the signal itself: most of its variance, or frequent enough to forecast."""
    if len(rows) < 4:
        return False
    spacing = np.diff(rows)
    beat = np.median(spacing)
    even = np.mean(np.abs(spacing - beat) <= 0.15 * beat) > 0.6
    return bool(even and (beat <= 64 or smooth.var() < 0.2 * signal.var()))


def _recurring(rows: Indices, offsets: Floats, smooth: Floats) -> Indices:
    """The spikes that their surroundings predict, as P and T waves predict a heartbeat.

    The most similar surroundings elsewhere hold a suspect of the same sign and of much the same height. A few such
    matches are chance, and do not count.
    """
    around = sliding_window_view(np.pad(smooth, 2 * ORDER, mode="edge"), 4 * ORDER + 1)
    others = np.arange(len(smooth) - 1)[1:][-max(1024, 2**22 // len(rows)) :][-16_384:]
    library = around[others]
    norms = np.vecdot(library, library)
    matches = []
    for block in np.array_split(rows, len(rows) // 256 + 1):
        distances = norms - 2 * around[block] @ library.T
        distances[np.abs(block[:, None] - others) <= ORDER] = np.inf
        ratios = offsets[others[distances.argmin(1), None] + np.arange(-1, 2)] / offsets[block, None]
        matches.append(block[((ratios > 0.3) & (ratios < 3)).any(1)])
    recurring = np.concatenate(matches)
    return recurring if len(recurring) >= max(2, 0.2 * len(rows)) else recurring[:0]
