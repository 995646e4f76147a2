"""Users' `.pt2` files."""

import numpy as np
import pytest
import torch
from torch import nn

from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting import Columns, load_model
from calibrant_models.hosting.foreign import add_model
from support.architectures import build, run, save_program


class Scribbler(nn.Module):
    """Changes its argument, answers with a dictionary, and uses a function that ONNX lacks."""

    def forward(self, rows):
        return {"y": torch.special.bessel_j0(rows.mul_(2))}


def add(folder, model, inputs, outputs, example_rows=2, **export):
    file = save_program(model, inputs[:example_rows], folder / "model.pt2", **export)
    return add_model(folder / "added", file, Columns(inputs), Columns(outputs))


def test_a_fixed_batch_serves_any_number_of_rows_from_the_onnx_copy_alone(tmp_path):
    model, inputs = build("mlp")
    added = add(tmp_path, model, inputs, run(model, inputs), example_rows=1, batch=None)
    assert added.warnings == ()
    next((tmp_path / "added").glob("*.pt2")).unlink()
    np.testing.assert_allclose(load_model(tmp_path / "added").predict(inputs), run(model, inputs), atol=1e-6)


def test_a_model_with_no_onnx_form_runs_in_torch_within_its_batch_limits(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(30, 2))
    outputs = torch.special.bessel_j0(torch.tensor(2 * inputs)).numpy()
    batch = torch.export.Dim("batch", min=4, max=8)
    added = add(tmp_path, Scribbler(), inputs, outputs, example_rows=5, batch=batch, dtype=torch.float64)
    assert ([warning.code for warning in added.warnings], added.manifest.batch) == (["no_onnx_copy"], (4, 8))
    for count in (1, 30):
        rows = inputs[:count].copy()
        np.testing.assert_allclose(load_model(tmp_path / "added").predict(rows), outputs[:count], atol=1e-12)
        np.testing.assert_array_equal(rows, inputs[:count])


@pytest.mark.parametrize("layer", [nn.Dropout(0.1), nn.BatchNorm2d(2)], ids=["dropout", "batch norm"])
def test_a_model_exported_in_training_mode_is_refused(tmp_path, layer):
    _, inputs = build("cnn")
    with pytest.raises(InvalidInputError, match=r"call model\.eval\(\)"):
        add(tmp_path, layer.train(), inputs, inputs)
