"""Building the ONNX graphs that are served: each maps flat float64 rows to flat float64 rows in the user's units.

Casts, reshapes and scaling are nodes of the graph, so that a prediction is a single call into ONNX Runtime.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from calibrant_models.hosting.adapter import Adapter, Declared, check_one_tensor
from calibrant_models.hosting.network import Dense, Network

_OPSET = helper.make_opsetid("", 18)
_IR_VERSION = 8


class _Nodes:
    """Collects nodes in order. An operand is an earlier result's name, or an array, which becomes a constant."""

    def __init__(self, prefix: str = "") -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.input, self.output = f"{prefix}inputs", f"{prefix}outputs"
        self._names = (f"{prefix}step{number}" for number in count())

    def __call__(self, operator: str, *operands: Any, result: str | None = None, **attributes: Any) -> str:
        names = [
            operand if isinstance(operand, str) else self("Constant", value=numpy_helper.from_array(operand))
            for operand in operands
        ]
        result = result or next(self._names)
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def dense(self, rows: str, layer: Dense) -> str:
        return self("Gemm", rows, layer.weight, layer.bias)


def _rows(name: str, width: int | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", width])


def network_graph(network: Network) -> bytes:
    """The graph of a network that is on NumPy arrays."""
    node = _Nodes()
    scaled = node("Mul", node("Sub", node.input, network.input_mean), network.input_gain)
    standard = features = node("Cast", scaled, to=TensorProto.FLOAT)
    for layer in network.hidden:
        linear = node.dense(features, layer)
        features = node("Mul", linear, node("Sigmoid", linear))
    outputs = node.dense(features, network.readout)
    if network.skip is not None:
        outputs = node("Gemm", standard, network.skip, outputs)
    if network.powers is not None:
        projections = node("MatMul", standard, network.powers.directions)
        clipped = node("Clip", projections, np.array(-1, np.float32), np.array(1, np.float32))
        squares = node("Mul", projections, clipped)
        outputs = node("Gemm", squares, network.powers.squares, outputs)
        outputs = node("Gemm", node("Mul", squares, clipped), network.powers.cubes, outputs)
    if network.basis is not None:
        outputs = node("MatMul", outputs, network.basis)
    scaled = node("Mul", node("Cast", outputs, to=TensorProto.DOUBLE), network.output_scale)
    node("Add", scaled, network.output_mean, result=node.output)
    ends = [_rows(node.input, len(network.input_mean))], [_rows(node.output, len(network.output_mean))]
    graph = helper.make_graph(node.nodes, "network", *ends)
    return bytes(helper.make_model(graph, opset_imports=[_OPSET], ir_version=_IR_VERSION).SerializeToString())


def graph_input(model: onnx.ModelProto) -> tuple[Declared | None, str]:
    """The shape that a user's graph declares for its input, if any, and the name of its dtype."""
    tensor = _data_input(model.graph).type.tensor_type
    declared = [axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim]
    return declared if tensor.HasField("shape") else None, helper.tensor_dtype_to_np_dtype(tensor.elem_type).name


def adapted_graph(original: onnx.ModelProto, adapter: Adapter, *, flatten: bool = True) -> bytes:
    """A user's graph between the nodes of its adapter. Without `flatten`, the answer keeps the graph's own shape."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    # The count keeps our names apart from those of a graph that was adapted before.
    graph, node = model.graph, _Nodes(f"calibrant{len(model.graph.node)}/")
    data = _data_input(graph)
    cast = node("Cast", node.input, to=data.type.tensor_type.elem_type)
    node("Reshape", cast, np.array(adapter.shape, np.int64), result=data.name)
    node.nodes.extend(original.graph.node)
    outputs = node("Cast", graph.output[0].name, to=TensorProto.DOUBLE)
    if flatten:
        outputs = node("Reshape", outputs, np.array([-1, adapter.width], np.int64))
        if adapter.unwhitening is not None:
            outputs = node.dense(outputs, adapter.unwhitening)
    node("Identity", outputs, result=node.output)

    # Declared shapes go, since exporters misstate them and the runtime would optimise on their word.
    graph.input.remove(data)
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(node.nodes)
    graph.input.append(_rows(node.input, None))
    graph.output.append(helper.make_tensor_value_info(node.output, TensorProto.DOUBLE, None))
    if not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.append(_OPSET)
    return bytes(model.SerializeToString())


def _data_input(graph: onnx.GraphProto) -> onnx.ValueInfoProto:
    """The graph's one input. Older exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs: list[onnx.ValueInfoProto] = [value for value in graph.input if value.name not in weights]
    check_one_tensor([value.name for value in inputs], [value.name for value in graph.output])
    return inputs[0]
