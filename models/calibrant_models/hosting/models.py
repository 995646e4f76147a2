"""Models as the service holds them."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch

from calibrant_models.arrays import Array
from calibrant_models.hosting.folder import read_file, read_part
from calibrant_models.hosting.manifest import Manifest, Role, read_manifest
from calibrant_models.hosting.network import Network
from calibrant_models.hosting.runtime import RowFunction, batch_limits, graph_function, in_batches, on_either
from calibrant_models.surrogate.source import SourceMoments

# A GPU needs larger batches than a CPU to be kept busy.
_GPU_BATCH_FACTOR = 16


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
    predict = loader.network("model.onnx", "weights.safetensors")
    return Surrogate(manifest, read_part(folder, manifest, "source.safetensors"), predict)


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
        network: Network = read_part(self.folder, self.manifest, weights).to(self.gpu)
        least, most = self._limits()
        return on_either(host, in_batches(network, least, most * _GPU_BATCH_FACTOR))

    def _graph(self, role: Role) -> RowFunction:
        return in_batches(graph_function(read_file(self.folder, self.manifest, role), self.threads), *self._limits())

    def _limits(self) -> tuple[int, int]:
        widths = math.prod(self.manifest.input_shape), math.prod(self.manifest.output_shape)
        return batch_limits(self.manifest.batch, widths, self.manifest.origin == "trained")


def _along_last_axis(function: RowFunction, values: Array) -> Array:
    rows = function(values.reshape(-1, values.shape[-1]))
    return rows.reshape(*values.shape[:-1], rows.shape[-1])
