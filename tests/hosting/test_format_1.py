"""Folders written in format 1 must open, and give the same answers, in every later release."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from calibrant_models.hosting import Surrogate, load_model
from calibrant_models.hosting.folder import read_part

FOLDERS = Path(__file__).with_name("format_1")
ROWS = np.array([[0.5, -1.0], [2.0, 0.25], [-30.0, 40.0]])


def answer(name):
    model = load_model(FOLDERS / name)
    if isinstance(model, Surrogate):
        return {"outputs": model.predict(ROWS), "scale": model.source.scale}
    return {"latents": model.encode(ROWS), "states": model.decode(model.encode(ROWS))}


def recorded(name):
    return json.loads((FOLDERS / "answers.json").read_text())[name]


@pytest.mark.parametrize("name", ["trained", "encoder", "added"])
def test_a_folder_gives_its_recorded_answers(name):
    for field, values in answer(name).items():
        np.testing.assert_allclose(values, recorded(name)[field], rtol=1e-4, atol=1e-4)


def test_the_weights_that_a_gpu_would_run_give_them_too():
    folder = FOLDERS / "trained"
    network = read_part(folder, load_model(folder).manifest, "weights.safetensors").to(torch.device("cpu"))
    np.testing.assert_allclose(network(torch.tensor(ROWS)), recorded("trained")["outputs"], rtol=1e-4, atol=1e-4)
