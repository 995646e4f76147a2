"""Time the service's answers while Redis is stalled or dead, its recovery, and reads beside the largest write."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from calibrant_store import Key, open_store
from support.models import write_surrogate
from support.operations import calibrate, new_domain, predict, served
from support.redis import cluster_is_up, redis_cluster, redis_sentinel, redis_server
from support.service import serve, wait_for
from support.stores import put, race

LARGEST_ROWS = 256 * 2**20
TOPOLOGIES = {
    "standalone": (redis_server, lambda server: [server]),
    "Sentinel": (redis_sentinel, lambda group: [group.primary]),
    "Cluster": (redis_cluster, lambda cluster: cluster.nodes),
}


@contextmanager
def stalled(servers):
    with ExitStack() as stack:
        for server in servers:
            stack.enter_context(server.stalled())
        yield


@contextmanager
def killed(servers):
    for server in servers:
        server.kill()
    yield
    for server in servers:
        server.start()
    if len(servers) > 1:
        wait_for(lambda: all(map(cluster_is_up, servers)), interval=0.01)


def timed(call):
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def outage(service, toy, fault):
    """The slowest of the requests that first meet the fault, and the time from its end to a cold domain's answer."""
    cached, cold = new_domain(), new_domain()
    for domain in (cached, cold):
        calibrate(service, toy, domain, 1)
    served(service, toy, cached)
    time.sleep(0.1)
    requests = [
        lambda: served(service, toy, cached)[2] == ["stale"],
        lambda: predict(service, cold).status_code == 503,
        lambda: calibrate(service, toy, cold, 2).status_code == 503,
    ] * 10
    with fault:
        seconds, expected = zip(*race(lambda index: timed(requests[index]), len(requests)), strict=True)
    assert all(expected)
    return max(seconds), timed(lambda: wait_for(lambda: predict(service, cold).is_success, interval=0.01))[0]


def outages(folder):
    toy = write_surrogate(folder / "models" / "toy")
    print("| Redis | Fault | Slowest of 30 answers | Recovery |\n|---|---|---|---|")
    for topology, (start, data_servers) in TOPOLOGIES.items():
        with start(folder) as redis, serve(folder, store=redis.url) as service:
            for fault in (stalled, killed):
                slowest, recovery = outage(service, toy, fault(data_servers(redis)))
                print(f"| {topology} | {fault.__name__} | {slowest:.2f} s | {recovery:.2f} s |", flush=True)


def largest_write(label, url):
    small, large, rows = Key("toy", "small"), Key("toy", "large"), os.urandom(2**20) * (LARGEST_ROWS // 2**20)
    with closing(open_store(url)) as store, ThreadPoolExecutor(1) as thread:
        put(store, small, bytes(4096))
        writing, reads = thread.submit(timed, lambda: put(store, large, rows=rows)), []
        while not writing.done():
            reads.append(timed(lambda: store.record(small))[0])
            time.sleep(0.002)
        reading, copy = timed(lambda: store.rows(large, 1))
    assert copy == rows
    median, slowest = np.percentile(reads, [50, 100]) * 1e3
    print(f"| {label} | {writing.result()[0]:.1f} s | {reading:.1f} s | {median:.2f} / {slowest:.0f} ms |")


def main():
    with TemporaryDirectory() as name:
        folder = Path(name)
        outages(folder)
        print("\n| Store | Write 256 MiB | Read it | Another record during the write, median / slowest |")
        print("|---|---|---|---|")
        largest_write("SQLite", f"sqlite:///{folder}/large.db")
        with redis_server(folder) as server:
            largest_write("Redis", server.url)


if __name__ == "__main__":
    main()
