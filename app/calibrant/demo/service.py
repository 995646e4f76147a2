"""A real service on loopback with a scratch store, for as long as the demo needs it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from calibrant.client import Client
from calibrant.errors import UnavailableError

_START_SECONDS = 120


@contextmanager
def scratch_service(models: Path) -> Iterator[Client]:
    """A client of `calibrant serve` on `models`. The user's own settings, keys and store are left out of it."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CALIBRANT_")}
    port = _free_port()
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        options = ["--port", str(port), "--models", str(models), "--store", f"sqlite:///{scratch}/store.db"]
        # By default a termination would skip the `finally` below, and leave the service running.
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        command = [sys.executable, "-P", "-m", "calibrant", "serve", *options]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            with Client(f"http://127.0.0.1:{port}") as client:
                _wait_until_ready(client, process, Path(log.name))
                yield client
        finally:
            process.terminate()
            process.wait()
            signal.signal(signal.SIGTERM, handler)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _wait_until_ready(client: Client, process: "subprocess.Popen[bytes]", log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(UnavailableError):
            client.health()
            return
        time.sleep(0.1)
    raise UnavailableError("service_failed", f"the demo's service did not start: {log.read_text()[-2000:]}")
