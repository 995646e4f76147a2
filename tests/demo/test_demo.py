import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from calibrant.cli import main
from support.models import write_encoder, write_surrogate
from support.readme import run_blocks
from support.service import Service, free_port, wait_for


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder that the demo ran in, and what it printed. The user's own settings would break it if it used them."""
    folder = tmp_path_factory.mktemp("demo") / "it's mine"
    folder.mkdir()
    settings = {"CALIBRANT_MODELS": str(folder / "own"), "CALIBRANT_STORE": f"sqlite:///{folder}/own.db"}
    command = [sys.executable, "-m", "calibrant", "demo"]
    return folder, subprocess.check_output(command, cwd=folder, env={**os.environ, **settings}, text=True)


def figures(printed, title):
    return [list(map(float, row.split())) for row in re.findall(rf"^{title} +([-+.e\d ]+)$", printed, re.MULTILINE)]


def test_the_demo_shows_calibration_winning_and_touches_nothing_else(demo):
    folder, printed = demo
    (source,), (zca,), (grid, forecast) = (
        figures(printed, title) for title in ("Source model", "ZCA, from outputs alone", "Default")
    )
    assert all(ours < theirs < before for ours, theirs, before in zip(grid, zca, source, strict=True))
    assert forecast[0] < figures(printed, "Last state repeated")[0][0] / 3
    assert [path.name for path in folder.iterdir()] == ["calibrant-demo"]


def test_the_closing_commands_work_when_pasted(demo, tmp_path):
    serve, calibrate, predict = re.findall(r"^  (\S*(?:calibrant|curl).*)$", demo[1], re.MULTILINE)
    port, log = free_port(), tmp_path / "log"
    with log.open("w") as sink:
        command = [*shlex.split(serve), "--port", str(port)]
        service = Service(subprocess.Popen(command, cwd=tmp_path, stderr=sink, start_new_session=True), port, log, None)
    try:
        wait_for(service.ready)
        for command, field in ((calibrate, '"diagnostics"'), (predict, '"outputs"')):
            pasted = command.replace("127.0.0.1:8000", f"127.0.0.1:{port}")
            assert field in subprocess.check_output(pasted, shell=True, cwd=tmp_path, text=True)
    finally:
        service.kill()
        service.http.close()


def test_the_readmes_commands_work_in_its_folder(demo):
    answers = [json.loads(printed) for printed in run_blocks(demo[0], "calibrant-demo/")]
    assert not any("error" in answer for answer in answers)
    calibration, prediction, zca, stored = answers
    assert (calibration["n_samples"], prediction["version"]) == (32, calibration["version"])
    assert (zca["method"], stored["version"]) == ("zca", zca["version"])
    width = len(prediction["outputs"][0])
    assert (np.shape(stored["parameters"]["mu_t"]), np.shape(stored["parameters"]["S_t"])) == ((width,), (width, width))


def test_prepare_keeps_the_models_that_are_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_surrogate(tmp_path / "models/ieee30")
    write_encoder(tmp_path / "models/lorenz63")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert main(["demo", "--models", "models", "--prepare"]) == 0
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
