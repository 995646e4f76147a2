"""Square roots for skewed channels. Counts and intensities have simpler dynamics, and evener noise, in that scale."""

from collections.abc import Callable
from dataclasses import replace

import torch

from calibrant_models.arrays import Array, namespace
from calibrant_models.forecast.backtest import Backtest, Candidate
from calibrant_models.forecast.dynamics import Dynamics, Starts, roll_confined
from calibrant_models.parts import Part

_SKEWED = 0.5


class Warp(Part, kind="forecast_warp"):
    """w = (√(x − floor) − offset)/scale, with an odd root. The floor comes from the data, so offsets do not matter."""

    floor: Array
    offset: Array
    scale: Array

    def apply(self, rows: Array) -> Array:
        """Warp the states of (..., k + d) `rows`, and keep their inputs."""
        inputs = rows.shape[-1] - len(self.floor)
        warped = (_root(rows[..., inputs:] - self.floor) - self.offset) / self.scale
        return namespace(rows).concatenate([rows[..., :inputs], warped], -1)

    def undo(self, warped: Array) -> Array:
        roots = warped * self.scale + self.offset
        return roots * abs(roots) + self.floor


class Warped(Dynamics, kind="forecast_warped"):
    """A model of warped states."""

    inner: Dynamics
    warp: Warp

    @property
    def method(self) -> str:
        return self.inner.method

    @property
    def window(self) -> int:
        return self.inner.window

    def work(self, steps: int) -> int:
        return self.inner.work(steps)

    def parameters(self) -> dict[str, Array]:
        return self.inner.parameters()

    def roll(self, starts: Starts) -> Array:
        return self.warp.undo(roll_confined(self.inner, replace(starts, rows=self.warp.apply(starts.rows))))


def try_warped(backtest: Backtest, search: Callable[[Backtest], list[Candidate]]) -> list[Candidate]:
    """What `search` finds in the warped context, scored in the plain one. Nothing, unless most channels are skewed."""
    context, states = backtest.context, backtest.context.states
    skew = states.pow(3).mean(0)
    if (skew.abs() > _SKEWED).sum() * 2 <= context.channels:
        return []
    low, high = states.amin(0), states.amax(0)
    # A floor far from the data leaves an unskewed channel all but straight.
    margin = (high - low) * torch.where(skew.abs() > _SKEWED, 0.02, 100.0).to(states)
    floor = torch.where(skew > 0, low - margin, high + margin)
    roots = _root(states - floor)
    warp = Warp(floor=floor, offset=roots.mean(0), scale=roots.std(0))
    found = search(replace(backtest, context=replace(context, rows=warp.apply(context.rows))))
    on_host, warp = warp.to(None), warp.to(context.device)
    candidates = []
    for inner in found:
        forecasts = on_host.undo(inner.forecasts)
        models = Warped(inner=inner.model, warp=warp), Warped(inner=inner.folded, warp=warp)
        candidates.append(
            Candidate(f"{inner.label}, in square roots", *models, forecasts, backtest.log_errors(forecasts))
        )
    return candidates


def _root(values: Array) -> Array:
    return namespace(values).sign(values) * abs(values) ** 0.5
