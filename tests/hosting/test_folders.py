import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from calibrant_models.errors import InvalidInputError
from calibrant_models.hosting import MANIFEST, Columns, load_model, read_manifest
from calibrant_models.hosting.install import install_surrogate
from calibrant_models.hosting.runtime import batch_limits, in_batches
from support.models import write_encoder, write_surrogate


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def edit_manifest(folder, **changes):
    (folder / MANIFEST).write_text(json.dumps({**json.loads((folder / MANIFEST).read_text()), **changes}))


def test_a_loaded_model_computes_its_network_for_any_number_of_rows(tmp_path):
    toy = write_surrogate(tmp_path / "toy", hidden=(8, 8))
    model = load_model(tmp_path / "toy")
    for count in (1, 2, 1500):
        rows = toy.draw(count)
        np.testing.assert_allclose(model.predict(rows), toy(rows), atol=1e-5)
    assert model.manifest.input_names == ("x0", "x1", "x2", "x3")
    np.testing.assert_allclose(model.source.mean, toy.outputs.mean(0))


def test_answers_have_the_type_of_the_rows_and_leave_them_alone(tmp_path):
    toy = write_surrogate(tmp_path / "toy")
    model = load_model(tmp_path / "toy", torch.device("cpu"))
    rows = toy.draw(10)[::2]
    rows.flags.writeable = False
    answer = model.predict(rows)
    assert answer.dtype == np.float64
    assert torch.equal(model.predict(torch.tensor(rows)), torch.from_numpy(answer))


def test_threads_share_a_model(tmp_path):
    toy = write_surrogate(tmp_path / "toy", hidden=(64, 64))
    predict = load_model(tmp_path / "toy").predict
    batches = [toy.draw(50 + seed, seed) for seed in range(64)]
    with ThreadPoolExecutor(4) as pool:
        for rows, answer in zip(batches, pool.map(predict, batches), strict=True):
            np.testing.assert_array_equal(answer, predict(rows))


def test_an_encoder_maps_the_last_axis(tmp_path):
    matrix = write_encoder(tmp_path / "codec", channels=3, latents=5)
    encoder = load_model(tmp_path / "codec")
    states = np.random.default_rng(0).normal(size=(2, 7, 3))
    np.testing.assert_allclose(encoder.encode(states), states @ matrix, atol=1e-5)
    torch.testing.assert_close(
        encoder.decode(encoder.encode(torch.tensor(states))), torch.tensor(states), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize(("least", "most"), [(1, 4), (4, 4), (3, 5)])
def test_batches_stay_within_their_limits(least, most):
    def double(rows):
        assert least <= len(rows) <= most
        return 2 * rows

    for count in range(1, 14):
        rows = np.arange(2.0 * count).reshape(count, 2)
        np.testing.assert_array_equal(in_batches(double, least, most)(rows), 2 * rows)
        assert torch.equal(in_batches(double, least, most)(torch.tensor(rows)), torch.tensor(2 * rows))


def test_wide_models_get_few_rows_at_a_time():
    assert batch_limits((1, None), (65_536, 4), trained=False) == (1, 1)
    assert batch_limits((1, None), (4, 65_536), trained=True) == (1, 64)
    assert batch_limits((1024, 1024), (4, 4), trained=False) == (1024, 1024)


def test_the_fingerprint_covers_weights_moments_and_column_order(tmp_path):
    toy = write_surrogate(tmp_path / "toy")
    names = toy.manifest.input_names

    def fingerprint(names=names, outputs=toy.outputs):
        columns = Columns(toy.inputs, names), Columns(outputs, toy.manifest.output_names)
        return install_surrogate(tmp_path / "other", toy.network, *columns).fingerprint

    assert fingerprint() == toy.manifest.fingerprint
    others = fingerprint(names=names[::-1]), fingerprint(outputs=toy.outputs + 1)
    assert len({toy.manifest.fingerprint, write_surrogate(tmp_path / "b", seed=1).manifest.fingerprint, *others}) == 4
    exported_again = toy.manifest.model_copy(update={"files": {**toy.manifest.files, "model.onnx": "0" * 64}})
    assert exported_again.sealed().fingerprint == toy.manifest.fingerprint


def test_replacing_a_model_removes_its_files_and_keeps_the_users(tmp_path):
    write_surrogate(tmp_path / "toy")
    (tmp_path / "toy/notes.txt").write_text("mine")
    new = write_surrogate(tmp_path / "toy", seed=1)
    write_surrogate(tmp_path / "fresh", seed=1)
    assert contents(tmp_path / "toy") == {**contents(tmp_path / "fresh"), "notes.txt": b"mine"}
    assert read_manifest(tmp_path / "toy") == new.manifest
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fresh", "toy"]


@pytest.mark.parametrize("renames", range(4))
def test_a_replacement_that_fails_at_any_step_leaves_the_old_model(tmp_path, monkeypatch, renames):
    old = write_surrogate(tmp_path / "toy")
    replace, allowed = Path.replace, iter(range(renames))

    def failing(path, target):
        if next(allowed, None) is None:
            raise OSError("no space left")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(OSError, match="no space"):
        write_surrogate(tmp_path / "toy", seed=1)
    np.testing.assert_allclose(load_model(tmp_path / "toy").predict(old.inputs), old.outputs, atol=1e-5)


def test_other_users_can_read_a_folder_as_the_umask_allows(tmp_path):
    write_surrogate(tmp_path / "toy")
    (tmp_path / "plain").mkdir()
    assert (tmp_path / "toy").stat().st_mode == (tmp_path / "plain").stat().st_mode


DAMAGE = {
    "manifest.json cannot be read": lambda folder: (folder / MANIFEST).unlink(),
    "Invalid JSON": lambda folder: (folder / MANIFEST).write_text('{"format": 1'),
    "input_shape": lambda folder: edit_manifest(folder, input_shape="wide"),
    "was edited": lambda folder: edit_manifest(folder, input_names=["x1", "x0", "x2", "x3"]),
    "files: model.onnx": lambda folder: edit_manifest(folder, files={"model.onnx": "../../elsewhere"}),
    "onnx cannot be read": lambda folder: next(folder.glob("*.onnx")).unlink(),
    "onnx does not match": lambda folder: os.truncate(next(folder.glob("*.onnx")), 100),
    "safetensors does not match": lambda folder: os.truncate(next(folder.glob("source*")), 100),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_folder_names_its_damage(tmp_path, cause):
    write_surrogate(tmp_path / "toy")
    DAMAGE[cause](tmp_path / "toy")
    with pytest.raises(InvalidInputError, match=f"'toy' is damaged: .*{cause}") as raised:
        load_model(tmp_path / "toy")
    assert raised.value.code == "damaged_model"


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    write_surrogate(tmp_path / "toy")
    edit_manifest(tmp_path / "toy", format=2, kind="something new")
    with pytest.raises(InvalidInputError, match=r"format 2.*upgrade"):
        load_model(tmp_path / "toy")


def test_loading_imports_no_exporter(tmp_path):
    write_surrogate(tmp_path / "toy")
    script = (
        "import sys, pathlib; from calibrant_models.hosting import load_model; load_model(pathlib.Path(sys.argv[1])); "
        "print(sorted({'onnx', 'onnxscript', 'torch._dynamo', 'sympy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "toy"], text=True) == "[]\n"
