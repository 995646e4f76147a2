"""Building the ONNX graphs that are served: each maps flat float64 rows to flat float64 rows in the user's units.

Casts, reshapes and scaling are nodes of the graph, so that a prediction is a single call into ONNX Runtime.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from calibrant_models.hosting.network import Dense, Network
from calibrant_models.hosting.runtime import INPUT, OUTPUT

_OPSET = helper.make_opsetid("", 18)
_IR_VERSION = 8


class _Nodes:
    """Collects nodes in order. An operand is an earlier result's name, or an array, which becomes a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._numbers = count()

    def __call__(self, operator: str, *operands: Any, result: str | None = None, **attributes: Any) -> str:
        names = [
            operand if isinstance(operand, str) else self("Constant", value=numpy_helper.from_array(operand))
            for operand in operands
        ]
        result = result or f"calibrant/{next(self._numbers)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def dense(self, rows: str, layer: Dense) -> str:
        return self("Gemm", rows, layer.weight, layer.bias)


def _rows(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", width])


def network_graph(network: Network) -> bytes:
    """The graph of a network that is on NumPy arrays."""
    node = _Nodes()
    scaled = node("Mul", node("Sub", INPUT, network.input_mean), network.input_gain)
    standard = features = node("Cast", scaled, to=TensorProto.FLOAT)
    for layer in network.hidden:
        linear = node.dense(features, layer)
        features = node("Mul", linear, node("Sigmoid", linear))
    outputs = node.dense(features, network.readout)
    if network.skip is not None:
        outputs = node("Gemm", standard, network.skip, outputs)
    scaled = node("Mul", node("Cast", outputs, to=TensorProto.DOUBLE), network.output_scale)
    node("Add", scaled, network.output_mean, result=OUTPUT)
    ends = [_rows(INPUT, len(network.input_mean))], [_rows(OUTPUT, len(network.output_mean))]
    graph = helper.make_graph(node.nodes, "network", *ends)
    return bytes(helper.make_model(graph, opset_imports=[_OPSET], ir_version=_IR_VERSION).SerializeToString())
