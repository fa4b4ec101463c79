"""An ONNX graph whose weights can be trained, and written back into the graph."""

from collections.abc import Iterator

import onnx
import torch
from onnx import GraphProto, ModelProto
from torch import nn

from pointproof.errors import InputError
from pointproof.networks.onnx.graph import OnnxNetwork
from pointproof.networks.onnx.parsing import Graph, parse_model

# The input positions that hold an operator's learned weights. Running statistics are not among them.
_WEIGHT_POSITIONS = {
    **dict.fromkeys(["Conv", "Gemm", "BatchNormalization", "InstanceNormalization"], (1, 2)),
    **dict.fromkeys(["GroupNormalization", "LayerNormalization", "RMSNormalization", "PRelu"], (1, 2)),
    "MatMul": (0, 1),
}
# These inputs are read only for their shape or dtype.
_METADATA_USES = {("Shape", 0), ("Size", 0), ("CastLike", 1)}


class TrainableOnnxNetwork(OnnxNetwork):
    """Each float32 constant that only serves as a layer's weight or bias is a parameter."""

    def __init__(self, data: bytes, device: torch.device) -> None:
        graph = parse_model(data)
        super().__init__(graph)
        self.to(device)
        self._data, self.weights = data, nn.ParameterList()
        self._weight_names: list[str] = []
        for name in sorted(_find_weight_names(graph)):
            buffer_name = self._buffer_names.get((name, "device"))
            if buffer_name and (value := self.get_buffer(buffer_name)).dtype == torch.float32:
                # A copy, because constants that an exporter deduplicated share their memory.
                self.weights.append(nn.Parameter(value.clone(memory_format=torch.contiguous_format)))
                self._buffers[buffer_name] = self.weights[-1]
                self._weight_names.append(name)
        if not self._weight_names:
            raise InputError("the ONNX graph has no float32 weights to train: export it in float32")

    def serialize(self) -> bytes:
        """Return the graph with the current weights. One that a node computed becomes an initializer."""
        model, names = ModelProto.FromString(self._data), set(self._weight_names)
        graph = model.graph
        nodes = [node for node in graph.node if names.isdisjoint(node.output)]
        initializers = [tensor for tensor in graph.initializer if tensor.name not in names]
        initializers += [
            onnx.numpy_helper.from_array(weight.detach().cpu().numpy(), name)
            for name, weight in zip(self._weight_names, self.weights, strict=True)
        ]
        _replace_contents(graph, nodes, initializers)
        serialized: bytes = model.SerializeToString()
        return serialized


def _find_weight_names(graph: Graph) -> set[str]:
    """Return the values that every consumer takes as a weight or a bias, whether constant or not."""
    uses = list(_iterate_uses(graph))
    other_names = {name for name, is_weight in uses if not is_weight}
    other_names.update(name for node in graph.nodes if len(node.outputs) > 1 for name in node.outputs)
    return {name for name, _ in uses} - other_names


def _iterate_uses(graph: Graph) -> Iterator[tuple[str, bool]]:
    products = {node.outputs[0] for node in graph.nodes if node.op_type == "MatMul"}
    for node in graph.nodes:
        adds_bias = node.op_type == "Add" and not products.isdisjoint(node.inputs)
        for position, name in enumerate(node.inputs):
            if (node.op_type, position) not in _METADATA_USES:
                yield name, adds_bias or position in _WEIGHT_POSITIONS.get(node.op_type, ())


def _replace_contents(
    graph: GraphProto, nodes: list[onnx.NodeProto], initializers: list[onnx.TensorProto]
) -> None:
    """Keep only the `nodes` and `initializers` that an output depends on."""
    used_names, used_nodes = {output.name for output in graph.output}, []
    for node in reversed(nodes):
        if not used_names.isdisjoint(node.output):
            used_nodes.append(node)
            used_names.update(node.input)
    contents = GraphProto(
        node=used_nodes[::-1],
        initializer=[tensor for tensor in initializers if tensor.name in used_names],
        input=[entry for entry in graph.input if entry.name in used_names],
    )
    for field in "node", "initializer", "input":
        graph.ClearField(field)
    graph.MergeFrom(contents)
