"""Removes transposes, reshapes and repeats from between operators, so that patterns become adjacent nodes.

Each tensor is tracked as a `View` of a node. Elementwise operators, linear layers, concatenations and
reductions are computed in the layout of that node. Other operators get their operands as they were traced.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from pointproof.networks.rewriting.graph import (
    LAYOUT_TARGETS,
    Graph,
    Node,
    Shape,
    aten,
    expand,
    has_tag,
    make_call,
    make_reduction,
    permute,
    reshape,
)
from pointproof.networks.rewriting.operators import REDUCTIONS, activate, concatenate, linear


class Factor(NamedTuple):
    """An axis of a view's base, or a broadcast if `axis` is None. Its size is never 1."""

    axis: int | None
    size: int


@dataclass(frozen=True)
class View:
    """A rearrangement of `base`, in which each dim is the row-major product of its factors."""

    base: Node
    dims: Sequence[Sequence[Factor]]

    @staticmethod
    def from_node(node: Node) -> "View":
        return View(node, [[Factor(axis, size)] * (size != 1) for axis, size in enumerate(node.shape)])

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(factor.size for factor in factors) for factors in self.dims)

    def permute(self, order: Sequence[int]) -> "View":
        return View(self.base, [self.dims[dim] for dim in order])

    def expand(self, shape: Sequence[int]) -> "View":
        padded = [*[()] * (len(shape) - len(self.dims)), *self.dims]
        dims = [
            factors or [Factor(None, size)] * (size != 1) for factors, size in zip(padded, shape, strict=True)
        ]
        return View(self.base, dims)

    def reshape(self, shape: Sequence[int]) -> "View":
        remaining = [factor for factors in self.dims for factor in factors]
        dims: list[list[Factor]] = []
        for size in shape:
            dims.append([])
            while size > 1:
                factor = remaining.pop(0)
                if size % factor.size == 0:
                    dims[-1].append(factor)
                    size //= factor.size
                elif factor.size % size == 0:
                    return self._split_factor(sum(map(len, dims)), size).reshape(shape)
                else:
                    return View.from_node(reshape(self.materialize(), shape))
        return View(self.base, dims)

    def _split_factor(self, index: int, outer_size: int) -> "View":
        """Return a flat view in which the factor at `index` has become two."""
        factors = [factor for factors in self.dims for factor in factors]
        (axis, size), base = factors[index], self.base
        sizes = outer_size, size // outer_size
        if axis is None:
            parts = [Factor(None, size) for size in sizes]
        else:
            base = reshape(base, base.shape[:axis] + sizes + base.shape[axis + 1 :])
            factors = [
                Factor(other if other is None else other + (other > axis), size) for other, size in factors
            ]
            parts = [Factor(axis, sizes[0]), Factor(axis + 1, sizes[1])]
        return View(base, [[*factors[:index], *parts, *factors[index + 1 :]]])

    def materialize(self, *, keep_broadcasts: bool = False) -> Node:
        """With `keep_broadcasts`, a dim that only repeats its values is left with size 1."""
        dims = self.dims
        if keep_broadcasts:
            dims = [factors if any(axis is not None for axis, _ in factors) else [] for factors in dims]
        factors = [factor for factors in dims for factor in factors]
        axes = [axis for axis, _ in factors if axis is not None]
        node = self.base
        if axes != sorted(axes):
            node = permute(node, axes + [axis for axis, size in enumerate(node.shape) if size == 1])
        if len(axes) < len(factors):
            node = reshape(node, [1 if axis is None else size for axis, size in factors])
            node = expand(node, [size for _, size in factors])
        return reshape(node, View(node, dims).shape)


class _Slot(NamedTuple):
    position: float
    size: int
    dim: int | None


class _Frame:
    """The layout of `leader`'s base, in which an operator with traced shape `shape` is computed.

    It has a slot for each factor of `leader`, except that `whole_dim` is one slot, at `whole_position` if
    that is given. Size-1 axes of the base keep a slot, so that the base needs no reshape.
    """

    def __init__(
        self, leader: View, shape: Shape, whole_dim: int | None = None, whole_position: float | None = None
    ) -> None:
        self._shape, self._whole_dim = shape, whole_dim
        self._slots: list[_Slot] = []
        position = -1
        for dim, factors in enumerate(leader.expand(shape).dims):
            for axis, size in factors:
                position = position if axis is None else axis
                if dim != whole_dim:
                    self._slots.append(_Slot(position, size, dim))
            if dim == whole_dim:
                self._slots.append(_Slot(whole_position or position, shape[dim], dim))
        self._slots += [_Slot(axis, 1, None) for axis, size in enumerate(leader.base.shape) if size == 1]
        self._order = sorted(range(len(self._slots)), key=lambda index: self._slots[index].position)

    def find_axes(self, dim: int) -> list[int]:
        return [axis for axis, index in enumerate(self._order) if self._slots[index].dim == dim]

    def enter(self, view: View, dense_dim: int | None = None) -> Node:
        """Return `view` in this layout. Broadcast slots have size 1, except those of `dense_dim`."""
        shape, sizes = list(self._shape), [slot.size for slot in self._slots]
        if (dim := self._whole_dim) is not None:
            shape[dim] = sizes[self._order[self.find_axes(dim)[0]]] = view.shape[dim]
        view = view.expand(shape).reshape(sizes).permute(self._order)
        node = view.materialize(keep_broadcasts=True)
        dense_axes = [] if dense_dim is None else self.find_axes(dense_dim)
        return expand(
            node, [(view if axis in dense_axes else node).shape[axis] for axis in range(len(sizes))]
        )

    def leave(self, node: Node, reduced_dim: int | None = None) -> View:
        """The inverse of `enter`, for a result that lacks the slots of `reduced_dim`."""
        order = [
            index for index in self._order if reduced_dim is None or self._slots[index].dim != reduced_dim
        ]
        dims: list[list[Factor]] = [[] for _ in self._shape]
        for index, (_, size, dim) in enumerate(self._slots):
            if dim is not None and dim != reduced_dim:
                axis = order.index(index)
                if node.shape[axis] != 1:
                    dims[dim].append(Factor(axis, node.shape[axis]))
                elif size != 1 and dim != self._whole_dim:
                    dims[dim].append(Factor(None, size))
        return View(node, [factors for dim, factors in enumerate(dims) if dim != reduced_dim])


