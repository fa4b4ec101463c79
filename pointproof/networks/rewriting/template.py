"""Generalizes a graph to other batch sizes and point counts, without tracing them."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor

from pointproof.networks.rewriting.graph import (
    Graph,
    Node,
    aten,
    expand,
    get_constant,
    make_binary,
    make_constant,
    map_leaves,
    reshape,
)

type Sizes = tuple[int, int]
"""A batch size and a point count."""


def express_constant_by_size(node: Node) -> Node | None:
    """Compute a constant whose rows are equal, or are integer offsets such as `arange(B) * N`, from its size.

    The ONNX interpreter caches these for each input shape, so a trace does not show how they were computed.
    """
    if node.target is not get_constant or node.shape[:1] < (2,):
        return None
    value = node.args[0]
    first_row = make_constant(value[:1])
    if (value == value[:1]).all():
        return expand(first_row, node.shape)
    if value.dtype != torch.int64 or not (value.diff(dim=0) == (step := value[1:2] - value[:1])).all():
        return None
    positions = Node(
        aten.arange.default, [len(value)], {"device": value.device}, value.shape[:1], value.dtype
    )
    positions = reshape(positions, (len(value), *[1] * (value.dim() - 1)))
    return make_binary(
        aten.add.Tensor, first_row, make_binary(aten.mul.Tensor, positions, make_constant(step))
    )


@dataclass(frozen=True)
class _SymbolicSize:
    """coefficient × B^batch_power × N^point_power + offset, for batch size B and point count N."""

    coefficient: int
    batch_power: int
    point_power: int
    offset: int = 0

    def evaluate(self, sizes: Sizes) -> int:
        monomial: int = sizes[0] ** self.batch_power * sizes[1] ** self.point_power
        return self.coefficient * monomial + self.offset


class Template:
    """A graph whose integer arguments are functions of the sizes, fitted to two graphs of one network.

    The fit is a hypothesis, so each instance must be verified. Raises ValueError if the graphs differ in
    anything but such integers.
    """

    def __init__(self, first: Graph, first_sizes: Sizes, second: Graph, second_sizes: Sizes) -> None:
        self._graph, self._sizes = first, (first_sizes, second_sizes)
        if [node.target for node in first.nodes] != [node.target for node in second.nodes]:
            raise ValueError(
                f"the graphs for sizes {first_sizes} and {second_sizes} have different operators"
            )
        self._counterparts = dict(zip(first.nodes, second.nodes, strict=True))
        self._arguments = [
            self._unify((node.args, node.kwargs, node.shape), (other.args, other.kwargs, other.shape))
            for node, other in self._counterparts.items()
        ]
        del self._counterparts

    def instantiate(self, sizes: Sizes) -> Graph:
        copies: dict[Node, Node] = {}

        def resolve_leaf(leaf: Node | _SymbolicSize) -> Node | int:
            return copies[leaf] if isinstance(leaf, Node) else leaf.evaluate(sizes)

        graph = self._graph
        for node, arguments in zip(graph.nodes, self._arguments, strict=True):
            args, kwargs, shape = map_leaves(arguments, (Node, _SymbolicSize), resolve_leaf)
            copies[node] = Node(node.target, args, kwargs, shape, node.dtype)
        return Graph(
            copies.get(graph.input, graph.input), [copies[root] for root in graph.roots], graph.device
        )

    def _unify(self, first: Any, second: Any) -> Any:
        if isinstance(first, list | tuple) and isinstance(second, list | tuple):
            return type(first)([self._unify(*pair) for pair in zip(first, second, strict=True)])
        if isinstance(first, dict) and first.keys() == second.keys():
            return {key: self._unify(first[key], second[key]) for key in first}
        if isinstance(first, Node):
            is_equal = self._counterparts[first] is second
        elif isinstance(first, Tensor):
            is_equal = isinstance(second, Tensor) and torch.equal(first, second)
        else:
            is_equal = first == second
        if is_equal:
            return first
        if isinstance(first, int) and isinstance(second, int):
            return self._fit_size(first, second)
        raise ValueError(f"an argument of type {type(first).__name__} depends on the input's shape")

    def _fit_size(self, first: int, second: int) -> _SymbolicSize:
        sizes = self._sizes[0]
        candidates = [
            _SymbolicSize(first // _SymbolicSize(1, *powers).evaluate(sizes), *powers)
            for powers in product(range(3), repeat=2)
        ]
        candidates += [_SymbolicSize(1, 1, 0, first - sizes[0]), _SymbolicSize(1, 0, 1, first - sizes[1])]
        for candidate in candidates:
            if [candidate.evaluate(sizes) for sizes in self._sizes] == [first, second]:
                return candidate
        raise ValueError(f"the arguments {first} and {second} are not polynomials in the sizes {self._sizes}")
