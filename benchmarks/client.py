"""The CPU time that a prediction costs its caller, for this client and for others against the same service."""

import asyncio
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tritonclient.http as triton

from benchmarks.report import print_hardware, print_header, print_row
from calibrant import AsyncClient, CalibrantWarning, Client
from support.models import write_surrogate
from support.service import serve

WIDTH, ROUNDS, SECONDS = 60, 5, 0.04


def callers(service, rows, loop, awaiting):
    """Each way to call, as a function that makes that many calls and returns the last outputs."""
    client, standard = Client(service.url), triton.InferenceServerClient(f"127.0.0.1:{service.port}")
    frame = pd.DataFrame(rows, columns=client.model("toy").input_names)

    def by_triton():
        tensor = triton.InferInput("inputs", rows.shape, "FP64").set_data_from_numpy(rows)
        return standard.infer("toy", [tensor], parameters={"domain": "d"}).as_numpy("outputs")

    def by_json():
        return np.array(service.ok("/predict", model="toy", domain="d", inputs=rows)["outputs"])

    async def awaited(count):
        return [(await awaiting.predict("toy", "d", rows)).outputs for _ in range(count)][-1]

    def repeated(call):
        return lambda count: [call() for _ in range(count)][-1]

    return {
        "`Client`, array": repeated(lambda: client.predict("toy", "d", rows).outputs),
        "`AsyncClient`, array": lambda count: loop.run(awaited(count)),
        "`Client`, pandas in and out": repeated(lambda: client.predict("toy", "d", frame).to_pandas()),
        "`tritonclient.http`, binary": repeated(by_triton),
        "httpx, JSON": repeated(by_json),
    }


def microseconds(call, count):
    start = time.process_time()
    call(count)
    return (time.process_time() - start) / count * 1e6


def measure(calls):
    """The median over interleaved rounds, once all agree on the answer."""
    expected = next(iter(calls.values()))(1)
    for call in calls.values():
        np.testing.assert_allclose(call(2), expected)
    counts = {name: int(SECONDS * 1e6 / microseconds(call, 3)) + 1 for name, call in calls.items()}
    rounds = [[microseconds(call, counts[name]) for name, call in calls.items()] for _ in range(ROUNDS)]
    return dict(zip(calls, np.median(rounds, axis=0), strict=True))


def main():
    warnings.simplefilter("ignore", CalibrantWarning)
    print_hardware()
    with TemporaryDirectory() as folder, asyncio.Runner() as loop:
        toy = write_surrogate(Path(folder, "models", "toy"), WIDTH, WIDTH)
        with serve(Path(folder)) as service:
            service.ok("/calibrate", model="toy", domain="d", outputs=toy.outputs + 1, method="zca")
            awaiting = AsyncClient(service.url)
            one, many = (measure(callers(service, toy.draw(count) / 2, loop, awaiting)) for count in (1, 256))
            loop.run(awaiting.close())
    print_header(f"The caller's CPU time for a prediction of {WIDTH} columns, in µs", "Client", "1 row", "256 rows")
    for name in one:
        print_row(name, one[name], many[name])


if __name__ == "__main__":
    main()
