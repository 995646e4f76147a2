"""From back-tested candidates to a stored forecaster, with its bands, diagnostics and warnings."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from calibrant_models.arrays import Array, Floats, place
from calibrant_models.forecast.backtest import MAX_HORIZON, Backtest, Candidate, best, mean_loss
from calibrant_models.forecast.bands import Bands
from calibrant_models.forecast.blending import Blend, choose_shares
from calibrant_models.forecast.context import Scaling, decode
from calibrant_models.forecast.contract import Forecaster
from calibrant_models.forecast.forecaster import BlendForecaster, Choice
from calibrant_models.forecast.indexing import host
from calibrant_models.method import Diagnostics, Fit, Notice

_STAND_IN_WINDOWS = (64, 16, 4, 1)
_PATH_STRETCH = 32


class Member(BaseModel):
    """One model of a blend. `error` is its own geometric mean back-test error."""

    description: str
    share: float
    error: float


class ForecastDiagnostics(Diagnostics):
    """Errors are RMS, in each channel's standard deviations, on rows that the fit did not see."""

    members: list[Member] = Field(description="The models that are blended. The first goes on alone after `horizon`.")
    window: int = Field(description="The rows of `history` that the forecast reads.")
    horizon: int = Field(description="The steps of each back-test rollout.")
    backtest_error: float
    persistence_error: float = Field(description="The error of repeating the last row.")
    backtest_error_by_step: list[float]
    persistence_error_by_step: list[float]
    skill_steps: int = Field(
        description="Steps until the error nears the signal's spread; 0 if persistence is as good."
    )
    skill_steps_tested: int = Field(description="The most that `skill_steps` could show on this context.")
    constant_channels: list[int]
    missing_values: int
    spikes: int
    alpha: float | None = Field(None, description="DynaBase's weight on the nearest state, if DynaBase was tried.")
    beta: float | None = Field(None, description="DynaBase's weight on that state's successor.")


def assemble(
    backtest: Backtest,
    candidates: list[Candidate],
    horizon: int,
    report: type[ForecastDiagnostics] = ForecastDiagnostics,
    **figures: Any,
) -> Fit[Forecaster]:
    """Blend `candidates` for forecasts of `horizon` steps. `figures` are the method's own fields of `report`."""
    context, long = backtest.context, backtest.lengthened()
    # The last trajectory is where a forecast starts, and it may be too short for some of the models.
    usable = [candidate for candidate in candidates if candidate.model.window <= context.last_length]
    shares = choose_shares(backtest, usable or [min(candidates, key=lambda candidate: candidate.model.window)])
    span, weights = min(horizon, MAX_HORIZON), tuple(share for _, share in shares)
    blend = Blend(members=tuple(candidate.model for candidate, _ in shares), shares=weights, span=span)
    near: Array = sum(share * candidate.forecasts for candidate, share in shares)
    far = host(Blend(members=tuple(c.folded for c, _ in shares), shares=weights, span=span).roll(long.starts))

    scale = Scaling.measure(context.observed).to(None)
    (near_rows, near_truth), (far_rows, far_truth) = _in_user_units(backtest, near), _in_user_units(long, far)
    lost = far_rows[:, -1] - far_truth[np.random.default_rng(0).permutation(len(far_truth)), -1]
    misses = (long.truth - far).reshape(-1, *far.shape[2:])[:, :_PATH_STRETCH]
    if backtest.horizon >= _PATH_STRETCH:
        misses = (backtest.truth - near).reshape(-1, *near.shape[2:])
    forecaster = BlendForecaster(
        choices=_choices(blend, float(mean_loss(backtest.log_errors(near))), candidates),
        scaling=context.scaling,
        input_scaling=context.input_scaling,
        input_width=context.input_width,
        recent=context.rows[(np.arange(-blend.window, 0).clip(-context.last_length)).tolist()],
        last=context.encoded[-1:].clone(),
        clock=len(context.rows) - 1,
        extent=context.states.abs().amax(0),
        misses=misses.copy(),
        bands=Bands.measure(near_truth[:, 1:] - near_rows, far_truth[:, 1:] - far_rows, lost, host(context.observed)),
    )
    errors, persistence = (
        _by_step(near_truth[:, 1:] - near_rows, scale),
        _by_step(near_truth[:, 1:] - near_truth[:, :1], scale),
    )
    foremost = max(shares, key=lambda pair: pair[1])[0]
    diagnostics = report(
        chosen=foremost.model.method,
        reason=_reason(foremost.label, len(shares), len(candidates)),
        members=[Member(description=c.label, share=share, error=float(np.exp(c.loss))) for c, share in shares],
        window=blend.window,
        horizon=backtest.horizon,
        backtest_error=_rms(errors),
        persistence_error=_rms(persistence),
        backtest_error_by_step=errors.tolist(),
        persistence_error_by_step=persistence.tolist(),
        skill_steps=_skill_steps(errors, persistence, _by_step(far_truth[:, 1:] - far_rows, scale)),
        skill_steps_tested=long.horizon,
        constant_channels=np.setdiff1d(np.arange(context.observed.shape[1]), scale.varying).tolist(),
        missing_values=context.repair.missing,
        spikes=context.repair.spikes,
        **figures,
    )
    notices = [*context.repair.notices(), *_notices(backtest, diagnostics)]
    return Fit(foremost.model.method, forecaster.to(context.rows.device), diagnostics, tuple(notices))


