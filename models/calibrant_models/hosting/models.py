"""Models as the service holds them."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from calibrant_models.arrays import Array, place
from calibrant_models.hosting.adapter import Adapter
from calibrant_models.hosting.folder import read_file, read_part
from calibrant_models.hosting.manifest import Batch, Manifest, Role, damaged, read_manifest
from calibrant_models.hosting.network import Network
from calibrant_models.hosting.program import load_program, program_function
from calibrant_models.hosting.runtime import (
    CPU,
    RowFunction,
    batch_limits,
    graph_function,
    has_cuda_provider,
    in_batches,
    on_arrays,
    on_either,
)
from calibrant_models.surrogate.source import SourceMoments

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surrogate:
    """`predict` is thread-safe, and maps flat float64 rows (n, p) to (n, d), in the user's units.

    It answers a NumPy array with a new array, and a tensor with a tensor on the same device.
    """

    manifest: Manifest
    source: SourceMoments
    predict: RowFunction


class Encoder:
    """Maps states (..., channels) to latents (..., latents) and back, as float64 of the argument's type and device."""

    def __init__(self, manifest: Manifest, encode: RowFunction, decode: RowFunction) -> None:
        self.manifest = manifest
        self._encode, self._decode = encode, decode

    def encode(self, states: Array) -> Array:
        return _along_last_axis(self._encode, states)

    def decode(self, latents: Array) -> Array:
        return _along_last_axis(self._decode, latents)


def load_model(folder: Path, device: torch.device | None = None, threads: int = 1) -> Surrogate | Encoder:
    """Open a model folder, ready for tensors on `device` too. Raises InvalidInputError if it is newer or damaged."""
    manifest = read_manifest(folder)
    loader = _Loader(folder, manifest, device if device and device.type == "cuda" else None, threads)
    if manifest.kind == "encoder":
        encode = loader.network("encoder.onnx", "encoder.safetensors")
        return Encoder(manifest, encode, loader.network("decoder.onnx", "decoder.safetensors"))
    source: SourceMoments = read_part(folder, manifest, "source.safetensors")
    if manifest.origin == "trained":
        return Surrogate(manifest, source, loader.network("model.onnx", "weights.safetensors"))
    return Surrogate(manifest, source, loader.foreign(source.sample_inputs[:3]))


@dataclass(frozen=True)
class _Loader:
    folder: Path
    manifest: Manifest
    gpu: torch.device | None
    threads: int

    def network(self, graph: Role, weights: Role) -> RowFunction:
        host = self._graph(graph)
        if self.gpu is None:
            return on_either(host, None)
        network: Network = read_part(self.folder, self.manifest, weights)
        return self._with_gpu(host, lambda gpu: self._batched(network.to(gpu), self.manifest.batch, gpu))

    def foreign(self, rows: Array) -> RowFunction:
        """A user's model. It was only ever checked on a CPU, so it goes on the GPU only if it runs `rows` there."""
        has_graph = "model.onnx" in self.manifest.files
        host = self._graph("model.onnx") if has_graph else on_arrays(self._program(CPU), CPU)
        is_program = self.manifest.origin == "pt2"
        if self.gpu is None or not (is_program or has_cuda_provider()):
            return on_either(host, None)

        def build(gpu: torch.device) -> RowFunction:
            function = self._program(gpu) if is_program else on_either(self._graph("model.onnx", gpu), None)
            function(place(rows, gpu))
            return function

        return self._with_gpu(host, build)

    def _with_gpu(self, host: RowFunction, build: Callable[[torch.device], RowFunction]) -> RowFunction:
        try:
            return on_either(host, None if self.gpu is None else build(self.gpu))
        except Exception as error:  # a user's model can raise anything, and the card may be full
            _LOG.warning("model %r runs on the CPU, since it fails on the GPU: %s", self.folder.name, error)
            return on_either(host, None)

    def _graph(self, role: Role, device: torch.device | None = None) -> RowFunction:
        graph = read_file(self.folder, self.manifest, role)
        try:
            return self._batched(graph_function(graph, self.threads, device), self.manifest.batch, CPU)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise damaged(self.folder, f"ONNX Runtime cannot load its {role} ({error})") from error

    def _program(self, device: torch.device) -> RowFunction:
        adapter: Adapter = read_part(self.folder, self.manifest, "adapter.safetensors")
        content = read_file(self.folder, self.manifest, "model.pt2")
        try:
            function = program_function(load_program(content), adapter, device)
        except Exception as error:  # nor do torch's
            raise damaged(self.folder, f"torch {torch.__version__} cannot load its model.pt2 ({error})") from error
        return self._batched(function, (adapter.least, adapter.most), device)

    def _batched(self, function: RowFunction, batch: Batch, device: torch.device) -> RowFunction:
        widths = math.prod(self.manifest.input_shape), math.prod(self.manifest.output_shape)
        return in_batches(function, *batch_limits(batch, widths, self.manifest.origin == "trained", device))


def _along_last_axis(function: RowFunction, values: Array) -> Array:
    rows = function(values.reshape(-1, values.shape[-1]))
    return rows.reshape(*values.shape[:-1], rows.shape[-1])
