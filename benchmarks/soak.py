"""Send the service mixed traffic at a steady rate, and fail if its memory grows.

There are predictions in every format, refused requests, calibrations, deletes, scrapes and dropped connections, over
more domains than the cache holds. Every status is checked, and so is every prediction.
"""

import argparse
import http.client
import random
import socket
import sys
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import numpy as np
import orjson

from benchmarks.load import AUTHORIZATION, KEY, Post, as_json
from benchmarks.problems import chaotic_states, correlated_rows, shifted_outputs, write_model
from benchmarks.processes import MIB, anonymous_mib, family
from benchmarks.report import print_hardware, print_header, print_row
from calibrant.wire.npy import decode_npy, decode_npz, encode_npy, encode_npz
from calibrant_models import surrogate
from support.metrics import Scrape
from support.redis import redis_server
from support.service import serve

DOMAINS, CACHE_BYTES, CALLERS = 240, 2 * MIB, 8
# Allocators, caches and the store's retained versions fill up in this share of the run.
WARM_UP = 0.4
NPY, NPZ = ({"Content-Type": f"application/x-{kind}"} for kind in ("npy", "npz"))


class Caller:
    """One connection's traffic. `answers` holds what each model and domain first answered, which must not change."""

    def __init__(self, port, model, answers, seed):
        self.port, self.model, self.answers, self.random = port, model, answers, random.Random(seed)
        self.connection, self.sent = http.client.HTTPConnection("127.0.0.1", port, timeout=60), 0
        self.rows, self.states, self.raw = model.draw(64, DOMAINS), chaotic_states(300, 3), correlated_rows(64, 8)

    def send(self, method, target, body=None, headers=None, status=200):
        self.connection.request(method, target, body, AUTHORIZATION | (headers or {}))
        response = self.connection.getresponse()
        answer = response.read()
        assert response.status == status, (target, response.status, answer)
        self.sent += 1
        return answer

    def calibrate(self, index, name=None):
        """The same index always gives the same calibration."""
        inputs, method = self.model.draw(32, index), [*surrogate.METHODS][index % len(surrogate.METHODS)]
        body = encode_npz({"inputs": inputs, "outputs": shifted_outputs(self.model, inputs, index)})
        self.send("POST", f"/calibrate?model=mlp&domain={name or index}&method={method}", body, NPZ)

    def calibrate_others(self):
        self.send("POST", "/calibrate", as_json(domain="series", trajectory=self.states))
        self.send("POST", "/calibrate", as_json(model="whiten", domain="table", inputs=self.raw))

    def check(self, name, outputs):
        """Answers to the first rows of one table, so that a shorter one must begin a longer one."""
        first = self.answers.setdefault(name, outputs)
        assert np.allclose(outputs, first[: len(outputs)], rtol=0, atol=1e-4), name

    def choose(self):
        """A domain, of which a few are busy and most are rare, and some rows."""
        return str(int(DOMAINS * self.random.random() ** 3)), self.rows[: self.random.choice([1, 1, 1, 8, 64])]

    def predict_json(self):
        domain, rows = self.choose()
        answer = self.send("POST", "/predict", as_json(model="mlp", domain=domain, inputs=rows))
        self.check(domain, orjson.loads(answer)["outputs"])

    def predict_npy(self, domain=None, rows=None):
        if domain is None:
            domain, rows = self.choose()
        answer = self.send("POST", f"/predict?model=mlp&domain={domain}", encode_npy(rows), NPY)
        self.check(domain, decode_npy(answer))

    def predict_npz(self):
        domain, rows = self.choose()
        answer = self.send(
            "POST", f"/predict?model=mlp&domain={domain}&interval=0.9", encode_npz({"inputs": rows}), NPZ
        )
        self.check(domain, decode_npz(answer, MIB)["outputs"])

    def predict_oip(self):
        domain, rows = self.choose()
        tensor = {"name": "inputs", "shape": rows.shape, "datatype": "FP64", "data": rows.ravel()}
        answer = self.send("POST", "/v2/models/mlp/infer", as_json(inputs=[tensor], parameters={"domain": domain}))
        self.check(domain, np.reshape(orjson.loads(answer)["outputs"][0]["data"], (len(rows), -1)))

    def predict_others(self):
        for fields in ({"domain": "series", "steps": 20}, {"model": "whiten", "domain": "table", "inputs": self.raw}):
            self.check(fields["domain"], orjson.loads(self.send("POST", "/predict", as_json(**fields)))["outputs"])

    def be_refused(self):
        """Names never repeat, so anything that the service kept for each would show."""
        name, row = uuid4().hex, self.rows[0]
        requests = [
            ("/predict", as_json(model="mlp", domain=name, inputs=row), None, 404),
            (f"/predict?model={name}", encode_npy(row), NPY, 404),
            (f"/{name}", b"", None, 404),
            ("/predict", b'{"inputs": [[1, 2', None, 400),
            ("/predict", as_json(model="mlp", inputs=row[1:]), None, 422),
            ("/predict?model=mlp", encode_npy(row * np.nan), NPY, 422),
            ("/calibrate", as_json(model="mlp", domain=name, outputs=row, method=name), None, 422),
            ("/predict", b"{}", {"Authorization": f"Bearer {name}"}, 401),
        ]
        self.send("POST", *self.random.choice(requests))

    def reconnect(self):
        """Close this connection, and drop another in the middle of a body."""
        self.connection.close()
        with socket.create_connection(("127.0.0.1", self.port)) as other:
            other.sendall(Post("/predict", as_json(model="mlp", inputs=self.rows), AUTHORIZATION).raw()[:-100])

    def replace(self):
        self.calibrate(self.random.randrange(DOMAINS))

    def come_and_go(self):
        name = uuid4().hex
        self.calibrate(0, name)
        answer = self.send("POST", f"/predict?model=mlp&domain={name}", encode_npy(self.rows), NPY)
        self.check("0", decode_npy(answer))
        self.send("DELETE", f"/models/mlp/domains/{name}")

    def evaluate(self):
        domain, _ = self.choose()
        body = encode_npz({"inputs": self.rows, "outputs": shifted_outputs(self.model, self.rows, int(domain))})
        self.send("POST", f"/evaluate?model=mlp&domain={domain}", body, NPZ)

    def look(self):
        targets = ["/metrics", "/health/ready", "/models/mlp/domains", f"/models/mlp/domains/{self.choose()[0]}"]
        self.send("GET", self.random.choice(targets))

    def run(self, rate, stop):
        weights = {
            self.predict_json: 350,
            self.predict_npy: 300,
            self.predict_npz: 80,
            self.predict_oip: 80,
            self.predict_others: 20,
            self.be_refused: 100,
            self.reconnect: 50,
            self.look: 8,
            self.evaluate: 5,
            self.replace: 3,
            self.come_and_go: 3,
            self.calibrate_others: 1,
        }
        due = time.monotonic()
        while not stop.wait(due - time.monotonic()):
            self.random.choices([*weights], [*weights.values()])[0]()
            due += self.random.expovariate(rate)


