"""Ridge regression averaged over priors, each output weighting them by their marginal likelihood.

One eigendecomposition for each prior serves every penalty and output. It is of the (m, m) kernel or the (k, k) Gram
matrix of the features, whichever is smaller.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from calibrant_models.linalg import spectrum

# Penalties λ, as powers of ten of the kernel's mean eigenvalue.
PENALTIES = (-10.0, -8.5, -7.0, -6.0, -5.0, -4.0, -3.0, -2.0, -1.0, 0.0, 1.0, 2.5)
# The prior variance of an output's slope on its own feature, and the prior log odds of having one.
OWN_VARIANCE = 0.25
OWN_LOG_ODDS = -2.0


@dataclass(frozen=True)
class Ridge:
    """targets ≈ Σ_b block_b·weights_b + own·slopes. `error` (d,) is the mean square by generalised cross-validation.

    Each block's weights (k_b, d) are a product of `factors`, which is cheaper to apply than to multiply out.
    """

    factors: list[tuple[Tensor, ...]]
    slopes: Tensor
    error: Tensor

    def apply(self, block: int, features: Tensor) -> Tensor:
        """One block's part (n, d) of the prediction."""
        return reduce(torch.matmul, self.factors[block], features)

    def project(self, block: int, axes: Tensor) -> Tensor:
        """One block's weights times axes (d, r)."""
        return reduce(lambda right, left: left @ right, reversed(self.factors[block]), axes)

    def weights(self, block: int) -> Tensor:
        return reduce(torch.matmul, self.factors[block])


def fit_ridge(blocks: Sequence[Tensor], priors: Tensor, targets: Tensor, own: Tensor) -> Ridge:
    """Fit targets (m, d) on blocks of features (m, k_b) and, for output j alone, on own[:, j]. All are centred.

    Row c of `priors` (C, B) gives each block's prior variance under candidate c. With a kernel's eigenvalues e and
    s = λ/(e + λ), the evidence for output y is −½[(m − 1)·log Σ s·ŷ² − Σ log s], ŷ being y in the eigenbasis.
    """
    freedom = len(targets) - 1
    solver = _dual if len(targets) <= sum(block.shape[1] for block in blocks) else _primal
    values, y, a, to_weights = solver(blocks, priors, targets, own)
    penalties = 10 ** values.new_tensor(PENALTIES)[:, None] * (values.sum(1) / freedom + 1e-6)[:, None, None]
    inverse = 1 / (values[:, None] + penalties)
    kept = penalties * inverse

    def form(first: Tensor, second: Tensor, spectral: Tensor, weight: Tensor) -> Tensor:
        """firstᵀ(I − H)second by output, (C, λ, d). What lies outside the features' span passes whole."""
        outside: Tensor = torch.linalg.vecdot(first, second, dim=0) - spectral.sum(1)
        return torch.baddbmm(outside[:, None], weight, spectral)

    floor = 1e-14 * torch.linalg.vecdot(targets, targets, dim=0) + 1e-300
    plain, left_over = form(targets, targets, y * y, torch.cat([kept, kept * kept], 1)).chunk(2, 1)
    plain = plain.clamp_min(floor)
    cross = form(targets, own, y * a, kept)
    length = form(own, own, a * a, kept).clamp_min(1e-300)
    penalty = (plain - cross * cross / length).clamp_min(floor) / (max(freedom - 1, 1) * OWN_VARIANCE)
    slopes = cross / (length + penalty)
    sloped = (plain - slopes * cross).clamp_min(floor)

    volume = kept.log().sum(2, keepdim=True) / 2
    evidence = torch.stack([plain, sloped]).log_().mul_(-freedom / 2).add_(volume)
    evidence[1] += OWN_LOG_ODDS - (1 + length / penalty).log().clamp_max(700) / 2
    without, within = _posterior(evidence, targets.square().sum(0).sqrt())
    slopes *= within

    # In place, since each of these is several times the size of the targets.
    coefficients = y.mul_(inverse.mT @ (without + within)).sub_(a.mul_(inverse.mT @ slopes))
    spare = freedom - (1 - kept).sum(2, keepdim=True)
    misses = left_over.clamp_min(0) * (without + within * sloped / plain)
    error = (misses * (len(targets) / spare.square().clamp_min(1e-300))).sum((0, 1))
    return Ridge(to_weights(coefficients), slopes.sum((0, 1)), error)


def _posterior(evidence: Tensor, sizes: Tensor) -> Tensor:
    """Each output's weights on the candidates (..., d). The others' mean evidence, by size, is its prior."""
    flat = evidence.flatten(0, -2)
    shared = flat @ (sizes / sizes.sum().clamp_min(1e-300))
    flat = flat + shared[:, None]
    # The floor keeps the weights clear of subnormal numbers, which are slow.
    weights = flat.sub_(flat.amax(0)).clamp_min_(-60).exp_()
    return weights.div_(weights.sum(0)).view_as(evidence)


# Eigenvalues (C, n); targets and own features in the eigenbasis (C, n, d); a map from coefficients there to weights.
Solved = tuple[Tensor, Tensor, Tensor, Callable[[Tensor], list[tuple[Tensor, ...]]]]


def _dual(blocks: Sequence[Tensor], priors: Tensor, targets: Tensor, own: Tensor) -> Solved:
    values, vectors = spectrum(torch.tensordot(priors, torch.stack([block @ block.T for block in blocks]), 1))

    def to_weights(coefficients: Tensor) -> list[tuple[Tensor, ...]]:
        mixes, flat = torch.einsum("cb,cmn->bmcn", priors, vectors).flatten(2), coefficients.flatten(0, 1)
        return [
            (block.T @ mix @ flat,) if block.shape[1] < len(block) else (block.T, mix @ flat)
            for block, mix in zip(blocks, mixes, strict=True)
        ]

    return values, vectors.mT @ targets, vectors.mT @ own, to_weights


def _primal(blocks: Sequence[Tensor], priors: Tensor, targets: Tensor, own: Tensor) -> Solved:
    features = torch.cat(list(blocks), 1)
    roots = torch.cat([priors[:, [b]].expand(-1, block.shape[1]) for b, block in enumerate(blocks)], 1).sqrt()
    values, vectors = spectrum(roots[:, :, None] * (features.T @ features) * roots[:, None])
    values = values * (values > 1e-13 * values.sum(1, keepdim=True))
    vectors = roots[:, :, None] * vectors
    left = (vectors * torch.where(values > 0, values.rsqrt(), 0.0)[:, None]).mT

    def to_weights(coefficients: Tensor) -> list[tuple[Tensor, ...]]:
        weights = (vectors @ (values.sqrt()[:, :, None] * coefficients)).sum(0)
        return [(part,) for part in torch.split(weights, [block.shape[1] for block in blocks])]

    return values, left @ (features.T @ targets), left @ (features.T @ own), to_weights
