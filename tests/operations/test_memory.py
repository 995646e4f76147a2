"""What a serving process does with memory. `benchmarks.soak` and `benchmarks.limits` measure it at full size."""

import platform
import resource

import numpy as np
import psutil
import pytest

from support.bodies import NPZ, npz
from support.models import write_surrogate
from support.operations import refusal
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
