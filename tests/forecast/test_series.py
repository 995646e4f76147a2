"""Trends, seasons, randomness and external inputs."""

from functools import cache

import numpy as np
import pytest
import torch

from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast.backtest import Backtest, solve_ridge
from calibrant_models.forecast.context import Context
from calibrant_models.forecast.contract import ForecastSamples
from calibrant_models.forecast.seasons import find_periods
from support.forecasts import calibrate, codes, cut, forecast, noisy, rmse

TIME = np.arange(3000.0)[:, None]


def season(period):
    return np.sin(2 * np.pi * TIME / period) + 0.5 * np.cos(4 * np.pi * TIME / period)


@cache
def driven():
    inputs, states = np.random.default_rng(0).uniform(-1, 1, (700, 2)), np.zeros((700, 1))
    for t in range(1, 700):
        states[t] = 0.8 * states[t - 1] + np.sin(2 * inputs[t, 0]) + 0.5 * inputs[t - 1, 1]
    return states, inputs, calibrate(states[:600], inputs=inputs[:600])


@pytest.mark.parametrize("period", [7, 24, 52.18, 365])
def test_periods_are_found_under_noise_and_a_trend(period):
    found = find_periods(noisy(season(period) + TIME / 500, 0.5))
    assert any(abs(one / period - 1) < 0.005 for one in found)


def test_a_trend_and_a_season_carry_on_far_past_the_context():
    truth = season(24) + TIME / 50
    assert rmse(forecast(calibrate(noisy(truth, 0.3)[:500]), 500).outputs, truth[500:1000]) < 0.5


def test_a_short_line_continues():
    np.testing.assert_allclose(forecast(calibrate(3 + 2 * TIME[:10]), 5).outputs[0], 3 + 2 * TIME[10:15], rtol=1e-6)


def test_a_seasonal_model_finds_the_phase_of_a_history():
    seen, origins = noisy(season(60), 0.5), [2011, 2345, 2900]
    fit = calibrate(seen[:1200], method="autoregression")
    assert any("harmonics" in member.description for member in fit.diagnostics.members)
    assert rmse(forecast(fit, 32, history=cut(seen, origins, -600, 0)).outputs, cut(season(60), origins, 0, 32)) < 0.15


def test_skewed_series_are_modelled_in_square_roots():
    truth = (1 - season(17.3)) ** 2
    fit = calibrate(noisy(1 - season(17.3), 0.1)[:600] ** 2)
    assert any("square roots" in member.description for member in fit.diagnostics.members)
    assert rmse(forecast(fit, 32).outputs, truth[600:632]) < 0.05 * truth.std()


def test_white_noise_has_no_skill_and_bands_of_its_own_spread():
    fit = calibrate(noisy(0 * TIME[:1000], 1.0))
    answer = forecast(fit, 2000, level=0.9)
    assert (fit.diagnostics.skill_steps, codes(fit)) == (0, {"no_skill"})
    assert np.abs(answer.outputs).max() < 0.6
    assert (answer.upper - answer.outputs).mean() == pytest.approx(1.645, rel=0.25)


def test_a_random_walks_bands_keep_growing():
    answer = forecast(calibrate(noisy(np.zeros((600, 12)), 1.0).cumsum(0), method="autoregression"), 3000, level=0.9)
    steps = np.array([1, 30, 300, 3000])
    ratios = np.median((answer.upper - answer.outputs)[0, steps - 1], 1) / (1.645 * np.sqrt(steps))
    assert np.all((ratios > 0.5) & (ratios < 3))


def test_random_walks_are_covered_and_claim_no_skill():
    walks = noisy(np.zeros((100, 30)), 1.0).cumsum(0).T
    fits, futures = [calibrate(walk) for walk in walks], noisy(np.zeros((200, 32)), 1.0, seed=1).cumsum(1)
    answers = [forecast(fit, 32, level=0.9) for fit in fits]
    covered = [
        abs(walk[-1] + futures - one.outputs[..., 0]) <= (one.upper - one.outputs)[..., 0]
        for walk, one in zip(walks, answers, strict=True)
    ]
    assert 0.85 < np.mean(covered) < 0.97
    assert sum(fit.diagnostics.skill_steps > 0 for fit in fits) <= 3


