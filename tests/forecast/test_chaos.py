from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from calibrant_models.forecast.dynamics import Starts
from calibrant_models.forecast.smoothing import Chain
from support.forecasts import calibrate, codes, cut, forecast, lorenz, noisy, rmse, stored

ORIGINS = np.arange(2000, 2960, 20)
TRUTH = cut(lorenz(), ORIGINS, 0, 32)


@cache
def fitted(noise, channels=3):
    return calibrate(noisy(lorenz(), noise)[:2000, :channels])


def later(fit, noise, channels=3, **query):
    return forecast(fit, 32, history=cut(noisy(lorenz(), noise)[:, :channels], ORIGINS, -500, 0), **query)


@pytest.mark.parametrize(
    ("noise", "channels", "bound"), [(0, 3, 1e-5), (0.01, 3, 0.008), (0.05, 3, 0.04), (0, 1, 0.003)]
)
def test_unseen_starts_are_forecast_within_their_bands(noise, channels, bound):
    answer = later(fitted(noise, channels), noise, channels, level=0.9)
    seen = cut(noisy(lorenz(), noise)[:, :channels], ORIGINS, 0, 32)
    assert rmse(answer.outputs, TRUTH[..., :channels]) < bound
    assert 0.8 <= np.mean((answer.lower <= seen) & (seen <= answer.upper)) <= 0.98
    assert not codes(fitted(noise, channels)) | codes(answer)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_long_rollouts_keep_the_attractor(noise):
    answer = forecast(fitted(noise), 10_000, level=0.9)
    rows, truth = answer.outputs[0, -3000:], lorenz()
    levels = [0.05, 0.25, 0.75, 0.95]
    np.testing.assert_allclose(np.quantile(abs(rows), levels, 0), np.quantile(abs(truth), levels, 0), atol=0.15)
    assert 0.25 < np.mean(rows[:, 0] > 0) < 0.75
    assert len(np.unique(rows.round(6), axis=0)) == len(rows)
    assert 0.8 < np.mean((answer.lower[0, -3000:] <= truth) & (truth <= answer.upper[0, -3000:])) < 0.98


@pytest.mark.parametrize("method", ["dynabase", "analogues"])
def test_retrieval_does_not_end_in_a_cycle(method):
    rows = forecast(calibrate(lorenz()[:600], method=method), 6000).outputs[0, :, 0]
    repeats = np.abs(sliding_window_view(rows[:-10], 1500) - rows[-1500:]).max(1)
    assert repeats.min() > 0.5
    assert np.abs(rows).max() < 4


@pytest.mark.parametrize("channels", [1, 3])
def test_chaos_that_is_soon_lost_neither_settles_at_its_mean_nor_blows_up(channels):
    rows = noisy(lorenz(16_000)[::8, :channels], 0.1)
    outputs = forecast(calibrate(rows), 3000).outputs[0]
    assert outputs[-1000:].std(0).min() > 0.6
    assert np.abs(outputs).max() < 5


def test_a_start_far_from_the_attractor_is_flagged_and_brought_back():
    answer = forecast(fitted(0), 300, history=np.full((1, 64, 3), 40.0))
    assert codes(answer) == {"unfamiliar_history"}
    assert np.abs(answer.outputs).max() < 4


def test_a_stalled_rollout_of_a_restless_system_moves_on():
    kernel = stored(fitted(0)).choices[0].blend.lead
    weights = np.zeros_like(kernel.weights)
    weights[-4:-1] = np.eye(3)
    starts = Starts(lorenz()[None, :8], np.empty((1, 300, 0)), None)
    assert kernel.restless
    assert np.ptp(replace(kernel, weights=weights, restless=False).roll(starts), axis=1).max() == 0
    assert np.ptp(replace(kernel, weights=weights).roll(starts), axis=1).max() > 0.5


