"""A model gives the same answers on a GPU as on the CPU."""

import numpy as np
import pytest
import torch

from calibrant_models.hosting import Columns, load_model
from calibrant_models.hosting.foreign import add_model
from calibrant_models.training import TrainingOptions, fit_network, train_surrogate
from calibrant_models.zca_output import ZcaOutput
from support.architectures import ARCHITECTURES, build, run, save_program
from support.models import write_encoder

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda", 0)


def assert_parity(function, rows):
    for count in (1, len(rows)):
        answer = function(torch.tensor(rows[:count], device=GPU))
        assert (answer.device, answer.dtype) == (GPU, torch.float64)
        np.testing.assert_allclose(answer.cpu(), function(rows[:count]), atol=2e-5)


def smooth_data():
    inputs = np.random.default_rng(0).normal(size=(600, 5))
    return Columns(inputs), Columns(np.sin(inputs[:, :3] + inputs[:, 2:] / 2))


def test_a_trained_model(tmp_path):
    train_surrogate(tmp_path / "m", *smooth_data(), TrainingOptions(steps=100, skip="cubic"))
    assert_parity(load_model(tmp_path / "m", GPU).predict, np.random.default_rng(1).normal(size=(10_000, 5)))


def test_an_encoder(tmp_path):
    write_encoder(tmp_path / "m")
    encoder, states = load_model(tmp_path / "m", GPU), np.random.default_rng(0).normal(size=(50, 3))
    assert_parity(encoder.encode, states)
    assert_parity(encoder.decode, encoder.encode(states))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_users_program_runs_on_the_device(tmp_path, caplog, name):
    model, inputs = build(name)
    outputs = Columns(run(model, inputs))
    file = save_program(model, inputs[:2], tmp_path / "m.pt2")
    add_model(tmp_path / "m", file, Columns(inputs), outputs, ZcaOutput(outputs.rows), allow_poor_fit=True)
    assert_parity(load_model(tmp_path / "m", GPU).predict, inputs.reshape(len(inputs), -1))
    assert "runs on the CPU" not in caplog.text


def test_a_users_graph(tmp_path):
    model, inputs = build("mlp")
    torch.onnx.export(model, (torch.zeros(2, 4),), tmp_path / "m.onnx")
    add_model(tmp_path / "m", tmp_path / "m.onnx", Columns(inputs), Columns(run(model, inputs)))
    assert_parity(load_model(tmp_path / "m", GPU).predict, inputs)


@pytest.mark.parametrize("choices", [{}, {"targets": "anchored", "whiten_layers": True, "hidden": (32,)}])
def test_training_on_the_device_is_about_as_accurate(choices):
    options = TrainingOptions(steps=600, **choices)
    assert fit_network(*smooth_data(), options, GPU).error < 1.5 * fit_network(*smooth_data(), options).error
