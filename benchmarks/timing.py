"""Wall-clock timing within a budget, and on the service's threads."""

import statistics
import time

import torch
from threadpoolctl import threadpool_limits


def use_service_threads(fit_threads):
    """Give this process the threads that `calibrant serve` has: one for NumPy, and `fit_threads` for torch."""
    threadpool_limits(1, "blas")
    torch.set_num_threads(fit_threads)


def median_ms(call, seconds):
    """The median time of `call`, repeated until `seconds` have passed, and its last result."""
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return 1e3 * statistics.median(times), result