def test_a_damped_system_is_left_to_settle():
    time = np.arange(600)[:, None]
    rows = np.exp(-time / 100) * np.cos(0.3 * time + [0, 1.5])
    assert np.abs(forecast(calibrate(rows), 2000).outputs[0, -1000:]).max() < 1e-3


def test_one_row_of_history_gets_a_simpler_model_and_wider_bands():
    full = later(fitted(0.01), 0.01, level=0.9)
    short = forecast(fitted(0.01), 32, history=cut(noisy(lorenz(), 0.01), ORIGINS, -1, 0), level=0.9)
    assert codes(short) == {"short_history"}
    assert rmse(full.outputs, TRUTH) < rmse(short.outputs, TRUTH) < 0.1
    assert np.all(short.upper - short.outputs > full.upper - full.outputs)


def test_paths_are_seeded_and_spread_as_the_bands_do():
    first, again, other = (forecast(fitted(0.05), 70, level=0.9, paths=100, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.paths, again.paths)
    assert len(np.unique(np.concatenate([first.paths, other.paths], 1)[0, :, 0, 0])) == 200
    assert 0.8 < np.mean((first.lower <= first.paths[0]) & (first.paths[0] <= first.upper)) < 0.97


def test_many_short_trajectories_teach_one_model():
    pieces = [lorenz()[start : start + 40] for start in np.random.default_rng(0).permutation(np.arange(0, 2000, 50))]
    assert rmse(later(calibrate(*pieces), 0).outputs, TRUTH) < 1e-3


def test_a_last_trajectory_of_two_rows_is_still_the_start():
    fit = calibrate(noisy(lorenz()[:600], 0.001), lorenz()[2000:2002], horizon=8)
    assert rmse(forecast(fit, 8).outputs, lorenz()[2002:2010]) < 0.02


def test_latent_forecasts_come_back_in_the_users_units():
    class Cubic:
        def encode(self, states):
            return (states[:, [0, 1, 2, 0]] - 50) ** 3 / 1e3 + states[:, [0, 1, 2, 0]]

        def decode(self, latents):
            states = latents[:, :3]
            for _ in range(30):
                states = states - (self.encode(states) - latents)[:, :3] / (3 * (states - 50) ** 2 / 1e3 + 1)
            return states

    rows = 50 + 10 * lorenz()
    fit = calibrate(rows[:800], codec=Cubic(), horizon=8)
    answer = forecast(fit, 8, history=cut(rows, ORIGINS, -64, 0), level=0.9, paths=2, codec=Cubic())
    truth = cut(rows, ORIGINS, 0, 8)
    assert rmse(answer.outputs, truth) < 0.1
    assert rmse(answer.paths[:, 0], truth) < 1
    assert np.mean((answer.lower <= truth) & (truth <= answer.upper)) > 0.75
    assert np.median(answer.upper - answer.lower) < 0.2


def test_the_banded_smoother_matches_dense_least_squares():
    random, noise, disturbance = np.random.default_rng(0), np.array([0.5, 2.0]), 0.3
    jacobians, misfits = random.standard_normal((5, 2, 2)), random.standard_normal((5, 2))
    # Two runs of transitions, over states 0 to 3 and 4 to 6.
    sources, constraints = [0, 1, 2, 4, 5], np.zeros((5, 2, 7, 2))
    for row, source in enumerate(sources):
        constraints[row, :, source], constraints[row, :, source + 1] = -jacobians[row], np.eye(2)
    b, r, q = constraints.reshape(10, 14), np.diag(np.tile(1 / noise, 7)), np.diag(np.tile(1 / noise / disturbance, 5))
    expected = np.linalg.solve(r + b.T @ q @ b, -b.T @ q @ misfits.ravel()).reshape(7, 2)

    early, late = Chain(jacobians, np.array([0, 1, 1, 0, 1], bool), noise, disturbance).corrections(misfits)
    np.testing.assert_allclose(early, expected[sources])
    np.testing.assert_allclose(late[[2, 4]], expected[[3, 6]])
