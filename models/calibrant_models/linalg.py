"""Symmetric matrix functions shared by the methods. Rows are samples, and everything stays on the argument's device."""

import torch
from torch import Tensor


def covariance(rows: Tensor) -> Tensor:
    """The (d, d) covariance of rows (m, d), with divisor m − 1. Unlike `torch.cov`, it is a matrix when d = 1."""
    centred = rows - rows.mean(0)
    return centred.T @ centred / (len(rows) - 1)


def spectrum(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues, clamped at 0, and eigenvectors (as columns) of a positive semi-definite matrix."""
    values, vectors = torch.linalg.eigh(matrix)
    return values.clamp_min(0), vectors


def symmetric_power(matrix: Tensor, power: float, epsilon: float = 0.0) -> Tensor:
    """(matrix + εI)^power for a positive semi-definite matrix (d, d). A negative power needs it to be invertible."""
    values, vectors = spectrum(matrix)
    return (vectors * (values + epsilon) ** power) @ vectors.mT


def principal_axes(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Descending eigenvalues (k,) and eigenvectors (d, k) of rowsᵀrows, without those that are rounding error.

    It decomposes the smaller of the two Gram matrices of rows (m, d), so a wide table needs no (d, d) matrix.
    """
    wide = rows.shape[0] < rows.shape[1]
    values, vectors = spectrum(rows @ rows.T if wide else rows.T @ rows)
    kept = values > 1e-13 * values.sum()
    values, vectors = values[kept].flip(0), vectors[:, kept].flip(1)
    return values, rows.T @ vectors / values.sqrt() if wide else vectors
