import tracemalloc

import numpy as np
import pytest

from calibrant.monitoring.drift import HALF_LIFE_SECONDS, IDLE_SECONDS, Baseline, Sampler
from calibrant_store import Key

KEY = Key("grid", "outage")


def baseline_of(outputs, scale=1.0, digest="a"):
    return Baseline(digest, outputs.mean(0), outputs.std(0, ddof=1), np.full(outputs.shape[1], scale), len(outputs))


def reading_after(baseline, batches):
    """Serve one batch each second."""
    sampler = Sampler(1)
    for second, batch in enumerate(batches):
        sampler.served(KEY, baseline, batch, 0)
        (reading,) = sampler.read(second)
    return reading


def alerts(reading):
    """CalibrantDrift's condition."""
    return reading.drift > max(4 * reading.noise_floor, 0.5)


def test_figures_match_a_naive_weighted_computation():
    random = np.random.default_rng(0)
    calibration = random.normal(1e6, [1, 5, 0.1], (20, 3))
    batches = random.normal(1e6 + 2, [3, 1, 0.1], (50, 4, 3))
    reading = reading_after(baseline_of(calibration, scale=2.0), batches)

    weights = np.repeat(0.5 ** (np.arange(49, -1, -1) / HALF_LIFE_SECONDS), 4)
    unit = np.maximum(2.0, calibration.std(0, ddof=1))
    rows = batches.reshape(-1, 3)
    mean = np.average(rows, 0, weights)
    served = np.average((rows - mean) ** 2, 0, weights) / unit**2
    fitted = calibration.var(0, ddof=1) / unit**2
    noise = np.maximum(served, fitted).mean() * (1 / 20 + (weights**2).sum() / weights.sum() ** 2)
    assert reading.drift == pytest.approx(np.sqrt(np.mean(((mean - calibration.mean(0)) / unit) ** 2)))
    assert reading.noise_floor == pytest.approx(np.sqrt(noise))
    assert reading.spread_ratio == pytest.approx(np.sqrt(served.sum() / fitted.sum()))
    assert reading.rows == pytest.approx(weights.sum())


@pytest.mark.parametrize("n_samples", [2, 8, 32, 512])
@pytest.mark.parametrize(("width", "distribution"), [(1, "normal"), (1, "lognormal"), (20, "normal")])
def test_sampling_noise_does_not_alert(n_samples, width, distribution):
    draw = getattr(np.random.default_rng(1), distribution)
    readings = [
        reading_after(baseline_of(draw(size=(n_samples, width))), draw(size=(4, 32, width))) for _ in range(100)
    ]
    assert not any(map(alerts, readings))


def test_a_shift_of_one_and_a_half_standard_deviations_alerts():
    random = np.random.default_rng(2)
    for _ in range(50):
        assert alerts(reading_after(baseline_of(random.normal(size=(32, 10))), random.normal(1.5, 1, (4, 32, 10))))


def test_a_periodic_batch_is_sampled_fairly():
    day = np.cos(np.arange(32 * 24) * 2 * np.pi / 24)[:, None]
    assert reading_after(baseline_of(day), [day] * 10).drift < 0.15


def test_a_few_rows_give_no_drift_figure():
    rows = np.random.default_rng(3).normal(size=(8, 2))
    assert reading_after(baseline_of(rows), [rows + 100]).drift is None


def test_constant_and_enormous_outputs_give_finite_figures():
    reading = reading_after(baseline_of(np.ones((8, 2)), scale=1e-30), [np.full((32, 2), 1e300)])
    assert (reading.drift, reading.noise_floor, reading.spread_ratio) == (100, 0, None)


def test_a_new_version_starts_afresh_and_an_idle_domain_is_dropped():
    rows = np.random.default_rng(4).normal(size=(32, 2))
    sampler = Sampler(1)
    sampler.served(KEY, baseline_of(rows), rows + 9, 32)
    assert alerts(*sampler.read(0))
    sampler.served(KEY, baseline_of(rows + 9, digest="b"), rows + 9, 0)
    (reading,) = sampler.read(1)
    assert (reading.digest, reading.drift, reading.unfamiliar_rows) == ("b", pytest.approx(0, abs=1e-9), 0)
    assert sampler.read(1 + IDLE_SECONDS) == []


def test_recent_rows_fade_while_a_domain_is_idle():
    rows = np.random.default_rng(5).normal(size=(60, 2))
    sampler = Sampler(1)
    sampler.served(KEY, baseline_of(rows), rows, 40)
    sampler.read(0)
    (reading,) = sampler.read(HALF_LIFE_SECONDS)
    assert (reading.rows, reading.unfamiliar_rows) == (30, 20)


def test_memory_is_bounded_whatever_is_served():
    sampler, baseline = Sampler(5), baseline_of(np.eye(2, 4096))
    tracemalloc.start()
    for request in range(400):
        sampler.served(Key("grid", str(request % 20)), baseline, np.zeros((64, 4096)), 0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2**20
    assert len(sampler.read(0)) == 5