def is_elementwise(node: Node) -> bool:
    return (
        has_tag(node.target, torch.Tag.pointwise)
        or node.target is activate
        or node.name in ("detach", "_to_copy")
    )


def canonicalize_layouts(graph: Graph) -> Graph:
    views: dict[Node, View] = {}
    for node in graph.nodes:
        views[node] = _build_view(node, views)
    return Graph(
        graph.input, [views[root].materialize() for root in graph.roots], graph.device
    ).merge_duplicates()


def _build_view(node: Node, views: dict[Node, View]) -> View:
    if not node.inputs:
        return View.from_node(node)
    if all(operand.element_count for operand in [node, *node.inputs]):
        if node.target in LAYOUT_TARGETS:
            method = (View.reshape, View.permute, View.expand)[LAYOUT_TARGETS.index(node.target)]
            return method(views[node.source], node.args[1])
        if node.name == "slice" and (view := _slice_broadcast(node, views[node.source])):
            return view
        if not node.is_constant and node.shape and (view := _compute_in_frame(node, views)):
            return view

    def materialize_operand(operand: Node) -> Node:
        result = views[operand].materialize()
        # The values that these return depend on the strides of their operands.
        needs_contiguous = node.is_random or node.name == "native_group_norm"
        return make_call(aten.contiguous.default, result) if needs_contiguous else result

    return View.from_node(node.map_inputs(materialize_operand))


def _slice_broadcast(node: Node, source: View) -> View | None:
    """A slice of a dim that only repeats its values is a shorter repetition."""
    dim = node.get_argument("dim") % len(node.shape)
    if any(axis is not None for axis, _ in source.dims[dim]):
        return None
    return View(source.base, [*source.dims[:dim], [], *source.dims[dim + 1 :]]).expand(node.shape)


def _compute_in_frame(node: Node, views: dict[Node, View]) -> View | None:
    source = views[node.source]
    if node.target is linear:
        dim = len(node.shape) - 1
        frame = _Frame(source, source.shape, dim, math.inf)
        rows = frame.enter(source, dim)
        return frame.leave(node.map_inputs(lambda _: rows, rows.shape[:-1] + node.shape[-1:]))
    if node.target in REDUCTIONS:
        dim = node.args[1]
        frame = _Frame(source, source.shape)
        result = frame.enter(source, dim)
        for axis in reversed(frame.find_axes(dim)):
            result = make_reduction(node.target, result, axis)
        return frame.leave(result, dim)
    operands = [views[operand] for operand in node.inputs]
    if node.target is concatenate:
        dim = node.args[1]
        leader = max(
            operands, key=lambda view: (not view.base.is_constant, view.base.element_count / view.shape[dim])
        )
        frame = _Frame(leader, node.shape, dim)
        pieces, [axis] = [frame.enter(view, dim) for view in operands], frame.find_axes(dim)
        shape = _broadcast_shapes(pieces)
        shape = *shape[:axis], node.shape[dim], *shape[axis + 1 :]
        return frame.leave(make_call(concatenate, pieces, axis, shape=shape))
    if is_elementwise(node) and not node.is_random:
        frame = _Frame(
            max(operands, key=lambda view: (not view.base.is_constant, view.base.element_count)), node.shape
        )
        # A 0-dim operand has its own type promotion, and may be on the CPU.
        entered = {
            operand: frame.enter(views[operand]) if operand.shape else views[operand].materialize()
            for operand in node.inputs
        }
        return frame.leave(node.map_inputs(entered.__getitem__, _broadcast_shapes(list(entered.values()))))
    return None


def _broadcast_shapes(nodes: Sequence[Node]) -> Shape:
    return tuple(map(max, zip(*(node.shape for node in nodes if node.shape), strict=True)))
