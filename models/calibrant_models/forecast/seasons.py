"""Finding the periods at which a context repeats."""

import numpy as np
from scipy import fft, signal

from calibrant_models.arrays import Floats

_ROWS = 16_384
_CHANNELS = 8


def find_periods(states: Floats) -> list[float]:
    """Up to two periods of (rows, d) `states`, in rows; they need not be whole. The back-test decides if they help.

    Levels show a long, smooth season best, and increments a short one that rides on a drifting level.
    """
    states = states[-_ROWS:, :: -(-states.shape[1] // _CHANNELS)]
    if len(states) < 16:
        return []
    periods: list[float] = []
    for series, tolerance in ((np.diff(states, axis=0), 0.7), (states, 0.97)):
        series = signal.detrend(series, axis=0)
        power = np.square(np.abs(fft.rfft(series / (series.std(0) + 1e-12), fft.next_fast_len(16 * len(series)), 0)))
        spectrum = power.mean(1)
        lag = _repeating_lag(spectrum, len(series), tolerance)
        if lag is not None and all(abs(lag - period) > 0.05 * period for period in periods):
            periods.append(_refine(spectrum, lag))
    return periods


def _repeating_lag(spectrum: Floats, rows: int, tolerance: float) -> int | None:
    """The first autocorrelation peak that rises from the dip before it by `tolerance` of the most that any does."""
    correlation = fft.irfft(spectrum)[: int(rows / 2.5) + 2]
    correlation /= correlation[0] + 1e-300
    peaks = signal.find_peaks(correlation)[0]
    rise = (correlation - np.minimum.accumulate(correlation))[peaks]
    strong = correlation[peaks] > max(0.1, 2.5 / np.sqrt(rows))
    if not strong.any():
        return None
    peaks, rise = peaks[strong], rise[strong]
    first = peaks[np.argmax(rise >= tolerance * rise.max())]
    near = np.abs(peaks - first) <= 0.1 * first
    return int(peaks[near][rise[near].argmax()])


def _refine(spectrum: Floats, lag: int) -> float:
    """The period near `lag` whose first harmonics hold the most power; a whole one, if that is nearly as good."""
    reach = max(0.6, 0.05 * lag)
    wholes = np.arange(np.ceil(lag - reach), lag + reach)
    periods = np.concatenate([wholes, np.linspace(max(2, lag - reach), lag + reach, 2001)])
    harmonics = np.arange(1, max(1, min(lag // 2, 12)) + 1)[:, None]
    power = np.interp(harmonics / periods, np.linspace(0, 0.5, len(spectrum)), spectrum).sum(0)
    whole = power[: len(wholes)].argmax()
    return float(periods[whole if power[whole] >= 0.98 * power.max() else power.argmax()])
