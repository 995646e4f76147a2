"""A fitted regression, folded into two matrix products in the user's units."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from calibrant_models.arrays import Array, namespace
from calibrant_models.linalg import principal_axes
from calibrant_models.surrogate.contract import Mapping
from calibrant_models.surrogate.paired.regression import (
    LINEAR,
    MAX_QUADRATIC,
    QUADRATIC,
    SELECTED,
    SWITCHED,
    Regression,
    pairs,
)
from calibrant_models.surrogate.paired.rows import Rows
from calibrant_models.surrogate.source import MAX_VALUES, spread_evenly

# Dropping the weakest directions of the linear part may add this share to the mean square error.
DROPPED_SHARE = 0.003
MAX_ROWS = 2048


class Residual(Mapping, kind="residual"):
    """ŷ = g·gain + h up, where h = [g, x] down + bias, with its first `squares` columns squared and its last
    `switches` columns floored at 0. One column of h is the constant 1.
    """

    gain: Array
    down: Array
    bias: Array
    up: Array
    squares: int
    switches: int

    def __call__(self, inputs: Array, predictions: Array) -> Array:
        hidden = namespace(inputs).concatenate((predictions, inputs), 1) @ self.down
        hidden += self.bias
        squared = hidden[:, : self.squares]
        squared *= squared
        if self.switches:
            switched = hidden[:, -self.switches :]
            switched *= switched > 0
        outputs = hidden @ self.up
        outputs += predictions * self.gain
        return outputs

    @classmethod
    def fold(cls, rows: Rows, regression: Regression, error: Tensor, constants: Tensor) -> Self:
        """The RMS `error` (d,) says what detail is worth keeping. Pinned outputs take their `constants` (d,)."""
        width, switches = len(rows.scale), regression.switches
        squares_down, squares_up = _as_squares(rows, regression)
        linear_down, linear_up = _low_rank(rows, regression, error)
        constant = len(squares_up) + len(linear_up)
        down = torch.cat([squares_down, linear_down, torch.zeros_like(rows.gain[:, None]), switches.weights], 1)
        down *= rows.gain[:, None]
        bias = torch.cat([down.new_zeros(constant), down.new_ones(1), switches.offsets])

        # The change to g, in the user's units, is g·slope + h·up.
        slope = regression.ridge.slopes * rows.gain[:width] * rows.scale
        up = torch.cat([squares_up, linear_up, regression.offset[None], regression.weights(SWITCHED)]) * rows.scale
        up[constant] -= rows.centre[:width] * slope

        replaced = rows.pinned.index_fill(0, switches.outputs, True)
        slope[replaced], up[:, replaced] = -1, 0
        up[constant] += torch.where(rows.pinned, constants, rows.limit) * replaced
        up[constant + 1 :, switches.outputs] = torch.diag(switches.units * rows.scale[switches.outputs])
        return cls(
            gain=(1 + slope)[None],
            down=down,
            bias=(bias - rows.centre @ down)[None],
            up=up,
            squares=len(squares_up),
            switches=len(switches.outputs),
        )

    def scaled(self, share: Tensor) -> Self:
        """The mapping that makes only this `share` (d,) of the change to each output."""
        return replace(self, gain=1 + share * (self.gain - 1), up=self.up * share)


def _as_squares(rows: Rows, regression: Regression) -> tuple[Tensor, Tensor]:
    """The products as squares of sums, which need no gather to serve: 2·t_i·t_j = (t_i + t_j)² − t_i² − t_j²."""
    curved, quadratic = regression.selected[:MAX_QUADRATIC], regression.weights(QUADRATIC)
    first, second = pairs(len(curved), curved.device)
    down, columns = rows.gain.new_zeros(len(rows.gain), len(first)), torch.arange(len(first), device=curved.device)
    down[curved[first], columns] = 1
    down[curved[second], columns] += 1.0 * (first != second)
    mixed = quadratic * (first != second)[:, None] / 2**0.5
    own = quadratic.new_zeros(len(curved), mixed.shape[1]).index_add_(0, first, mixed)
    up = mixed.clone()
    up[first == second] = quadratic[first == second] - own.index_add_(0, second, mixed)
    return down, up


def _low_rank(rows: Rows, regression: Regression, error: Tensor) -> tuple[Tensor, Tensor]:
    """The linear part as factors (d + p, k) and (k, d), without the directions that are small beside the error."""
    values = rows.values[spread_evenly(len(rows), MAX_ROWS, error.device)]
    blocks = {SELECTED: regression.selected, LINEAR: regression.columns}
    parts = [regression.ridge.apply(b, values[:, columns] * regression.gains[b]) for b, columns in blocks.items()]
    fitted = parts[0] + parts[1]
    unit = torch.maximum(error, 1e-4 * fitted.square().mean(0).sqrt()).clamp_min(1e-100)
    energies, axes = principal_axes(fitted / unit * ~rows.pinned)
    needed = energies.flip(0).cumsum(0) > DROPPED_SHARE * len(values) * (~rows.pinned).sum()
    axes = axes[:, : min(int(needed.sum()), max(MAX_VALUES // len(rows.gain), 64))]
    down = axes.new_zeros(len(rows.gain), axes.shape[1])
    for block, columns in blocks.items():
        weights = regression.ridge.project(block, axes / unit[:, None])
        down.index_add_(0, columns, weights * regression.gains[block].reshape(-1, 1))
    return down, axes.T * unit