def test_the_bands_of_rare_counts_hold_zero():
    answer = forecast(calibrate(np.random.default_rng(0).poisson(0.03, (600, 6)), horizon=8), 8, level=0.9)
    assert np.mean((answer.lower < 0) & (answer.upper > 0)) > 0.9


def test_exponential_growth_carries_on():
    np.testing.assert_allclose(forecast(calibrate(2 ** TIME[:22]), 12).outputs[0], 2 ** TIME[22:34], rtol=1e-4)


def test_a_recent_jump_to_a_new_level_is_kept():
    rows = noisy(1.0 * (TIME[:500] >= 495), 0.02)
    assert np.abs(forecast(calibrate(rows), 32).outputs - 1).max() < 0.08


def test_a_wide_autoregression_uses_its_inputs():
    inputs = noisy(0 * TIME[:220], 1.0)
    states = noisy(np.tile(inputs, 70), 0.01, seed=1)
    fit = calibrate(states[:200], inputs=inputs[:200], method="autoregression", horizon=4)
    assert rmse(forecast(fit, 20, inputs=inputs[200:]).outputs, states[200:]) < 0.05


def test_external_inputs_drive_the_forecast():
    states, inputs, fit = driven()
    assert rmse(forecast(fit, 100, inputs=inputs[600:]).outputs, states[600:]) < 0.05 * states.std()


def test_a_history_takes_its_own_inputs_or_says_that_it_assumed_them():
    states, inputs, fit = driven()
    given, assumed = (forecast(fit, 50, history=states[None, 610:650], inputs=inputs[first:]) for first in (610, 650))
    assert (codes(given), codes(assumed)) == (set(), {"assumed_inputs"})
    assert rmse(given.outputs, states[650:]) < 0.05 * states.std()
    assert rmse(assumed.outputs[:, 25:], states[675:]) < 0.05 * states.std()


@pytest.mark.parametrize("inputs", [None, np.zeros((9, 2)), np.zeros((10, 3))])
def test_inputs_of_the_wrong_shape_are_refused(inputs):
    with pytest.raises(InvalidInputError, match="send 10 rows of 2 values"):
        forecast(driven()[2], 10, inputs=inputs)


def test_each_fold_is_a_ridge_fit_without_the_rows_that_it_forecasts():
    context = Context.prepare(ForecastSamples((torch.tensor(noisy(season(9), 0.3)[:300]),)), despike=False)
    backtest, ends = Backtest.plan(context, 8), context.transitions(3)
    table = torch.cat([context.windows(ends, 3), context.increments(ends)], 1)
    grams = backtest.grams(table, ends)
    weights = solve_ridge(grams[:, :3, :3], grams[:, :3, 3:], torch.full((1, 3), 2.0))[0]
    for fold, origins in enumerate(backtest.origins):
        kept = (ends < backtest.edges[fold]) | (ends >= backtest.edges[fold + 1])
        x, y = np.split(table[kept].numpy(), [3], 1)
        assert not np.isin(origins[:, None] + np.arange(8), ends[kept]).any()
        np.testing.assert_allclose(weights[fold], np.linalg.solve(x.T @ x + 2 * np.eye(3), x.T @ y))


def test_a_solve_that_fails_on_one_fold_is_discarded_on_all():
    grams = torch.stack([torch.eye(2), -torch.eye(2)])
    weights = solve_ridge(grams, torch.ones(2, 2, 1), torch.tensor([[0.0, 0.0], [3.0, 3.0]]))
    assert weights.ne(0).flatten(1).any(1).tolist() == [False, True]
