"""What a serving process does with memory. `benchmarks.soak` and `benchmarks.limits` measure it at full size."""

import platform
import resource

import numpy as np
import psutil
import pytest

from support.bodies import NPZ, npz
from support.operations import refusal
from support.service import serve, wait_for

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs Linux and its usual allocator")

MIB = 2**20


@pytest.fixture(scope="module")
def service(folder, toy):
    with serve(folder, device="cpu") as service:
        yield service


def test_a_large_request_leaves_no_memory_behind(service, toy):
    def held():
        memory = psutil.Process(service.process.pid).memory_info()
        return memory.rss - memory.shared

    service.ok("/predict", model="toy", inputs=toy.draw(5000))
    before = held()
    service.http.post("/predict?model=toy", content=npz(inputs=toy.draw(200_000)), headers=NPZ).raise_for_status()
    wait_for(lambda: held() < before + 5 * MIB, seconds=20)


def test_a_fit_that_runs_out_of_memory_gets_503_and_can_be_retried(service):
    fields = {"model": "whiten", "domain": "wide", "inputs": np.random.default_rng(0).normal(size=(8, 1024))}
    service.ok("/calibrate", **fields | {"inputs": fields["inputs"][:, :4]})
    process = psutil.Process(service.process.pid)
    limits = process.rlimit(resource.RLIMIT_DATA)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 4 * MIB, limits[1]))
    try:
        assert refusal(service.post("/calibrate", **fields)) == (503, "out_of_memory")
    finally:
        process.rlimit(resource.RLIMIT_DATA, limits)
    assert service.ok("/calibrate", **fields)["version"] == 2
