"""Which model goes on alone past the horizon. A back-test is too short to show how a rollout ends."""

import numpy as np

from calibrant_models.forecast.backtest import Backtest, Candidate, best
from calibrant_models.forecast.context import Context

_DAMPED = 0.4  # a back-test error, in standard deviations, from which the best model is one that heads for the mean


def choose_lead(backtest: Backtest, candidates: list[Candidate]) -> Candidate:
    """The best, after handicaps: retrieval only replays, and only an autoregression carries a trend onwards.

    Settling at the mean is right for a random series, but a chaotic one is better replayed.
    """
    handicaps = {"dynabase": 0.7, "analogues": 0.7, "kernel": 0.3 * backtest.context.drifts}
    lead = min(candidates, key=lambda candidate: candidate.loss + handicaps.get(candidate.model.method, 0))
    retrieval, linear = (
        [one for one in candidates if one.model.method == method] for method in ("dynabase", "autoregression")
    )
    if not (retrieval and linear and np.exp(lead.loss) >= _DAMPED and never_rests(backtest.context)):
        return lead
    # Copying a neighbour doubles the variance of a random series' errors, so only a deterministic one gains by it.
    deterministic = _early_error(backtest, best(retrieval)) < 0.9 * min(_early_error(backtest, one) for one in linear)
    return best(retrieval) if deterministic else lead


def never_rests(context: Context) -> bool:
    """Whether the context, which no inputs drive, still swings widely at its end and hardly ever pauses."""
    steps = context.states[-1024:].diff(dim=0).abs().amax(1)
    lively = len(steps) >= 256 and context.states[-256:].std(0).mean() > 0.3 and steps.quantile(0.02) > 1e-3
    return bool(lively and not context.inputs)


def _early_error(backtest: Backtest, candidate: Candidate) -> float:
    return float(np.sqrt(np.square(candidate.forecasts - backtest.truth)[:, :, :4].mean()))
