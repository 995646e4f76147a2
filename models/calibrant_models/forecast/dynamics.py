"""Models that carry recent rows forward. Rollouts are written once, for NumPy and torch, over any batch axes."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calibrant_models.arrays import Array, namespace
from calibrant_models.forecast.indexing import like
from calibrant_models.parts import Part

# Takes (..., starts, lags·(k + d) + k) windows, as `Context.windows` lays them out, and the step's number.
Step = Callable[[Array, int], Array]


@dataclass(frozen=True)
class Starts:
    """Where rollouts begin: the recent `rows` (..., starts, length, k + d) and future `inputs` (..., starts, steps, k).

    `clock` (..., starts) is the last row's number in the context, or None where that is not known.
    """

    rows: Array
    inputs: Array
    clock: Array | None

    @property
    def steps(self) -> int:
        return int(self.inputs.shape[-2])

    @property
    def states(self) -> Array:
        return self.rows[..., self.inputs.shape[-1] :]

    def until(self, steps: int) -> "Starts":
        """The same starts, for a shorter rollout."""
        return Starts(self.rows, self.inputs[..., :steps, :], self.clock)

    def select(self, index: Any) -> "Starts":
        """The starts at `index` on the first axis."""
        return Starts(self.rows[index], self.inputs[index], None if self.clock is None else self.clock[index])

    def following(self, states: Array) -> "Starts":
        """The starts that remain once `states`, (..., starts, steps, d), have come to pass."""
        xp, steps = namespace(states), states.shape[-2]
        rows = xp.concatenate([self.rows, xp.concatenate([self.inputs[..., :steps, :], states], -1)], -2)
        clock = None if self.clock is None else self.clock + steps
        return Starts(rows[..., steps:, :], self.inputs[..., steps:, :], clock)


class Dynamics(Part):
    """A fitted model of standardised states.

    In a back-test its fitted arrays have leading axes, for penalties and folds, that broadcast against the starts'.
    """

    @property
    def method(self) -> str:
        """The name of the method that fits this kind of model."""
        raise NotImplementedError

    @property
    def window(self) -> int:
        """The rows of history that a forecast reads."""
        raise NotImplementedError

    def work(self, steps: int) -> int:
        """Roughly the multiplications in one rollout."""
        raise NotImplementedError

    def parameters(self) -> dict[str, Array]:
        """The arrays that users may read back."""
        return {}

    def pick(self, index: Any) -> Self:
        """The model, or models, at `index` on the leading axes."""
        raise NotImplementedError

    def roll(self, starts: Starts) -> Array:
        """The next states, (..., starts, steps, d). A model that diverges may give infinities and NaN."""
        raise NotImplementedError


class OneStep(Dynamics):
    """A map from the last `lags` rows to the next state. `weights` has two axes after the leading ones."""

    weights: Array
    lags: int

    @property
    def window(self) -> int:
        return self.lags

    def parameters(self) -> dict[str, Array]:
        return {"weights": self.weights}

    def pick(self, index: Any) -> Self:
        return dataclasses.replace(self, weights=self.weights[index])

    def stepper(self, starts: Starts) -> Step:
        raise NotImplementedError

    def batch_shape(self, starts: Starts) -> tuple[int, ...]:
        return np.broadcast_shapes(starts.rows.shape[:-2], (*self.weights.shape[:-2], 1))

    def roll(self, starts: Starts) -> Array:
        xp, batch = namespace(starts.rows), self.batch_shape(starts)
        width, inputs, channels = starts.rows.shape[-1], starts.inputs.shape[-1], starts.states.shape[-1]
        # With the rows end to end, each window is a view, and the state that it predicts lies just after it.
        trail = xp.empty((*batch, self.lags + starts.steps, width), **like(starts.rows))
        trail[..., : self.lags, :] = starts.rows[..., -self.lags :, :]
        trail[..., self.lags :, :inputs] = starts.inputs
        trail = trail.reshape(*batch, -1)
        states = xp.empty((*batch, starts.steps, channels), **like(trail))
        step, size = self.stepper(starts), self.lags * width + inputs
        with np.errstate(all="ignore"):
            for number, end in enumerate(range(size, trail.shape[-1], width)):
                states[..., number, :] = trail[..., end : end + channels] = step(trail[..., end - size : end], number)
        return states


def roll_confined(model: Dynamics, starts: Starts, growth: float = 0.0) -> Array:
    """`model.roll`, kept finite by a cone that starts wide and widens faster than any trend of a context.

    `growth` is the context's own rate, if it grows exponentially.
    """
    xp = namespace(starts.rows)
    step = xp.arange(starts.steps, **like(starts.rows))[:, None]
    limit = (3 * abs(starts.states[..., -1:, :]) + 100) * xp.exp((growth * step).clip(max=200)) + 4 * step
    return xp.minimum(xp.maximum(xp.nan_to_num(model.roll(starts)), -limit), limit)
