"""The ways to reach the service.

`calibrator(subject)` returns a function of a domain's name. `predictor(subject, domain, query)` returns a call to
time, and a function that turns its result into arrays. Either returns None where the interface lacks the operation.
"""

import http.client
import io
import subprocess
import sys
from functools import partial
from urllib.parse import urlencode

import numpy as np
import orjson
import polars
import tritonclient.http as triton

from benchmarks.load import AUTHORIZATION, KEY, as_json
from benchmarks.processes import peak_in
from calibrant.wire.npy import encode_npy, encode_npz

ARRAYS = ("outputs", "lower", "upper")


def split(fields):
    """The arrays, and the rest."""
    arrays = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    return arrays, {name: value for name, value in fields.items() if name not in arrays}


def read_members(members):
    return np.array([members[name] for name in ARRAYS if name in members])


class Json:
    """Bodies are encoded beforehand and decoded afterwards, so the time is the service's."""

    title, content_type = "JSON", "application/json"

    def __init__(self, port):
        self.port = port

    def encode(self, arrays):
        return as_json(**arrays)

    def decode(self, body):
        return read_members(orjson.loads(body))

    def calibrator(self, subject):
        send = self.sender("/calibrate", subject.samples | {"model": subject.model, "method": subject.method})
        return lambda domain: send(domain=domain)

    def predictor(self, subject, domain, query):
        return self.sender("/predict", query | {"model": subject.model, "domain": domain}), self.decode

    def sender(self, path, fields):
        """A function that posts `fields` on a connection of its own. Its keywords join the query string."""
        arrays, scalars = split(fields)
        body, headers = self.encode(arrays), AUTHORIZATION | {"Content-Type": self.content_type}
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.connect()

        def send(**more):
            connection.request("POST", f"{path}?{urlencode(scalars | more)}", body, headers)
            response = connection.getresponse()
            answer = response.read()
            assert response.status == 200, answer
            return answer

        return send


class Npz(Json):
    title, content_type = "`.npz`", "application/x-npz"

    def encode(self, arrays):
        return encode_npz(arrays)

    def decode(self, body):
        return read_members(np.load(io.BytesIO(body)))


class Npy(Json):
    title, content_type = "`.npy`", "application/x-npy"

    def encode(self, arrays):
        return encode_npy(arrays["inputs"])

    def decode(self, body):
        return np.array(np.load(io.BytesIO(body)), ndmin=3)

    def calibrator(self, subject):
        return None

    def predictor(self, subject, domain, query):
        return super().predictor(subject, domain, query) if "inputs" in query else None


class Oip:
    """The Open Inference Protocol with binary tensors, through tritonclient."""

    title = "OIP"

    def __init__(self, port):
        self.client = triton.InferenceServerClient(f"127.0.0.1:{port}")

    def calibrator(self, subject):
        return None

    def predictor(self, subject, domain, query):
        arrays, scalars = split(query | {"domain": domain})

        def call():
            tensors = [
                triton.InferInput(name, rows.shape, "FP64").set_data_from_numpy(rows) for name, rows in arrays.items()
            ]
            # tritonclient writes into the headers that it is given.
            result = self.client.infer(subject.model, tensors, parameters=scalars, headers=dict(AUTHORIZATION))
            return {name: array for name in ARRAYS if (array := result.as_numpy(name)) is not None}

        return call, read_members


class Python:
    def __init__(self, title, client):
        self.title, self.client = title, client

    def calibrator(self, subject):
        return partial(self.client.calibrate, subject.model, method=subject.method, **subject.samples)

    def predictor(self, subject, domain, query):
        def read(prediction):
            return np.array([array for name in ARRAYS if (array := getattr(prediction, name)) is not None])

        return partial(self.client.predict, subject.model, domain, **query), read


class Command:
    """The whole command, from CSV files to a CSV file. `peak` is its highest resident memory so far, in MiB."""

    title = "Command"
    # The kernel's own figure for a child would start from this process's size.
    _MAIN = "from calibrant.cli import main; code = main(); print(open('/proc/self/status').read()); exit(code)"

    def __init__(self, url, folder):
        self.url, self.folder, self.peak = url, folder, 0.0

    def calibrator(self, subject):
        words = self._words(subject.samples | {"model": subject.model, "method": subject.method})
        return lambda domain: self._run("calibrate", "--domain", domain, *words)

    def predictor(self, subject, domain, query):
        out = self.folder / "answer.csv"
        words = self._words(query | {"model": subject.model, "domain": domain, "out": out})

        def read(_):
            table = polars.read_csv(out).drop("step", strict=False)
            bounds = [polars.selectors.ends_with(f"_{name}") for name in ARRAYS[1:]]
            parts = (table.select(columns) for columns in (~(bounds[0] | bounds[1]), *bounds))
            return np.array([part.to_numpy() for part in parts if part.width])

        return partial(self._run, "predict", *words), read

    def _words(self, fields):
        arrays, options = split(fields)
        for name, rows in arrays.items():
            options[name] = self.folder / f"{name}.csv"
            schema = [f"{'x' if name == 'inputs' else 'y'}{index}" for index in range(rows.shape[1])]
            polars.DataFrame(rows, schema, orient="row").write_csv(options[name])
        return [f"--{name}={value}" for name, value in options.items()]

    def _run(self, *words):
        command = [sys.executable, "-c", self._MAIN, *words, "--url", self.url]
        done = subprocess.run(command, env={"CALIBRANT_API_KEY": KEY}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self.peak = max(self.peak, peak_in(done.stdout))
