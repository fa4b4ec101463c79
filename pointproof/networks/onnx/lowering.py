"""Lowers nodes to instructions, and infers how often and on which device each one runs.

Most of an exported graph is arithmetic on constants and shapes. That runs on the host, once at load time or
once per input shape. Only instructions that depend on the input's values run on its device in every call.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, Literal

from torch import Tensor

from pointproof.networks.onnx.limits import check_length
from pointproof.networks.onnx.operators import OPERATORS
from pointproof.networks.onnx.operators.signature import Operator, get_host_parameters
from pointproof.networks.onnx.parsing import ABSENT, Graph, Node

Conversion = Literal["list", "scalar", "device", "detached", "unused"]
ValueKey = str | tuple[str, Conversion]  # The name of a graph value, or of a conversion of it.

_SHAPE_OPERATORS = ("Shape", "Size")
_NON_DIFFERENTIABLE_OPERATORS = (
    *_SHAPE_OPERATORS,
    *("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonZero"),
    *("pointproof::BallQuery", "pointproof::FarthestPointSampling", "pointproof::NearestNeighbors"),
)
_DYNAMIC_SHAPE_OPERATORS = ("NonZero", "Range")
_SCATTER_OPERATORS = ("ScatterElements", "ScatterND")  # The output has the shape of the first input.


class Stage(IntEnum):
    """When a value is computed: at load time, once per input shape, or in every call."""

    LOAD = 0
    SHAPE = 1
    CALL = 2


@dataclass(frozen=True, slots=True)
class Instruction:
    label: str
    compute: Operator
    inputs: tuple[ValueKey, ...]
    outputs: tuple[ValueKey, ...]
    stage: Stage


@dataclass(frozen=True, slots=True)
class _ValueInfo:
    stage: Stage = Stage.LOAD
    is_on_device: bool = False
    has_dynamic_shape: bool = False  # The shape depends on the input's values.


def lower_graph(graph: Graph) -> Iterator[Instruction]:
    """Yield an instruction for each node, preceded by those that convert its inputs."""
    value_infos = dict.fromkeys([ABSENT, *graph.weights], _ValueInfo())
    value_infos[graph.input] = _ValueInfo(Stage.CALL, is_on_device=True)
    converted_keys: set[ValueKey] = set()
    differentiable_names = _find_differentiable_values(graph)
    for node in graph.nodes:
        operator = OPERATORS[node.op_type]
        host_parameters = get_host_parameters(operator)
        list_positions = {position for position, kind in host_parameters.items() if kind == "list"}
        output_info = _infer_output_info(node, [value_infos[name] for name in node.inputs], list_positions)
        inputs: list[ValueKey] = list(node.inputs)
        for position, name in enumerate(node.inputs):
            conversion: Conversion
            if name == ABSENT:
                continue
            if position in list_positions:
                conversion = "list"
            elif not output_info.is_on_device:
                continue
            elif not value_infos[name].is_on_device:
                conversion = host_parameters.get(position, "device")
            elif name in differentiable_names and differentiable_names.isdisjoint(node.outputs):
                conversion = "detached"
            else:
                continue
            inputs[position] = (name, conversion)
            if (name, conversion) not in converted_keys:
                converted_keys.add((name, conversion))
                yield _build_conversion(node.label, name, conversion, value_infos[name].stage, graph.input)
        value_infos.update((name, output_info) for name in node.outputs if name != ABSENT)
        outputs: tuple[ValueKey, ...] = tuple(name or (ABSENT, "unused") for name in node.outputs)
        compute = partial(operator, **node.attributes)
        yield Instruction(node.label, compute, tuple(inputs), outputs, output_info.stage)


def _find_differentiable_values(graph: Graph) -> set[str]:
    """The values that the output's gradient can reach, which excludes sampling and neighbor search."""
    names = {graph.output}
    for node in reversed(graph.nodes):
        outputs = node.outputs[:1] if node.op_type == "TopK" else node.outputs
        if node.op_type not in _NON_DIFFERENTIABLE_OPERATORS and not names.isdisjoint(outputs):
            names.update(node.inputs)
    return names


def _infer_output_info(node: Node, operands: list[_ValueInfo], list_positions: set[int]) -> _ValueInfo:
    if node.op_type in _SHAPE_OPERATORS and not operands[0].has_dynamic_shape:
        return _ValueInfo(min(operands[0].stage, Stage.SHAPE))
    is_on_device = node.op_type not in _SHAPE_OPERATORS and any(
        operand.is_on_device for position, operand in enumerate(operands) if position not in list_positions
    )
    stage = max((operand.stage for operand in operands), default=Stage.LOAD)
    if node.op_type == "pointproof::RandomStartIndices":
        stage = Stage.CALL
    is_sized_by_values = node.op_type in _DYNAMIC_SHAPE_OPERATORS
    has_dynamic_shape = any(
        operand.has_dynamic_shape
        or (operand.stage is Stage.CALL and (position in list_positions or is_sized_by_values))
        for position, operand in enumerate(operands[:1] if node.op_type in _SCATTER_OPERATORS else operands)
    )
    return _ValueInfo(stage, is_on_device, has_dynamic_shape)


def _build_conversion(
    label: str, name: str, conversion: Conversion, stage: Stage, input_name: str
) -> Instruction:
    def move_to_device(value: Tensor, points: Tensor | None = None) -> Tensor | float:
        if conversion == "scalar" and value.dim() == 0:
            return value.item()
        return value if points is None else value.to(points.device)

    outputs = ((name, conversion),)
    if conversion == "list":
        return Instruction(label, _convert_to_list, (name,), outputs, stage)
    if conversion == "detached":
        return Instruction(label, Tensor.detach, (name,), outputs, stage)
    # A constant becomes a buffer, which moves with the module.
    inputs = (name,) if stage is Stage.LOAD else (name, input_name)
    return Instruction(label, move_to_device, inputs, outputs, stage)


def _convert_to_list(tensor: Tensor) -> list[Any]:
    check_length(tensor.numel())
    return tensor.reshape(-1).tolist()
