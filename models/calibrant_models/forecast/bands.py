"""Bands: per-step quantiles of the back-test's absolute errors, carried on to any horizon."""

from typing import Self

import numpy as np
from scipy.special import ndtri

from calibrant_models.arrays import Array, Floats
from calibrant_models.forecast.indexing import Mask, host
from calibrant_models.parts import Part


class Bands(Part, kind="forecast_bands"):
    """`errors`, (origins, knots, channels), holds the sorted absolute errors at each of the step numbers `knots`.

    Past the last knot a width keeps growing at its latest rate, up to the error of a forecast that has lost track,
    whose sorted values are `lost`. If the series wanders, that ceiling itself rises as the power `wander` of the step.
    """

    knots: Array
    errors: Array
    lost: Array
    wander: Array
    rows: int

    @classmethod
    def measure(cls, near: Floats, far: Floats, lost: Floats, observed: Floats, walks: Mask) -> Self:
        """From (origins, steps, channels) errors of the short back-test and of the long one, and the context.

        `walks` marks the channels that may be random walks.
        """
        steps = np.arange(1, near.shape[1] + 1)
        later = np.unique(np.geomspace(len(steps), far.shape[1], 12).round().astype(np.intp))[1:]
        errors = np.abs(np.concatenate([near, far[:, later - 1]], 1))
        knots = np.concatenate([steps, later]).astype(float)
        # Overlapping rollouts are few independent trials, and they also chose the model, so they flatter it.
        errors *= 1 + np.maximum(0, 3 * (np.minimum(knots, len(steps))[:, None] + 1) / len(observed) - 0.05)
        # Without noise, error comes from gaps in the context, and the served model has a third more rows than a fold.
        errors[:, : len(steps)] *= np.where(np.median(errors[:, 0], 0) < 1e-3 * np.ptp(observed, axis=0) / 4, 0.75, 1)
        # A channel that mostly rests at one value would have that value on the very edge of its band.
        sample = observed[:: len(observed) // 1024 | 1]
        errors = np.maximum(errors, 2 * errors.mean((0, 1)) * (np.mean(sample == np.median(sample, 0), 0) > 0.8))
        # In hindsight a random walk seems to trend or to revert, so its band is at least what theory gives.
        least = errors[:, :1] * np.sqrt(knots * (1 + (knots - 1) / len(observed)))[:, None] * walks
        errors = np.maximum(np.sort(errors, 0), np.sort(least, 0)) + 1e-12 * np.ptp(observed, axis=0)
        wander = np.maximum(_wander(observed), 0.5 * walks)
        return cls(knots=knots, errors=errors, lost=np.sort(np.abs(lost), 0), wander=wander, rows=len(observed))

    def half_widths(self, level: float, ahead: Floats, widening: float) -> Floats:
        """(steps, channels), at step numbers `ahead` that broadcast to it. `widening` acts up to the ceiling."""
        knots, known, wander = host(self.knots), _quantile(host(self.errors), level), host(self.wander)
        step = np.broadcast_to(ahead, (len(ahead), known.shape[1]))
        tested = np.stack([np.interp(at, knots, channel) for at, channel in zip(step.T, known.T, strict=True)], 1)
        last, middle = known[knots > 0.7 * knots[-1]].mean(0), known[np.searchsorted(knots, knots[-1] / 2)]
        rate = (np.log(last + 1e-300) - np.log(middle + 1e-300)).clip(0) / (knots[-1] / 2)
        exponent = np.maximum(rate * (step - knots[-1]), 0.5 * np.log(step / knots[-1]))
        ceiling = np.maximum(
            _quantile(host(self.lost), level) * np.maximum(1, step / max(self.rows / 4, knots[-1])) ** wander,
            last * np.maximum(1, step / knots[-1]) ** wander,
        )
        widths = np.where(step > knots[-1], np.minimum(last * np.exp(exponent.clip(max=100)), ceiling), tested)
        return np.asarray(np.clip(widths * widening, widths, np.maximum(widths, ceiling)))


def _quantile(ordered: Floats, level: float) -> Floats:
    """The level·(n + 1)-th smallest of n. A level beyond the largest is reached as a normal tail would reach it."""
    count = len(ordered)
    rank, part = divmod(max(1, level * (count + 1)), 1)
    if rank < count:
        return np.asarray((1 - part) * ordered[int(rank) - 1] + part * ordered[int(rank)])
    return np.asarray(ordered[-1] * ndtri((1 - level) / 2) / ndtri(0.5 / (count + 1)))


def _wander(observed: Floats) -> Floats:
    """How changes grow with their lag, as a power: 0 for a stationary channel, ½ for a random walk, 1 for a trend."""
    rows = observed[:: len(observed) // 1024 + 1]
    rows = (rows - rows.min(0)) / (np.ptp(rows, axis=0) + 1e-300)
    if len(rows) < 16:
        return np.ones(rows.shape[1])
    spreads = []
    for longest in (len(rows) / 8, len(rows) / 2):
        lags = np.unique(np.linspace(longest / 2, longest, 12).round().astype(np.intp))
        spreads.append(np.mean([np.square(rows[lag:] - rows[:-lag]).mean(0) for lag in lags], 0) + 1e-300)
    power = np.log(spreads[1] / spreads[0]) / (2 * np.log(4))
    # The estimate is rough, so any clear growth counts as a random walk at least.
    return np.asarray(np.where(power > 0.15, power.clip(0.5, 1), 0))
