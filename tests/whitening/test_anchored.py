"""The served method, judged on the rows that it returns."""

import re

import numpy as np
import pydantic
import pytest
import torch
from sklearn import datasets

from calibrant_models.errors import InvalidInputError
from calibrant_models.parts import pack, unpack
from calibrant_models.whitening import METHODS

WINE = datasets.load_wine().data


def fit(rows, device="cpu", **options):
    method = METHODS["auto"]
    return method.fit(torch.tensor(rows, dtype=torch.float64, device=device), method.options.model_validate(options))


def stored(result):
    return unpack(*pack(result.calibration))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def correlations(inputs, outputs):
    return np.array([np.corrcoef(before, after)[0, 1] for before, after in zip(inputs.T, outputs.T, strict=True)])


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize(
    "rows",
    [WINE, datasets.load_breast_cancer().data, np.vander(np.linspace(0, 1, 200), 9)[:, :-1], normal(50, 1)],
    ids=["wine", "breast cancer", "powers", "one channel"],
)
def test_rows_come_out_white_with_the_reported_fidelity_and_come_back(rows):
    result = fit(rows)
    white = stored(result).apply(rows)
    np.testing.assert_allclose(white.mean(0), 0, atol=1e-8)
    np.testing.assert_allclose(np.atleast_2d(np.cov(white.T)), np.eye(rows.shape[1]), atol=1e-3)
    np.testing.assert_allclose(result.diagnostics.fidelity, correlations(rows, white), atol=1e-4)
    assert result.diagnostics.min_fidelity == pytest.approx(result.diagnostics.max_feasible_fidelity)
    np.testing.assert_allclose(stored(result).invert(white), rows, atol=1e-8)
    assert codes(result) == []


def test_a_slack_floor_gives_the_zca_formula():
    values, vectors = np.linalg.eigh(np.corrcoef(WINE.T))
    expected = (WINE - WINE.mean(0)) / WINE.std(0, ddof=1) @ (vectors / np.sqrt(values + 0.1)) @ vectors.T
    np.testing.assert_allclose(stored(fit(WINE, min_fidelity=0, epsilon=0.1)).apply(WINE), expected, atol=1e-10)


def test_a_floor_holds_and_keeps_more_mean_fidelity_than_the_best_floor():
    result = fit(WINE, min_fidelity=0.8)
    assert 0.8 <= correlations(WINE, stored(result).apply(WINE)).min() < 0.8001
    assert result.diagnostics.mean_fidelity > fit(WINE).diagnostics.mean_fidelity


@pytest.mark.parametrize("rows", [WINE, datasets.load_digits().data], ids=["wine", "digits"])
def test_an_infeasible_floor_names_a_value_that_works(rows):
    with pytest.raises(InvalidInputError) as caught:
        fit(rows, min_fidelity=0.95)
    assert caught.value.code == "infeasible_fidelity"
    offered = float(re.search(r"best feasible value is (0\.\d{4}),", caught.value.message)[1])
    diagnostics = fit(rows, min_fidelity=offered).diagnostics
    assert offered <= diagnostics.min_fidelity <= diagnostics.fidelity_upper_bound < offered + 1.1e-4
    assert fit(rows, min_fidelity=diagnostics.max_feasible_fidelity).diagnostics.min_fidelity >= offered


def test_limiting_channels_are_counted_among_all_channels():
    rows = normal(500, 5)
    rows[:, 0], rows[:, 4] = 3, rows[:, 2]
    with pytest.raises(InvalidInputError, match=r"0\.7071, limited by channels (2, 4|4, 2) \("):
        fit(rows, min_fidelity=0.9)


@pytest.mark.parametrize("count", [100, 5], ids=["tall", "wide"])
@pytest.mark.parametrize("options", [{}, {"epsilon": 1e-3}])
def test_units_do_not_matter_even_for_new_rows(count, options):
    rows, new = np.split(normal(count + 20, 9) @ normal(9, 9, seed=1), [count])
    rows[:, 3], rows[:, 7] = 0, rows[:, 6]
    scale = np.array([1e-200, 1e-9, 1e-3, 1e4, 1, 7, 1e3, 1e9, 1e30])
    plain = stored(fit(rows, **options)).apply(new)
    converted = stored(fit((rows + 273.15) * scale, **options)).apply((new + 273.15) * scale)
    np.testing.assert_allclose(converted, plain, atol=1e-4)


def test_a_constant_channel_is_zero_and_leaves_the_others_alone():
    rows = np.insert(WINE, 2, 0.1, axis=1)
    result = fit(rows)
    white = stored(result).apply(rows)
    np.testing.assert_allclose(white, np.insert(stored(fit(WINE)).apply(WINE), 2, 0, axis=1), atol=1e-9)
    assert (stored(result).invert(white)[:, 2] == 0.1).all()
    assert result.diagnostics.fidelity[2] is None
    assert codes(result) == ["constant_channels"]


@pytest.mark.parametrize(
    ("rows", "rank", "expected"),
    [(normal(200, 5)[:, [0, 0, 1, 2, 3, 4]], 5, ["rank_deficient"]), (normal(4, 6), 3, ["rank_deficient", "few_rows"])],
    ids=["duplicate", "wide"],
)
def test_singular_rows_are_white_where_they_vary_and_new_rows_stay_bounded(rows, rank, expected):
    result = fit(rows)
    whitener, new = stored(result), normal(50, 6, seed=1)
    variances = np.linalg.eigvalsh(np.cov(whitener.apply(rows).T))
    np.testing.assert_allclose(variances, [0] * (6 - rank) + [1] * rank, atol=1e-9)
    assert (correlations(rows, whitener.apply(rows)) >= np.array(result.diagnostics.fidelity) - 1e-9).all()
    assert np.abs(whitener.apply(new)).max() < 100
    np.testing.assert_allclose(whitener.invert(whitener.apply(new)), new, atol=1e-10)
    assert (result.diagnostics.rank, codes(result)) == (rank, expected)


@pytest.mark.parametrize(
    ("rows", "code"),
    [(normal(1, 3), "too_few_rows"), (np.ones((9, 3)), "constant_inputs"), (normal(3, 1025), "too_many_channels")],
)
def test_unusable_rows_are_refused(rows, code):
    with pytest.raises(InvalidInputError) as caught:
        fit(rows)
    assert caught.value.code == code


@pytest.mark.parametrize("options", [{"min_fidelity": 1.5}, {"min_fidelity": "0.8"}, {"epsilon": -1}, {"floor": 0.8}])
def test_bad_options_are_refused(options):
    with pytest.raises(pydantic.ValidationError):
        fit(WINE, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"min_fidelity": 0.6}])
def test_cuda_agrees_with_the_cpu(options):
    rows = datasets.load_digits().data[:, [*range(64), 20]]
    whitener = fit(rows, "cuda", **options).calibration
    white = whitener.apply(torch.tensor(rows, device="cuda"))
    np.testing.assert_allclose(white.cpu(), stored(fit(rows, **options)).apply(rows), atol=1e-3)
    np.testing.assert_allclose(whitener.invert(white).cpu(), rows, atol=1e-8)
