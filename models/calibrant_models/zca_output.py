"""The ZCA output layer, for training a network of your own on whitened targets."""

import torch
from torch import Tensor, nn

from calibrant_models.errors import InvalidInputError
from calibrant_models.linalg import covariance, symmetric_power
from calibrant_models.surrogate.source import varies

_MOST_OUTPUTS = 4096


class ZcaOutput(nn.Module):
    """A fixed last layer f ↦ μ + f·S that turns whitened outputs (..., d) into the targets' units and dtype.

    μ and C are the mean and covariance of `targets` (n, d), and S = (C + εI)^(1/2). With `standardize`, C is their
    correlation and S ends by restoring each one's standard deviation, so that ε does not depend on the units.
    Train on `layer.whiten(y)`. Then export the network with the layer, or without it for `calibrant add --whitened`.
    """

    mean: Tensor
    whitening: Tensor
    colouring: Tensor

    def __init__(self, targets: Tensor, *, epsilon: float = 1e-3, standardize: bool = True) -> None:
        super().__init__()
        _check(targets, epsilon)
        rows = targets.detach().double()
        scale = rows.std(0) * varies(rows) if standardize else torch.ones_like(rows[0])
        gain = torch.where(scale > 0, 1 / scale, 0.0)
        scatter = covariance(rows * gain)
        self.register_buffer("mean", rows.mean(0).to(targets.dtype))
        self.register_buffer("whitening", (gain[:, None] * symmetric_power(scatter, -0.5, epsilon)).to(targets.dtype))
        self.register_buffer("colouring", (symmetric_power(scatter, 0.5, epsilon) * scale).to(targets.dtype))

    def forward(self, white: Tensor) -> Tensor:
        return white.to(self.mean.dtype) @ self.colouring + self.mean

    def whiten(self, targets: Tensor) -> Tensor:
        """The inverse of the layer: (y − μ)·S⁻¹."""
        return ((targets - self.mean).to(self.mean.dtype) @ self.whitening).to(targets.dtype)


def _check(targets: Tensor, epsilon: float) -> None:
    if not 0 < epsilon < float("inf"):
        raise InvalidInputError("invalid_option", f"epsilon must be above 0, not {epsilon}")
    if targets.ndim != 2 or len(targets) < 2 or not targets.is_floating_point() or not targets.isfinite().all():
        raise InvalidInputError("invalid_targets", "targets must be finite floats, in a table of at least 2 rows")
    if targets.shape[1] > _MOST_OUTPUTS:
        raise InvalidInputError(
            "too_many_outputs", f"whitening takes at most {_MOST_OUTPUTS:,} outputs, not {targets.shape[1]:,}"
        )
