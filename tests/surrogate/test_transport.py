"""`zca`, `diagonal` and `bures` against naive formulas and their defining properties."""

import numpy as np
import pytest
from scipy.linalg import sqrtm

from calibrant_models.errors import InvalidInputError
from support.surrogates import Hosted, grid_cases, grid_system, linear_system, rms

PLAIN = {"standardize": False, "shrink_to": "identity"}


def covariance(rows):
    return np.atleast_2d(np.cov(rows.T))


def root(matrix):
    return sqrtm(matrix).real


def shifted_rows(hosted, count, seed=1):
    random = np.random.default_rng(seed)
    width = hosted.outputs.shape[1]
    inputs = random.normal(size=(count, hosted.inputs.shape[1]))
    return inputs, hosted.model(inputs) @ (np.eye(width) + 0.5 * random.normal(size=(width, width))) + 3


@pytest.mark.parametrize(("count", "width"), [(2, 4), (3, 7), (40, 4), (9, 1)])
@pytest.mark.parametrize("shrinkage", [0.0, 0.3])
def test_plain_zca_is_the_published_formula(count, width, shrinkage):
    hosted, epsilon = linear_system(outputs=width), 1e-2
    inputs, outputs = shifted_rows(hosted, count)
    calibrated = hosted.calibrate(outputs, method="zca", epsilon=epsilon, shrinkage=shrinkage, **PLAIN)

    identity, target = np.eye(width), covariance(outputs)
    colour = root((1 - shrinkage) * target + (shrinkage * np.trace(target) / width + epsilon) * identity)
    whitener = np.linalg.inv(root(covariance(hosted.outputs) + epsilon * identity))
    expected = outputs.mean(0) + (hosted.model(inputs) - hosted.outputs.mean(0)) @ whitener @ colour
    np.testing.assert_allclose(calibrated(inputs), expected, atol=1e-8)
    np.testing.assert_allclose(calibrated.correction.parameters()["S_t"], colour, atol=1e-8)
    np.testing.assert_allclose(calibrated.correction.parameters()["mu_t"], outputs.mean(0))


def test_default_zca_shrinks_to_the_source_correlation_by_the_sampling_variance():
    hosted = linear_system()
    _, outputs = shifted_rows(hosted, 12)
    centred, count = (outputs - outputs.mean(0)) / hosted.scale, 12
    target, prior = covariance(centred), np.corrcoef(hosted.outputs.T)
    fourth = np.mean(np.sum(centred**2, 1) ** 2) - np.sum((centred.T @ centred / count) ** 2)
    kept = 1 - count**2 * fourth / (count - 1) ** 3 / np.sum((target - prior) ** 2)
    assert 0 < kept < 1

    calibrated = hosted.calibrate(outputs, method="zca")
    assert calibrated.diagnostics.shrinkage == pytest.approx(1 - kept)
    expected = root(kept * target + (1 - kept) * prior + 1e-3 * np.eye(4))
    np.testing.assert_allclose(calibrated.correction.parameters()["S_t"], expected, atol=1e-8)


def test_diagonal_matches_means_and_variances_only():
    hosted = linear_system()
    inputs, outputs = shifted_rows(hosted, 20)
    calibrated = hosted.calibrate(outputs, method="diagonal", epsilon=0.0, shrinkage=0.0)
    standard = (hosted.model(inputs) - hosted.outputs.mean(0)) / hosted.outputs.std(0, ddof=1)
    np.testing.assert_allclose(calibrated(inputs), outputs.mean(0) + standard * outputs.std(0, ddof=1), atol=1e-9)


