"""Rules that move a max ahead of the work that it discards, and select the fused operators."""

import torch

from pointproof import ops
from pointproof.networks.rewriting.folding import ADD, SUB, get_binary_operands
from pointproof.networks.rewriting.graph import (
    Graph,
    Node,
    aten,
    make_binary,
    make_call,
    make_reduction,
    move_dim,
    reshape,
)
from pointproof.networks.rewriting.layout import is_elementwise
from pointproof.networks.rewriting.operators import (
    REDUCTIONS,
    activate,
    concatenate,
    linear,
    pool_linear_max,
    reduce_max,
    sort_neighbors,
)

_NEIGHBOR_DIM = 2  # of indices (B, Q, k) and groups (B, Q, k, C)


def remove_neighbor_sort(graph: Graph, node: Node) -> Node | None:
    """Skip the sorting of neighbors by distance where all that is computed from them is pooled."""
    is_sort = node.target is sort_neighbors
    if node.name == "gather" and node.source.name == "find_knn" and node.shape == node.source.shape:
        order = node.inputs[1]
        is_sort = order.name == "getitem" and order.source.name == "sort" and not order.is_float
        is_sort = is_sort and node.args[1] % 3 == order.source.get_argument("dim") % 3 == _NEIGHBOR_DIM
    if not is_sort:
        return None
    ordered, stack = {node}, [node]
    while stack:
        for user in graph.users[stack.pop()]:
            if user not in ordered and not (user.target in REDUCTIONS and user.args[1] == _NEIGHBOR_DIM):
                if not _is_computed_per_neighbor(user, ordered):
                    return None
                ordered.add(user)
                stack.append(user)
    for user in ordered - {node}:
        others = [] if user.target is ops.gather_points else set(user.inputs) - ordered
        if user in graph.roots or any(other.shape and other.shape[_NEIGHBOR_DIM] > 1 for other in others):
            return None
    return node.source


def _is_computed_per_neighbor(node: Node, ordered: set[Node]) -> bool:
    if node.target is ops.gather_points:
        return node.source not in ordered
    if node.target is linear:
        return len(node.shape) > _NEIGHBOR_DIM + 1
    if node.target is concatenate:
        return bool(node.args[1] != _NEIGHBOR_DIM)
    return is_elementwise(node) and not node.is_random


def fuse_activation(graph: Graph, node: Node) -> Node | None:
    if node.target is not activate or not graph.has_single_user(call := node.source):
        return None
    if call.target in (linear, pool_linear_max, ops.convolve_edges) and call.args[-1] == 1:
        return make_call(call.target, *call.args[:-1], node.args[1], shape=node.shape)
    return None


def fuse_max(graph: Graph, node: Node) -> Node | None:
    if node.target is not reduce_max or not graph.has_single_user(source := node.source):
        return None
    dim = node.args[1]
    if source.target is activate:  # It is monotonic.
        return make_call(activate, make_reduction(reduce_max, source.source, dim), source.args[1])
    if dim == len(source.shape) - 1:
        return None
    if source.target is linear:
        return make_call(
            pool_linear_max, move_dim(source.source, dim, -2), *source.args[1:], shape=node.shape
        )
    if source.target is ops.gather_points and (dim, len(source.shape)) == (_NEIGHBOR_DIM, 4):
        return make_call(ops.gather_max, *source.args, shape=node.shape)
    if source.target is torch.reshape and (pushed := _push_reshape(graph, source.source, source.shape)):
        return make_reduction(reduce_max, pushed, dim)
    if source.target in (ADD, SUB) and (operands := get_binary_operands(source)):
        left, right = operands
        left, right = (
            (right, left) if source.target is ADD and left.shape[dim : dim + 1] == (1,) else operands
        )
        if left.shape and right.shape[dim : dim + 1] == (1,):
            shift = reshape(right, right.shape[:dim] + right.shape[dim + 1 :])
            return make_binary(source.target, make_reduction(reduce_max, left, dim), shift)
    return None


def _push_reshape(graph: Graph, node: Node, shape: tuple[int, ...]) -> Node | None:
    """Return `node` computed in `shape`, if it is an activated linear layer and keeps its channels."""
    if node.shape[-1:] != shape[-1:] or not graph.has_single_user(node):
        return None
    if node.target is linear:
        return node.map_inputs(lambda source: reshape(source, shape[:-1] + source.shape[-1:]), shape)
    source = _push_reshape(graph, node.source, shape) if node.target is activate else None
    return source and node.map_inputs(lambda _: source, shape)


def fuse_max_and_mean(graph: Graph, node: Node) -> Node | None:
    if node.target not in (reduce_max, torch.mean) or len(node.source.shape) != 3 or node.args[1] != 1:
        return None
    if not {reduce_max, torch.mean} <= {
        user.target for user in graph.users[node.source] if user.args[1:] == (1,)
    }:
        return None
    batch_size, channel_count = node.shape
    both = make_call(ops.pool_max_and_mean, node.source, shape=(batch_size, 2 * channel_count))
    start = 0 if node.target is reduce_max else channel_count
    return make_call(aten.slice.Tensor, both, 1, start, start + channel_count, shape=node.shape)


def fuse_edge_convolution(graph: Graph, node: Node) -> Node | None:
    """max_j(A·x_j) + B·x_i, where both layers read the same points."""
    if node.target is not ADD or not (operands := get_binary_operands(node)):
        return None
    pooled, center = operands
    if pooled.target is not ops.gather_max or pooled.shape != center.shape:
        return None
    neighbor, indices = pooled.inputs
    if any(call.target is not linear or call.args[2] != 1 for call in (neighbor, center)):
        return None
    if neighbor.source is not center.source or not all(
        map(graph.has_single_user, (pooled, neighbor, center))
    ):
        return None
    first, second = neighbor.args[1], center.args[1]
    layer = ops.Linear(torch.cat([first.weight, first.weight + second.weight], 1), first.bias + second.bias)
    return make_call(ops.convolve_edges, center.source, indices, layer, 1.0, shape=node.shape)


def fuse_set_abstraction(graph: Graph, node: Node) -> Node | None:
    """PointNet++'s three ReLU layers and max over each group, after the first layer was distributed."""
    chain = [node]
    for target in pool_linear_max, linear, activate:
        if chain[-1].target is not target or chain[-1].args[-1] != 0:
            return None
        chain.append(chain[-1].source)
    if chain[-1].target is not ADD or not (operands := get_binary_operands(chain[-1])):
        return None
    groups, centers = operands
    if groups.target is not ops.gather_points or not all(map(graph.has_single_user, [*chain[1:], groups])):
        return None
    if len(groups.shape) != 4 or centers.shape != (*groups.shape[:2], 1, groups.shape[3]):
        return None
    centers = make_call(aten.neg.default, reshape(centers, (*groups.shape[:2], groups.shape[3])))
    layers = chain[1].args[1], node.args[1]
    return make_call(ops.pool_groups_max, groups.source, centers, groups.inputs[1], *layers, shape=node.shape)
