import numpy as np
import pytest
import torch

from calibrant.demo import Grid
from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting import load_model
from calibrant_models.training import Columns, TrainingOptions, fit_network, train_surrogate
from calibrant_models.training.skips import ridge


def smooth(count, seed=0):
    inputs = np.random.default_rng(seed).uniform(-1, 1, (count, 4))
    a, b, c, d = inputs.T
    return inputs, np.stack([a + np.sin(2 * b * c), a + b + c * d, np.tanh(2 * d) - a], 1)


def fit(inputs, outputs, **options):
    """A trained function of NumPy rows."""
    network = fit_network(
        Columns(inputs), Columns(outputs), TrainingOptions(**{"hidden": (32, 32), "steps": 300, **options})
    ).network
    return lambda rows: network(torch.tensor(rows)).numpy()


def linear_fit(inputs, outputs):
    weight = np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))], outputs)[0]
    return lambda rows: rows @ weight[:-1] + weight[-1]


def error(function, inputs, outputs):
    varying = np.ptp(outputs, axis=0) > 0
    return np.sqrt(np.mean(((function(inputs) - outputs)[:, varying] / outputs[:, varying].std(0)) ** 2))


@pytest.mark.parametrize("shape", [(40, 5), (20, 50)])
def test_ridge_matches_a_search_over_explicit_hat_matrices(shape):
    rng = np.random.default_rng(0)
    features = rng.normal(size=shape) * np.geomspace(1, 0.01, shape[1]) + 3
    targets = features @ rng.normal(size=(shape[1], 3)) + rng.normal(size=(len(features), 3)) * [0.01, 0.3, 3]
    found = ridge(torch.tensor(features), torch.tensor(targets))(torch.tensor(features))

    count, centred = len(features), features - features.mean(0)
    gram = centred @ centred.T
    penalties = np.linalg.norm(gram, 2) * np.logspace(-9, 4, 27)
    hats = [np.linalg.solve(gram + penalty * np.eye(count), gram) for penalty in penalties]
    for target, fitted in zip(targets.T, found.T, strict=True):
        y = target - target.mean()
        allowed = [hat for hat in hats if np.trace(hat) < 0.95 * (count - 1)]
        best = min(allowed, key=lambda hat: np.linalg.norm(y - hat @ y) / (0.95 * (count - 1) - np.trace(hat)))
        np.testing.assert_allclose(fitted, best @ y + target.mean(), atol=1e-6)


def test_a_power_grid_is_learned_far_better_than_by_a_linear_fit(tmp_path):
    grid = Grid("case14")
    source, heavier = grid.sample(1000), grid.sample(200, load=(1.0, 1.3), seed=1)
    trained = train_surrogate(
        tmp_path / "m", Columns(source.inputs), Columns(source.outputs), TrainingOptions(steps=200)
    )
    predict, linear = load_model(tmp_path / "m").predict, linear_fit(source.inputs, source.outputs)
    fresh = grid.sample(200, seed=2)
    for cases in (fresh, heavier):
        assert error(predict, cases.inputs, cases.outputs) < error(linear, cases.inputs, cases.outputs) / 10
    assert trained.error == pytest.approx(error(predict, fresh.inputs, fresh.outputs), rel=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"skip": "off"},
        {"skip": "linear"},
        {"skip": "cubic"},
        {"targets": "zca"},
        {"targets": "anchored"},
        {"whiten_layers": True, "skip": "linear", "hidden": (16,)},
    ],
    ids=str,
)
def test_each_variant_is_served_in_the_users_units_and_beats_a_linear_fit(tmp_path, options):
    (inputs, outputs), fresh = smooth(500), smooth(200, 1)
    chosen = TrainingOptions(**{"hidden": (32, 32), "steps": 400, **options})
    network = train_surrogate(tmp_path / "m", Columns(inputs), Columns(outputs), chosen).network
    assert error(load_model(tmp_path / "m").predict, *fresh) < 0.7 * error(linear_fit(inputs, outputs), *fresh)
    assert (network.skip is None) == (options.get("skip") == "off") or "skip" not in options
    assert network.basis is None


def test_an_output_that_is_only_rounding_noise_does_not_spoil_the_others():
    grid = Grid("case14")
    source, fresh = grid.sample(1000), grid.sample(200, seed=1)
    noise = np.random.default_rng(0).normal(0, 1e-13, 1000)
    function = fit(source.inputs, np.c_[source.outputs, noise], steps=100)
    linear = error(linear_fit(source.inputs, source.outputs), fresh.inputs, fresh.outputs)
    assert error(lambda rows: function(rows)[:, :-1], fresh.inputs, fresh.outputs) < linear / 10


