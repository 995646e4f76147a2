"""Which kernel models to try: a coarse pass over windows, then a closer look at the best."""

from dataclasses import replace

import numpy as np

from calibrant_models.forecast import smoothing
from calibrant_models.forecast.backtest import Backtest, Candidate
from calibrant_models.forecast.kernel import Shape, try_kernel
from calibrant_models.forecast.warping import try_warped

MIN_TRANSITIONS = 24
_RIDGES = (1e-15, 1e-11, 1e-8, 1e-5, 1e-3)
_FEW, _MANY = 128, 320  # centres
_MAX_WINDOW_VALUES = 256


def search_kernels(backtest: Backtest) -> list[Candidate]:
    context = backtest.context
    longest = max(1, min(backtest.past, _MAX_WINDOW_VALUES // context.rows.shape[1]))
    scalar = context.channels == 1
    trials: list[tuple[Shape, float, Candidate]] = []
    others: list[Candidate] = []

    def attempt(shape: Shape, ridges: tuple[float, ...]) -> None:
        trials.extend((shape, *result) for result in try_kernel(backtest, shape, ridges).items())

    for lags in sorted({min(lags, longest) for lags in ((2, 4, 8, 16, 32) if scalar else (1, 2, 4, 16))}):
        attempt(Shape(lags, 1.0 if scalar else 2.0, _FEW, whiten=scalar), _RIDGES)
        if lags == 1 and _looks_like_a_noisy_state(backtest):
            others.append(smoothing.try_smoothing(backtest))
            if is_settled(backtest, others[0]):
                return others + [trial[2] for trial in trials]

    shape, ridge, _ = min(trials, key=lambda trial: trial[2].loss)
    ridges = (ridge / 100, ridge / 10, ridge, ridge * 10)
    if ridge <= 1e-8:
        # So small a penalty means that the centres limit the accuracy, not noise.
        for factor in (0.5, 1.0):
            attempt(replace(shape, centres=_MANY, bandwidth=factor * shape.bandwidth), (ridge / 1e3, ridge / 30, ridge))
    else:
        attempt(replace(shape, bandwidth=shape.bandwidth / 2, whiten=False), ridges)
        attempt(replace(shape, lags=min(2 * shape.lags, longest), bandwidth=1.5, whiten=False), ridges)
    shape = replace(shape, centres=_MANY if scalar else _FEW)
    others += try_warped(backtest, lambda warped: list(try_kernel(warped, shape, ridges).values()))
    return others + [trial[2] for trial in trials]


def is_settled(backtest: Backtest, candidate: Candidate) -> bool:
    """Whether `candidate` leaves so little to explain that slower searches are not worth their time."""
    noise = np.sqrt(smoothing.noise_variances(backtest.context).mean())
    return bool(np.exp(candidate.loss) < np.clip(2 * noise, 0.003, 0.15))


def _looks_like_a_noisy_state(backtest: Backtest) -> bool:
    """Whether the rows may be a whole state, seen through noise that is neither negligible nor overwhelming."""
    context = backtest.context
    if context.inputs or not 2 <= context.channels <= smoothing.MAX_CHANNELS or backtest.past < 8:
        return False
    return bool(1e-4 < np.sqrt(smoothing.noise_variances(context).min()) < 0.4)
