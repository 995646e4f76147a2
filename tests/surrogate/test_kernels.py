"""The numerical building blocks against slow, direct versions."""

import numpy as np
import pytest
import torch

from calibrant_models.linalg import principal_axes, symmetric_power
from calibrant_models.surrogate.intervals import Intervals
from calibrant_models.surrogate.paired import ridge
from calibrant_models.surrogate.paired.selection import select
from calibrant_models.surrogate.source import SourceMoments, leading_axes
from calibrant_models.surrogate.unpaired.gaussian import FactorCovariance
from support.surrogates import tensor


def normal(*shape, seed=0):
    return tensor(np.random.default_rng([seed, *shape]).normal(size=shape))


def test_a_symmetric_root_of_a_singular_matrix_squares_back():
    matrix = normal(2, 5).T @ normal(2, 5)
    root = symmetric_power(matrix, 0.5)
    torch.testing.assert_close(root @ root, matrix)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_principal_axes_are_the_singular_vectors(shape):
    values, axes = principal_axes(normal(*shape))
    torch.testing.assert_close(values, torch.linalg.svdvals(normal(*shape)) ** 2)
    torch.testing.assert_close((axes * values) @ axes.T, normal(*shape).T @ normal(*shape))


def test_leading_axes_find_the_strong_directions_of_a_wide_table():
    rows = normal(80, 3) @ normal(3, 200) + 0.01 * normal(80, 200)
    torch.testing.assert_close(leading_axes(rows, 3)[0], torch.linalg.svdvals(rows)[:3] ** 2, rtol=1e-4, atol=0)


def test_constant_means_rounding_error_whatever_the_units():
    signal, noise = normal(200, 1), normal(200, 1, seed=1)
    outputs = torch.cat([signal, signal, signal, 1e-12 * signal, 1e8 + signal, 1 + 1e-16 * noise, 1e-14 * noise], 1)
    predictions = torch.cat([outputs[:, :5], outputs[:1, 5:].expand(200, 2)], 1)
    source = SourceMoments.measure(signal, outputs, predictions)
    assert source.varying.tolist() == [True] * 5 + [False] * 2


@pytest.mark.parametrize("rank", [2, 12])
def test_a_factor_covariance_is_its_dense_form(rank):
    diagonal, factor, rows = normal(10).exp(), normal(rank, 10), normal(3, 10)
    covariance, inverse = FactorCovariance(diagonal, factor), torch.linalg.inv(diagonal.diag() + factor.T @ factor)
    torch.testing.assert_close(covariance.solve(rows), rows @ inverse)
    torch.testing.assert_close(covariance.lengths(rows), (rows @ inverse @ rows.T).diag())
    torch.testing.assert_close(covariance.inverse_diagonal(), inverse.diag())
    torch.testing.assert_close(covariance.log_determinant, -inverse.logdet())


@pytest.mark.parametrize("count", [6, 30])
def test_with_one_candidate_the_dual_and_primal_forms_are_plain_ridge(count, monkeypatch):
    monkeypatch.setattr(ridge, "PENALTIES", (-1.0,))
    features, targets = (table - table.mean(0) for table in (normal(count, 9), normal(count, 2)))
    variances = tensor([2.0] * 4 + [0.5] * 5)
    fit = ridge.fit_ridge(features.split([4, 5], 1), tensor([[2.0, 0.5]]), targets, torch.zeros_like(targets))

    penalty = 0.1 * (features.square() * variances).sum() / (count - 1)
    solver = torch.linalg.solve(features.T @ features + torch.diag(penalty / variances), features.T)
    torch.testing.assert_close(torch.cat([fit.weights(0), fit.weights(1)]), solver @ targets)
    spare = count - 1 - (features @ solver).trace()
    torch.testing.assert_close(fit.error, count * (targets - features @ solver @ targets).square().sum(0) / spare**2)


def test_selection_finds_the_planted_columns_first():
    features = normal(24, 50)
    targets = features[:, [7, 31]] @ normal(2, 40) + 0.01 * normal(24, 40)
    picks, unexplained = select(features, targets, [])
    assert sorted(picks[:2]) == [7, 31]
    assert unexplained.max() < 0.02


@pytest.mark.parametrize(("count", "level", "rank"), [(19, 0.9, 18), (19, 0.5, 10), (999, 0.95, 950)])
def test_a_half_width_is_the_conformal_order_statistic(count, level, rank):
    errors = normal(count, 3)
    width, warnings = Intervals.measure(errors).to(None).half_width(level, joint=False)
    np.testing.assert_array_equal(width, np.sort(np.abs(errors.numpy()), 0)[rank - 1])
    assert warnings == ()
