"""ONNX Runtime's telemetry, which its wheels have on, stays off."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize("variables", [{}, {"ORT_DISABLE_TELEMETRY": ""}])
def test_the_runtime_keeps_no_device_id_and_no_queue_of_reports(tmp_path, variables):
    command = [sys.executable, "-c", "import calibrant_models.hosting.runtime"]
    subprocess.run(command, env={"HOME": str(tmp_path), **variables}, check=True)
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]
