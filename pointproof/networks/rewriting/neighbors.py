"""Recognizes k-nearest-neighbor searches and ball queries, by running subgraphs on test inputs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pointproof import ops
from pointproof.networks.rewriting.graph import (
    LAYOUT_TARGETS,
    Graph,
    Node,
    aten,
    make_call,
    move_dim,
    permute,
    reshape,
    sort_topologically,
)
from pointproof.networks.rewriting.operators import concatenate, sort_neighbors
from pointproof.networks.rewriting.program import evaluate_constant, evaluate_nodes

_PAIRWISE_NAMES = frozenset(["bmm", "mm", "baddbmm", "addmm", "_cdist_forward", "_euclidean_dist"])
# With only these, a function that equals the distance on random inputs equals it everywhere.
_DISTANCE_NAMES = _PAIRWISE_NAMES | {
    *("reshape", "permute", "broadcast_to", "detach", "concatenate", "slice", "select"),
    *("add", "sub", "rsub", "mul", "div", "neg", "pow", "sqrt", "abs", "sum", "mean", "linalg_vector_norm"),
    *("activate", "clamp", "clamp_min", "maximum"),
}


@dataclass(frozen=True)
class _DistanceMatrix:
    """A node that equals `scale` × ‖query − point‖^`power`, plus a term of the query if `has_offset`."""

    queries: Node
    points: Node
    scale: float
    power: int
    has_offset: bool


def replace_neighbor_searches(graph: Graph) -> Graph:
    replacements = {}
    for node in graph.nodes:
        if node.name in ("gt", "ge", "lt", "le") and not node.is_constant:
            replacements.update(_match_ball_query(graph, node))
        elif node.name in ("topk", "sort") and node.source.dtype == torch.float32:
            replacements.update(_match_knn(graph, node))
    return graph.rewrite(replacements.get)


def strip_layouts(node: Node) -> tuple[Node, Node]:
    """Follow rearrangements and scalar factors to a root. Return `node` without the factors, and the root."""
    operands = [operand for operand in node.inputs if not _is_scalar(operand)]
    is_scaled = len(operands) == 1 and (
        node.name == "mul" or (node.name == "div" and operands[0] is node.args[0])
    )
    if is_scaled or node.name in ("neg", "detach"):
        return strip_layouts(operands[0] if is_scaled else node.source)
    if node.target in LAYOUT_TARGETS:
        source, root = strip_layouts(node.source)
        return node.map_inputs(lambda _: source), root
    return node, node


def cast_indices(indices: Node, original: Node) -> Node:
    if indices.dtype == original.dtype:
        return indices
    return Node(aten._to_copy.default, [indices], {"dtype": original.dtype}, indices.shape, original.dtype)


def _is_scalar(node: Node) -> bool:
    return node.is_constant and node.element_count == 1


def _list_pairwise_operands(matrix: Node) -> Iterator[tuple[Node, Node]]:
    """Yield each (B, Q, C) and (B, N, C) that an ancestor of `matrix` combines pairwise."""
    stack, visited = [matrix], set()
    while stack:
        node = stack.pop()
        if node in visited or node.name not in _DISTANCE_NAMES or node.element_count < matrix.element_count:
            continue
        visited.add(node)
        if node.name in _PAIRWISE_NAMES:
            left, right = node.inputs[-2:]
            right = move_dim(right, -1, -2) if node.name.endswith("mm") else right
            yield _flatten_batch(left), _flatten_batch(right)
            # ONNX has no `cdist`, so exporters write cat(−2q, ‖q‖², 1) @ cat(p, 1, ‖p‖²).T.
            left, right = (strip_layouts(operand)[1] for operand in (left, right))
            is_padded = (
                left.target is right.target is concatenate and len(left.shape) == len(right.shape) == 3
            )
            if is_padded and left.source.shape[::2] == right.source.shape[::2]:
                yield left.source, right.source
        elif (
            node.name == "sub" and len(node.inputs) == 2 and node.shape not in [x.shape for x in node.inputs]
        ):
            left, right = node.inputs
            for channel_dim, size in enumerate(left.shape):
                if size == right.shape[channel_dim] > 1:
                    yield _arrange_points(left, right, channel_dim), _arrange_points(right, left, channel_dim)
        else:
            stack.extend(node.inputs)


def _flatten_batch(node: Node) -> Node:
    return reshape(node, (node.element_count // (node.shape[-2] * node.shape[-1]), *node.shape[-2:]))


def _arrange_points(node: Node, other: Node, channel_dim: int) -> Node:
    """The points of `node` are along the dims in which `other` is broadcast."""
    dims = [dim for dim in range(len(node.shape)) if dim != channel_dim]
    point_dims = [dim for dim in dims if other.shape[dim] < node.shape[dim]]
    point_count, channel_count = (
        int(np.prod([node.shape[dim] for dim in point_dims])),
        node.shape[channel_dim],
    )
    node = permute(node, [*(dim for dim in dims if dim not in point_dims), *point_dims, channel_dim])
    return reshape(node, (node.element_count // (point_count * channel_count), point_count, channel_count))


def _identify_distances(graph: Graph, matrix: Node, point_dim: int) -> _DistanceMatrix | None:
    for operands in _list_pairwise_operands(matrix):
        (left, left_root), (right, right_root) = map(strip_layouts, operands)
        roots = dict.fromkeys([left_root, right_root])
        body = [
            node for node in sort_topologically([matrix], roots) if node not in roots and not node.is_constant
        ]
        if left.dtype != torch.float32 or not all(map(_is_distance_operator, body)):
            continue
        overrides = {root: torch.randn(root.shape, device=graph.device) for root in roots}
        actual, left_value, right_value = evaluate_nodes([matrix, left, right], overrides)
        expected = torch.cdist(left_value, right_value).square_()
        for queries, points, squared_distances in (left, right, expected), (right, left, expected.mT):
            if actual.numel() == expected.numel() and actual.shape[point_dim] == points.shape[1]:
                values = actual.movedim(point_dim, -1).reshape(squared_distances.shape)
                if fit := _fit_distances(values, squared_distances):
                    return _DistanceMatrix(queries, points, *fit)
    return None


def _is_distance_operator(node: Node) -> bool:
    if node.name not in ("clamp", "clamp_min", "maximum"):
        return node.name in _DISTANCE_NAMES
    # A lower bound is accepted only as a guard against rounding below zero.
    minimum = _get_number(node.args[1]) if len(node.args) > 1 else None
    return minimum is not None and minimum <= 1e-6 and node.get_argument("max") is None


def _get_number(argument: Node | float | None) -> float | None:
    if isinstance(argument, Node):
        return evaluate_constant(argument).item() if _is_scalar(argument) else None
    return argument


def _fit_distances(values: Tensor, squared_distances: Tensor) -> tuple[float, int, bool] | None:
    """Both are (B, Q, N). Return the scale, power and offset flag of a `_DistanceMatrix`."""
    for power, has_offset in (2, False), (1, False), (2, True):
        # Roots are compared as signed squares, because a root magnifies the rounding errors near zero.
        actual = values if power == 2 else (values * values.abs()).nan_to_num()
        actual, expected = (x - x[..., :1] if has_offset else x for x in (actual, squared_distances))
        # Rounded, so that a radius does not depend on the test input.
        scale = float(f"{(actual * expected).sum() / expected.square().sum():.5g}")
        if (actual - scale * expected).abs().max() < 1e-4 * abs(scale) * squared_distances.max():
            return (scale if power == 2 else scale / abs(scale) ** 0.5), power, has_offset
    return None


def _match_knn(graph: Graph, call: Node) -> dict[Node, Node]:
    """`call` is a `topk`, or a `sort` of which only slices are used. Its values must be unused."""
    results = graph.users[call]
    if len(results) != 1 or results[0].args[1] != 1:
        return {}
    [indices], dim = results, call.get_argument("dim") % len(call.source.shape)
    slices = graph.users[indices]
    if call.name == "topk":
        k, is_largest, is_sorted = map(call.get_argument, ("k", "largest", "sorted"))
    elif all(user.name == "slice" and user.get_argument("dim") % len(user.shape) == dim for user in slices):
        bounds = [slice(user.get_argument("start"), user.get_argument("end")) for user in slices]
        if any((bound.start or 0) < 0 or bound.stop is None or bound.stop <= 0 for bound in bounds):
            return {}
        k = min(max(bound.stop for bound in bounds), indices.shape[dim])
        is_largest, is_sorted = call.get_argument("descending"), True
    else:
        return {}
    matrix = _identify_distances(graph, call.source, dim)
    if not matrix or bool(is_largest) != (matrix.scale < 0):
        return {}
    operands = matrix.queries, matrix.points
    result = make_call(ops.find_knn, *operands, k, shape=(*matrix.queries.shape[:2], k), dtype=torch.int64)
    result = make_call(sort_neighbors, result, *operands) if is_sorted else result
    result = move_dim(reshape(result, (*indices.shape[:dim], *indices.shape[dim + 1 :], k)), -1, dim)
    if call.name == "topk":
        return {indices: result}
    return {
        user: result if user.shape == result.shape else user.map_inputs(lambda _: result) for user in slices
    }


def _match_ball_query(graph: Graph, mask: Node) -> dict[Node, Node]:
    """`mask` compares a tensor with a threshold. Find the indices that are computed from `mask` alone."""
    threshold = _get_number(mask.args[1])
    if threshold is None or len(mask.shape) != 3 or not mask.source.is_float:
        return {}
    dependents = {mask}
    candidates = []
    for node in graph.nodes:
        operands = [operand for operand in node.inputs if not operand.is_constant]
        if operands and dependents.issuperset(operands) and not node.is_random:
            dependents.add(node)
            is_index = node.dtype in (torch.int32, torch.int64) and len(node.shape) == 3
            if is_index and node.shape[:2] == mask.shape[:2] and node.shape[2] <= mask.shape[2]:
                candidates.append(node)
    matrix = _identify_distances(graph, mask.source, 2) if candidates else None
    if not matrix or matrix.has_offset or matrix.points.shape[2] != 3 or threshold / matrix.scale <= 0:
        return {}
    marks_inside = (mask.name in ("lt", "le")) == (matrix.scale > 0)
    radius = np.float32((threshold / matrix.scale) ** (1 / matrix.power))
    if (mask.name in ("lt", "gt")) == marks_inside:  # `query_ball` includes the boundary
        radius = np.nextafter(radius, np.float32(0))
    indices = _find_ball_indices(mask, marks_inside, candidates, graph.device)
    if not indices:
        return {}
    arguments = matrix.queries, matrix.points, float(radius), indices.shape[2]
    result = make_call(ops.query_ball, *arguments, shape=indices.shape, dtype=torch.int64)
    return {indices: cast_indices(result, indices)}


def _find_ball_indices(
    mask: Node, marks_inside: bool, candidates: list[Node], device: torch.device
) -> Node | None:
    """Return the candidate that lists each ball's first points, padded with its first one."""
    point_count = mask.shape[2]
    noise = torch.rand(mask.shape, device=device)
    densities = point_count ** -torch.rand(*mask.shape[:2], 1, device=device)
    is_inside = noise <= densities.maximum(noise.amin(2, keepdim=True))
    keys = torch.arange(point_count, device=device).where(is_inside, point_count)
    for node in sorted(candidates, key=lambda node: node.shape[2])[::-1]:  # the widest, then the latest
        expected = keys.topk(node.shape[2], largest=False).values
        expected = expected.where(expected < point_count, expected[..., :1])
        if (evaluate_nodes([node], {mask: is_inside == marks_inside})[0] == expected).all():
            # For an empty ball `query_ball` returns 0. An index of N would have made the original fail.
            [empty] = evaluate_nodes([node], {mask: torch.full_like(is_inside, not marks_inside)})
            return node if (empty % point_count == 0).all() else None
    return None
