"""Affine maps of the source model's predictions, folded into the user's units so that serving is one product."""

from typing import Self

from torch import Tensor

from calibrant_models.arrays import Array
from calibrant_models.surrogate.contract import Mapping


class Unchanged(Mapping, kind="unchanged"):
    """The source model itself."""

    def __call__(self, inputs: Array, predictions: Array) -> Array:
        return predictions


class Dense(Mapping, kind="dense"):
    """ŷ = g matrix + offset, for predictions g (n, d)."""

    matrix: Array
    offset: Array

    def __call__(self, inputs: Array, predictions: Array) -> Array:
        outputs = predictions @ self.matrix
        outputs += self.offset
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
