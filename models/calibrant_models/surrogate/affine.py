"""Affine maps of the source model's predictions, folded into the user's units so that serving is one product."""

from typing import Self

import torch
from torch import Tensor

from calibrant_models.arrays import Array, product
from calibrant_models.surrogate.contract import Mapping, SurrogateSamples
from calibrant_models.surrogate.source import MAX_DENSE_WIDTH


class Unchanged(Mapping, kind="unchanged"):
    """The source model itself."""

    def __call__(self, inputs: Array, predictions: Array) -> Array:
        return predictions


class Dense(Mapping, kind="dense"):
    """ŷ = g matrix + offset, for predictions g (n, d)."""

    matrix: Array
    offset: Array

    def __call__(self, inputs: Array, predictions: Array) -> Array:
        outputs = product(predictions, self.matrix)
        outputs += self.offset[None]  # Equal shapes spare NumPy a broadcast on one-row requests.
        return outputs


class LowRank(Mapping, kind="low-rank"):
    """ŷ = g·gain + g down up + offset, with gain (d,), down (d, k) and up (k, d). k may be 0."""

    gain: Array
    down: Array
    up: Array
    offset: Array

    @classmethod
    def between(cls, start: Tensor, end: Tensor, gain: Tensor, down: Tensor, up: Tensor) -> Self:
        """The map with this linear part that takes the point `start` (d,) to `end`."""
        return cls(gain=gain, down=down, up=up, offset=end - start * gain - start @ down @ up)

    def __call__(self, inputs: Array, predictions: Array) -> Array:
        outputs = predictions * self.gain
        outputs += self.offset
        if len(self.up):
            outputs += predictions @ self.down @ self.up
        return outputs


def affine_map(
    samples: SurrogateSamples, start: Tensor, end: Tensor, down: Tensor, up: Tensor, free: Tensor | None = None
) -> Mapping:
    """ŷ = end + (g − start)(I + down up) in its cheaper form, with the factors in standardised units.

    Outputs that are not `free` are exactly `end`.
    """
    scale, axes = samples.scale, samples.source.axes
    if len(start) > MAX_DENSE_WIDTH and len(up) > axes.shape[1]:
        # A field's predictions lie along the source's axes, so the map need not store what it does to the rest.
        down, up = axes, axes.T @ down @ up
    gain = torch.ones_like(start) if free is None else free.to(start.dtype)
    down, up = down / scale[:, None], up * (scale * gain)
    if 2 * len(up) < len(start):
        return LowRank.between(start, end, gain, down, up)
    matrix = torch.diag(gain) + down @ up
    return Dense(matrix=matrix, offset=end - start @ matrix)
