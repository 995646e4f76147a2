"""Conformal bounds from held-out errors."""

import math
from typing import Self

import torch
from scipy.special import stdtrit
from torch import Tensor

from calibrant_models.arrays import Array
from calibrant_models.method import Notice
from calibrant_models.parts import Part

# Up to this many held-out errors are all kept. Of more, a fixed number of ranks, densest in the tail.
MAX_RANKS = 64


class Intervals(Part, kind="intervals"):
    """Order statistics of m held-out errors E (m, d): the `ranks`-th smallest, counted from 1, of each score.

    `widths` (k, d) ranks |E_ij| for each output. `joint_widths` (k,) ranks max_j |E_ij| / spread_j, where the spread
    is taken without row i, since a new row has no part in it either.
    """

    ranks: tuple[int, ...]
    widths: Array
    joint_widths: Array
    spread: Array

    @classmethod
    def measure(cls, errors: Tensor, floor: Tensor | float = 0.0, margin: float = 1.0) -> Self:
        """`floor` (d,) is added in quadrature to each spread, and joint widths are multiplied by `margin`."""
        count = len(errors)
        ranks = _kept_ranks(count)
        index = torch.tensor(ranks, device=errors.device) - 1
        squares = errors.square()
        total = squares.sum(0) + count * floor**2
        # The maximum bounds the score of an output that erred in one row only.
        least = (1e-4 * total).clamp_min(torch.finfo(errors.dtype).tiny)
        worst = squares.div_((total - squares).clamp_min_(least)).amax(1).mul(count - 1).sqrt()
        del squares
        # Held-out rows share their fits and their spreads, so few of them understate the worst score of a new row.
        margin *= 1 + 2 / count
        return cls(
            ranks=ranks,
            widths=errors.T.clone(memory_format=torch.contiguous_format).abs_().sort().values[:, index].T.contiguous(),
            joint_widths=margin * worst.sort().values[index],
            spread=(total / count).sqrt(),
        )

    def half_width(self, level: float, joint: bool) -> tuple[Array, tuple[Notice, ...]]:
        """The ⌈level·(m + 1)⌉-th smallest error of each output (d,), and a warning if there are not that many."""
        count = self.ranks[-1]
        needed = math.ceil(level * (count + 1) - 1e-9)
        index = next((index for index, rank in enumerate(self.ranks) if rank >= needed), -1)
        width = self.widths[index]
        if joint:
            width = (self.joint_widths[index] * self.spread).clip(width, None)
        if needed <= count:
            return width, ()
        reached = count / (count + 1)
        stretch = float(stdtrit(count, (1 + level) / 2) / stdtrit(count, (1 + reached) / 2))
        message = (
            f"interval: {count} held-out rows support levels up to {reached:.4g}. Bounds at {level:g} stretch the "
            f"largest error seen, assuming Student-t tails: calibrate with {math.ceil(level / (1 - level) - 1e-9)} "
            "rows or more."
        )
        return width * stretch, (Notice("interval_few_rows", message),)


def _kept_ranks(count: int) -> tuple[int, ...]:
    if count <= MAX_RANKS:
        return tuple(range(1, count + 1))
    levels = [step / 40 for step in range(1, 40)] + [0.96, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9999]
    return tuple(sorted({count, *(min(count, math.ceil(level * (count + 1) - 1e-9)) for level in levels)}))
