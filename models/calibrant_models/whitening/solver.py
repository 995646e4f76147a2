"""Choose the orthogonal Q of a whitening. Loadings S are float64 (C, C), as defined in `geometry`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from calibrant_models.whitening.dual import minimise_dual
from calibrant_models.whitening.geometry import fidelity, identity_like, nearest_orthogonal

MAX_CHANNELS = 1024
# Floors are aimed at from this far above, so that they still hold after rounding to float32.
_MARGIN = 1e-6
# The mean channel weight while seeking the best floor. The certificate's gap is below its reciprocal.
_MEAN_WEIGHT = 2e5


@dataclass(frozen=True)
class BestFloor:
    """`rotation` reaches the least fidelity `value`, and no orthogonal matrix exceeds `upper_bound`.

    The proof is `weights` (C,), which sum to 1: a least fidelity is at most the weighted mean, and that is at most the
    nuclear norm of Sᵀdiag(weights), which is `upper_bound`.
    """

    rotation: Tensor
    value: float
    upper_bound: float
    weights: Tensor

    def allows(self, floor: float) -> bool:
        return floor <= self.value + 1e-12

    def limiting_channels(self) -> Tensor:
        """The channels that hold the floor down, heaviest first."""
        weights, channels = self.weights.sort(descending=True, stable=True)
        return channels[weights > 1e-3 * weights[0]]


def best_floor(loadings: Tensor) -> BestFloor:
    """The highest possible least fidelity. Among the Q that reach it, this one has the highest mean fidelity."""
    plain = loadings.diagonal()
    start = _MEAN_WEIGHT * (plain.mean() / plain).square()
    point = minimise_dual(loadings, start, budget=float(start @ plain))
    return BestFloor(point.rotation, float(point.fidelity.min()), point.bound, point.weights / point.weights.sum())


def meet_floor(loadings: Tensor, floor: float) -> Tensor | None:
    """The Q of highest mean fidelity that meets `floor`, or None if that is out of reach or within 1e-6 of the best."""
    if floor <= loadings.diagonal().min():
        return identity_like(loadings)
    point = minimise_dual(loadings, loadings.new_ones(len(loadings)), floor=floor + _MARGIN)
    return point.rotation if point.fidelity.min() >= floor else None


def lift_to_floor(loadings: Tensor, rotation: Tensor, floor: float, best: BestFloor) -> Tensor:
    """`rotation`, turned towards the best floor's Q only until it meets `floor`, which `best` must allow."""
    short, enough, lifted = 0.0, 1.0, best.rotation
    for _ in range(12):
        share = (short + enough) / 2
        trial = nearest_orthogonal(torch.lerp(rotation, best.rotation, share))
        if fidelity(loadings, trial).min() >= floor + _MARGIN:
            enough, lifted = share, trial
        else:
            short = share
    return lifted
