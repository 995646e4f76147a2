"""The service's latency targets, each measured beside its limit."""

import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import numpy as np
import orjson

from benchmarks.breadth.interfaces import Npy, Npz
from benchmarks.load import AUTHORIZATION, KEY, Post, run_load
from benchmarks.problems import chaotic_states, shifted_outputs, write_model
from benchmarks.report import figure, print_header, print_row
from benchmarks.timing import median_ms
from calibrant.wire.npy import encode_npy
from support.service import serve, wait_for

DOMAINS, SAMPLES, ROUNDS = 32, 64, 3
METHODS = ("auto", "zca")


def report(title, value, limit, unit, note=None):
    print_row(title, f"{figure(value)}{unit}", f"{limit}{unit}", "yes" if value <= limit else "**no**", note)


def paired(model, count, domain=0):
    inputs = model.draw(count, domain)
    return {"model": "mlp", "inputs": inputs, "outputs": shifted_outputs(model, inputs, domain)}


def calibrate_domains(service, model):
    for domain in range(DOMAINS):
        for method in METHODS:
            fields = paired(model, SAMPLES, domain)
            answer = service.ok("/calibrate", domain=f"{method}{domain}", method=method, **fields)
            assert answer["diagnostics"]["chosen"] != "source", "a fit that changes nothing would flatter the timing"


def predictions(model, method, rows):
    """A request for each domain: JSON for one row, and .npy for more."""
    for domain in range(DOMAINS):
        inputs, name = model.draw(rows, DOMAINS + domain), f"{method}{domain}"
        if rows == 1:
            body = orjson.dumps({"model": "mlp", "domain": name, "inputs": inputs.tolist()})
            yield Post("/predict", body, AUTHORIZATION)
        else:
            headers = AUTHORIZATION | {"Content-Type": Npy.content_type}
            yield Post(f"/predict?model=mlp&domain={name}", encode_npy(inputs), headers)


def default_against_zca(service, model, seconds):
    for title, rows, connections in (("1 row", 1, 1), ("1 row, 32 connections", 1, 32), ("256 rows", 256, 1)):
        costs = {method: [] for method in METHODS}
        for method in METHODS * ROUNDS:
            posts = list(predictions(model, method, rows))
            load = run_load(service.port, posts, [service.process], connections=connections, seconds=seconds)
            costs[method].append(load.cpu)
        default, zca = map(statistics.median, costs.values())
        note = f"{figure(default)} against {figure(zca)} µs"
        report(f"CPU of the default paired calibration over `zca`'s: {title}", default / zca, 1.3, "×", note)


def during_fits(service, model, seconds):
    fits = {
        f"{SAMPLES}-row fits": paired(model, SAMPLES),
        "2,000-row fits": paired(model, 2000),
        "20,000-row fits": paired(model, 20_000),
        "2,000-step forecast fits": {"trajectory": chaotic_states(2000, 3)},
        "50,000-step forecast fits": {"trajectory": chaotic_states(50_000, 3)},
    }
    posts = list(predictions(model, "auto", 1))
    predict = partial(run_load, service.port, posts, [service.process], connections=4, seconds=4 * seconds)
    load = predict()
    report("`/predict` p99 with no fits", load.p99 / 1e3, 10, " ms", f"4 connections; p50 {figure(load.p50 / 1e3)} ms")
    for title, fields in fits.items():
        send, stop = Npz(service.port).sender("/calibrate", fields), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            fitting = pool.submit(_keep_fitting, send, title, stop)
            try:
                load = predict()
            finally:
                stop.set()
        note = f"p50 {figure(load.p50 / 1e3)} ms; fits made: {fitting.result()}"
        report(f"`/predict` p99 during {title}", load.p99 / 1e3, 10, " ms", note)


def _keep_fitting(send, name, stop):
    done = 0
    while not stop.is_set():
        send(domain=f"{name} {done}")
        done += 1
    return done


def cold_starts(folder, model):
    """A new process has no calibration cached, so each domain's first answer reads the store."""
    ready, first = [], {method: [] for method in METHODS}
    for _ in range(ROUNDS):
        with ExitStack() as stack:
            started = time.perf_counter()
            service = stack.enter_context(serve(folder, wait=False, api_key=KEY, device="cpu"))
            wait_for(service.ready, interval=0.02)
            ready.append(time.perf_counter() - started)
            send = Npy(service.port).sender("/predict", {"model": "mlp", "inputs": model.draw(1)})
            source = send()
            for method, domain in ((method, domain) for method in METHODS for domain in range(DOMAINS)):
                started = time.perf_counter()
                assert send(domain=f"{method}{domain}") != source
                first[method].append(1e3 * (time.perf_counter() - started))
    for method, times in first.items():
        note = f"median; p90 {figure(np.quantile(times, 0.9))} ms"
        report(f"First answer of a cold `{method}` domain", statistics.median(times), 2, " ms", note)
    report("From `calibrant serve` to ready", statistics.median(ready), 3, " s")


def check_targets(folder, seconds):
    model = write_model(folder / "models" / "mlp", 60)
    print("\n## Targets")
    print_header("60 outputs, on SQLite", "What", "Measured", "Target", "Met", "Note")
    with serve(folder, api_key=KEY, device="cpu") as service:
        calibrate_domains(service, model)
        default_against_zca(service, model, seconds)
        during_fits(service, model, seconds)
    cold_starts(folder, model)
    command = [sys.executable, "-m", "calibrant", "--help"]
    milliseconds, _ = median_ms(lambda: subprocess.run(command, check=True, capture_output=True), seconds)
    report("`calibrant --help`", milliseconds / 1e3, 0.3, " s")
