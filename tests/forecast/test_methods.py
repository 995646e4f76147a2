"""What every method must do."""

import json
import tracemalloc
from functools import cache

import numpy as np
import pytest
import torch

from calibrant_models.arrays import place
from calibrant_models.errors import InvalidInputError
from calibrant_models.forecast import METHODS
from calibrant_models.forecast.contract import ForecastQuery
from calibrant_models.parts import pack
from support.forecasts import calibrate, codes, cut, forecast, lorenz, noisy, stored

ROWS = noisy(lorenz()[:400], 0.02)
each_method = pytest.mark.parametrize("method", METHODS)


@cache
def fitted(method):
    return calibrate(ROWS, method=method, horizon=8)


@each_method
def test_the_forecast_beats_persistence_and_says_by_how_much(method):
    diagnostics = fitted(method).diagnostics
    assert len(diagnostics.backtest_error_by_step) == len(diagnostics.persistence_error_by_step) == 8
    assert diagnostics.backtest_error < 0.8 * diagnostics.persistence_error
    assert diagnostics.skill_steps >= 4
    assert fitted(method).method == diagnostics.chosen == (method if method != "auto" else "kernel")
    json.dumps([pack(fitted(method).calibration)[0], diagnostics.model_dump()], allow_nan=False)


@each_method
def test_units_offsets_and_constant_channels_change_nothing(method):
    scale, offset = np.array([1e-9, 3.0, 1e12]), np.array([1e-8, -1e4, 0])
    other = calibrate(np.c_[ROWS * scale + offset, np.full(len(ROWS), 0.1)], method=method, horizon=8)
    expected, found = forecast(fitted(method), 12, level=0.9), forecast(other, 12, level=0.9)
    np.testing.assert_allclose((found.outputs[..., :3] - offset) / scale, expected.outputs, atol=1e-4)
    np.testing.assert_allclose((found.upper[..., :3] - offset) / scale, expected.upper, atol=1e-4)
    assert np.all(np.stack([found.lower, found.outputs, found.upper])[..., 3] == 0.1)
    assert other.diagnostics.constant_channels == [3]


@each_method
def test_bands_exist_at_every_horizon_and_widen_with_the_level(method):
    narrow, wide = (forecast(fitted(method), 600, level=level) for level in (0.5, 0.999))
    assert np.isfinite(wide.upper).all()
    assert np.all((wide.lower < narrow.lower) & (narrow.lower < narrow.outputs) & (narrow.outputs < narrow.upper))
    assert 0.3 < (narrow.upper - narrow.outputs)[0, -1].mean() < 3


@each_method
def test_a_batch_of_histories_is_each_history_alone(method):
    history = cut(ROWS, [300, 350, 400], -200, 0)
    batch = forecast(fitted(method), 12, history=history).outputs
    np.testing.assert_allclose(batch[:1], forecast(fitted(method), 12, history=history[:1]).outputs, atol=1e-8)
    if method != "autoregression":  # whose seasonal terms must estimate the phase of a history
        np.testing.assert_allclose(batch[2:], forecast(fitted(method), 12).outputs, atol=1e-8)


@each_method
def test_parameters_hold_no_context_row(method):
    forecaster = stored(fitted(method))
    values = np.concatenate([np.ravel(array) for array in forecaster.parameters().values()])
    assert len(values) > 6
    for rows in (ROWS, forecaster.scaling.apply(ROWS)):
        assert not np.isin(rows.round(9), values.round(9)).any()


@each_method
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors_roll_out_as_numpy_does(method, device):
    device, history = torch.device(device), cut(ROWS, [300, 400], -200, 0)
    for given in (None, history):
        expected = forecast(fitted(method), 20, history=given, level=0.9, paths=3)
        query = ForecastQuery(20, None if given is None else place(given, device), level=0.9, paths=3)
        found = stored(fitted(method)).to(device).forecast(query)
        for name in ("outputs", "upper", "paths"):
            assert getattr(found, name).device.type == device.type
            np.testing.assert_allclose(place(getattr(found, name), None), getattr(expected, name), atol=1e-6)


@each_method
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_fit_whose_rollouts_run_on_tensors_matches(method, device, monkeypatch):
    expected = forecast(fitted(method), 8, level=0.9)
    monkeypatch.setattr("calibrant_models.forecast.context.Context.device", torch.device(device))
    found = forecast(calibrate(ROWS, method=method, horizon=8, device=device), 8, level=0.9)
    np.testing.assert_allclose(found.outputs, expected.outputs, atol=1e-3)
    np.testing.assert_allclose(found.upper, expected.upper, atol=1e-3)


@pytest.mark.parametrize("length", [2, 3, 5, 9, 17, 26, 40])
@pytest.mark.parametrize("channels", [1, 3])
def test_short_contexts_fall_back_and_say_so(length, channels):
    fit = calibrate(ROWS[:length, :channels])
    answer = forecast(fit, 50, level=0.9, paths=2)
    assert "short_context" in codes(fit)
    assert np.isfinite(answer.paths).all()
    assert np.all(answer.upper >= answer.outputs)


@each_method
def test_a_constant_context_stays_constant(method):
    answer = forecast(calibrate(np.tile([5.0, 0.0], (260, 1)), method=method), 40, level=0.9, paths=1)
    for rows in (answer.outputs, answer.lower, answer.upper, answer.paths):
        assert np.all(rows == [5.0, 0.0])


@pytest.mark.parametrize(("method", "length"), [("auto", 1), ("dynabase", 2), ("kernel", 10), ("analogues", 30)])
def test_too_few_rows_are_refused(method, length):
    with pytest.raises(InvalidInputError, match=r"rows|longer"):
        calibrate(ROWS[:length], method=method)


def test_256_channels():
    rows = lorenz()[:308] @ np.random.default_rng(0).standard_normal((3, 256))
    assert np.abs(forecast(calibrate(rows[:300], horizon=8), 8).outputs[0] - rows[300:]).max() < 0.05


def test_unbounded_work_is_refused_before_it_starts():
    with pytest.raises(InvalidInputError, match="fewer steps, starts or paths"):
        forecast(fitted("auto"), 100_000, paths=10_000)


@pytest.mark.parametrize("method", ["dynabase", "analogues"])
def test_the_memory_that_serving_adds_is_declared(method):
    calibration = stored(calibrate(lorenz()[:1000, 0], method=method))
    tracemalloc.start()
    try:
        calibration.forecast(ForecastQuery(steps=4))
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.5 * kept < calibration.derived_bytes() < 3 * kept
