"""Each kind of model goes through `calibrant add`, /calibrate and /predict."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor
from sklearn.neural_network import MLPRegressor

from calibrant.cli import main
from support.architectures import ARCHITECTURES, build, run, save_program
from support.service import serve


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("regressors")


@pytest.fixture(scope="module")
def service(folder):
    with serve(folder) as running:
        yield running


def check_calibrates(service, folder, file, function, inputs):
    """Add `file`, then learn a domain in which its outputs are scaled and offset."""
    name, outputs = file.stem, function(inputs)
    np.save(folder / "x.npy", inputs)
    np.save(folder / "y.npy", outputs)
    paths = ["--inputs", folder / "x.npy", "--outputs", folder / "y.npy", "--models", folder / "models"]
    assert main(["add", name, str(file), *map(str, paths)]) == 0

    solved, fresh = np.split(np.random.default_rng(1).normal(size=(148, *inputs.shape[1:])), [128])
    source = np.array(service.ok("/predict", model=name, inputs=fresh)["outputs"])
    assert source.shape == (len(fresh), *outputs.shape[1:])
    np.testing.assert_allclose(source, function(fresh), atol=1e-5)

    spread = outputs.std(0)
    service.ok("/calibrate", model=name, domain="d", inputs=solved, outputs=1.5 * function(solved) + 2 * spread)
    calibrated = np.array(service.ok("/predict", model=name, domain="d", inputs=fresh)["outputs"])
    misses = (calibrated - 1.5 * function(fresh) - 2 * spread) / spread
    assert np.sqrt(np.mean(misses**2)) < 0.05


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_torch_model(service, folder, capsys, name):
    model, inputs = build(name)
    file = save_program(model, inputs[:2], folder / f"{name}.pt2")
    check_calibrates(service, folder, file, lambda rows: run(model, rows), inputs)
    assert "warning" not in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestRegressor(5, max_depth=4, random_state=0),
        MLPRegressor(hidden_layer_sizes=(8,), max_iter=20, random_state=0),
    ],
    ids=["forest", "perceptron"],
)
def test_a_scikit_learn_export(service, folder, estimator):
    """Both declare one output. The forest returns (n, 3), and the perceptron (3n, 1)."""
    inputs = np.random.default_rng(0).normal(size=(200, 4))
    estimator.fit(inputs, np.tanh(inputs[:, :3]) + inputs[:, 1:])
    file = folder / f"{type(estimator).__name__}.onnx"
    file.write_bytes(to_onnx(estimator, inputs[:1].astype("float32")).SerializeToString())
    check_calibrates(service, folder, file, estimator.predict, inputs)
