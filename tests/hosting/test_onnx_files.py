"""Graphs as exporters really write them."""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from onnx import numpy_helper

from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting import Columns, load_model
from calibrant_models.hosting.foreign import add_model
from calibrant_models.zca_output import ZcaOutput
from support.models import write_surrogate

RNG = np.random.default_rng(0)
X, WEIGHT = RNG.normal(size=(60, 4)), RNG.normal(size=(4, 3))
Y = X @ WEIGHT
PRODUCT = "y = MatMul(x, w)"


def save_graph(folder, signature, body=PRODUCT, weight=WEIGHT.astype("float32"), **options):  # noqa: B008
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {signature} {{ {body} }}')
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def add(folder, file, inputs=X, outputs=Y, whitened=None):
    return add_model(folder / "added", file, Columns(inputs, field="X"), Columns(outputs, field="Y"), whitened)


def assert_serves(folder, inputs=X, outputs=Y, atol=1e-5):
    predict = load_model(folder / "added").predict
    for count in (1, 7, len(inputs)):
        np.testing.assert_allclose(predict(inputs[:count]), outputs[:count], atol=atol, rtol=0)


def reshaped(shape, body):
    return f"s = Constant <value_ints = {shape}> () {body}"


@pytest.mark.parametrize(
    ("signature", "body", "batch"),
    [
        ("(float[n, 4] x) => (float[n, 3] y)", PRODUCT, (1, None)),
        ("(float[n, m] x) => (float[n, 1] y)", PRODUCT, (1, None)),
        ("(float[] x) => (float[] y)", PRODUCT, (1, None)),
        ("(float[n, 4] x, float[4, 3] w) => (float[n, 3] y)", PRODUCT, (1, None)),
        ("(float[n, 1, 4] x) => (float[n, 1, 3] y)", PRODUCT, (1, None)),
        ("(float[n, 4] x) => (float[n, 1] y)", reshaped([-1, 1], "t = MatMul(x, w) y = Reshape(t, s)"), (1, None)),
        ("(float[1, 4] x) => (float[1, 3] y)", PRODUCT, (1, None)),
        ("(float[1, 4] x) => (float[1, 3] y)", reshaped([1, 3], "t = MatMul(x, w) y = Reshape(t, s)"), (1, 1)),
        (
            "(float[5, 4] x) => (float[5, 3] y)",
            reshaped([5, 2, 2], "t = Reshape(x, s) f = Flatten(t) y = MatMul(f, w)"),
            (5, 5),
        ),
        ("(float[1, 4] x) => (float[1, 3] y)", "t = MatMul(x, w) y = ReduceMean <axes = [0]> (t)", (1, 1)),
        ("(float[4] x) => (float[3] y)", PRODUCT, (1, 1)),
    ],
    ids=[
        "plain",
        "misdeclared",
        "no shapes",
        "weights as inputs",
        "unit axes",
        "one long column",
        "fixed in name",
        "fixed at 1",
        "fixed at 5",
        "pools its batch of 1",
        "no batch axis",
    ],
)
def test_a_graph_serves_any_number_of_rows_whatever_it_declares(tmp_path, signature, body, batch):
    added = add(tmp_path, save_graph(tmp_path, signature, body))
    assert (added.manifest.batch, added.warnings) == (batch, ())
    assert added.error < 1e-6
    assert_serves(tmp_path)


def test_a_folders_own_graph_can_be_added_again(tmp_path):
    add(tmp_path, save_graph(tmp_path, "(float[n, 4] x) => (float[n, 3] y)"))
    add(tmp_path, next(tmp_path.glob("added/*.onnx")))
    assert_serves(tmp_path)


def test_a_float64_graph_keeps_its_precision(tmp_path):
    file = save_graph(tmp_path, "(double[n, 4] x) => (double[n, 3] y)", weight=WEIGHT)
    assert add(tmp_path, file, X + 1e6, (X + 1e6) @ WEIGHT).warnings == ()
    assert_serves(tmp_path, X + 1e6, (X + 1e6) @ WEIGHT, atol=1e-8)


def test_columns_that_float32_cannot_resolve_are_named(tmp_path):
    file = save_graph(
        tmp_path,
        "(float[n, 4] x) => (float[n, 3] y)",
        "b = Constant <value_floats = [0.0, 1e6, 0.0]> () y = Gemm(x, w, b)",
    )
    (warning,) = add(tmp_path, file, outputs=Y + np.array([0, 1e6, 0])).warnings
    assert (warning.code, "column 1 of Y" in warning.message) == ("unresolved_columns", True)


def test_external_data_is_copied_in_and_never_read_again(tmp_path):
    external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    file = save_graph(tmp_path, "(float[n, 4] x) => (float[n, 3] y)", **external)
    add(tmp_path, file)
    (tmp_path / "weights.bin").unlink()
    assert_serves(tmp_path)
    with pytest.raises(InvalidInputError, match=r"weights\.bin"):
        add(tmp_path, file)


@pytest.mark.parametrize("standardize", [True, False])
def test_whitened_outputs_come_back_in_the_users_units(tmp_path, standardize):
    inputs = X - X.mean(0)
    outputs = inputs @ WEIGHT * [1, 10, 100] + [5, 0, 1e6]
    scale = outputs.std(0, ddof=1) if standardize else np.ones(3)
    values, vectors = np.linalg.eigh(np.cov(outputs.T / scale[:, None]) + 0.01 * np.eye(3))
    weight = WEIGHT * [1, 10, 100] / scale @ (vectors / np.sqrt(values)) @ vectors.T
    file = save_graph(tmp_path, "(float[n, 4] x) => (float[n, 3] y)", weight=weight.astype("float32"))

    with pytest.raises(InvalidInputError, match="it emits whitened outputs"):
        add(tmp_path, file, inputs, outputs)
    added = add(
        tmp_path, file, inputs, outputs, ZcaOutput(torch.tensor(outputs), epsilon=0.01, standardize=standardize)
    )
    assert (added.manifest.output_space, added.warnings) == ("whitened", ())
    assert_serves(tmp_path, inputs, outputs, atol=1e-3)


