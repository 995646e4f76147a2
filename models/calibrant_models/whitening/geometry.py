"""The quantities that the solver, the layer and the served method share (after arXiv:2608.15319).

Standardised rows X with correlation R are whitened by X(R + εI)^(-1/2)Q for every orthogonal Q. The *loadings*
S = R(R + εI)^(-1/2) are the covariances of the inputs with the outputs at Q = I, and channel j's *fidelity* is (SQ)_jj.
Every function takes matrices (..., C, C).
"""

from typing import Any, cast

import torch
from torch import Tensor


def identity_like(matrix: Tensor) -> Tensor:
    return torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device).expand_as(matrix)


def inverse_root(values: Tensor, vectors: Tensor) -> Tensor:
    """The symmetric inverse root of the matrix with these positive eigenvalues (..., C) and eigenvectors."""
    return (vectors * values.rsqrt().unsqueeze(-2)) @ vectors.mT


def differentiable_inverse_root(matrix: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    """`inverse_root` of the spectrum of matrix + εI, with a gradient for `matrix` that is always finite."""
    return cast(Tensor, _InverseRoot.apply(matrix, values, vectors))  # type: ignore[no-untyped-call]


def fidelity(loadings: Tensor, rotation: Tensor) -> Tensor:
    """The diagonal (..., C) of SQ."""
    return (loadings * rotation.mT).sum(-1)


def nearest_orthogonal(matrix: Tensor) -> Tensor:
    """The polar factor: the orthogonal Q that maximises tr(matrixᵀQ)."""
    left, _, right = torch.linalg.svd(matrix)
    return cast(Tensor, left @ right)


def cayley(generator: Tensor) -> Tensor:
    """The rotation (I − A)⁻¹(I + A), where A is the skew-symmetric part of `generator`."""
    skew = (generator - generator.mT) / 2
    identity = identity_like(skew)
    return cast(Tensor, torch.linalg.solve(identity - skew, identity + skew))


class _InverseRoot(torch.autograd.Function):
    """The derivative of `eigh` divides by a − b for each pair of eigenvalues.

    That of the inverse root needs only the divided difference (1/√a − 1/√b)/(a − b) = −1/(√a√b(√a + √b)).
    """

    @staticmethod
    def forward(context: Any, _matrix: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
        context.save_for_backward(values, vectors)
        return inverse_root(values, vectors)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        values, vectors = context.saved_tensors
        roots = values.sqrt().unsqueeze(-2)
        slopes = -1 / (roots * roots.mT * (roots + roots.mT))
        return vectors @ (slopes * (vectors.mT @ gradient @ vectors)) @ vectors.mT, None, None
