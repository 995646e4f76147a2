"""Fill a store with 100,000 domains, then measure listing, cold reads and memory in a service with a small cache."""

import argparse
import http.client
import json
import random
import time
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from calibrant_store import Key, open_store
from support.models import write_surrogate
from support.operations import samples
from support.redis import redis_server
from support.service import serve

INPUTS, OUTPUTS, SAMPLES = 8, 8, 16
CACHE_BYTES = 8 * 2**20


def name(index):
    return f"site-{index:06}"


def fill(service, toy, url, count):
    """Fit one domain through the service and store copies of it, each a durable write. Returns their mean seconds."""
    service.ok("/calibrate", model="toy", domain=name(0), method="zca", **samples(toy, 1, SAMPLES))
    with closing(open_store(url)) as store:
        first = Key("toy", name(0))
        contents = store.record(first)[1], store.rows(first, 1), store.versions(first)[0].summary
        started = time.perf_counter()
        for index in range(1, count):
            store.put(Key("toy", name(index)), *contents, token="fill")
        return (time.perf_counter() - started) / (count - 1)


def timed(connection, path, body=None):
    started = time.perf_counter()
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    seconds = time.perf_counter() - started
    assert response.status == 200, answer
    return seconds, answer


def page_through(connection, count):
    seconds, listed, query = [], [], ""
    while query is not None:
        took, answer = timed(connection, f"/models/toy/domains?limit=1000{query}")
        page = json.loads(answer)
        seconds.append(took)
        listed += [entry["domain"] for entry in page["domains"]]
        query = page["next_cursor"] and f"&cursor={page['next_cursor']}"
    assert listed == [name(index) for index in range(count)]
    return seconds


def predict_each(connection, indices):
    bodies = (json.dumps({"model": "toy", "domain": name(index), "inputs": [[0.5] * INPUTS]}) for index in indices)
    return [timed(connection, "/predict", body.encode())[0] for body in bodies]


def measure(folder, url, count, reads):
    toy = write_surrogate(folder / "models" / "toy", INPUTS, OUTPUTS)
    with serve(folder, store=url, cache_bytes=CACHE_BYTES) as service:
        yield "Durable write, mean", f"{fill(service, toy, url, count) * 1e3:.2f} ms"
        connection, process = http.client.HTTPConnection("127.0.0.1", service.port), psutil.Process(service.process.pid)
        pages = page_through(connection, count)
        yield "Page of 1,000, median / slowest", milliseconds(pages, 50, 100)
        yield "Count the domains, median", milliseconds([timed(connection, "/models/toy")[0] for _ in range(9)], 50)
        cold, memory = [], [process.memory_info().rss]
        for batch in np.array_split(random.Random(0).sample(range(count), reads), 2):
            cold += predict_each(connection, batch)
            memory.append(process.memory_info().rss)
        yield "Cold `/predict`, median / p99", milliseconds(cold, 50, 99)
        yield "Cached `/predict`, median / p99", milliseconds(predict_each(connection, [0] * 2000), 50, 99)
        sizes = " / ".join(f"{size / 2**20:.0f}" for size in memory)
        yield f"Resident memory after 0 / {reads // 2:,} / {reads:,} cold domains", f"{sizes} MiB"


def milliseconds(seconds, *percentiles):
    return " / ".join(f"{value * 1e3:.2f}" for value in np.percentile(seconds, percentiles)) + " ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "redis"], default="sqlite")
    parser.add_argument("--domains", type=int, default=100_000)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        url = f"sqlite:///{folder}/store.db"
        if arguments.store == "redis":
            url = stack.enter_context(redis_server(folder)).url
        print(f"| {arguments.domains:,} domains | {arguments.store} |\n|---|---|")
        for label, figure in measure(folder, url, arguments.domains, min(arguments.domains, 20_000)):
            print(f"| {label} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