def _choices(blend: Blend, loss: float, candidates: list[Candidate]) -> tuple[Choice, ...]:
    """`blend`, then the best single models for histories too short for it."""
    choices = [Choice(blend=blend, widening=1.0)]
    for window in _STAND_IN_WINDOWS:
        fitting = [candidate for candidate in candidates if candidate.model.window <= window]
        if fitting and window < choices[-1].blend.window:
            winner = best(fitting)
            alone = Blend(members=(winner.model,), shares=(1.0,), span=blend.span)
            choices.append(Choice(blend=alone, widening=max(1.0, float(np.exp(winner.loss - loss)))))
    return tuple(choices)


def _in_user_units(backtest: Backtest, forecasts: Floats) -> tuple[Floats, Floats]:
    """The forecasts, (origins, steps, channels), and the observed rows from each origin on, which is one row more."""
    context = backtest.context
    rows = context.scaling.to(context.device).restore(
        place(forecasts, context.device), place(context.encoded[-1:], context.device)
    )
    truth = backtest.gather(context.observed, 0, backtest.horizon).flatten(0, 1)
    return host(decode(rows, context.codec)).reshape(len(truth), backtest.horizon, -1), host(truth)


def _by_step(errors: Floats, scale: Scaling) -> Floats:
    """RMS over origins and varying channels, in standard deviations."""
    squares = np.square(errors[..., scale.varying] / scale.scale)
    return np.asarray(np.sqrt(squares.mean(0).sum(-1) / max(1, len(scale.varying))))


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _skill_steps(errors: Floats, persistence: Floats, far_errors: Floats) -> int:
    if _rms(errors) >= 0.9 * _rms(persistence):
        return 0
    lost = np.flatnonzero(np.concatenate([errors, far_errors[len(errors) :]]) > 0.8)
    return int(lost[0]) if len(lost) else len(far_errors)


def _reason(label: str, members: int, tried: int) -> str:
    if tried == 1:
        return f"The model is {label}."
    others = f", blended with {members - 1} more" if members > 1 else ""
    return f"Of {tried} back-tested models, the one served is {label}{others}."


def _notices(backtest: Backtest, diagnostics: ForecastDiagnostics) -> list[Notice]:
    rows, notices = len(backtest.context.rows), []
    if rows < 64 or backtest.cramped:
        message = f"{rows} rows support only simple models, and a back-test of {backtest.horizon} steps."
        notices.append(Notice("short_context", f"{message} Bands beyond that are estimates; more rows would help."))
    if diagnostics.skill_steps == 0 and diagnostics.persistence_error > 0:
        notices.append(Notice("no_skill", "The back-test was no better than repeating the last row or the mean."))
    return notices
