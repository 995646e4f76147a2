import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast import dynabase
from calibrant_models.forecast.neighbours import Library
from support.forecasts import calibrate, codes, forecast, lorenz

EXACT = {"method": "dynabase", "standardize": False, "delays": 1, "convex": False}


def naive_table(trajectories, exclusion):
    steps = [(k, t, rows[t], rows[t + 1]) for k, rows in enumerate(trajectories) for t in range(len(rows) - 1)]
    x, y = [], []
    for k, t, q, following in steps:
        allowed = [step for step in steps if step[0] != k or abs(step[1] - t) > exclusion]
        _, _, n, s = min(allowed, key=lambda step: np.linalg.norm(step[2] - q))
        x.extend(np.stack([n - q, s - q], 1))
        y.extend(following - q)
    return np.array(x), np.array(y)


def naive_coefficients(trajectories, exclusion, ridge):
    x, y = naive_table(trajectories, exclusion)
    return np.linalg.solve(x.T @ x + ridge * np.eye(2), x.T @ y)


def coefficients(fit):
    return [fit.diagnostics.alpha, fit.diagnostics.beta]


@settings(max_examples=15)
@given(
    st.integers(0, 999), st.integers(9, 70), st.integers(1, 4), st.integers(0, 3), st.sampled_from([0.0, 1e-3, 50.0])
)
def test_coefficients_and_rollout_match_the_naive_formula(seed, length, channels, exclusion, ridge):
    random = np.random.default_rng(seed)
    rows = random.standard_t(2, (length, channels)).cumsum(0) * random.uniform(0.1, 10, channels) + 100
    fit = calibrate(rows, exclusion=exclusion, ridge=ridge, **EXACT)
    alpha, beta = naive_coefficients([rows], exclusion, ridge)
    assert coefficients(fit) == pytest.approx([alpha, beta], rel=1e-8, abs=1e-10)

    q, expected = rows[-1], []
    for _ in range(3):
        nearest = np.linalg.norm(rows[:-1] - q, axis=1).argmin()
        q = q + alpha * (rows[nearest] - q) + beta * (rows[nearest + 1] - q)
        expected.append(q)
    np.testing.assert_allclose(forecast(fit, 3).outputs[0], expected, rtol=1e-8)


def test_no_transition_or_exclusion_crosses_between_trajectories():
    pieces = [lorenz()[:40], lorenz()[40:70] + 0.01, lorenz()[900:950]]
    fit = calibrate(*pieces, exclusion=5, ridge=1e-6, **EXACT)
    assert coefficients(fit) == pytest.approx(naive_coefficients(pieces, 5, 1e-6))


def test_convex_is_the_best_point_of_the_triangle():
    rows = lorenz()[:120]
    fit = calibrate(rows, exclusion=6, ridge=0.0, **EXACT | {"convex": True})
    x, y = naive_table([rows], 6)
    grid = np.array([(a, b) for a in np.linspace(0, 1, 41) for b in np.linspace(0, 1 - a, 41)])
    found = np.array(coefficients(fit))
    assert naive_coefficients([rows], 6, 0).min() < 0 <= found.min()
    assert found.sum() <= 1 + 1e-12
    assert np.square(x @ found - y).sum() <= np.square(grid @ x.T - y).sum(1).min() + 1e-12


def test_delays_are_chosen_for_a_scalar_series():
    assert calibrate(lorenz()[:600, 0], method="dynabase").diagnostics.delays > 1


def test_the_tree_finds_what_brute_force_finds():
    points = np.random.default_rng(0).standard_normal((9000, 2)).cumsum(0)
    own = np.arange(0, len(points), 45)
    first, last = (own - 20).clip(0), (own + 20).clip(max=len(points) - 1)
    distances = np.linalg.norm(points[own, None] - points, axis=-1)
    distances[np.abs(own[:, None] - np.arange(len(points))) <= 20] = np.inf
    library = Library(points)
    assert library.work() < len(points)
    np.testing.assert_array_equal(library.nearest_apart(own, first, last), distances.argmin(1))
    np.testing.assert_array_equal(library.nearest(points[own] + 1e-9), own)


def test_a_search_past_its_budget_is_sampled_and_says_so(monkeypatch):
    whole = calibrate(lorenz()[:500], exclusion=8, **EXACT)
    monkeypatch.setattr(dynabase, "_SEARCH_WORK", 500_000)
    sampled = calibrate(lorenz()[:500], exclusion=8, **EXACT)
    assert (whole.diagnostics.transitions, codes(whole)) == (499, set())
    assert sampled.diagnostics.transitions < 250
    assert codes(sampled) == {"sampled_transitions"}
    assert coefficients(sampled) == pytest.approx(coefficients(whole), abs=0.15)


@pytest.mark.parametrize(("options", "remedy"), [({"exclusion": 50}, "exclusion"), ({"delays": 40}, "delays")])
def test_options_that_leave_nothing_to_fit_are_refused(options, remedy):
    with pytest.raises(InvalidInputError, match=remedy):
        calibrate(lorenz()[:30], method="dynabase", **options)
