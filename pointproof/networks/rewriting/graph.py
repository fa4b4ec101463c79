"""The intermediate representation: an immutable dataflow graph with concrete shapes."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

type Shape = tuple[int, ...]


class Node:
    """The result of `target(*args, **kwargs)`, in which each `Node` stands for its value.

    Attributes:
        name: The name of `target`, without the overload of an ATen operator.
        dtype: None if the value is not a single tensor.
        is_constant: Whether the value depends on neither the graph's input nor a random generator.
    """

    def __init__(
        self,
        target: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        shape: Sequence[int],
        dtype: torch.dtype | None,
    ) -> None:
        self.target, self.args, self.kwargs = target, tuple(args), dict(kwargs)
        self.shape, self.dtype = tuple(shape), dtype
        self.name: str = target.__name__.partition(".")[0]
        self.inputs: list[Node] = []
        map_leaves((self.args, self.kwargs), Node, self.inputs.append)
        self.is_random = has_tag(target, torch.Tag.nondeterministic_seeded)
        is_source = self.is_random or target is get_input
        self.is_constant: bool = not is_source and all(node.is_constant for node in self.inputs)

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.is_floating_point

    @property
    def source(self) -> "Node":
        return self.inputs[0]

    def get_argument(self, name: str) -> Any:
        """Return an ATen operator's argument by its name in the schema, or None if it has no such one."""
        for index, argument in enumerate(self.target._schema.arguments):  # type: ignore[attr-defined]
            if argument.name == name:
                is_positional = index < len(self.args)
                return self.args[index] if is_positional else self.kwargs.get(name, argument.default_value)
        return None

    def map_inputs(self, function: Callable[["Node"], "Node"], shape: Shape | None = None) -> "Node":
        args, kwargs = map_leaves((self.args, self.kwargs), Node, function)
        return Node(self.target, args, kwargs, self.shape if shape is None else shape, self.dtype)


class Graph:
    """`roots` are the random nodes in their original order, which are never removed, then the output."""

    def __init__(self, points: Node, roots: Sequence[Node], device: torch.device) -> None:
        self.input, self.roots, self.device = points, list(roots), device
        self.nodes = sort_topologically(roots)

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        users = defaultdict(list)
        for node in self.nodes:
            for operand in node.inputs:
                users[operand].append(node)
        return users

    def has_single_user(self, node: Node) -> bool:
        return len(self.users[node]) == 1

    def rewrite(self, rule: Callable[[Node], Node | None]) -> "Graph":
        """Replace each node for which `rule` returns an equivalent. Return `self` if there is none."""
        copies: dict[Node, Node] = {}

        def copy_node(node: Node) -> Node:
            if node not in copies:
                is_unchanged = all(copy_node(operand) is operand for operand in node.inputs)
                copies[node] = node if is_unchanged else node.map_inputs(copy_node)
            return copies[node]

        for node in self.nodes:
            copies[node] = copy_node(rule(node) or node)
        roots = [copies[root] for root in self.roots]
        return self if roots == self.roots else Graph(self.input, roots, self.device)

    def merge_duplicates(self) -> "Graph":
        """Common subexpression elimination. Constants are excluded, as they are computed only once."""
        representatives: dict[Node, Node] = {}
        by_expression: dict[tuple[object, str], Node] = {}
        for node in self.nodes:
            representatives[node] = node
            if not node.is_constant and not node.is_random:
                arguments = map_leaves((node.args, node.kwargs), Node, representatives.__getitem__)
                key = node.target, repr(map_leaves(arguments, (Node, Tensor), lambda leaf: hex(id(leaf))))
                representatives[node] = by_expression.setdefault(key, node)
        return self.rewrite(representatives.__getitem__)


def has_tag(target: object, tag: torch.Tag) -> bool:
    return tag in getattr(target, "tags", ())


def map_leaves(value: Any, kind: type | tuple[type, ...], function: Callable[[Any], Any]) -> Any:
    """Apply `function` to each instance of `kind` in nested arguments. `torch.utils._pytree` is slower."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list | tuple):
        items = [map_leaves(item, kind, function) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: map_leaves(item, kind, function) for key, item in value.items()}
    return value


def sort_topologically(roots: Iterable[Node], boundary: Container[Node] = ()) -> list[Node]:
    """Return `roots` and their ancestors, inputs first. The inputs of `boundary` nodes are not visited."""
    order: list[Node] = []
    visited: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            order.append(node)
        elif node not in visited:
            visited.add(node)
            stack.append((node, True))
            if node not in boundary:
                stack.extend((operand, False) for operand in reversed(node.inputs))
    return order


def get_input() -> Tensor:
    """The target of a graph's input node, whose value is always given."""
    raise LookupError("the value depends on the graph's input")


def get_constant(value: Tensor) -> Tensor:
    return value


def make_constant(value: Tensor) -> Node:
    return Node(get_constant, [value], {}, value.shape, value.dtype)


def make_call(
    target: Callable[..., Any],
    *args: Any,
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
) -> Node:
    """`shape` and `dtype` default to those of the first node in `args`."""
    node = Node(target, args, {}, (), None)
    node.shape = node.source.shape if shape is None else tuple(shape)
    node.dtype = dtype or node.source.dtype
    return node


def make_full(shape: Shape, value: float, dtype: torch.dtype, device: torch.device) -> Node:
    return Node(aten.full.default, [list(shape), value], {"dtype": dtype, "device": device}, shape, dtype)


def reshape(node: Node, shape: Sequence[int]) -> Node:
    node = node.source if node.target is torch.reshape else node
    return node if node.shape == tuple(shape) else make_call(torch.reshape, node, tuple(shape), shape=shape)


def expand(node: Node, shape: Sequence[int]) -> Node:
    if node.shape == tuple(shape):
        return node
    return make_call(torch.broadcast_to, node, tuple(shape), shape=shape)


def permute(node: Node, dims: Sequence[int]) -> Node:
    if list(dims) == sorted(dims):
        return node
    return make_call(torch.permute, node, tuple(dims), shape=[node.shape[dim] for dim in dims])


def move_dim(node: Node, source: int, destination: int) -> Node:
    dims = list(range(len(node.shape)))
    moved = dims.pop(source)
    dims.insert(destination % len(node.shape), moved)
    return permute(node, dims)


def make_binary(target: Callable[..., Any], left: Node, right: Node) -> Node:
    """An elementwise operator on two nodes of equal rank."""
    return make_call(target, left, right, shape=tuple(map(max, left.shape, right.shape)))


def make_reduction(target: Callable[..., Any], node: Node, dim: int) -> Node:
    return make_call(target, node, dim, shape=node.shape[:dim] + node.shape[dim + 1 :])


LAYOUT_TARGETS = torch.reshape, torch.permute, torch.broadcast_to
"""After lowering, these are the only operators that rearrange a whole tensor."""
