"""Running a model on any number of rows, whatever batch sizes its graph accepts."""

from collections.abc import Callable

import numpy as np
import onnxruntime
import torch

from calibrant_models.arrays import Array, namespace, place
from calibrant_models.hosting.manifest import Batch

CPU = torch.device("cpu")

RowFunction = Callable[[Array], Array]


def has_cuda_provider() -> bool:
    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def graph_function(graph: bytes, threads: int = 1, gpu: torch.device | None = None) -> RowFunction:
    """The function, on NumPy arrays, of a graph that `graphs` built. A `gpu` needs the CUDA provider."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False  # It would keep each model's largest batch for ever.
    options.log_severity_level = 4  # whatever matters is raised as well
    cuda = [("CUDAExecutionProvider", {"device_id": gpu.index or 0, "use_tf32": 0})] if gpu else []
    session = onnxruntime.InferenceSession(graph, options, providers=[*cuda, "CPUExecutionProvider"])
    # The public method spends a tenth of a small model's time on checks that cannot fail here.
    run = getattr(session, "_sess", session).run
    given, wanted = session.get_inputs()[0].name, [session.get_outputs()[0].name]
    return lambda rows: run(wanted, {given: rows}, None)[0]


def batch_limits(batch: Batch, widths: tuple[int, int], trained: bool, device: torch.device = CPU) -> tuple[int, int]:
    """The least and most rows for one call, given those that a graph accepts and its input and output widths.

    The most keeps a call's activations in memory, and mostly in cache. A trained network's are no wider than its ends.
    A user's model may hold hundreds of channels for every input value, so it gets fewer. A GPU needs more to keep busy.
    """
    least, most = batch
    affordable = min(512, 2**22 // max(widths), 2**22 if trained else 2**16 // widths[0])
    affordable = max(affordable, 1) * (16 if device.type == "cuda" else 1)
    return least, max(least, min(affordable, most or affordable))


def in_batches(function: RowFunction, least: int, most: int) -> RowFunction:
    """`function` for any number of rows, calling it on `least` to `most` at a time. A short batch repeats its rows."""

    def run(rows: Array) -> Array:
        count = len(rows)
        if least <= count <= most or not count:
            return function(rows)
        if count < least:
            return function(rows[[row % count for row in range(least)]])[:count]
        return namespace(rows).concatenate([run(rows[start : start + most]) for start in range(0, count, most)])

    return run


def on_arrays(function: RowFunction, device: torch.device) -> RowFunction:
    """A function of tensors on `device`, as one of NumPy arrays."""
    return lambda rows: place(function(place(rows, device)), None)


def on_either(host: RowFunction, gpu: RowFunction | None) -> RowFunction:
    """A function whose answer has its argument's type and device. Only tensors on a GPU go to `gpu`."""

    def run(rows: Array) -> Array:
        if isinstance(rows, np.ndarray):
            return host(rows)
        return gpu(rows) if gpu and rows.is_cuda else place(host(place(rows, None)), rows.device)

    return run
