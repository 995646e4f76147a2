"""What a forecast calibration reports: how it back-tested in the user's units, and what to beware of."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field

from calibrant_models.arrays import Floats, place
from calibrant_models.forecast.backtest import Backtest, Candidate
from calibrant_models.forecast.context import Context, Scaling, decode
from calibrant_models.forecast.indexing import Mask, host
from calibrant_models.method import Diagnostics, Notice


class Member(BaseModel):
    """One model of a blend. `error` is its own geometric mean back-test error."""

    description: str
    share: float
    error: float


class ForecastDiagnostics(Diagnostics):
    """Errors are RMS, in each channel's standard deviations, on rows that the fit did not see."""

    members: list[Member] = Field(description="The models that are blended. The first goes on alone past the horizon.")
    window: int = Field(description="The rows of `history` that the forecast needs.")
    horizon: int = Field(description="The steps of each back-test rollout.")
    backtest_error: float
    persistence_error: float = Field(description="The error of repeating the last row.")
    backtest_error_by_step: list[float]
    persistence_error_by_step: list[float]
    skill_steps: int = Field(description="Steps until the error nears the signal's spread; 0 if persistence is as good")
    skill_steps_tested: int = Field(description="The most that `skill_steps` could show on this context.")
    constant_channels: list[int]
    missing_values: int
    spikes: int
    alpha: float | None = Field(None, description="DynaBase's weight on the nearest state, if DynaBase was tried.")
    beta: float | None = Field(None, description="DynaBase's weight on that state's successor.")


@dataclass(frozen=True)
class Outcome:
    """A back-test in the user's units: (origins, steps, channels) `forecasts` and `truth`, and each origin's row."""

    forecasts: Floats
    truth: Floats
    start: Floats

    @classmethod
    def of(cls, backtest: Backtest, states: Floats) -> Self:
        context, device = backtest.context, backtest.context.device
        rows = context.scaling.to(device).restore(place(states, device), place(context.encoded[-1:], device))
        observed = host(backtest.gather(context.observed, 0, backtest.horizon).flatten(0, 1))
        truth = observed[:, 1:]
        return cls(host(decode(rows, context.codec)).reshape(truth.shape), truth, observed[:, :1])

    @property
    def errors(self) -> Floats:
        return self.truth - self.forecasts

    @property
    def lost(self) -> Floats:
        """(origins, channels): the last step's errors if each forecast had been for some other origin."""
        return np.asarray(np.random.default_rng(0).permutation(self.truth[:, -1]) - self.forecasts[:, -1])

    def walks(self, context: Context) -> Mask:
        """The channels that may be random walks: their steps are rough and unforeseen, and no pull to a mean shows.

        The pull is Dickey and Fuller's n(1 − ρ), which 1 random walk in 100 takes above 20. White noise
        has about n.
        """
        scaling, walks = Scaling.measure(context.observed).to(None), np.zeros(self.truth.shape[-1], dtype=bool)
        ours, persistence = (
            np.abs(first[:, scaling.varying]).mean(0) for first in (self.errors[:, 0], (self.truth - self.start)[:, 0])
        )
        steps = np.diff(scaling.apply(host(context.observed)), axis=0)
        pull = np.square(steps).sum(0) / 2
        rough = np.square(np.diff(steps, axis=0)).sum(0) >= pull
        walks[scaling.varying] = rough & (ours > 0.7 * persistence) & (pull < min(20, 0.6 * len(context.rows)))
        return walks


def describe_blend(shares: list[tuple[Candidate, float]], tried: int) -> dict[str, Any]:
    """The fields of `ForecastDiagnostics` that say what is served."""
    foremost = max(shares, key=lambda pair: pair[1])[0]
    others = f", blended with {len(shares) - 1} more" if len(shares) > 1 else ""
    among = f"Of {tried} back-tested models, the one served" if tried > 1 else "The model"
    return {
        "chosen": foremost.model.method,
        "reason": f"{among} is {foremost.label}{others}.",
        "members": [Member(description=one.label, share=share, error=float(np.exp(one.loss))) for one, share in shares],
        "window": max(one.model.window for one, _ in shares),
    }


def describe_backtest(backtest: Backtest, near: Outcome, far: Outcome) -> dict[str, Any]:
    """The fields of `ForecastDiagnostics` that come from the context, the back-test and the long back-test."""
    context = backtest.context
    scaling = Scaling.measure(context.observed).to(None)
    errors, persistence, far_errors = (_by_step(e, scaling) for e in (near.errors, near.truth - near.start, far.errors))
    lost = np.flatnonzero(np.concatenate([errors, far_errors[len(errors) :], [np.inf]]) > 0.8)[0]
    # In hindsight a random walk seems to trend or to revert, the more so the fewer horizons the context holds.
    luck = np.sqrt(1 + 20 * near.walks(context).any() * backtest.horizon / len(context.rows))
    return {
        "horizon": backtest.horizon,
        "backtest_error": _rms(errors),
        "persistence_error": _rms(persistence),
        "backtest_error_by_step": errors.tolist(),
        "persistence_error_by_step": persistence.tolist(),
        "skill_steps": int(lost) if luck * _rms(errors) < 0.9 * _rms(persistence) else 0,
        "skill_steps_tested": len(far_errors),
        "constant_channels": np.setdiff1d(np.arange(context.observed.shape[1]), scaling.varying).tolist(),
        "missing_values": context.repair.missing,
        "spikes": context.repair.spikes,
    }


def notices(backtest: Backtest, diagnostics: ForecastDiagnostics) -> tuple[Notice, ...]:
    rows, found = len(backtest.context.rows), backtest.context.repair.notices()
    if rows < 64 or backtest.cramped:
        message = f"The context supports only simple models and a back-test of {backtest.horizon} steps"
        found.append(
            Notice("short_context", f"{message}, so later bands are estimates. Longer trajectories would help.")
        )
    if diagnostics.skill_steps == 0 and diagnostics.persistence_error > 0:
        found.append(Notice("no_skill", "The back-test was little better than repeating the last row or the mean."))
    return tuple(found)


def _by_step(errors: Floats, scaling: Scaling) -> Floats:
    """RMS over origins and varying channels, in standard deviations."""
    squares = np.square(errors[..., scaling.varying] / scaling.scale)
    return np.asarray(np.sqrt(squares.mean(0).sum(-1) / max(1, len(scaling.varying))))


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.square(values).mean()))
