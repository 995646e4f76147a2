"""`auto` with inputs: accuracy, doing no harm, bad rows, constant and saturating outputs, bounds and extrapolation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from calibrant_models.errors import InvalidInputError
from calibrant_models.surrogate.paired.ridge import fit_ridge
from support.surrogates import Hosted, flow_column, grid_cases, grid_system, linear_system, rms


def outage(count, line=6):
    cases = grid_cases((line,))
    return grid_system().calibrate(cases.outputs[:count], cases.inputs[:count])


@pytest.mark.parametrize(("count", "share"), [(8, 0.15), (32, 0.01), (128, 0.004)])
def test_an_outage_is_learnt(count, share):
    fresh, calibrated = grid_cases((6,), seed=2), outage(count)
    frozen = rms((grid_system().model(fresh.inputs) - fresh.outputs) / grid_system().scale)
    error, diagnostics = calibrated.error(fresh.inputs, fresh.outputs), calibrated.diagnostics
    assert error < share * frozen
    assert diagnostics.chosen == "residual"
    assert diagnostics.source_error == pytest.approx(frozen, rel=0.1)
    assert rms(diagnostics.calibrated_error_by_output) == pytest.approx(diagnostics.calibrated_error)


@pytest.mark.parametrize("count", [8, 32, 128])
def test_the_reported_error_is_the_true_one_on_average(count):
    """One draw of 8 rows can be out by a factor of 2 either way, so the ratio is averaged over disjoint draws."""
    cases, fresh, ratios = grid_cases((6,)), grid_cases((6,), seed=2), []
    for start in range(0, len(cases.inputs) - count + 1, count)[:16]:
        rows = slice(start, start + count)
        calibrated = grid_system().calibrate(cases.outputs[rows], cases.inputs[rows])
        ratios.append(calibrated.diagnostics.calibrated_error / calibrated.error(fresh.inputs, fresh.outputs))
    assert 0.5 < np.exp(np.mean(np.log(ratios))) < 2.5


@pytest.mark.parametrize("count", [4, 32])
def test_an_open_line_carries_exactly_nothing(count):
    calibrated = outage(count)
    assert calibrated.diagnostics.pinned_outputs == [flow_column(6)]
    assert not calibrated(grid_cases(load=(0.5, 1.5)).inputs)[:, flow_column(6)].any()


def test_a_gain_for_each_output_is_learnt_from_fewer_rows_than_inputs():
    hosted, random = linear_system(inputs=40, outputs=30), np.random.default_rng(1)
    inputs, gains = random.normal(size=(108, 40)), random.uniform(0.5, 1.5, 30)
    outputs = hosted.model(inputs) * gains + 1
    assert hosted.calibrate(outputs[:8], inputs[:8]).error(inputs[8:], outputs[8:]) < 1e-3


def test_a_quadratic_shift_is_exact_with_enough_rows():
    hosted, inputs = linear_system(inputs=3, outputs=3), np.random.default_rng(1).normal(size=(150, 3))
    predictions = hosted.model(inputs)
    outputs = predictions + inputs @ np.diag([2.0, 3.0, 4.0]) + 0.1 * predictions * predictions[:, [1, 1, 0]]
    assert hosted.calibrate(outputs[:50], inputs[:50]).error(inputs[50:], outputs[50:]) < 1e-4


def test_a_switch_is_fitted_as_a_hinge_and_is_exact_at_its_limit():
    plain, random = linear_system(inputs=30, outputs=5), np.random.default_rng(1)
    hosted = Hosted(lambda x: np.c_[plain.model(x), np.ones(len(x))], plain.inputs)
    inputs = random.normal(size=(300, 30))
    sag = np.maximum(0, inputs[:, 4] - inputs[:, 9])
    outputs = hosted.model(inputs) - np.outer(sag, [0.5, 0, 0, 0, 0, 1])
    served = hosted.calibrate(outputs[:64], inputs[:64])(inputs[64:])
    assert rms(served - outputs[64:]) < 0.02
    assert np.all(served[(inputs[64:, 4] - inputs[64:, 9]) < -0.3, 5] == 1)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("offset", [0.0, 3.0])
def test_an_output_that_only_saturates_in_these_rows_is_not_pinned(paired, offset):
    plain, inputs = linear_system(), np.random.default_rng(1).normal(size=(400, 6))
    hosted = Hosted(lambda x: np.c_[plain.model(x), np.maximum(x[:, 0] - 0.8, 0)], plain.inputs)
    outputs, saturated = hosted.model(inputs) + offset, np.flatnonzero(inputs[:, 0] < 0.8)[:10]
    calibrated = hosted.calibrate(outputs[saturated], inputs[saturated] if paired else None)
    assert calibrated.diagnostics.pinned_outputs == []
    assert np.corrcoef(calibrated(inputs)[:, 4], outputs[:, 4])[0, 1] > 0.9


@pytest.mark.parametrize("count", [2, 4, 8, 32, 200])
@pytest.mark.parametrize("width", [1, 4])
def test_noise_alone_does_no_harm(count, width):
    hosted, ratios = linear_system(outputs=width, noise=0.5), []
    for seed in range(12):
        random = np.random.default_rng(seed)
        inputs = random.normal(size=(count + 300, 6))
        noise = 0.5 * random.normal(size=(count + 300, width))
        outputs = hosted.model(inputs) + noise
        calibrated = hosted.calibrate(outputs[:count], inputs[:count])
        ratios.append(rms(calibrated(inputs[count:]) - outputs[count:]) / rms(noise[count:]))
    assert max(ratios) < 1.1


def test_an_exact_model_is_served_unchanged_and_says_so():
    hosted = linear_system()
    calibrated = hosted.calibrate(hosted.outputs[:20], hosted.inputs[:20])
    assert calibrated.diagnostics.chosen == "source"
    np.testing.assert_array_equal(calibrated(hosted.inputs), hosted.model(hosted.inputs))


@pytest.mark.parametrize(("bad", "other"), [([0], ()), ([17], (14,)), ([3, 30], (28,))])
def test_rows_from_another_topology_are_named_and_cost_little(bad, other):
    cases, fresh = grid_cases((6,)), grid_cases((6,), seed=2)
    outputs = cases.outputs[:32].copy()
    outputs[bad] = grid_cases(other).outputs[bad]
    calibrated = grid_system().calibrate(outputs, cases.inputs[:32])
    assert calibrated.diagnostics.ignored_rows == bad
    assert all(f"row {row}" in calibrated.warnings["outlier_rows"] for row in bad)
    assert calibrated.diagnostics.pinned_outputs == [flow_column(6)]
    assert calibrated.error(fresh.inputs, fresh.outputs) < 2 * outage(32).error(fresh.inputs, fresh.outputs)


@pytest.mark.parametrize("heavy", ["noise", "inputs"])
def test_clean_heavy_tails_are_not_trimmed(heavy):
    hosted = linear_system()
    for seed in range(20):
        random = np.random.default_rng(seed)
        inputs = random.standard_t(3 if heavy == "inputs" else 99, (32, 6))
        noise = 0.1 * random.standard_t(3, (32, 4)) if heavy == "noise" else 0.1 * inputs[:, :4] ** 2
        assert hosted.calibrate(1.3 * hosted.model(inputs) + 1 + noise, inputs).diagnostics.ignored_rows == []


@pytest.mark.parametrize("count", [12, 32, 150])
def test_bounds_cover_at_their_level_alone_and_together(count):
    alone, together = [], []
    for line in (6, 14, 19, 22, 28, 35):
        fresh, calibrated = grid_cases((line,), seed=2), outage(count, line)
        alone.append(calibrated.covers(fresh.inputs, fresh.outputs)[:, np.ptp(fresh.outputs, 0) > 0].mean())
        together.append(calibrated.covers(fresh.inputs, fresh.outputs, joint=True).all(1).mean())
    assert 0.86 < np.mean(alone) < 0.96
    assert 0.87 < np.mean(together) < 0.99


def test_bounds_widen_with_the_level_and_warn_past_what_the_rows_support():
    calibrated, inputs = outage(16), grid_cases().inputs[:1]
    (_, low, quiet), (_, high, warnings) = calibrated.bounds(inputs, 0.9), calibrated.bounds(inputs, 0.99)
    assert (quiet, [notice.code for notice in warnings]) == ((), ["interval_few_rows"])
    assert np.all(high >= low)
    assert high.sum() > low.sum()


@pytest.mark.parametrize("count", [8, 32, 128])
def test_rows_at_higher_load_are_flagged_and_ordinary_ones_are_not(count):
    calibrated, inputs = outage(count), grid_cases(seed=2).inputs
    assert calibrated.flagged(inputs) <= 0.05
    assert calibrated.flagged(1.3 * inputs) >= 0.9
    assert (calibrated.flagged(inputs[:1]), calibrated.flagged(1.3 * inputs[:1])) == (0, 1)
    assert calibrated.flagged(inputs * np.where(np.arange(45) == 7, 2.5, 1)) == 1


def test_the_range_is_the_calibrations_and_not_the_sources():
    narrow = grid_cases((6,), load=(0.8, 0.9))
    calibrated = grid_system().calibrate(narrow.outputs[:32], narrow.inputs[:32])
    assert calibrated.flagged(narrow.inputs[32:]) <= 0.05
    assert calibrated.flagged(grid_cases().inputs) >= 0.9


@pytest.mark.parametrize("count", [2, 3])
def test_two_or_three_rows_remove_most_of_an_outage(count):
    cases = grid_cases((6,))
    frozen = rms((grid_system().model(cases.inputs) - cases.outputs) / grid_system().scale)
    for start in range(0, 12, 3):
        rows = slice(start, start + count)
        calibrated = grid_system().calibrate(cases.outputs[rows], cases.inputs[rows])
        assert calibrated.error(cases.inputs, cases.outputs) < 0.4 * frozen


def test_rounded_outputs_that_tie_by_chance_are_not_pinned():
    plain = linear_system(outputs=1)
    hosted = Hosted(plain.model, plain.inputs, np.round(plain.outputs))
    tied = np.flatnonzero(hosted.outputs[:, 0] == hosted.outputs[0, 0])[:3]
    diagnostics = hosted.calibrate(hosted.outputs[tied], hosted.inputs[tied]).diagnostics
    assert (diagnostics.chosen, diagnostics.pinned_outputs) == ("source", [])


def test_rare_large_errors_in_an_unchanged_domain_do_no_harm():
    plain, random = linear_system(), np.random.default_rng(1)

    def solve(x):
        return plain.model(x) + np.maximum(x[:, :1] + x[:, 1:2] * x[:, 2:3] - 1.5, 0)

    hosted, fresh = Hosted(plain.model, plain.inputs, solve(plain.inputs)), random.normal(size=(2000, 6))
    frozen = rms((plain.model(fresh) - solve(fresh)) / hosted.scale)
    errors = [hosted.calibrate(solve(x), x).error(fresh, solve(fresh)) for x in random.normal(size=(25, 16, 6))]
    assert max(errors) < 1.1 * frozen


def test_flow_on_an_open_line_names_its_row_even_where_the_model_is_poor():
    cases, grid, random = grid_cases((6,)), grid_system(), np.random.default_rng(0)
    noise = 0.7 * grid.scale * grid.source.varying.numpy() * random.normal(size=grid.outputs.shape)
    hosted = Hosted(grid.model, grid.inputs, grid.outputs + noise)
    outputs = cases.outputs[:32] + noise[:32] * (np.arange(101) != flow_column(6))
    outputs[9] = grid_cases().outputs[9] + noise[9]
    diagnostics = hosted.calibrate(outputs, cases.inputs[:32]).diagnostics
    assert (diagnostics.ignored_rows, diagnostics.pinned_outputs) == ([9], [flow_column(6)])


def test_rows_that_share_a_rare_switch_are_not_trimmed():
    plain, inputs = linear_system(), np.random.default_rng(1).normal(size=(32, 6))
    hosted = Hosted(lambda x: np.c_[plain.model(x), np.ones(len(x))], plain.inputs)
    sag = np.maximum(0, inputs[:, 0] - np.sort(inputs[:, 0])[-4])
    outputs = hosted.model(inputs) + np.outer(sag, [5, 4, 3, 2, -0.1])
    assert hosted.calibrate(outputs, inputs).diagnostics.ignored_rows == []


def test_joint_bounds_allow_for_rounding_in_an_output_held_at_a_limit():
    plain, inputs = linear_system(), np.random.default_rng(1).normal(size=(300, 6))
    hosted = Hosted(lambda x: np.c_[plain.model(x), np.ones(len(x))], plain.inputs)
    outputs = hosted.model(inputs) + np.c_[np.sin(3 * inputs[:, :4]), np.zeros(300)]
    outputs[40::2, 4] += 2e-16
    assert hosted.calibrate(outputs[:40], inputs[:40]).covers(inputs, outputs, joint=True)[:, 4].all()


def test_joint_bounds_reach_their_level_with_eight_rows():
    together = []
    for line in (6, 14, 19, 22, 28, 35):
        cases, fresh = grid_cases((line,)), grid_cases((line,), seed=2)
        for rows in np.arange(40).reshape(5, 8):
            calibrated = grid_system().calibrate(cases.outputs[rows], cases.inputs[rows])
            together.append(calibrated.covers(fresh.inputs, fresh.outputs, joint=True).all(1).mean())
    assert 0.87 < np.mean(together) < 0.98


def test_the_reported_error_counts_an_output_that_saturates_in_every_row():
    plain, inputs = linear_system(), np.random.default_rng(1).normal(size=(12, 6))
    limited = np.c_[plain.outputs, np.maximum(plain.inputs[:, 0] - 2, 0)]
    hosted = Hosted(lambda x: np.c_[plain.model(x), 0.01 * x[:, 0]], plain.inputs, limited)
    outputs = np.c_[plain.model(inputs) + 3, np.zeros(12)]
    calibrated = hosted.calibrate(outputs, inputs)
    served = rms((calibrated(inputs) - outputs)[:, 4]) / hosted.scale[4]
    assert calibrated.diagnostics.calibrated_error_by_output[4] == pytest.approx(served, rel=0.3)


def test_rows_sent_twice_count_once():
    cases, twice = grid_cases((6,)), np.arange(16).repeat(2)
    outputs = cases.outputs[:16].copy()
    outputs[5] = grid_cases().outputs[5]
    once, doubled = (grid_system().calibrate(outputs[rows], cases.inputs[rows]) for rows in (np.arange(16), twice))
    assert (once.diagnostics.ignored_rows, doubled.diagnostics.ignored_rows) == ([5], [10, 11])
    np.testing.assert_array_equal(doubled.bounds(cases.inputs)[1], once.bounds(cases.inputs)[1])
    np.testing.assert_allclose(doubled.fit.held_out, once.fit.held_out[twice], atol=1e-9)
    with pytest.raises(InvalidInputError, match="2 different rows"):
        grid_system().calibrate(outputs[[0] * 9], cases.inputs[[0] * 9])


def test_repeats_keep_their_weight_in_discrete_data():
    random = np.random.default_rng(0)
    inputs = random.integers(2, size=(1000, 1)).astype(float)
    hosted = Hosted(lambda x: x + 0.1, inputs, inputs + (random.random((1000, 1)) < 0.1))
    np.testing.assert_allclose(hosted.calibrate(hosted.outputs + 2, inputs)(inputs), inputs + 2.1, atol=0.05)


def test_bounds_from_rows_in_time_order_hold_at_other_times():
    hosted, random, covered = linear_system(inputs=8, noise=0.1), np.random.default_rng(0), []

    def solve(x):
        return hosted.model(x) + 2 + np.sin(x[:, :4] + x[:, 4:]) + 0.1 * random.normal(size=(len(x), 4))

    for _ in range(6):
        series = lfilter([0.19**0.5], [1, -0.9], random.normal(size=(178, 8)), axis=0)[50:]
        fresh = random.normal(size=(300, 8))
        covered.append(hosted.calibrate(solve(series), series).covers(fresh, solve(fresh)).mean())
    assert 0.84 < np.mean(covered) < 0.96


def test_a_clear_offset_survives_an_inflated_error_estimate(monkeypatch):
    def inflated(*arguments):
        ridge = fit_ridge(*arguments)
        return replace(ridge, error=ridge.error + 100)

    monkeypatch.setattr("calibrant_models.surrogate.paired.regression.fit_ridge", inflated)
    system, random = linear_system(), np.random.default_rng(1)
    inputs = random.normal(size=(8, 6))
    calibrated = system.calibrate(system.model(inputs) + 2 + 0.01 * random.normal(size=(8, 4)), inputs)
    assert calibrated.error(system.inputs, system.outputs + 2) < 0.05
