"""ONNX Runtime's telemetry, which its wheels have on, stays off."""

import subprocess
import sys


def test_the_runtime_keeps_no_device_id_and_no_queue_of_reports(tmp_path):
    command = [sys.executable, "-c", "import calibrant_models.hosting.runtime"]
    subprocess.run(command, env={"HOME": str(tmp_path)}, check=True)
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]