def test_a_seed_decides_the_model_and_the_global_generator_is_left_alone(tmp_path):
    columns, state = [Columns(values) for values in smooth(100)], torch.get_rng_state()

    def fingerprint(seed):
        train_surrogate(tmp_path / "m", *columns, TrainingOptions(steps=30, seed=seed))
        return load_model(tmp_path / "m").manifest.fingerprint

    assert fingerprint(0) == fingerprint(0) != fingerprint(1)
    assert torch.equal(torch.get_rng_state(), state)


def test_units_and_offsets_do_not_change_the_answers():
    (inputs, outputs), (fresh, _) = smooth(300), smooth(50, 1)
    plain = fit(inputs, outputs, steps=50)(fresh)
    gain, shift = np.array([1e-20, 1, 1e20, 1]), np.array([0, 1e7, 0, -3])
    moved = fit(inputs * gain + shift, outputs * gain[:3] + shift[:3], steps=50)(fresh * gain + shift)
    np.testing.assert_allclose((moved - shift[:3]) / gain[:3], plain, atol=1e-3)


def test_constant_outputs_are_exact_and_constant_inputs_are_ignored():
    inputs, outputs = smooth(100)
    function = fit(np.c_[inputs, np.full(100, 0.3)], np.c_[outputs, np.full(100, 1.06), np.zeros(100)], steps=30)
    answer = function(np.c_[inputs, np.full(100, 99.0)])
    np.testing.assert_array_equal(answer[:, 3:], np.tile([1.06, 0], (100, 1)))
    np.testing.assert_array_equal(answer, function(np.c_[inputs, np.full(100, 0.3)]))


def test_far_from_the_data_the_cubic_skip_grows_only_linearly():
    function = fit(*smooth(300), skip="cubic", steps=30)
    near, far = abs(function(np.array([[1e3] * 4, [1e5] * 4]))).max(1)
    assert far < 110 * near


def test_pure_noise_with_more_inputs_than_rows_is_not_learned():
    rng = np.random.default_rng(0)
    function = fit(rng.normal(size=(60, 300)), rng.normal(size=(60, 4)))
    assert np.sqrt(np.mean(function(rng.normal(size=(500, 300))) ** 2)) < 0.4


def test_inputs_that_are_nearly_dependent_are_served_as_they_were_trained(tmp_path):
    causes = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    curves = np.sin((3 + causes[:, :1]) * np.linspace(0, 1, 4000) + causes[:, 1:2]) * (2 + causes[:, 2:])
    trained = train_surrogate(tmp_path / "m", Columns(curves), Columns(causes), TrainingOptions(steps=10, hidden=(4,)))
    assert error(load_model(tmp_path / "m").predict, curves, causes) < 2 * trained.error < 0.5


def test_a_wide_field_is_fitted_through_its_components(tmp_path):
    inputs, outputs = smooth(150)
    field = (outputs @ np.random.default_rng(0).normal(size=(3, 100 * 100))).reshape(-1, 100, 100)
    trained = train_surrogate(tmp_path / "m", Columns(inputs), Columns(field), TrainingOptions(steps=200, hidden=(32,)))
    model, flat = load_model(tmp_path / "m"), field.reshape(150, -1)
    assert (trained.network.basis.shape, model.manifest.output_shape) == ((3, 10_000), (100, 100))
    assert error(model.predict, inputs, flat) < 0.7 * error(linear_fit(inputs, flat), inputs, flat)


@pytest.mark.parametrize("row", range(8))
def test_the_fewest_rows_train_even_if_only_one_differs(row):
    spike = np.eye(8)[row]
    assert np.isfinite(fit(spike, spike, steps=10)(spike[:, None])).all()


@pytest.mark.parametrize(
    ("inputs", "outputs", "cause"),
    [
        (np.eye(7), np.eye(7), "at least 8 rows"),
        (np.eye(9), np.eye(10), "has 9 rows and data has 10"),
        (np.eye(9), np.ones(9), "every row of data is the same"),
        (np.eye(9), np.r_[np.arange(8), np.nan], r"nan in row 8 \(counting from 0\), column 0"),
        (np.eye(9) * 1e39, np.eye(9), "within ±3.4e"),
        (np.eye(9), np.zeros((9, 0)), "has 0 columns"),
    ],
)
def test_unusable_data_is_refused(inputs, outputs, cause):
    with pytest.raises(InvalidInputError, match=cause):
        fit(inputs, outputs)