@pytest.mark.parametrize(
    ("signature", "body", "cause"),
    [
        ("(float[n, 5] x) => (float[n, 3] y)", PRODUCT, r"takes shape \(any, 5\), but each row of X has shape \(4,\)"),
        ("(float[n, 4] x) => (float[n, 4] y)", "y = Relu(x)", r"shape \(3, 4\), but each row of Y has shape \(3,\)"),
        ("(int64[n, 4] x) => (float[n, 3] y)", "f = Cast <to = 1> (x) y = MatMul(f, w)", "input is int64"),
        ("(float[n, 4] x, float[n, 3] z) => (float[n, 3] y)", "y = Gemm(x, w, z)", r"takes \['x', 'z'\]"),
        ("(float[n, 4] x) => (float[n, 3] y, float[n, 3] z)", f"{PRODUCT} z = Relu(y)", r"returns \['y', 'z'\]"),
        ("(float[n, 4] x) => (float[n, 3] y)", "t = MatMul(x, w) y = Sqrt(t)", "answers its own source data with nan"),
        (
            "(float[n, 4] x) => (float[n, 3] y)",
            "t = MatMul(x, w) r = RandomNormalLike(t) y = Add(t, r)",
            "different answers",
        ),
        (
            "(float[n, 4] x) => (float[n, 3] y)",
            "t = MatMul(x, w) y = Softmax <axis = 0> (t)",
            "depends on the other rows",
        ),
        (
            "(float[5, 4] x) => (float[5, 3] y)",
            "t = MatMul(x, w) y = Softmax <axis = 0> (t)",
            "depends on the other rows",
        ),
        ("(float[n, 4] x) => (float[3, n] y)", "t = MatMul(x, w) y = Transpose(t)", "batch on the first axis"),
        ("(float[n, 4] x) => (float[n, 3] y)", "y = NoSuchOperator(x)", "cannot be loaded or run.*NoSuchOperator"),
    ],
)
def test_an_unusable_graph_is_refused_and_the_old_model_kept(tmp_path, signature, body, cause):
    old = write_surrogate(tmp_path / "added")
    with pytest.raises(InvalidInputError, match=cause):
        add(tmp_path, save_graph(tmp_path, signature, body))
    assert load_model(tmp_path / "added").manifest == old.manifest


@pytest.mark.parametrize(
    ("inputs", "outputs", "whitened", "cause"),
    [
        (X[:, [0, 3, 2, 1]], Y, False, "takes column 1 and column 3 the other way round"),
        (X, Y[:, [1, 0, 2]], False, "in the model's order"),
        (X, Y, True, "leave out --whitened"),
        (X, Y[::-1], False, "mean is nearer"),
    ],
)
def test_a_model_that_does_not_match_its_data_is_refused_unless_allowed(tmp_path, inputs, outputs, whitened, cause):
    old = write_surrogate(tmp_path / "added")
    file = save_graph(tmp_path, "(float[n, 4] x) => (float[n, 3] y)")
    layer = ZcaOutput(torch.tensor(Y)) if whitened else None
    with pytest.raises(InvalidInputError, match=cause):
        add(tmp_path, file, inputs, outputs, layer)
    assert load_model(tmp_path / "added").manifest == old.manifest
    source = Columns(inputs), Columns(outputs)
    assert add_model(tmp_path / "added", file, *source, layer, allow_poor_fit=True).error > 0.3


@pytest.mark.parametrize("seed", range(5))
def test_a_rough_model_of_noisy_and_nearly_equal_outputs_is_accepted(tmp_path, seed):
    rng = np.random.default_rng(seed)
    weight = WEIGHT[:, [0, 0, 1]]
    rough = weight * rng.uniform(0.7, 1.3, weight.shape)
    file = save_graph(tmp_path, "(float[n, 4] x) => (float[n, 3] y)", weight=rough.astype("float32"))
    assert 0.1 < add(tmp_path, file, X, X @ weight + 0.3 * rng.normal(size=Y.shape)).error < 1


def test_axes_in_another_order_are_refused_but_flat_rows_fit(tmp_path):
    file = save_graph(tmp_path, "(float[n, 2, 3] x) => (float[n, 2, 3] y)", "y = Neg(x)")
    rows = np.random.default_rng(1).normal(size=(20, 6))
    for inputs, outputs in [((20, 3, 2), (20, 2, 3)), ((20, 2, 3), (20, 3, 2))]:
        with pytest.raises(InvalidInputError, match="axes in the model's order"):
            add(tmp_path, file, rows.reshape(inputs), -rows.reshape(outputs))
    add(tmp_path, file, rows, -rows)
    assert_serves(tmp_path, rows, -rows)


@pytest.mark.parametrize(
    ("name", "cause"), [("m.onnx", "cannot be loaded"), ("m.pt2", "cannot be loaded"), ("m.pt", "not an .onnx")]
)
def test_a_file_that_is_no_model_is_refused(tmp_path, name, cause):
    (tmp_path / name).write_text("not a model")
    with pytest.raises(InvalidInputError, match=cause):
        add(tmp_path, tmp_path / name)
    assert not (tmp_path / "added").exists()