@pytest.mark.parametrize(("count", "width"), [(30, 4), (3, 12)])
def test_bures_is_the_gaussian_optimal_transport_map(count, width):
    hosted = linear_system(outputs=width)
    inputs, outputs = shifted_rows(hosted, count)
    calibrated = hosted.calibrate(outputs, method="bures", shrinkage=0.25)

    prior, ridge = np.corrcoef(hosted.outputs.T), 1e-3 * np.eye(width)
    half = root(prior + ridge)
    goal = 0.25 * prior + 0.75 * covariance(outputs / hosted.scale) + ridge
    transport = np.linalg.inv(half) @ root(half @ goal @ half) @ np.linalg.inv(half)
    standard = (hosted.model(inputs) - hosted.outputs.mean(0)) / hosted.scale
    np.testing.assert_allclose(calibrated(inputs), outputs.mean(0) + standard @ transport * hosted.scale, atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("epsilon", [1e-6, 0.1])
def test_the_whitener_never_gains_more_than_its_bound(seed, epsilon):
    hosted = linear_system(inputs=3 + seed, outputs=5, seed=seed)
    _, outputs = shifted_rows(hosted, 30)
    mapping = hosted.calibrate(outputs, method="zca", epsilon=epsilon, shrinkage=0.1, **PLAIN).correction.mapping
    gain = np.linalg.norm(mapping.matrix @ np.linalg.inv(mapping.S_t), 2)
    least = max(np.linalg.eigvalsh(covariance(hosted.outputs))[0], 0)
    assert gain == pytest.approx((least + epsilon) ** -0.5, rel=1e-6)


def test_an_exact_symmetric_affine_shift_of_whitened_outputs_is_recovered():
    hosted, random = linear_system(), np.random.default_rng(2)
    factor = random.normal(size=(4, 4))
    whitener = np.linalg.inv(root(covariance(hosted.outputs)))

    def shift(rows):
        return 5 + (rows - hosted.outputs.mean(0)) @ whitener @ (factor @ factor.T + np.eye(4))

    calibrated = hosted.calibrate(shift(hosted.outputs), method="zca", epsilon=0.0, shrinkage=0.0, **PLAIN)
    inputs = random.normal(size=(50, 6))
    np.testing.assert_allclose(calibrated(inputs), shift(hosted.model(inputs)), atol=1e-8)


def test_covariance_error_and_its_noise_floor_fall_as_the_root_of_the_rows():
    hosted, counts = linear_system(outputs=5), [32, 128, 512, 2048]

    def figures(count, seed):
        outputs = 2 * hosted.model(np.random.default_rng(seed).normal(size=(count, 6)))
        diagnostics = hosted.calibrate(outputs, method="zca", shrinkage=0.0).diagnostics
        return diagnostics.covariance_error, diagnostics.covariance_noise_floor

    means = np.array([np.mean([figures(count, seed) for seed in range(12)], 0) for count in counts])
    slopes = np.polyfit(np.log(counts), np.log(means), 1)[0]
    np.testing.assert_allclose(slopes, -0.5, atol=0.08)
    assert np.all(means[:, 0] < 2 * means[:, 1])


def test_covariance_error_stands_clear_of_its_floor_when_the_calibration_is_wrong():
    hosted = linear_system()
    _, outputs = shifted_rows(hosted, 400)
    diagnostics = hosted.calibrate(outputs, method="zca", shrinkage=1.0).diagnostics
    held_out = [covariance(outputs[half::2] / hosted.scale) for half in (0, 1)]
    gaps = [each - np.corrcoef(hosted.outputs.T) for each in held_out]
    assert diagnostics.covariance_error == pytest.approx(rms(gaps) / rms(held_out), rel=1e-6)
    assert diagnostics.covariance_error > 4 * diagnostics.covariance_noise_floor


@pytest.mark.parametrize("method", ["zca", "diagonal", "bures"])
def test_with_inputs_a_map_that_does_harm_says_so(method):
    cases = grid_cases()
    calibrated = grid_system().calibrate(cases.outputs[:16], cases.inputs[:16], method=method)
    assert "worse_than_source" in calibrated.warnings
    assert calibrated.covers(cases.inputs[16:], cases.outputs[16:]).mean() > 0.8


def test_zca_refuses_to_whiten_a_constant_direction_without_epsilon():
    hosted = linear_system(inputs=2, outputs=4)
    with pytest.raises(InvalidInputError, match=r"options\.epsilon"):
        hosted.calibrate(hosted.outputs[:9], method="zca", epsilon=0.0)


def test_zca_refuses_a_field_and_names_the_methods_that_take_it():
    hosted = Hosted(lambda x: np.repeat(x, 1100, 1), np.random.default_rng(0).normal(size=(10, 2)))
    with pytest.raises(InvalidInputError, match="Use auto, bures or diagonal"):
        hosted.calibrate(hosted.outputs, method="zca")
