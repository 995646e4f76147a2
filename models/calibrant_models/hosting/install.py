"""Writing trained networks into model folders."""

from pathlib import Path

import torch

from calibrant_models.hosting.folder import encode_part, write_folder
from calibrant_models.hosting.graphs import network_graph
from calibrant_models.hosting.manifest import Manifest, Role
from calibrant_models.hosting.network import Network
from calibrant_models.hosting.runtime import batch_limits, graph_function, in_batches
from calibrant_models.hosting.source_data import Columns
from calibrant_models.surrogate.source import SourceMoments


def install_surrogate(folder: Path, network: Network, inputs: Columns, outputs: Columns) -> Manifest:
    graph = network_graph(network.to(None))
    served = in_batches(graph_function(graph), *batch_limits((1, None), (inputs.width, outputs.width), True))
    source = SourceMoments.measure(inputs.rows, outputs.rows, torch.from_numpy(served(inputs.rows.numpy())))
    description = Manifest(
        kind="surrogate",
        origin="trained",
        input_shape=inputs.shape,
        output_shape=outputs.shape,
        input_names=inputs.names,
        output_names=outputs.names,
    )
    files: dict[Role, bytes] = {
        "model.onnx": graph,
        "weights.safetensors": encode_part(network),
        "source.safetensors": encode_part(source),
    }
    return write_folder(folder, description, files)


def install_encoder(folder: Path, encoder: Network, decoder: Network, states: Columns) -> Manifest:
    description = Manifest(
        kind="encoder",
        origin="trained",
        input_shape=states.shape,
        output_shape=(len(encoder.output_mean),),
        input_names=states.names,
    )
    files: dict[Role, bytes] = {
        "encoder.onnx": network_graph(encoder.to(None)),
        "decoder.onnx": network_graph(decoder.to(None)),
        "encoder.safetensors": encode_part(encoder),
        "decoder.safetensors": encode_part(decoder),
    }
    return write_folder(folder, description, files)
