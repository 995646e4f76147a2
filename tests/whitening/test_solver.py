"""The solver against a brute-force search, SciPy's constrained optimiser and its own certificate."""

import numpy as np
import pytest
import torch
from scipy import linalg, optimize
from sklearn import datasets

from calibrant_models.whitening.geometry import fidelity
from calibrant_models.whitening.solver import best_floor, lift_to_floor, meet_floor

TABLES = {
    "independent": lambda normal, n: normal(20 * n, n),
    "mixed": lambda normal, n: normal(4 * n, n) @ normal(n, n),
    "factors": lambda normal, n: normal(4 * n, 2) @ normal(2, n) + normal(4 * n, n) * np.exp(normal(n)),
    "random walk": lambda normal, n: normal(4 * n, n).cumsum(1),
    "ill-conditioned": lambda normal, n: (normal(4 * n, n) * np.logspace(0, -6, n)) @ normal(n, n),
    "duplicate": lambda normal, n: normal(4 * n, n)[:, [0, *range(n - 1)]],
    "three rows": lambda normal, n: normal(3, n),
}


def loadings_of(rows):
    values, vectors = np.linalg.eigh(np.corrcoef(rows.T))
    return torch.tensor((vectors * np.sqrt(values.clip(0))) @ vectors.T)


def draw(kind, channels, seed=0):
    generator = np.random.default_rng(seed)
    return loadings_of(TABLES[kind](lambda *shape: generator.normal(size=shape), channels))


def assert_orthogonal(matrix):
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(len(matrix)), atol=1e-10)


@pytest.mark.parametrize("channels", [2, 5, 17, 64])
@pytest.mark.parametrize("kind", TABLES)
def test_best_floor_comes_with_a_proof(kind, channels):
    loadings = draw(kind, channels)
    best = best_floor(loadings)
    assert_orthogonal(best.rotation)
    assert best.weights.min() >= 0
    assert best.weights.sum() == pytest.approx(1)
    reached = np.diag(loadings @ best.rotation).min()
    bound = np.linalg.norm(loadings @ torch.diag(best.weights), "nuc")
    assert (best.value, best.upper_bound) == pytest.approx((reached, bound), abs=1e-12)
    assert -1e-12 < bound - reached < 1e-5


@pytest.mark.parametrize("kind", TABLES)
def test_higher_floors_hold_and_cost_mean_fidelity(kind):
    loadings = draw(kind, 12, seed=1)
    best = best_floor(loadings)
    means = []
    for floor in np.linspace(float(loadings.diagonal().min()) - 0.01, best.value - 1e-5, 8):
        rotation = meet_floor(loadings, floor)
        assert_orthogonal(rotation)
        assert np.diag(loadings @ rotation).min() >= floor
        means.append(np.diag(loadings @ rotation).mean())
    assert means[0] == pytest.approx(float(loadings.diagonal().mean()))
    assert np.diff([*means, np.diag(loadings @ best.rotation).mean()]).max() < 1e-9
    assert meet_floor(loadings, best.upper_bound + 1e-5) is None
    assert meet_floor(loadings, 1.0) is None


@pytest.mark.parametrize(("name", "expected"), [("wine", 0.8262), ("breast_cancer", 0.5025), ("diabetes", 0.7954)])
def test_known_best_floors(name, expected):
    rows = getattr(datasets, f"load_{name}")().data
    assert best_floor(loadings_of(rows)).value == pytest.approx(expected, abs=5e-5)


def test_two_channels_match_a_search_over_angles():
    loadings = torch.tensor([[0.9, 0.4], [0.1, 0.6]], dtype=torch.float64)
    angles = np.linspace(-np.pi, np.pi, 400_001)
    cos, sin = np.cos(angles), np.sin(angles)
    searched = np.minimum(0.9 * cos + 0.4 * sin, 0.6 * cos - 0.1 * sin).max()
    assert best_floor(loadings).value == pytest.approx(searched, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_mean_fidelity_matches_a_general_optimiser(seed):
    loadings = draw("factors", 5, seed)
    floor = 0.2 * float(loadings.diagonal().min()) + 0.8 * best_floor(loadings).value

    def fidelities(angles):
        upper = np.zeros((5, 5))
        upper[np.triu_indices(5, 1)] = angles
        return np.diag(loadings.numpy() @ linalg.expm(upper - upper.T))

    above_floor = {"type": "ineq", "fun": lambda angles: fidelities(angles) - floor}
    oracle = optimize.minimize(lambda x: -fidelities(x).mean(), np.zeros(10), constraints=above_floor, tol=1e-12)
    assert float(fidelity(loadings, meet_floor(loadings, floor)).mean()) == pytest.approx(-oracle.fun, abs=1e-5)


def test_only_correlated_channels_limit_the_floor():
    rows = np.random.default_rng(0).normal(size=(2000, 6))
    rows[:, 4] = rows[:, 1] + 0.1 * rows[:, 4]
    assert sorted(best_floor(loadings_of(rows)).limiting_channels().tolist()) == [1, 4]


def test_lifting_turns_no_further_than_the_floor_needs():
    loadings = draw("mixed", 8)
    start = torch.linalg.qr(torch.tensor(np.random.default_rng(0).normal(size=(8, 8)))).Q
    best = best_floor(loadings)
    lifted = lift_to_floor(loadings, start, best.value - 0.2, best)
    assert_orthogonal(lifted)
    assert best.value - 0.2 <= fidelity(loadings, lifted).min() < best.value - 0.19