def watch(process, callers, running, seconds):
    """Anonymous memory in each second. It ends early if a caller fails."""
    print_header("Anonymous MiB", "Minute", "Requests so far", "Lowest", "Median", "Highest", "Open files", "Threads")
    readings = []
    while len(readings) < seconds and not wait(running, 1, FIRST_EXCEPTION).done:
        readings.append(anonymous_mib(process))
        if len(readings) % 60 == 0 or len(readings) == seconds:
            minute, members = (len(readings) - 1) // 60, family(process)
            memory = (f"{summary(readings[60 * minute :]):.1f}" for summary in (min, np.median, max))
            files, threads = sum(each.num_fds() for each in members), sum(each.num_threads() for each in members)
            print_row(minute + 1, f"{sum(caller.sent for caller in callers):,}", *memory, files, threads)
    return readings


def soak(folder, seconds, rate, **settings):
    model, answers, stop = write_model(folder / "models" / "mlp", 60), {}, threading.Event()
    with serve(folder, api_key=KEY, device="cpu", cache_bytes=CACHE_BYTES, **settings) as service:
        callers = [Caller(service.port, model, answers, seed) for seed in range(CALLERS)]
        callers[0].calibrate_others()
        for index in range(DOMAINS):
            callers[0].calibrate(index)
            callers[0].predict_npy(str(index), callers[0].rows)
        with ThreadPoolExecutor(CALLERS) as pool:
            running = [pool.submit(caller.run, rate / CALLERS, stop) for caller in callers]
            try:
                readings = watch(service.process, callers, running, seconds)
            finally:
                stop.set()
        faults = [line for line in service.log.read_text().splitlines() if '"level":"error"' in line]
        assert not faults, faults
        for each in running:
            each.result()
        scrape = Scrape(service.http.get("/metrics").content)
    hits, misses = (scrape.value("calibrant_cache_lookups_total", result=result) for result in ("hit", "miss"))
    print(f"\nThe cache missed {misses / (hits + misses):.0%} of its look-ups.")
    return readings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="default: %(default)s")
    parser.add_argument("--rate", type=float, default=200, help="actions a second (default: %(default)s)")
    parser.add_argument("--tolerance", type=float, default=4, help="MiB of growth allowed (default: %(default)s)")
    parser.add_argument("--store", choices=["sqlite", "redis"], default="sqlite")
    parser.add_argument("--asgi-only", action="store_true", help="soak the ASGI front")
    arguments = parser.parse_args()
    print_hardware()
    with ExitStack() as stack:
        folder, settings = Path(stack.enter_context(TemporaryDirectory())), {"asgi_only": arguments.asgi_only}
        if arguments.store == "redis":
            settings["store"] = stack.enter_context(redis_server(folder)).url
        readings = soak(folder, arguments.seconds, arguments.rate, **settings)
    settled = readings[int(WARM_UP * len(readings)) :]
    growth = np.polyfit(np.linspace(0, 1, len(settled)), settled, 1)[0]
    print(f"Over the last {len(settled)} s, a straight line through the readings rises by {growth:.2f} MiB.")
    sys.exit(None if growth <= arguments.tolerance else f"That is more than {arguments.tolerance:g} MiB.")


if __name__ == "__main__":
    main()
