"""Parses ONNX bytes into dataclasses, and rejects whatever the interpreter does not implement."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto
from torch import Tensor

from pointproof.errors import InputError, LimitError
from pointproof.networks.onnx import limits
from pointproof.networks.onnx.errors import wrap_error
from pointproof.networks.onnx.operators import OPERATORS
from pointproof.networks.onnx.operators.custom import DOMAIN, DOMAIN_VERSION
from pointproof.networks.onnx.operators.signature import check_call, get_torch_dtype

ABSENT = ""  # ONNX's name for an optional input or output that is left out.
STANDARD_DOMAINS = ("", "ai.onnx")
_MULTI_OUTPUT_OPERATORS = ("Split", "TopK")
_RANDOM_OPERATOR_PREFIXES = ("Bernoulli", "Multinomial", "Random")


@dataclass(frozen=True)
class Node:
    label: str
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Graph:
    input: str
    input_shape: tuple[int | None, ...]
    input_dtype: torch.dtype
    output: str
    weights: dict[str, Tensor]
    nodes: list[Node]


def parse_model(data: bytes) -> Graph:
    try:
        model = ModelProto.FromString(data)
        if not model.graph.output:
            raise ValueError("it contains no graph with an output")
        _check_structure(model)
        _check_operators(model.graph)
        return _read_graph(model)
    except InputError:
        raise
    except Exception as error:
        raise wrap_error("The file is not a valid ONNX model", error) from error


def _check_structure(model: ModelProto) -> None:
    graph = model.graph
    if len(graph.node) > limits.MAX_NODES:
        raise LimitError(f"The ONNX graph has {len(graph.node):,} nodes; the limit is {limits.MAX_NODES:,}.")
    for tensor in _iterate_tensors(graph):
        if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data:
            raise InputError(
                f"The ONNX tensor {tensor.name!r} is stored as external data, which is never opened. "
                "Upload it with `add_model` or the command line, which inline the data, or export with "
                "external_data=False."
            )
    if graph.sparse_initializer:
        raise InputError("The ONNX graph has sparse weights, which are not supported. Store them densely.")
    if names := sorted({function.name for function in model.functions}):
        raise InputError(f"ONNX local functions are not supported: {', '.join(names)}. Inline them.")
    for node in graph.node:
        if any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute):
            raise InputError(
                f"{_format_label(node)} contains a subgraph, and control flow is not supported. If it "
                "comes from `squeeze` under the legacy exporter, use `flatten` or torch's default exporter."
            )


def _iterate_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    sparse = list(graph.sparse_initializer)
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            if attribute.HasField("sparse_tensor") or attribute.sparse_tensors:
                sparse += (attribute.sparse_tensor, *attribute.sparse_tensors)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _get_qualified_type(node: NodeProto) -> str:
    return node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}::{node.op_type}"


def _check_operators(graph: GraphProto) -> None:
    unknown = set(map(_get_qualified_type, graph.node)) - OPERATORS.keys()
    if custom := {op_type for op_type in unknown if "::" in op_type}:
        raise InputError(
            f"ONNX operators of custom domains are not supported: {', '.join(sorted(custom))}. "
            "Rewrite them in plain torch, or install the model as a plug-in."
        )
    if unknown:
        fix = "Rewrite the model without them, or install it as a plug-in."
        if any(op_type.startswith(_RANDOM_OPERATOR_PREFIXES) for op_type in unknown):
            fix = "The model is random: make its sampling deterministic, for example by starting at point 0."
        raise InputError(f"These ONNX operators are not supported: {', '.join(sorted(unknown))}. {fix}")


def _get_opset(model: ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    if len(set(versions)) != 1 or versions[0] not in limits.OPSETS:
        raise InputError(
            f"ONNX opset {' and '.join(map(str, versions)) or 'none'} is not supported. "
            "Upload it with `add_model` or the command line, which convert it, or export with an "
            f"opset_version from {limits.OPSETS[0]} to {limits.OPSETS[-1]}."
        )
    if any(entry.domain == DOMAIN and entry.version != DOMAIN_VERSION for entry in model.opset_import):
        raise InputError(
            f"Only version {DOMAIN_VERSION} of the ONNX domain {DOMAIN!r} is supported. "
            "Export the model with the Pointproof version that the service runs."
        )
    return int(versions[0])


def _read_graph(model: ModelProto) -> Graph:
    graph, context = model.graph, onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": _get_opset(model)}
    weights = {}
    for tensor in graph.initializer:
        try:
            weights[tensor.name] = _read_tensor(tensor)
        except Exception as error:
            raise wrap_error(f"ONNX weight {tensor.name!r}", error) from error

    # Older exporters list the weights among the inputs.
    inputs = [entry for entry in graph.input if entry.name not in weights]
    if len(inputs) != 1:
        raise InputError(
            f"The ONNX graph must have one input, the batch of clouds, but has {len(inputs)}: "
            f"{[entry.name for entry in inputs]}. Pass extra channels in the same tensor."
        )
    name, tensor_type, output = inputs[0].name, inputs[0].type.tensor_type, graph.output[0].name
    dtype = get_torch_dtype(tensor_type.elem_type)
    if not dtype.is_floating_point or not tensor_type.shape.dim:
        raise InputError(f"The ONNX input {name!r} must be a floating-point tensor with a declared shape.")
    shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor_type.shape.dim)
    limits.check_size([size or 1 for size in shape])

    used_names = {output}.union(*(node.input for node in graph.node)) - {ABSENT}
    defined_names, nodes = {name, *weights}, []
    for node in graph.node:
        try:
            _check_edges(node, defined_names, used_names)
            nodes.append(_read_node(node, context))
        except Exception as error:
            raise wrap_error(_format_label(node), error) from error
    if ABSENT in defined_names or output not in defined_names:
        raise ValueError(f"a tensor has no name, or nothing computes the output {output!r}")
    return Graph(name, shape, dtype, output, weights, nodes)


def _check_edges(node: NodeProto, defined_names: set[str], used_names: set[str]) -> None:
    """Check that `node` reads only `defined_names` and redefines none of them, then add its outputs."""
    if missing := set(node.input) - defined_names - {ABSENT}:
        raise ValueError(f"no earlier node computes {sorted(missing)}")
    for name in filter(None, node.output):
        if name in defined_names:
            raise ValueError(f"{name!r} is computed twice")
        defined_names.add(name)
    extra_outputs = set(node.output[1:]) - {ABSENT}
    if extra_outputs and node.op_type == "BatchNormalization":
        raise ValueError("it is in training mode; export the model in eval mode")
    if extra_outputs & used_names and node.op_type not in _MULTI_OUTPUT_OPERATORS:
        raise ValueError("only its first output is supported")


def _read_node(node: NodeProto, context: onnx.checker.C.CheckerContext) -> Node:
    inputs = list(node.input)
    while inputs and inputs[-1] == ABSENT:
        inputs.pop()
    attributes = {attribute.name: _read_attribute(attribute) for attribute in node.attribute}
    if node.op_type == "Split":
        attributes.setdefault("num_outputs", len(node.output))
    op_type = _get_qualified_type(node)
    check_call(OPERATORS[op_type], len(inputs), attributes)
    if node.domain in STANDARD_DOMAINS:
        node.domain = ""
        onnx.checker.check_node(node, context)  # Validates the attributes against this opset's schema.
    elif len(node.output) != 1 or ABSENT in inputs:
        raise ValueError("it must have one output and no omitted input")
    return Node(_format_label(node), op_type, tuple(inputs), tuple(node.output), attributes)


def _read_attribute(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return _read_tensor(value)
    return value.decode() if isinstance(value, bytes) else value


def _read_tensor(tensor: TensorProto) -> Tensor:
    limits.check_size(tensor.dims)
    dtype = get_torch_dtype(tensor.data_type)
    array = onnx.numpy_helper.to_array(tensor)
    return torch.tensor(array.astype("float32") if dtype is torch.bfloat16 else array, dtype=dtype)


def _format_label(node: NodeProto) -> str:
    return f"ONNX node {node.name or next(iter(node.output), '')!r} ({node.op_type})"
