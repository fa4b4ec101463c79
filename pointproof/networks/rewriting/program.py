"""Executes graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from pointproof.networks.rewriting.graph import Graph, Node, get_input, map_leaves, sort_topologically

type _Schedule = list[tuple[Node, list[Node]]]


def _build_schedule(nodes: Sequence[Node], outputs: Sequence[Node]) -> _Schedule:
    """Pair each of `nodes` with the operands that can be freed after it."""
    live, schedule = set(outputs), []
    for node in reversed(nodes):
        schedule.append((node, list(set(node.inputs) - live)))
        live.update(node.inputs)
    return schedule[::-1]


def _run_schedule(schedule: _Schedule, values: dict[Node, Any]) -> None:
    get_value = values.__getitem__
    for node, dead_operands in schedule:
        kwargs = node.kwargs and map_leaves(node.kwargs, Node, get_value)
        value = values[node] = node.target(*map_leaves(node.args, Node, get_value), **kwargs)
        # The kernels check no bounds, so they rely on the shapes that the rewriting assumed.
        if node.dtype and value.shape != node.shape:
            raise ValueError(f"`{node.name}` returned shape {tuple(value.shape)}, not {node.shape}")
        for operand in dead_operands:
            del values[operand]


def evaluate_nodes(outputs: Sequence[Node], overrides: Mapping[Node, Tensor] | None = None) -> list[Tensor]:
    """Compute `outputs` from constants and `overrides`. Raises LookupError if they need the graph's input."""
    values = dict(overrides or {})
    nodes = [node for node in sort_topologically(outputs, values) if node not in values]
    nodes.sort(key=lambda node: node.target is not get_input)  # fail before computing anything
    _run_schedule(_build_schedule(nodes, outputs), values)
    return [values[node] for node in outputs]


def evaluate_constant(node: Node) -> Tensor:
    return evaluate_nodes([node])[0]


class Program:
    """A graph as a differentiable function of its input, with the constants computed in advance."""

    def __init__(self, graph: Graph) -> None:
        self._input, self._output = graph.input, graph.roots[-1]
        nodes = [node for node in graph.nodes if not node.is_constant and node is not graph.input]
        operands = [self._output, *(operand for node in nodes for operand in node.inputs)]
        constants = [node for node in operands if node.is_constant]
        self._constants = dict(zip(constants, evaluate_nodes(constants), strict=True))
        self._schedule = _build_schedule(nodes, [self._output])

    def __call__(self, points: Tensor) -> Tensor:
        values = self._constants | {self._input: points}
        _run_schedule(self._schedule, values)
        return values[self._output]
