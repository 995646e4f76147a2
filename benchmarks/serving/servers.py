"""Starting each server, and speaking its format."""

import io
import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import orjson

from benchmarks import ROOT
from benchmarks.load import AUTHORIZATION, KEY, Post
from benchmarks.serving.workload import ZCA_OPTIONS
from calibrant import Client
from calibrant.wire.npy import encode_npy
from support.redis import redis_server
from support.service import Service, free_port, serve, wait_for

JSON = {"Content-Type": "application/json"}


class Server:
    """`processes` and their descendants are what it is charged for."""

    def __init__(self, service, *others):
        self.service, self.processes = service, [service.process, *others]

    def batches(self, case):
        """The batch sizes to try: None for a server that has no such setting, and none if it lacks the format."""
        return case.batches

    def ask(self, post, case):
        response = self.service.http.post(post.target, content=post.body, headers=post.headers)
        assert response.status_code == 200, response.text
        return np.reshape(self.read(response.content, case), (case.rows, -1))


class Calibrant(Server):
    def batches(self, case):
        return (None,)

    def post(self, domain, rows, case, batch):
        if case.binary:
            headers = AUTHORIZATION | {"Content-Type": "application/x-npy"}
            return Post(f"/predict?model=mlp&domain=d{domain}", encode_npy(rows), headers)
        fields = {"model": "mlp", "domain": f"d{domain}", "inputs": rows.tolist()}
        return Post("/predict", orjson.dumps(fields), AUTHORIZATION | JSON)

    def read(self, body, case):
        return np.load(io.BytesIO(body)) if case.binary else orjson.loads(body)["outputs"]


class Mosec(Server):
    module = "benchmarks.serving.mosec_peer"

    def post(self, domain, rows, case, batch):
        if case.binary:
            return Post(f"/batch{batch}", bytes([domain]) + rows.tobytes())
        return Post(f"/batch{batch}", orjson.dumps({"domain": domain, "inputs": rows.tolist()}), JSON)

    def read(self, body, case):
        return np.frombuffer(body, np.float32) if case.binary else orjson.loads(body)["outputs"]


class MLServer(Server):
    module = "benchmarks.serving.mlserver_peer"

    def batches(self, case):
        return () if case.binary else sorted({1, max(case.batches)})

    def post(self, domain, rows, case, batch):
        tensors = [
            {"name": "inputs", "shape": rows.shape, "datatype": "FP32", "data": rows.ravel().tolist()},
            {"name": "domain", "shape": [1], "datatype": "INT32", "data": [domain]},
        ]
        return Post(f"/v2/models/batch{batch}/infer", orjson.dumps({"inputs": tensors}), JSON)

    def read(self, body, case):
        return orjson.loads(body)["outputs"][0]["data"]


def add_model(folder):
    command = [sys.executable, "-m", "calibrant", "add", "mlp", "network.pt2", "--models", "models"]
    files = ["--inputs", "inputs.npy", "--outputs", "outputs.npy"]
    subprocess.run([*command, *files], cwd=folder, check=True, stdout=sys.stderr)


@contextmanager
def calibrant(workload, *others, **settings):
    with serve(workload.folder, api_key=KEY, device="cpu", **settings) as service:
        with Client(service.url, api_key=KEY) as client:
            for domain, outputs in enumerate(workload.targets):
                client.calibrate("mlp", f"d{domain}", outputs=outputs, method="zca", options=ZCA_OPTIONS)
        yield Calibrant(service, *others)


@contextmanager
def calibrant_on_redis(workload):
    with redis_server(workload.folder) as redis, calibrant(workload, redis.process, store=redis.url) as server:
        yield server


@contextmanager
def peer(kind, runtime, python, workload, cases):
    port = free_port()
    settings = {
        "PEER_FOLDER": workload.folder,
        "PEER_RUNTIME": runtime,
        "PEER_BATCHES": " ".join({str(size) for case in cases for size in (1, *case.batches)}),
        "PEER_PORT": port,
        "MOSEC_PORT": port,
        "MOSEC_ADDRESS": "127.0.0.1",
        "MOSEC_LOG_LEVEL": "warning",
        "MOSEC_PATH": workload.folder / f"mosec-{port}",
        "OMP_NUM_THREADS": 1,
        "OPENBLAS_NUM_THREADS": 1,
        "ORT_DISABLE_TELEMETRY": 1,
    }
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    log = workload.folder / f"peer-{port}.log"
    with log.open("w") as sink:
        process = subprocess.Popen(
            [python, "-m", kind.module], cwd=ROOT, env=environment, stdout=sink, stderr=sink, start_new_session=True
        )
    server = kind(Service(process, port, log, None))
    try:
        wait_for(lambda: _answers(server, workload, cases), seconds=180, interval=0.5)
        yield server
    finally:
        server.service.kill()


def _answers(server, workload, cases):
    assert server.service.process.poll() is None, server.service.log.read_text()
    posts = [server.post(0, workload.queries[0, :1], case, size) for case in cases for size in server.batches(case)]
    with suppress(httpx.TransportError):
        return all(server.service.http.post(p.target, content=p.body, headers=p.headers).is_success for p in posts)
