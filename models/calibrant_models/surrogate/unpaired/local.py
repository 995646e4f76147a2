"""Estimating a shift from outputs alone, on the prior that it is local: few outputs change, or few inputs seem to.

Standardised outputs are z = a + r, where a has the source's correlation R and r is the shift. The source data says
which directions a rarely takes, and so lets r be told from sampling noise.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from calibrant_models.surrogate.source import SourceMoments, spread_evenly
from calibrant_models.surrogate.transport import EPSILON, source_factor
from calibrant_models.surrogate.unpaired.gaussian import FactorCovariance

ROUNDS = 8
MAX_AXES = 384
MAX_RESPONSES = 256
FEWEST_RESPONSES = 64
MAX_ROWS = 512
# Mean shifts are capped here, in standard deviations, when they set a prior: beyond, the data decides anyway.
LARGEST_PRIOR = 1e3
# How much r varies from row to row, as shares of the squared mean shift: along it, like its prior, and by output.
ALONG, LIKE_PRIOR, BY_OUTPUT = 1e-3, 3e-3, 5e-3
# The gain in log likelihood for each row that marks rows as lying off the source's manifold.
LEAST_GAIN = 10.0


@dataclass(frozen=True)
class Ordinary:
    """R + εI as diag(noise) + factorᵀfactor, and `responses` (k, d): unit rows along which single inputs move a."""

    factor: Tensor
    noise: Tensor
    responses: Tensor

    @classmethod
    def of(cls, source: SourceMoments) -> Self:
        factor = source_factor(source)[: min(MAX_AXES, int((source.variances > EPSILON / 10).sum()))]
        noise = (1.0 * source.varying - factor.square().sum(0)).clamp_min(0) + EPSILON
        if source.sensitivity is None:
            return cls(factor, noise, factor[:0])
        lengths, strongest = source.sensitivity.norm(dim=1).topk(min(MAX_RESPONSES, len(source.sensitivity)))
        return cls(factor, noise, source.sensitivity[strongest] / lengths[:, None].clamp_min(1e-12))


@dataclass(frozen=True)
class MeanShift:
    """The posterior mean of r, and the prior that was learnt for it: diag(by_output) + by_inputᵀby_input."""

    mean: Tensor
    by_output: Tensor
    by_input: Tensor


def estimate_mean_shift(observed: Tensor, weight: float, ordinary: Ordinary) -> MeanShift:
    """Split `observed` (d,) into r and noise of covariance weight·R, by sparse Bayesian learning.

    Each variance follows Wipf and Nagarajan's fixed point, v ← v·|fᵀΣ⁻¹δ|/√(fᵀΣ⁻¹f) for its direction f.
    """
    capped, responses = observed.clamp(-LARGEST_PRIOR, LARGEST_PRIOR), ordinary.responses
    by_output, by_input = observed.square(), (responses @ capped).square() / max(len(responses), 1)
    for step in range(ROUNDS + 1):
        spread = responses * by_input.sqrt()[:, None]
        total = FactorCovariance(
            by_output + weight * ordinary.noise, torch.cat([spread, ordinary.factor * weight**0.5])
        )
        duals = total.solve(observed)
        if step < ROUNDS:
            by_output = by_output * duals.abs() * total.inverse_diagonal().clamp_min(1e-30).rsqrt()
            by_input = by_input * (responses @ duals).abs() * total.lengths(responses).clamp_min(1e-30).rsqrt()
            by_input, kept = by_input.clamp_max(LARGEST_PRIOR**2).topk(_survivors(len(responses)))
            responses = responses[kept]
    noise = weight * (duals * ordinary.noise + duals @ ordinary.factor.T @ ordinary.factor)
    return MeanShift(observed - noise, by_output, spread)


def _survivors(count: int) -> int:
    """Most variances head for 0, so each round drops the weaker half of the responses."""
    return max(count // 2, min(count, FEWEST_RESPONSES))


def estimate_slope(centred: Tensor, shift: MeanShift, lost: Tensor, ordinary: Ordinary) -> tuple[Tensor, Tensor]:
    """Factors (d, k) and (k, d) of the matrix M in r ≈ aM, from centred rows z̃ (m, d). k is 0 if none is supported.

    What an output lost by being pinned (the mask `lost`) went where its mean went, which gives M a first direction.
    The rest of each row is then split into a and r by their posterior means, and r is regressed on a.
    """
    centred = centred[spread_evenly(len(centred), MAX_ROWS, centred.device)]
    mean, free = shift.mean.clamp(-LARGEST_PRIOR, LARGEST_PRIOR), ~lost
    # A pinned output's mean has to be far from its old one to show where the signal went.
    moved = mean * lost * (mean.abs() > 1)
    down, up = -(moved / moved.square().sum().clamp_min(1))[:, None], mean[None]
    if not moved.any():
        down, up = down[:, :0], up[:0]

    def transported(down: Tensor, up: Tensor) -> Tensor:
        return (ordinary.factor + ordinary.factor @ down @ up) * free

    first = transported(down, up)
    varied = torch.cat([ALONG**0.5 * mean[None], LIKE_PRIOR**0.5 * shift.by_input]) * free
    by_output = (LIKE_PRIOR * shift.by_output + BY_OUTPUT * mean.square()) * free
    duals = FactorCovariance(ordinary.noise + by_output, torch.cat([first, varied])).solve(centred)
    usual, change = duals @ first.T @ ordinary.factor, duals * by_output + duals @ varied.T @ varied

    weights = mean.square() * (ordinary.factor.square().sum(0) > EPSILON)
    weights = weights / weights.sum().clamp_min(1e-300) + lost
    kernel = (usual * weights) @ usual.T
    kernel.diagonal().add_(1)
    fuller = torch.cat([down, (usual * weights).T], 1), torch.cat([up, torch.linalg.solve(kernel, change)])
    # The split finds some slope even in a pure offset, so it must earn its place by a clear gain in likelihood.
    gain = _log_likelihood(centred, transported(*fuller), ordinary) - _log_likelihood(centred, first, ordinary)
    return fuller if gain > LEAST_GAIN * len(centred) else (down, up)


def _log_likelihood(centred: Tensor, factor: Tensor, ordinary: Ordinary) -> Tensor:
    covariance = FactorCovariance(ordinary.noise, factor)
    return -(covariance.lengths(centred).sum() + (len(centred) - 1) * covariance.log_determinant) / 2
