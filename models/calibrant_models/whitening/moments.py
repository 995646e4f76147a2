"""The moments of a layer's channel groups: those of one batch, and their moving averages."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from calibrant_models.linalg import spectrum
from calibrant_models.whitening.geometry import inverse_root

# A channel's variance counts as at least this share of the highest moving variance that it has had. That bounds the
# gain of a unit that dies, as BatchNorm's eps does, without depending on the channel's units.
_VARIANCE_FLOOR = 1e-8


class Standardised(NamedTuple):
    """Float64 reciprocal standard deviations (groups, size) and correlations (groups, size, size).

    A constant channel has a reciprocal of 0 and is uncorrelated with the others.
    """

    inverse_scale: Tensor
    correlation: Tensor


class MovingMoments(nn.Module):
    """Exponential moving averages, which are plain averages until 1/momentum batches have been seen."""

    mean: Tensor
    covariance: Tensor
    peak_variance: Tensor
    batch_spectrum: Tensor
    batches: Tensor

    def __init__(self, groups: int, size: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("mean", torch.zeros(groups, size))
        self.register_buffer("covariance", torch.eye(size).repeat(groups, 1, 1))
        self.register_buffer("peak_variance", torch.zeros(groups, size))
        self.register_buffer("batch_spectrum", torch.ones(groups, size))
        self.register_buffer("batches", torch.tensor(0))

    @torch.no_grad()
    def update(self, mean: Tensor, covariance: Tensor) -> None:
        """Take in one batch's moments."""
        if not covariance.isfinite().all():
            raise ValueError("AnchoredWhitening got a batch with NaN, infinite or overflowing values.")
        if mean.element_size() > self.mean.element_size():
            # Averages that are coarser than the batches would overflow, or make evaluation differ from training.
            self.to(mean.dtype)
        self.batches += 1
        weight = self._weight()
        self.mean.lerp_(mean.to(self.mean.dtype), weight)
        self.covariance.lerp_(covariance.to(self.covariance.dtype), weight)
        self.peak_variance.clamp_(min=self.covariance.diagonal(dim1=-2, dim2=-1))

    @torch.no_grad()
    def update_spectrum(self, values: Tensor) -> None:
        """Take in the eigenvalues (groups, size) of the correlation of the batch last given to `update`."""
        self.batch_spectrum.lerp_(values.to(self.batch_spectrum.dtype), self._weight())

    def zca(self, epsilon: float) -> Tensor:
        """(R + εI)^(-1/2) of the moving correlation R, but with a gain of 1 in directions that no batch fills.

        After a layer with more outputs than inputs, every batch has empty directions. They turn as the weights change,
        so the moving average has some variance there, and whitening it would feed the network noise it never saw.
        """
        values, vectors = spectrum(self.standardised().correlation)
        drift = (self.batch_spectrum < epsilon) & (values > 4 * self.batch_spectrum)
        return inverse_root(torch.where(drift, 1, values + epsilon), vectors)

    def standardise(self, mean: Tensor, covariance: Tensor) -> Standardised:
        """Split a covariance (groups, size, size) into scales and correlations."""
        rounding = 16 * torch.finfo(torch.promote_types(mean.dtype, torch.float32)).eps * mean.detach().double()
        covariance = covariance.double()
        variance = covariance.diagonal(dim1=-2, dim2=-1)
        varying = variance > rounding.square()
        floored = variance.clamp_min(_VARIANCE_FLOOR * self.peak_variance.double())
        inverse_scale = torch.where(varying, floored, 1).rsqrt() * varying
        correlation = covariance * inverse_scale.unsqueeze(-1) * inverse_scale.unsqueeze(-2)
        return Standardised(inverse_scale, correlation.diagonal_scatter(torch.ones_like(variance), dim1=-2, dim2=-1))

    def standardised(self) -> Standardised:
        return self.standardise(self.mean, self.covariance)

    def _weight(self) -> float:
        return max(self.momentum, 1 / int(self.batches))
