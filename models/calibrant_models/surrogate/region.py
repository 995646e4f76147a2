"""The inputs that a calibration is good for, in a form cheap enough to check on every request."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from calibrant_models.arrays import Array, namespace
from calibrant_models.method import Notice
from calibrant_models.parts import Part
from calibrant_models.surrogate.source import SourceMoments, glimpse, spread_evenly

FAMILIAR_SHARE = 0.99
MAX_ROWS = 4096


class Region(Part, kind="region"):
    """A row x is inside if Σ_j (x_j gain_j − shift_j)⁴ ≤ 1. `seen` names the rows that it was drawn around.

    The fourth power notices both one input far out, which a sum of squares dilutes, and all of them a little out,
    which a box misses.
    """

    gain: Array
    shift: Array
    seen: str

    @classmethod
    def of_source(cls, source: SourceMoments) -> Self:
        """Around the inputs that the model was trained on."""
        return cls._ball(
            source.input_mean,
            _source_spread(source) * _source_radius(source) * 1.1,
            "the source model's training inputs",
        )

    @classmethod
    def around(cls, inputs: Tensor, source: SourceMoments, seen: str) -> Self:
        """Around inputs (m, p). A few rows say little of spread and tails, so the source's fill in for them."""
        inputs = inputs[spread_evenly(len(inputs), MAX_ROWS, inputs.device)]
        count, centre, source_spread = len(inputs), inputs.mean(0), _source_spread(source)
        centred = (inputs - centre) / source_spread
        ratio = centred.square().sum(0) / max(count - 1, 1)
        # Chance narrows few rows this much; only what is left beyond that counts as a narrower range.
        chance = math.exp(4 / math.sqrt(count))
        ratio = torch.where(ratio > 1, (ratio / chance).clamp_min(1), (ratio * chance + 4 / count**2).clamp_max(1))
        spread = source_spread * ratio.sqrt()
        own_radius = _radius(centred / ratio.sqrt())
        radius = torch.maximum(_source_radius(source) * (1.05 + 2 / count), own_radius * (1.05 + 3 / count))
        return cls._ball(centre, spread * radius, seen)

    @classmethod
    def _ball(cls, centre: Tensor, reach: Tensor, seen: str) -> Self:
        # Rows of shape (1, p) spare NumPy a broadcast on one-row requests.
        return cls(gain=1 / reach[None], shift=(centre / reach)[None], seen=seen)

    @classmethod
    def inside_each(cls, regions: Sequence[Self], inputs: Array) -> list[bool]:
        """Whether row i of inputs (n, p) is inside region i. One pass costs about as much as two single rows do."""
        join = namespace(inputs).concatenate
        stacked = cls(gain=join([r.gain for r in regions]), shift=join([r.shift for r in regions]), seen="")
        return list((stacked._distance(inputs) <= 1).tolist())

    def outside(self, inputs: Array) -> Array | None:
        """The indices of the rows of inputs (n, p) that lie outside, or None if there are none."""
        distance = self._distance(inputs)
        if len(distance) == 1 and distance.item() <= 1:
            return None
        (rows,) = namespace(inputs).where(distance > 1)
        return rows if len(rows) else None

    def excess(self, inputs: Array) -> Array:
        """1 for rows inside; outside, the squared distance in radii, which is how a linear fit's error grows."""
        return self._distance(inputs).clip(1, 1e24) ** 0.5

    def caution(self) -> Notice:
        return Notice(
            "extrapolation",
            f"inputs: some rows lie outside the range of {self.seen}, so their outputs are less reliable. "
            "Calibrate with solved cases, inputs included, from that range.",
        )

    def _distance(self, inputs: Array) -> Array:
        squares = inputs * self.gain
        squares -= self.shift
        squares *= squares
        return namespace(inputs).linalg.vecdot(squares, squares)


def _source_spread(source: SourceMoments) -> Tensor:
    """An input that never varied in training has no range: a thousandth of its size counts as one deviation."""
    return torch.where(source.input_varying, source.input_scale, 1e-3 * source.input_scale)


def _source_radius(source: SourceMoments) -> Tensor:
    return _radius((glimpse(source.sample_inputs) - source.input_mean) / _source_spread(source))


def _radius(rows: Tensor) -> Tensor:
    return rows.square().square().sum(1).quantile(FAMILIAR_SHARE).clamp_min(1) ** 0.25
