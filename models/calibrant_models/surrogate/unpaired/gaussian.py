"""Covariances of the form diag + FᵀF, handled without a (d, d) matrix where F has few rows."""

import torch
from torch import Tensor


class FactorCovariance:
    """Σ = diag(diagonal) + FᵀF for a positive diagonal (d,) and F (k, d).

    It is held as Σ⁻¹ = diag(base) + sign·GᵀG: by Woodbury's identity if k < d, and else from Σ's Cholesky factor.
    """

    def __init__(self, diagonal: Tensor, factor: Tensor) -> None:
        if len(factor) < len(diagonal):
            scaled = factor / diagonal
            inner = scaled @ factor.T
            inner.diagonal().add_(1)
            self._base, self._sign, volume = 1 / diagonal, -1, diagonal.log().sum()
        else:
            scaled, inner = torch.diag(torch.ones_like(diagonal)), torch.addmm(torch.diag(diagonal), factor.T, factor)
            self._base, self._sign, volume = torch.zeros_like(diagonal), 1, diagonal.new_zeros(())
        # Without this, rounding makes the matrix indefinite where a shift is millions of standard deviations.
        inner.diagonal().mul_(1 + 1e-12)
        root = torch.linalg.cholesky(inner)
        self._half: Tensor = torch.linalg.solve_triangular(root, scaled, upper=False)
        self.log_determinant: Tensor = volume + 2 * root.diagonal().log().sum()

    def solve(self, rows: Tensor) -> Tensor:
        """rows Σ⁻¹, for rows (n, d) or one row (d,)."""
        return rows * self._base + self._sign * (rows @ self._half.T @ self._half)

    def lengths(self, rows: Tensor) -> Tensor:
        """xΣ⁻¹xᵀ for each row x of rows (n, d)."""
        return rows.square() @ self._base + self._sign * (rows @ self._half.T).square().sum(1)

    def inverse_diagonal(self) -> Tensor:
        return self._base + self._sign * self._half.square().sum(0)
