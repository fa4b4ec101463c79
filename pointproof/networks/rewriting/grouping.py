"""Recognizes the gathering of points by index, and the scatter-max of message passing, on test indices."""

from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from pointproof import ops
from pointproof.networks.rewriting.graph import (
    LAYOUT_TARGETS,
    Graph,
    Node,
    expand,
    make_call,
    make_reduction,
    move_dim,
    reshape,
)
from pointproof.networks.rewriting.operators import reduce_max
from pointproof.networks.rewriting.program import evaluate_nodes

_LAYOUT_NAMES = frozenset(["reshape", "permute", "broadcast_to", "_to_copy", "detach"])
# Batch offsets, wrapping of negative indices, and the assembly of edge lists.
_INDEX_ARITHMETIC_NAMES = _LAYOUT_NAMES | {
    *("add", "sub", "mul", "remainder", "lt", "ge", "where", "clamp"),
    *("cat", "stack", "flip", "select", "slice", "unbind", "getitem"),
}


def remove_index_wrapping(node: Node) -> Node | None:
    """`indices % N` is the identity for the results of a search among N points."""
    if node.name != "remainder" or not isinstance(node.args[1], int):
        return None
    return node.source if _get_index_bound(node.source) == node.args[1] else None


def replace_gathers(graph: Graph) -> Graph:
    def match_node(node: Node) -> Node | None:
        if node.dtype != torch.float32 or node.is_constant or not node.element_count:
            return None
        if node.name in ("index", "index_select", "gather") and not node.source.is_constant:
            return _match_gather(node, graph.device)
        return _match_scatter_max(node, graph.device) if node.name == "scatter_reduce" else None

    return graph.rewrite(match_node)


def _get_index_bound(node: Node) -> int | None:
    """Return an N for which all values of `node` are provably in [0, N). The kernels check no bounds."""
    if node.name in ("find_knn", "query_ball"):
        return node.inputs[1].shape[1]
    if node.name == "sample_farthest_points":
        return node.source.shape[1]
    if node.target is torch.argmax:
        return node.source.shape[int(node.args[1])]
    if node.name == "getitem" and node.source.name in ("topk", "sort") and node.args[1] == 1:
        return node.source.source.shape[int(node.source.get_argument("dim"))]
    if node.name == "_to_copy" and node.dtype not in (torch.int32, torch.int64):
        return None
    if node.name in _LAYOUT_NAMES | {"slice", "select", "gather", "sort_neighbors"}:
        return _get_index_bound(node.source)
    return None


def _find_searches(operands: list[Node]) -> tuple[list[Node], list[Node]] | None:
    """Return the search results that `operands` are computed from, and their permutations on the way."""
    roots, permutations, stack, visited = [], [], list(operands), set()
    while stack:
        node = stack.pop()
        if node.is_constant or node in visited:
            continue
        visited.add(node)
        is_bounded = _get_index_bound(node) is not None
        if is_bounded and node.name not in _LAYOUT_NAMES:
            roots.append(node)
        elif node.name in _INDEX_ARITHMETIC_NAMES and not node.is_float:
            permutations += [node] * (is_bounded and node.name == "permute" and node.dtype == torch.int64)
            stack.extend(node.inputs)
        else:
            return None
    return roots, permutations


def _draw_indices(roots: list[Node], device: torch.device) -> dict[Node, Tensor]:
    return {root: torch.randint(_get_index_bound(root) or 1, root.shape, device=device) for root in roots}


def _list_sources(node: Node) -> Iterator[Node]:
    """Yield the first and last node of the rearrangements that end in `node`."""
    yield node.source if node.target is torch.reshape else node
    while node.target in LAYOUT_TARGETS:
        node = node.source
    yield node


def _match_gather(node: Node, device: torch.device) -> Node | None:
    roots, permutations = _find_searches(node.inputs[1:]) or ([], [])
    if len(roots) != 1 or not roots[0].shape or node.element_count % roots[0].element_count:
        return None
    [root] = roots
    batch_size, channel_count = root.shape[0], node.element_count // root.element_count
    candidates = [root, *(other for other in permutations if other.element_count == root.element_count)]
    candidates = [indices for indices in candidates if indices.shape[0] == batch_size]
    for source in dict.fromkeys(_list_sources(node.source)):
        point_count, remainder = divmod(source.element_count, batch_size * channel_count)
        if remainder or point_count != _get_index_bound(root) or source.element_count >= 2**24:
            continue
        # Each element holds its own offset, so the result shows where its elements came from.
        offsets = torch.arange(source.element_count, dtype=source.dtype, device=device).view(source.shape)
        overrides = _draw_indices(roots, device) | {source: offsets}
        try:
            [actual] = evaluate_nodes([node], overrides)
        except LookupError:  # includes IndexError
            return None
        for hypothesis in _list_gathers(source, (batch_size, point_count, channel_count), candidates):
            hypothesis = reshape(hypothesis, node.shape)
            if torch.equal(evaluate_nodes([hypothesis], overrides)[0], actual):
                return hypothesis
    return None


def _list_gathers(source: Node, shape: tuple[int, int, int], candidates: list[Node]) -> Iterator[Node]:
    """Yield the gathers of `source` as (B, N, C) = `shape`, with channels last or first on either side."""
    batch_size, point_count, channel_count = shape
    layouts = [
        reshape(source, shape),
        move_dim(reshape(source, (batch_size, channel_count, point_count)), 1, 2),
    ]
    if source.shape[1:] == (channel_count, point_count):
        layouts.reverse()
    for indices in candidates:
        result_shape = *indices.shape, channel_count
        for points in layouts:
            result = make_call(ops.gather_points, points, indices, shape=result_shape)
            options = [result, move_dim(result, -1, 1)]
            yield from options if points.target is not torch.permute else reversed(options)
        if indices.shape[1:-1] == (point_count,):  # the other row of an edge list: each point, k times
            yield expand(reshape(source, (batch_size, point_count, 1, channel_count)), result_shape)


def _match_scatter_max(node: Node, device: torch.device) -> Node | None:
    """A scatter-max to rows 0, …, 0, 1, …, 1, … is a reduction over equal segments."""
    destination, dim, indices, source, reduction = node.args
    if reduction != "amax" or len(node.shape) != 2 or dim % 2:
        return None
    segment_size, remainder = divmod(source.shape[0], node.shape[0])
    searches = _find_searches([indices])
    if remainder or not searches or indices.shape != source.shape or source.shape[1] != node.shape[1]:
        return None
    overrides = _draw_indices(searches[0], device)
    expected = torch.arange(source.shape[0], device=device)[:, None] // segment_size
    with suppress(LookupError):
        # ONNX always includes the destination, which an exporter first fills with the lowest value.
        lowest = torch.finfo(torch.float32).min
        if node.get_argument("include_self") and evaluate_nodes([destination], overrides)[0].max() > lowest:
            return None
        if (evaluate_nodes([indices], overrides)[0] == expected).all():
            return make_reduction(
                reduce_max, reshape(source, (node.shape[0], segment_size, node.shape[1])), 1
            )
    return None
