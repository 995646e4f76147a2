"""From back-tested candidates to a stored forecaster, with its bands, diagnostics and warnings."""

from dataclasses import replace
from typing import Any

import numpy as np

from calibrant_models.arrays import Array
from calibrant_models.forecast.backtest import MAX_HORIZON, Backtest, Candidate, best, mean_loss
from calibrant_models.forecast.bands import Bands
from calibrant_models.forecast.blending import Blend, choose_shares
from calibrant_models.forecast.contract import Forecaster
from calibrant_models.forecast.diagnostics import (
    ForecastDiagnostics,
    Outcome,
    describe_backtest,
    describe_blend,
    notices,
)
from calibrant_models.forecast.ending import fit_to_start, recent_rows, unseen_rows
from calibrant_models.forecast.forecaster import BlendForecaster, Choice
from calibrant_models.forecast.indexing import host
from calibrant_models.method import Fit

_STAND_IN_WINDOWS = (64, 16, 4, 1)
_PATH_STRETCH = 32  # the least steps between a sample path's restarts, where the context allows


def assemble(
    backtest: Backtest,
    candidates: list[Candidate],
    horizon: int,
    report: type[ForecastDiagnostics] = ForecastDiagnostics,
    **figures: Any,
) -> Fit[Forecaster]:
    """Blend `candidates` for forecasts of `horizon` steps. `figures` are the method's own fields of `report`."""
    context, long = backtest.context, backtest.lengthened()
    shares = choose_shares(backtest, fit_to_start(backtest, candidates))
    members, weights = zip(*shares, strict=True)
    models = tuple(one.model for one in members)
    blend = Blend(members=models, shares=weights, span=min(horizon, MAX_HORIZON), growth=context.growth)

    near_states: Array = sum(share * candidate.forecasts for candidate, share in shares)
    far_states = host(replace(blend, members=tuple(one.folded for one in members)).roll(long.starts))
    near, far = Outcome.of(backtest, near_states), Outcome.of(long, far_states)
    misses = backtest.truth - near_states
    if backtest.horizon < _PATH_STRETCH:
        misses = (long.truth - far_states)[:, :, :_PATH_STRETCH]

    forecaster = BlendForecaster(
        choices=_choices(blend, float(mean_loss(backtest.log_errors(near_states))), candidates),
        scaling=context.scaling,
        input_scaling=context.input_scaling,
        input_width=context.input_width,
        recent=recent_rows(context, blend),
        last=context.encoded[-1:].clone(),
        clock=len(context.rows) - 1,
        extent=context.states.abs().amax(0),
        misses=np.concatenate(misses),
        bands=Bands.measure(near.errors, far.errors, far.lost, host(context.observed), near.walks(context)),
        unseen=unseen_rows(backtest),
    )
    diagnostics = report(**describe_blend(shares, len(candidates)), **describe_backtest(backtest, near, far), **figures)
    return Fit(diagnostics.chosen, forecaster.to(context.rows.device), diagnostics, notices(backtest, diagnostics))


def _choices(blend: Blend, loss: float, candidates: list[Candidate]) -> tuple[Choice, ...]:
    """`blend`, then the best single models for histories too short for it."""
    choices = [Choice(blend=blend, widening=1.0)]
    for window in _STAND_IN_WINDOWS:
        fitting = [candidate for candidate in candidates if candidate.model.window <= window]
        if fitting and window < choices[-1].blend.window:
            winner = best(fitting)
            alone = replace(blend, members=(winner.model,), shares=(1.0,))
            choices.append(Choice(blend=alone, widening=max(1.0, float(np.exp(winner.loss - loss)))))
    return tuple(choices)
