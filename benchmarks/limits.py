"""Send requests at each default limit and just past it, and fail if one takes too much memory or time.

Meanwhile another caller asks for one row at a time, to show how long the service is held up.
"""

import argparse
import http.client
import io
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import orjson

from benchmarks.load import as_json
from benchmarks.problems import INPUTS, chaotic_states, correlated_rows, shifted_outputs, write_model
from benchmarks.processes import MIB, peak_mib, reset_peak
from benchmarks.report import print_hardware, print_header, print_row
from calibrant.settings import Settings
from calibrant.wire.npy import encode_npz
from calibrant_models.surrogate.source import MAX_DENSE_WIDTH
from calibrant_models.whitening.solver import MAX_CHANNELS
from support.models import write_surrogate
from support.service import serve

LIMITS = Settings()
# For the service and its fitting process together. A pod gets 2 GiB more, for the cache, bodies and answers.
CAP_MIB = 8192
ANSWER_SECONDS, PAST_LIMIT_SECONDS = 120, 5
PAST = "limit_exceeded"
PAST_LIMIT = {PAST, "too_wide", "too_many_channels", "too_many_values", "body_too_large"}
# The widest rows of which a domain may hold `max_rows`, and the longest context of `max_channels`, as float32.
WIDEST_OF_MANY = LIMITS.max_values // LIMITS.max_rows - INPUTS
LONGEST_OF_WIDE = LIMITS.max_values // LIMITS.max_channels - 4


@dataclass(frozen=True)
class Case:
    label: str
    target: str
    body: Callable[[], bytes]
    refusal: str | None = None


def as_npz(**arrays):
    return encode_npz({name: array.astype(np.float32) for name, array in arrays.items()})


