"""Which kernel models to try: a coarse pass over windows, then a closer look at the best."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant_models.forecast import smoothing
from calibrant_models.forecast.backtest import Backtest, Candidate
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.indexing import host
from calibrant_models.forecast.kernel import Kernel, Shape, try_kernel
from calibrant_models.forecast.long_run import never_rests
from calibrant_models.forecast.warping import try_warped

MIN_TRANSITIONS = 24
_RIDGES = (1e-15, 1e-11, 1e-8, 1e-5, 1e-3)
_FEW, _MANY = 128, 320  # centres
_MAX_WINDOW_VALUES = 256
_SETTLED = 0.003  # an error, in standard deviations, that only a noise-free system allows


@dataclass(frozen=True)
class _Trial:
    shape: Shape
    ridge: float
    candidate: Candidate


def search_kernels(backtest: Backtest) -> list[Candidate]:
    """Back-test kernel models. Accurate ones of a context that never rests are told to keep moving.

    The others are not: for a random series, settling at the mean is the right forecast.
    """
    candidates = _search(backtest)
    if not never_rests(backtest.context):
        return candidates
    return [
        replace(one, model=replace(one.model, restless=True))
        if isinstance(one.model, Kernel) and np.exp(one.loss) < 0.2
        else one
        for one in candidates
    ]


def _search(backtest: Backtest) -> list[Candidate]:
    context = backtest.context
    longest = max(1, min(backtest.past, _MAX_WINDOW_VALUES // context.rows.shape[1]))
    scalar = context.rows.shape[1] == 1
    trials: list[_Trial] = []
    smoothed: list[Candidate] = []
    for lags in sorted({min(lags, longest) for lags in ((2, 4, 8, 16, 32) if scalar else (1, 2, 4, 16))}):
        trials += _try(backtest, _first_shape(context, lags), _RIDGES)
        leader = _best(trials).candidate
        if lags == 1 and _is_noisy_state(backtest, leader):
            smoothed = [smoothing.try_smoothing(backtest)]
            if is_settled(smoothed[0]):
                return [*smoothed, leader]
        # Once a window holds the whole state, a longer one only spreads the centres thinner.
        if is_settled(leader) and (not scalar or _best(trials).shape.lags < lags):
            break
    trials += _refine(backtest, _best(trials), longest)
    winner = _best(trials)
    shape, ridges = replace(winner.shape, centres=_MANY if scalar else _FEW), _around(winner.ridge)
    found = [*smoothed, *(trial.candidate for trial in trials)]
    if is_settled(winner.candidate):
        return found
    return found + try_warped(backtest, lambda warped: list(try_kernel(warped, shape, ridges).values()))


def is_settled(candidate: Candidate) -> bool:
    """Whether `candidate` leaves so little to explain that slower searches are not worth their time."""
    if isinstance(candidate.model, smoothing.SmoothedKernel):
        return bool(np.exp(candidate.loss) < min(2 * float(candidate.model.noise.mean()) ** 0.5, 0.15))
    return bool(np.exp(candidate.loss) < _SETTLED)


def _first_shape(context: Context, lags: int) -> Shape:
    """A state pieced together from lags lies in the window's faint axes, and needs a fine, whitened kernel.

    In several noisy channels the lags serve to average the noise instead, which whitening would amplify. Inputs fill
    the space, and need a wide kernel.
    """
    hidden = lags > 1 and (context.channels == 1 or smoothing.noise_variances(context).min() < 0.005**2)
    return Shape(lags, (1.0 if hidden else 2.0) * (3 if context.inputs else 1), _FEW, whiten=bool(hidden))


def _refine(backtest: Backtest, coarse: _Trial, longest: int) -> list[_Trial]:
    """Halve the bandwidth, and go on in that direction if it helps."""
    shape, ridges = coarse.shape, _around(coarse.ridge)
    # A tiny ridge means that the number of centres limits the accuracy, and noise does not.
    exact = coarse.ridge <= 1e-8
    finer = replace(
        shape, bandwidth=shape.bandwidth / 2, centres=_MANY if exact else _FEW, whiten=shape.whiten and exact
    )
    trials = _try(backtest, finer, ridges)
    leader = _best(trials)
    if leader.candidate.loss < coarse.candidate.loss - 0.1 and not is_settled(leader.candidate):
        second = replace(finer, bandwidth=max(0.35, finer.bandwidth / 2), centres=_MANY)
    elif exact:
        second = replace(shape, centres=_MANY)
    else:
        second = replace(finer, lags=min(2 * shape.lags, longest), bandwidth=1.5)
    return trials + _try(backtest, second, _around(leader.ridge))


def _try(backtest: Backtest, shape: Shape, ridges: tuple[float, ...]) -> list[_Trial]:
    return [_Trial(shape, *result) for result in try_kernel(backtest, shape, ridges).items()]


def _best(trials: list[_Trial]) -> _Trial:
    return min(trials, key=lambda trial: trial.candidate.loss)


def _around(ridge: float) -> tuple[float, ...]:
    return (max(ridge / 300, 1e-18), ridge / 10, ridge * 3) if ridge <= 1e-8 else (ridge / 20, ridge, ridge * 10)


def _is_noisy_state(backtest: Backtest, candidate: Candidate) -> bool:
    """Whether the rows may be a whole state, seen through noise that also explains `candidate`'s first-step errors."""
    context = backtest.context
    if context.inputs or not 2 <= context.channels <= smoothing.MAX_CHANNELS or backtest.past < 8:
        return False
    noise = np.sqrt(smoothing.noise_variances(context).min())
    typical = np.median(np.abs(candidate.forecasts - backtest.truth)[:, :, 0]) / 0.6745
    # Where the plain kernel gains nothing on persistence, there is no deterministic system to recover.
    still = backtest.log_errors(host(backtest.starts.states[..., -1:, :]))
    return bool(1e-5 < noise < 0.4 and noise / 2 < typical < 10 * noise and candidate.loss < still.mean() - 0.3)
