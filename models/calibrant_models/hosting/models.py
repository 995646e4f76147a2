"""Models as the service holds them."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

import torch

from calibrant_models.arrays import Array
from calibrant_models.errors import InvalidInputError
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
    predict = loader.network("model.onnx", "weights.safetensors") if manifest.origin == "trained" else loader.foreign()
    return Surrogate(manifest, read_part(folder, manifest, "source.safetensors"), predict)


@dataclass(frozen=True)
class _Loader:
    folder: Path
    manifest: Manifest
    gpu: torch.device | None
    threads: int

    def network(self, graph: Role, weights: Role) -> RowFunction:
        if self.gpu is None:
            return on_either(self._graph(graph), None)
        network: Network = read_part(self.folder, self.manifest, weights).to(self.gpu)
        return on_either(self._graph(graph), self._batched(network, self.manifest.batch, self.gpu))

    def foreign(self) -> RowFunction:
        has_graph = "model.onnx" in self.manifest.files
        host = self._graph("model.onnx") if has_graph else on_arrays(self._program(CPU), CPU)
        if self.gpu is None:
            return on_either(host, None)
        if self.manifest.origin == "onnx":
            return on_either(
                host, on_either(self._graph("model.onnx", self.gpu), None) if has_cuda_provider() else None
            )
        try:
            return on_either(host, self._program(self.gpu))
        except InvalidInputError as error:
            _LOG.warning("%s. It runs on the CPU meanwhile.", error)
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
