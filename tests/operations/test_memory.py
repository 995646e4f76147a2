"""What a serving process does with memory. `benchmarks.soak` and `benchmarks.limits` measure it at full size."""

import platform
import resource
from itertools import pairwise

import numpy as np
import psutil
import pytest

from support.bodies import NPZ, npz
from support.models import write_surrogate
from support.operations import refusal
from support.redis import redis_server
from support.service import serve, wait_for

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux and its usual allocator")

MIB = 2**20


@pytest.fixture(scope="module")
def service(folder):
    write_surrogate(folder / "models" / "wide", outputs=4096, rows=32)
    with serve(folder, device="cpu") as service:
        yield service


def post(service, target, *shape):
    return service.http.post(target, content=npz(inputs=np.random.default_rng(0).normal(size=shape)), headers=NPZ)


def test_a_large_request_leaves_no_memory_behind(service):
    def held():
        memory = psutil.Process(service.process.pid).memory_info()
        return memory.rss - memory.shared

    post(service, "/predict?model=wide", 8, 4).raise_for_status()
    before = held()
    post(service, "/predict?model=wide", 400, 4).raise_for_status()
    wait_for(lambda: held() < before + 5 * MIB, seconds=20)


def thread_heaps(process):
    """glibc reserves an aligned 64 MiB for each, and opens it from the start."""
    regions = [(*(int(end, 16) for end in each.addr.split("-")), each.perms) for each in process.memory_maps(False)]
    return [
        hex(start)
        for (start, _, used), (_, end, spare) in pairwise(regions)
        if start % (64 * MIB) == 0 and (end - start, used, spare) == (64 * MIB, "rw-p", "---p")
    ]


def test_no_process_has_a_heap_that_cannot_be_trimmed(tmp_path):
    with redis_server(tmp_path) as redis, serve(tmp_path, store=redis.url, workers=2, device="cpu") as service:
        post(service, "/calibrate?model=whiten&domain=d", 20_000, 4).raise_for_status()
        supervisor = psutil.Process(service.process.pid)
        assert any(worker.children() for worker in supervisor.children()), "the fit had no process of its own"
        assert not [heap for each in (supervisor, *supervisor.children(recursive=True)) for heap in thread_heaps(each)]


@pytest.mark.parametrize(
    ("target", "shape"), [("/calibrate?model=whiten&domain=d", (8, 1024)), ("/predict?model=wide", (3000, 4))]
)
def test_a_request_that_runs_out_of_memory_gets_503_and_can_be_retried(service, target, shape):
    post(service, target, 8, 4).raise_for_status()
    process = psutil.Process(service.process.pid)
    limits = process.rlimit(resource.RLIMIT_DATA)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 4 * MIB, limits[1]))
    try:
        assert refusal(post(service, target, *shape)) == (503, "out_of_memory")
    finally:
        process.rlimit(resource.RLIMIT_DATA, limits)
    post(service, target, *shape).raise_for_status()
