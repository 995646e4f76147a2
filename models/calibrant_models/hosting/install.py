"""Writing trained networks into model folders, once their ONNX copies are seen to agree with them."""

from pathlib import Path
from typing import Any

import torch

from calibrant_models.arrays import Floats, place
from calibrant_models.hosting.adapter import unusable
from calibrant_models.hosting.folder import encode_part, write_folder
from calibrant_models.hosting.graphs import network_graph
from calibrant_models.hosting.manifest import Manifest, Role
from calibrant_models.hosting.network import Network
from calibrant_models.hosting.probe import agree, check_finite, probe, probe_rows
from calibrant_models.hosting.runtime import CPU, RowFunction, batch_limits, graph_function, in_batches, on_arrays
from calibrant_models.hosting.source_data import Columns
from calibrant_models.surrogate.source import SourceMoments


def install_surrogate(folder: Path, network: Network, inputs: Columns, outputs: Columns) -> Manifest:
    graph, function = _export(network, probe_rows(inputs))
    probe(function, inputs, outputs, "float32", _slack(network))
    files: dict[Role, bytes] = {
        "model.onnx": graph,
        "weights.safetensors": encode_part(network),
        "source.safetensors": encode_part(measure_source(function, inputs, outputs)),
    }
    return write_folder(folder, describe(inputs, outputs, origin="trained"), files)


def install_encoder(folder: Path, encoder: Network, decoder: Network, states: Columns) -> Manifest:
    rows = probe_rows(states)
    encoder_graph, encode = _export(encoder, rows)
    decoder_graph, decode = _export(decoder, encode(rows))
    probe(lambda rows: decode(encode(rows)), states, states, "float32", _slack(decoder))
    files: dict[Role, bytes] = {
        "encoder.onnx": encoder_graph,
        "decoder.onnx": decoder_graph,
        "encoder.safetensors": encode_part(encoder),
        "decoder.safetensors": encode_part(decoder),
    }
    return write_folder(folder, describe(states, Columns(encode(rows)), kind="encoder", origin="trained"), files)


def describe(inputs: Columns, outputs: Columns, *, kind: str = "surrogate", **fields: Any) -> Manifest:
    """A manifest, still without files or a fingerprint."""
    shapes = {"input_shape": inputs.shape, "output_shape": outputs.shape}
    names = {"input_names": inputs.names, "output_names": outputs.names}
    return Manifest.model_validate({"kind": kind, **shapes, **names, **fields})


def measure_source(function: RowFunction, inputs: Columns, outputs: Columns) -> SourceMoments:
    """The source moments, on NumPy arrays, with the predictions that `function` will serve."""
    predictions = function(inputs.rows.numpy())
    check_finite(predictions, outputs)
    return SourceMoments.measure(inputs.rows, outputs.rows, torch.from_numpy(predictions)).to(None)


def _export(network: Network, rows: Floats) -> tuple[bytes, RowFunction]:
    graph = network_graph(network.to(None))
    widths = len(network.input_mean), len(network.output_mean)
    function = in_batches(graph_function(graph), *batch_limits((1, None), widths, trained=True))
    if not agree(on_arrays(network.to(CPU), CPU)(rows), function(rows), "float32", _slack(network)):
        raise unusable("the trained network's ONNX copy does not give its answers: train it again with --skip off")
    return graph, function


def _slack(network: Network) -> Floats:
    """How far rounding may move the outputs. Nearly dependent inputs can amplify float32's by 10⁴ or more."""
    scale: Floats = place(network.output_scale, None)
    return 0.02 * scale