def compressed(**arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def surrogate_cases(folder):
    @cache
    def model(name):
        width = {"many": WIDEST_OF_MANY, "dense": MAX_DENSE_WIDTH, "field": LIMITS.max_width}[name]
        return write_model(folder / name, width)

    def samples(name, count, paired=True):
        inputs = model(name).draw(count)
        return as_npz(outputs=shifted_outputs(model(name), inputs), **({"inputs": inputs} if paired else {}))

    def queries(name, count):
        return as_npz(inputs=model(name).draw(count))

    def bad_row(name):
        inputs = model(name).draw(1, seed=1)
        return as_npz(inputs=inputs, outputs=-100 * model(name)(inputs))

    def broad(count):
        """Solved cases of a model with the most inputs."""
        toy = write_surrogate(folder / "broad", LIMITS.max_width, INPUTS, names=False, rows=256)
        inputs = toy.draw(count)
        return as_npz(inputs=inputs, outputs=1.2 * toy(inputs) + 1)

    def spoilt(last):
        """The most rows that an answer can hold, with a fault in the very last value."""
        return as_json(inputs=model("many").draw(most).round(6))[:-4].rpartition(b",")[0] + b",%b]]}" % last

    rows, most = LIMITS.max_rows, LIMITS.max_answer_values // WIDEST_OF_MANY
    many, field = "?model=many&domain=d", "?model=field&domain=d"
    wide_rows = LIMITS.max_values // (LIMITS.max_width + INPUTS) - 1
    wide_queries = LIMITS.max_answer_values // LIMITS.max_width
    return [
        Case(f"{rows:,} rows of {WIDEST_OF_MANY} outputs", f"/calibrate{many}", lambda: samples("many", rows)),
        Case("the same, outputs only", f"/calibrate{many}2", lambda: samples("many", rows, False)),
        Case("one row appended", f"/calibrate{many}&append=true", lambda: samples("many", 1), PAST),
        Case(f"predict {most:,} such rows", f"/predict{many}", lambda: queries("many", most)),
        Case("the same as JSON", f"/predict{many}", lambda: spoilt(b"0")),
        Case("the same, ending in a null", f"/predict{many}", lambda: spoilt(b"null"), "invalid_value"),
        Case("one row more", f"/predict{many}", lambda: queries("many", most + 1), PAST),
        Case(f"evaluate {most:,} such rows", f"/evaluate{many}", lambda: samples("many", most)),
        Case(
            f"`zca` on 4,096 rows of {MAX_DENSE_WIDTH:,} outputs",
            "/calibrate?model=dense&domain=d&method=zca",
            lambda: samples("dense", 4096),
        ),
        Case(
            "`auto` on 200 such rows, outputs only",
            "/calibrate?model=dense&domain=e",
            lambda: samples("dense", 200, False),
        ),
        Case(
            f"{wide_rows} rows of {LIMITS.max_width:,} outputs",
            f"/calibrate{field}",
            lambda: samples("field", wide_rows),
        ),
        Case("one bad row appended", f"/calibrate{field}&append=true", lambda: bad_row("field")),
        Case("another row appended", f"/calibrate{field}&append=true", lambda: samples("field", 1), PAST),
        Case(f"{wide_rows} such rows, outputs only", f"/calibrate{field}2", lambda: samples("field", wide_rows, False)),
        Case("`zca` on them", f"/calibrate{field}3&method=zca", lambda: samples("field", wide_rows), "too_wide"),
        Case(f"predict {wide_queries} such rows", f"/predict{field}", lambda: queries("field", wide_queries)),
        Case(
            f"{wide_rows} rows of {LIMITS.max_width:,} inputs",
            "/calibrate?model=broad&domain=d",
            lambda: broad(wide_rows),
        ),
    ]


def forecast_cases():
    @cache
    def states(steps, channels):
        return chaotic_states(steps, channels)

    def context(steps, channels):
        return as_npz(trajectory=states(steps, channels))

    length, steps, channels = LIMITS.max_trajectory_steps, LIMITS.max_steps, LIMITS.max_channels
    widest, longest = LIMITS.max_values // length, LIMITS.max_answer_values // channels
    paths = LIMITS.max_answer_values // 3000 - 1
    return [
        Case(f"{length:,} steps of 3 channels", "/calibrate?domain=long", lambda: context(length, 3)),
        Case("one step appended", "/calibrate?domain=long&append=true", lambda: as_json(trajectory=[[0, 0, 0]]), PAST),
        Case(
            f"forecast {steps:,} steps with bounds", "/predict?domain=long", lambda: as_json(steps=steps, interval=0.9)
        ),
        Case("one step more", "/predict?domain=long", lambda: as_json(steps=steps + 1), PAST),
        Case(f"{paths:,} paths of 1,000 steps", "/predict?domain=long", lambda: as_json(steps=1000, paths=paths)),
        Case(f"{length:,} steps of {widest} channels", "/calibrate?domain=both", lambda: context(length, widest)),
        Case(
            f"{LONGEST_OF_WIDE:,} steps of {channels} channels",
            "/calibrate?domain=wide",
            lambda: context(LONGEST_OF_WIDE, channels),
        ),
        Case(f"forecast {longest:,} such steps", "/predict?domain=wide", lambda: as_json(steps=longest)),
        Case(f"{channels + 1} channels", "/calibrate?domain=wider", lambda: context(100_000, channels + 1), PAST),
        Case(
            f"{LIMITS.max_rows:,} trajectories of 10 steps",
            "/calibrate?domain=pieces",
            lambda: as_json(trajectories=states(length, 3).reshape(LIMITS.max_rows, -1, 3)),
        ),
    ]


def whitening_cases():
    target, rows = "/calibrate?model=whiten&domain=d", LIMITS.max_values // MAX_CHANNELS - 1
    return [
        Case(
            f"{rows:,} rows of {MAX_CHANNELS:,} channels",
            target,
            lambda: as_npz(inputs=correlated_rows(rows, MAX_CHANNELS)),
        ),
        Case(
            "one channel more",
            target,
            lambda: as_npz(inputs=correlated_rows(1000, MAX_CHANNELS + 1)),
            "too_many_channels",
        ),
        Case(
            f"{LIMITS.max_width + 1:,} channels",
            target,
            lambda: as_npz(inputs=np.ones((500, LIMITS.max_width + 1))),
            PAST,
        ),
    ]


def body_cases():
    def filled(start, item, end):
        count = min(LIMITS.max_values - 8, (LIMITS.max_body_bytes - 100) // len(item))
        return start + item * count + end

    target, lists = "/predict?model=small", LIMITS.max_values // 8 - 8
    row = b"[%b]," % b",".join([b"0.5"] * 16)
    return [
        Case(
            "one flat list of the most values", target, lambda: filled(b'{"inputs":[', b"0.5,", b"0]}"), "wrong_shape"
        ),
        Case("the same, ending in text", target, lambda: filled(b'{"inputs":[', b"0.5,", b'"x"]}'), "invalid_value"),
        Case("the same, cut short", target, lambda: filled(b'{"inputs":[', b"0.5,", b""), "malformed_body"),
        Case(
            "a list past the most values",
            target,
            lambda: b'{"inputs":[%b0]}' % (b"0," * (LIMITS.max_values + 1)),
            "too_many_values",
        ),
        Case("rows, the last one short", target, lambda: b'{"inputs":[%b[0]]}' % (row * 2_000_000), "ragged_array"),
        Case("the most lists", target, lambda: b'{"inputs":[%b[]]}' % (b"[]," * lists), "empty_array"),
        Case(
            "the most rows as objects",
            target,
            lambda: b'{"inputs":[%b{}]}' % (b'{"a":0.5,"b":0.5,"c":0.5},' * lists),
            "missing_column",
        ),
        Case(
            "a `.npz` that unpacks past the limit",
            target,
            lambda: compressed(inputs=np.zeros((2**22, 16))),
            "body_too_large",
        ),
        Case("one byte too many", target, lambda: bytes(LIMITS.max_body_bytes + 1), "body_too_large"),
    ]


def post(connection, target, body):
    kind = "application/x-npz" if body.startswith(b"PK") else "application/json"
    connection.request("POST", target, body, {"Content-Type": kind})
    response = connection.getresponse()
    return response.status, response.read()


def longest_wait(port, stop):
    connection, body, waits = http.client.HTTPConnection("127.0.0.1", port), as_json(inputs=[0.0] * 16), [0.0]
    while not stop.wait(0.01):
        started = time.perf_counter()
        status, answer = post(connection, "/predict?model=small", body)
        assert status == 200, answer
        waits.append(time.perf_counter() - started)
    return max(waits)


def attempt(service, case):
    """Print the case's row, and return whether it stayed within the caps."""
    body, stop = case.body(), threading.Event()
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=5 * ANSWER_SECONDS)
    reset_peak(service.process)
    with ThreadPoolExecutor(1) as thread:
        waiting, started = thread.submit(longest_wait, service.port, stop), time.perf_counter()
        try:
            status, answer = post(connection, case.target, body)
        finally:
            stop.set()
        seconds, peak = time.perf_counter() - started, peak_mib(service.process)
    refusal = None if status == 200 else orjson.loads(answer)["error"]["code"]
    outcome = f"{status} `{refusal}`" if refusal else status
    print_row(case.label, f"{len(body) / MIB:.0f}", outcome, seconds, peak, 1e3 * waiting.result())
    allowed = PAST_LIMIT_SECONDS if refusal in PAST_LIMIT else ANSWER_SECONDS
    return refusal == case.refusal and seconds <= allowed and peak <= CAP_MIB


def main():
    with TemporaryDirectory() as name:
        folder = Path(name)
        groups = {
            "surrogates": surrogate_cases(folder / "models"),
            "forecasts": forecast_cases(),
            "whitening": whitening_cases(),
            "bodies": body_cases(),
        }
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--groups", nargs="+", choices=groups, default=[*groups])
        chosen, failed = parser.parse_args().groups, []
        print_hardware()
        write_surrogate(folder / "models" / "small", 16, 2, names=False)
        for group in chosen:
            print_header(group.title(), "Request", "Body MiB", "Answer", "Seconds", "Peak MiB", "Others wait, ms")
            with serve(folder, prefix=["prlimit", f"--data={CAP_MIB * MIB}"], device="cpu") as service:
                failed += [case.label for case in groups[group] if not attempt(service, case)]
    sys.exit(f"Past a cap, or with the wrong answer: {'; '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
