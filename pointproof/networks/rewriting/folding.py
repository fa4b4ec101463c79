"""Algebraic rules that fold constants into linear layers, and move linear layers ahead of grouping."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from pointproof import ops
from pointproof.networks.rewriting.graph import (
    Graph,
    Node,
    aten,
    expand,
    make_binary,
    make_call,
    make_constant,
    reshape,
)
from pointproof.networks.rewriting.operators import concatenate, linear, make_linear
from pointproof.networks.rewriting.program import evaluate_constant

ADD, SUB, MUL, DIV = aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor
# An elementwise pass over the output takes about as long as this many more input channels.
_ADDITION_COST = 32
_MAX_DEPTH = 8  # of an expression that is expanded; its number of terms can be exponential in that


def get_binary_operands(node: Node) -> tuple[Node, Node] | None:
    """Return the operands of plain float32 arithmetic, with a number as a constant node."""
    if node.target not in (ADD, SUB, MUL, DIV) or len(node.args) != 2 or node.kwargs or node.is_constant:
        return None
    left, right = (x if isinstance(x, Node) else make_constant(torch.tensor(float(x))) for x in node.args)
    return (left, right) if left.dtype == right.dtype == torch.float32 else None


def _get_channel_vector(node: Node, device: torch.device) -> Tensor | None:
    """Return the value of a constant that varies along the last dim only, as (C,) or (1,)."""
    if not node.is_constant or math.prod(node.shape[:-1]) != 1:
        return None
    return evaluate_constant(node).reshape(-1).to(device)


def fold_affine(graph: Graph, node: Node) -> Node | None:
    """Fold a per-channel scale or shift, as of a batch norm, into the preceding linear layer."""
    if not (operands := get_binary_operands(node)):
        return None
    call, operand = operands[::-1] if operands[0].is_constant and node.target in (ADD, MUL) else operands
    if call.target is not linear or call.shape != node.shape or not graph.has_single_user(call):
        return None
    if (vector := _get_channel_vector(operand, graph.device)) is None:
        return None
    layer = call.args[1]
    weight = node.target(layer.weight, vector[:, None]) if node.target in (MUL, DIV) else layer.weight
    return make_linear(call.source, weight, node.target(layer.bias, vector))


def merge_linear_layers(graph: Graph, node: Node) -> Node | None:
    """Compose two linear layers without an activation between them, if the first one widens its input."""
    if node.target is not linear or (first := node.source).target is not linear:
        return None
    inner, outer = first.args[1], node.args[1]
    if inner.weight.shape[1] >= inner.weight.shape[0]:
        return None
    return make_linear(first.source, outer.weight @ inner.weight, outer.weight @ inner.bias + outer.bias)


@dataclass(frozen=True)
class _Term:
    """`weight` applied to `source`, whose points are gathered first if there are `indices`."""

    source: Node
    weight: Tensor
    indices: Node | None = None


def _expand_terms(node: Node, weight: Tensor, depth: int = _MAX_DEPTH) -> list[_Term]:
    """Express `node @ weight.T` as a sum of terms."""
    if node.shape[-1:] != weight.shape[1:]:
        weight = weight.sum(1, keepdim=True)  # `node` is broadcast along the channels
    if depth and node.target is concatenate and node.args[1] == len(node.shape) - 1:
        pieces = zip(node.inputs, weight.split([piece.shape[-1] for piece in node.inputs], 1), strict=True)
        return [term for piece, columns in pieces for term in _expand_terms(piece, columns, depth - 1)]
    if node.target is ops.gather_points and math.prod(node.shape[1:-1]) > node.source.shape[1]:
        return [_Term(node.source, weight, node.inputs[1])]
    operands = get_binary_operands(node)
    if not operands or not _contains_gather(node, depth):
        return [_Term(node, weight)]
    left, right = operands[::-1] if operands[0].is_constant and node.target is MUL else operands
    if node.target in (ADD, SUB):
        right_weight = weight if node.target is ADD else -weight
        return _expand_terms(left, weight, depth - 1) + _expand_terms(right, right_weight, depth - 1)
    if (vector := _get_channel_vector(right, weight.device)) is not None:
        return _expand_terms(left, node.target(weight, vector), depth - 1)
    if right.shape and math.prod(right.shape[1:]) == 1:  # one factor for each cloud
        terms = _expand_terms(left, weight, depth - 1)
        if all(term.source.shape for term in terms):
            return [replace(term, source=_scale_clouds(node, term.source, right)) for term in terms]
    return [_Term(node, weight)]


def _scale_clouds(node: Node, source: Node, factors: Node) -> Node:
    return make_binary(node.target, source, reshape(factors, factors.shape[: len(source.shape)]))


def _contains_gather(node: Node, depth: int) -> bool:
    if node.target is ops.gather_points:
        return True
    is_linear = node.target in (ADD, SUB, MUL, DIV, concatenate)
    return is_linear and depth > 0 and any(_contains_gather(operand, depth - 1) for operand in node.inputs)


def distribute_linear(graph: Graph, node: Node) -> Node | None:
    """W·cat(x_j − x_i, x_i) = A·x_j + (B − A)·x_i: multiply each point once, not once for each edge."""
    if node.target is not linear:
        return None
    layer, row_count = node.args[1], math.prod(node.shape[:-1])
    bias = layer.bias
    groups: dict[tuple[Node | None, tuple[int, ...]], dict[Node, Tensor]] = defaultdict(dict)
    for term in _expand_terms(node.source, layer.weight):
        if (vector := _get_channel_vector(term.source, graph.device)) is not None:
            bias = bias + term.weight @ vector
        else:
            weights = groups[term.indices, term.source.shape[:-1]]
            weights[term.source] = weights.get(term.source, 0) + term.weight
    costs = [
        math.prod(shape) * sum(source.shape[-1] for source in groups[indices, shape])
        for indices, shape in groups
    ]
    is_cheaper = sum(costs) + _ADDITION_COST * row_count * (len(groups) - 1) < 0.8 * node.source.element_count
    is_per_point = any(indices for indices, _ in groups) and (None, node.shape[:-1]) not in groups
    if not groups or not (is_cheaper or is_per_point):
        return None
    results: list[Node] = []
    for (indices, _), weights in sorted(groups.items(), key=lambda item: item[0][0] is None):
        results.append(_apply_terms(weights, None if results else bias, indices))
    # The broadcast terms are summed first, as they are smaller.
    return expand(reduce(lambda total, term: make_binary(ADD, term, total), reversed(results)), node.shape)


def _apply_terms(weights: dict[Node, Tensor], bias: Tensor | None, indices: Node | None) -> Node:
    """The keys of `weights` differ only in their channel counts."""
    sources, weight = list(weights), torch.cat(list(weights.values()), 1)
    shape = sources[0].shape[:-1]
    rows = shape[:-1] if len(shape) > 2 and shape[-1] == 1 else shape  # a center, (B, S, 1, K)
    sources = [reshape(source, (*rows, source.shape[-1])) for source in sources]
    if len(sources) > 1:
        sources = [make_call(concatenate, sources, len(rows), shape=(*rows, weight.shape[1]))]
    result = make_linear(sources[0], weight, bias)
    if indices:
        return make_call(ops.gather_points, result, indices, shape=(*indices.shape, len(weight)))
    return reshape(result, (*shape, len(weight)))
