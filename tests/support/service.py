"""Run the real `calibrant serve` command on loopback, and talk to it."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx
import numpy as np


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60, interval=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(interval)
    return value


class Service:
    def __init__(self, process, port, log, key):
        self.process, self.port, self.log = process, port, log
        self.url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def post(self, path, **fields):
        body = json.dumps(fields, default=np.ndarray.tolist)
        return self.http.post(path, content=body, headers={"Content-Type": "application/json"})

    def ok(self, path, **fields):
        """The answer to a POST that must succeed."""
        response = self.post(path, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def ready(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.http.get("/health/ready").status_code == 200

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def serve(folder, *, wait=True, prefix=(), **settings):
    """Serve `folder/models` on SQLite in `folder`. Keywords are settings; `prefix` is a command to run it under."""
    settings = {"port": free_port(), "models": folder / "models", "store": f"sqlite:///{folder}/store.db", **settings}
    environment = {**os.environ, **{f"CALIBRANT_{name.upper()}": str(value) for name, value in settings.items()}}
    log = folder / f"serve-{settings['port']}.log"
    with log.open("w") as sink:
        command = [*prefix, sys.executable, "-m", "calibrant", "serve"]
        process = subprocess.Popen(command, env=environment, stdout=sink, stderr=sink, start_new_session=True)
    service = Service(process, settings["port"], log, settings.get("api_key"))
    try:
        if wait:
            wait_for(service.ready)
        yield service
    finally:
        service.kill()
        service.http.close()
