"""`zca` and `diagonal`: whiten with the source's moments, colour with the target's (after arXiv:2607.12241)."""

from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from calibrant_models.arrays import Array
from calibrant_models.errors import InvalidInputError
from calibrant_models.linalg import symmetric_power
from calibrant_models.method import Fit, Options
from calibrant_models.surrogate.affine import Dense, LowRank
from calibrant_models.surrogate.contract import Correction, SurrogateSamples
from calibrant_models.surrogate.report import covariance_factor
from calibrant_models.surrogate.source import MAX_DENSE_WIDTH
from calibrant_models.surrogate.transport import (
    EPSILON,
    Shrinkage,
    Transport,
    assess,
    automatic_shrinkage,
    source_factor,
)


class ZcaOptions(Options):
    epsilon: float = Field(EPSILON, ge=0, description="Added to both covariances' eigenvalues.")
    shrinkage: Shrinkage = Field("auto", description="The weight of `shrink_to` in the target covariance.")
    shrink_to: Literal["source", "identity"] = "source"
    standardize: bool = Field(True, description="Work in source standard deviations, so that units do not matter.")


class Zca(Dense, kind="zca"):
    """ŷ = μ_t + (f S_t)·scale, for whitened predictions f = ((g − μ_s)/scale) W_s. `matrix` is all of that, folded."""

    mu_t: Array
    S_t: Array
    scale: Array

    def parameters(self) -> dict[str, Array]:
        return {"mu_t": self.mu_t, "S_t": self.S_t, "scale": self.scale}


def fit_zca(samples: SurrogateSamples, options: ZcaOptions) -> Fit[Correction]:
    width = samples.outputs.shape[1]
    if width > MAX_DENSE_WIDTH:
        raise InvalidInputError(
            "too_wide",
            f"zca stores a square matrix and takes at most {MAX_DENSE_WIDTH} outputs, but this model has {width}. "
            "Use auto, bures or diagonal.",
        )
    origin = source_factor(samples.source) * (1 if options.standardize else samples.source.scale)
    _require_invertible(options, len(origin) == width)
    whitener = symmetric_power(origin.T @ origin, -0.5, options.epsilon)
    return assess("zca", samples, partial(_zca, options=options, origin=origin, whitener=whitener))


def fit_diagonal(samples: SurrogateSamples, options: ZcaOptions) -> Fit[Correction]:
    return assess("diagonal", samples, partial(_diagonal, options=options))


def _zca(samples: SurrogateSamples, options: ZcaOptions, origin: Tensor, whitener: Tensor) -> Transport:
    """S_t = ((1 − a)C_t + a·prior + εI)^(1/2), given C_s = originᵀorigin and the `whitener` W_s = (C_s + εI)^(-1/2)."""
    source, mean = samples.source, samples.outputs.mean(0)
    scale = samples.scale if options.standardize else torch.ones_like(mean)
    target, prior = covariance_factor(samples.outputs) / scale, origin
    if options.shrink_to == "identity":
        prior = torch.diag(target.square().sum(0).mean().sqrt().expand_as(mean))
    shrinkage = automatic_shrinkage(target, prior) if options.shrinkage == "auto" else options.shrinkage
    colour = symmetric_power((1 - shrinkage) * target.T @ target + shrinkage * prior.T @ prior, 0.5, options.epsilon)
    matrix = whitener @ colour * scale / scale[:, None]
    mapping = Zca(matrix=matrix, offset=mean - source.mean @ matrix, mu_t=mean, S_t=colour, scale=scale)
    return Transport(mapping, shrinkage)


def _diagonal(samples: SurrogateSamples, options: ZcaOptions) -> Transport:
    """`zca` with every covariance replaced by its diagonal."""
    source, mean = samples.source, samples.outputs.mean(0)
    scale = samples.scale if options.standardize else torch.ones_like(mean)
    squares = (covariance_factor(samples.outputs) / scale).square()
    target, origin = squares.sum(0), (source.varying * source.scale / scale).square()
    prior = origin if options.shrink_to == "source" else target.mean()
    if options.shrinkage == "auto":
        noise, distance = squares.var(0).sum() * len(squares), (target - prior).square().sum()
        shrinkage = float(noise / distance) if distance > noise else 1.0
    else:
        shrinkage = options.shrinkage
    _require_invertible(options, bool(source.varying.all()))
    gain = (((1 - shrinkage) * target + shrinkage * prior + options.epsilon) / (origin + options.epsilon)).sqrt()
    nothing = mean.new_zeros(len(mean), 0)
    return Transport(LowRank.between(source.mean, mean, gain, nothing, nothing.T), shrinkage)


def _require_invertible(options: ZcaOptions, invertible: bool) -> None:
    if not invertible and options.epsilon == 0:
        raise InvalidInputError(
            "singular_covariance",
            "options.epsilon: 0 cannot whiten source outputs that are constant in some direction. "
            f"Raise it, or leave it at {EPSILON:g}.",
        )
