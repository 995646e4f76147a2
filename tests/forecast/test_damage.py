import numpy as np
import pytest

from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast.cleaning import repair
from calibrant_models.forecast.interpolation import ORDER, Interpolator
from support.forecasts import calibrate, codes, cut, forecast, lorenz, noisy, rmse

SEEN = noisy(lorenz(), 0.01)
ORIGINS = np.arange(2000, 2960, 20)


def repaired(rows, *lengths):
    return repair(rows.reshape(len(rows), -1), np.array(lengths or [len(rows)]), despike=True)


def error(fit):
    return rmse(forecast(fit, 32, history=cut(SEEN, ORIGINS, -200, 0)).outputs, cut(lorenz(), ORIGINS, 0, 32))


def heartbeats(width):
    random, time = np.random.default_rng(0), np.arange(2000)
    lag = time[:, None] - np.cumsum(random.integers(70, 110, 25))
    waves = [(-14, 3, 0.15), (0, width, 1.0), (20, 5, 0.3)]
    return noisy(sum(height * np.exp(-(((lag - at) / size) ** 2)).sum(1) for at, size, height in waves), 0.005)


def test_spikes_and_gaps_each_cost_less_than_twice_the_error_and_are_reported():
    random = np.random.default_rng(1)
    spiked, holed, rows = SEEN[:2000].copy(), SEEN[:2000].copy(), random.choice(2000, 20, replace=False)
    spiked[rows, random.integers(3, size=20)] += random.choice([-1, 1], 20) * random.uniform(1, 8, 20)
    holed[random.random(holed.shape) < 0.05] = np.nan
    whole, despiked, filled = calibrate(SEEN[:2000]), calibrate(spiked), calibrate(holed)
    assert max(error(despiked), error(filled)) < 2 * error(whole)
    assert (codes(despiked), despiked.diagnostics.spikes) == ({"spikes_removed"}, 20)
    assert (codes(filled), filled.diagnostics.missing_values) == ({"missing_values"}, np.isnan(holed).sum())


def test_despike_false_keeps_spikes():
    rows = SEEN[:300].copy()
    rows[100] += 6
    assert [calibrate(rows, method="autoregression", despike=on).diagnostics.spikes for on in (True, False)] == [3, 0]


@pytest.mark.parametrize("rows", [[0], [500, 501], [500, 502], [300, 700, 999], list(range(50, 1000, 100))])
def test_spikes_are_found_wherever_they_fall(rows):
    spiked = SEEN[:1000, 0].copy()
    spiked[rows] += 5
    result = repaired(spiked)
    assert result.spike_rows.tolist() == rows
    assert np.abs(result.values[:, 0] - SEEN[:1000, 0]).max() < 0.15


@pytest.mark.parametrize(
    "series",
    [
        heartbeats(width=2.0),
        heartbeats(width=0.5),
        noisy(1.0 * (np.arange(2000) % 100 == 0), 0.01),
        noisy(1.0 * (np.arange(2000) % 50 < 25), 0.01),
        np.arange(2000) % 37 / 37,
        noisy(np.r_[np.zeros(500), 3.0], 0.01),
        noisy(np.zeros(2000), 1.0),
        lorenz()[::3],
        1.0 * np.random.default_rng(0).poisson(0.03, 2000),
    ],
    ids=["ecg", "one-row ecg", "pulses", "square", "sawtooth", "last jump", "noise", "coarse chaos", "rare counts"],
)
def test_real_sharp_features_survive(series):
    np.testing.assert_array_equal(repaired(series).values.ravel(), series.ravel())


def test_filling_minimises_the_residuals():
    signal, unknown = SEEN[:80, 0], np.isin(np.arange(80), [0, 10, 11, 15, 40, 79])
    model = Interpolator.fit(signal, np.ones(80 - ORDER, bool), unknown)
    matrix = np.array([np.concatenate(model.residuals(unit)) for unit in np.eye(80)]).T
    expected = np.linalg.lstsq(matrix[:, unknown], -matrix[:, ~unknown] @ signal[~unknown])[0]
    np.testing.assert_allclose(model.fill(signal, unknown)[unknown], expected, atol=1e-8)


def test_a_gap_is_filled_from_its_own_trajectory():
    rows = np.r_[SEEN[:200, 0], 10 + SEEN[500:700, 0]]
    holed = np.where(np.isin(np.arange(400), [199, 200]), np.nan, rows)
    assert np.abs(repaired(holed, 200, 200).values[:, 0] - rows).max() < 0.15


def test_no_model_learns_from_a_long_gap():
    rows = lorenz()[:1000].copy()
    rows[300:500, 1] = np.nan
    assert rmse(forecast(calibrate(rows), 32).outputs, lorenz()[1000:1032]) < 1e-3


def test_missing_last_rows_do_not_shift_the_forecast():
    rows = SEEN[:1000].copy()
    rows[-2:] = np.nan
    assert rmse(forecast(calibrate(rows, horizon=8), 8).outputs, lorenz()[1000:1008]) < 0.15


@pytest.mark.parametrize("gap", [np.s_[988:], np.s_[970:], np.s_[970:, 1]], ids=["short", "long", "one channel"])
def test_a_gap_at_the_end_is_forecast_across_and_widens_the_bands(gap):
    rows = SEEN[:1000].copy()
    rows[gap] = np.nan
    fit = calibrate(rows)
    answer, whole = forecast(fit, 8, level=0.9), forecast(fit, 8, history=SEEN[None, :1000], level=0.9)
    assert rmse(answer.outputs, lorenz()[1000:1008]) < 0.05
    assert np.mean(answer.upper - answer.outputs) > np.mean(whole.upper - whole.outputs)


def test_a_dead_channel_leaves_the_others_bands_narrow():
    rows = noisy(np.zeros((900, 2)), 1.0).cumsum(0)
    rows[500:, 1] = np.nan
    answer = forecast(calibrate(rows, horizon=4), 1, level=0.9)
    alive, dead = (answer.upper - answer.outputs)[0, 0]
    assert alive < 6 < 25 < dead


def test_a_long_gap_just_before_the_end_does_not_mislead_the_forecast():
    truth = np.sin(np.arange(532) / 5)[:, None]
    rows = noisy(truth[:500], 0.01)
    rows[470:495] = np.nan
    assert rmse(forecast(calibrate(rows), 32).outputs, truth[500:]) < 0.02


def test_a_huge_fill_value_is_a_spike_like_any_other():
    rows = SEEN[:1000, 0].copy()
    rows[[100, 600]] = 1e30, 5
    result = repaired(rows)
    assert result.spike_rows.tolist() == [100, 600]
    assert np.abs(result.values[:, 0] - SEEN[:1000, 0]).max() < 0.15


def test_a_channel_without_values_is_refused():
    with pytest.raises(InvalidInputError, match="channel 1"):
        calibrate(np.c_[SEEN[:50, 0], np.full(50, np.nan)])
