"""`bures`: of all the affine maps that give predictions the target's moments, the one that moves them least."""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor

from calibrant_models.linalg import principal_axes, spectrum, symmetric_power
from calibrant_models.method import Fit, Options
from calibrant_models.surrogate.affine import affine_map
from calibrant_models.surrogate.contract import Correction, SurrogateSamples
from calibrant_models.surrogate.source import MAX_DENSE_WIDTH, MAX_VALUES, leading_axes
from calibrant_models.surrogate.transport import (
    EPSILON,
    Shrinkage,
    Transport,
    assess,
    automatic_shrinkage,
    source_factor,
    target_factor,
)


class BuresOptions(Options):
    epsilon: float = Field(EPSILON, ge=1e-7, description="Added to both covariances' eigenvalues.")
    shrinkage: Shrinkage = Field("auto", description="The weight of the source covariance in the target's.")


def fit_bures(samples: SurrogateSamples, options: BuresOptions) -> Fit[Correction]:
    return assess("bures", samples, partial(_bures, options=options))


def _bures(samples: SurrogateSamples, options: BuresOptions) -> Transport:
    origin, target = source_factor(samples.source), target_factor(samples)
    shrinkage = automatic_shrinkage(target, origin) if options.shrinkage == "auto" else options.shrinkage
    start = samples.source.mean if samples.reference_predictions is None else samples.reference_predictions.mean(0)
    down, up = bures_change(origin, target, shrinkage, options.epsilon)
    return Transport(affine_map(samples, start, samples.outputs.mean(0), down, up), shrinkage)


def bures_change(origin: Tensor, target: Tensor, shrinkage: float, epsilon: float) -> tuple[Tensor, Tensor]:
    """Factors (d, k) and (k, d) of T − I, where T = A^(-1/2)[A^(1/2) B A^(1/2)]^(1/2) A^(-1/2) and so TAT = B.

    A = R + εI and B = aR + (1 − a)C + εI, for covariances R and C given as factors and a = `shrinkage`. T is the
    identity outside the span of the two factors, so it is computed in that span.
    """
    width = origin.shape[1]
    if width > MAX_DENSE_WIDTH:
        variances, axes = leading_axes(target, MAX_VALUES // width)
        target = (axes * variances.sqrt()).T
    _, basis = principal_axes(torch.cat([origin, target]))
    origin, target = origin @ basis, target @ basis
    identity = torch.eye(basis.shape[1], dtype=basis.dtype, device=basis.device)
    values, vectors = spectrum(origin.T @ origin)
    root, inverse_root = vectors * (values + epsilon).sqrt(), vectors * (values + epsilon).rsqrt()
    goal = shrinkage * origin.T @ origin + (1 - shrinkage) * target.T @ target + epsilon * identity
    change = inverse_root @ symmetric_power(root.T @ goal @ root, 0.5) @ inverse_root.T - identity
    return basis, change @ basis.T
