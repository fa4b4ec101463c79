"""The order of the rewriting passes."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch

from pointproof import ops
from pointproof.networks.rewriting import folding, pooling
from pointproof.networks.rewriting.graph import Graph, Node, map_leaves
from pointproof.networks.rewriting.grouping import remove_index_wrapping, replace_gathers
from pointproof.networks.rewriting.layout import canonicalize_layouts
from pointproof.networks.rewriting.lowering import is_batch_norm, lower_graph
from pointproof.networks.rewriting.neighbors import replace_neighbor_searches
from pointproof.networks.rewriting.operators import linear, pool_linear_max
from pointproof.networks.rewriting.sampling import replace_sampling_loops
from pointproof.networks.rewriting.template import express_constant_by_size

# Each is applied until it no longer matches, and relies on the forms that the earlier ones produce.
_RULES: list[Callable[[Graph, Node], Node | None]] = [
    folding.fold_affine,
    folding.distribute_linear,
    folding.merge_linear_layers,
    pooling.remove_neighbor_sort,
    pooling.fuse_max,
    pooling.fuse_max_and_mean,
    pooling.fuse_edge_convolution,
    pooling.fuse_activation,
    pooling.fuse_set_abstraction,
]
_MAX_ROUNDS = 12  # A round shortens a chain by one node, so a long chain would take quadratic time.
_PATTERN_NAMES: dict[object, str] = {
    linear: "pointwise-linear",
    pool_linear_max: "linear-max",
    ops.convolve_edges: "edge-convolution",
    ops.pool_groups_max: "set-abstraction",
    ops.gather_max: "gather-max",
    ops.gather_points: "grouping",
    ops.find_knn: "knn",
    ops.query_ball: "ball-query",
    ops.sample_farthest_points: "farthest-point-sampling",
}


class LayerPool:
    """Shares equal layers, and so their packed weights, among the graphs of one network."""

    def __init__(self) -> None:
        self._layers: dict[torch.Size, list[ops.Linear]] = defaultdict(list)

    def intern_layer(self, layer: ops.Linear) -> ops.Linear:
        # Weight decay leaves values whose products are denormal, which CPUs handle many times slower.
        weight = layer.weight.where(layer.weight.abs() >= 1e-20, layer.weight * 0)
        for other in self._layers[weight.shape]:
            if torch.equal(other.bias, layer.bias) and torch.equal(other.weight, weight):
                return other
        self._layers[weight.shape].append(ops.Linear(weight, layer.bias.clone()))
        return self._layers[weight.shape][-1]


def rewrite_graph(traced: Graph, pool: LayerPool) -> tuple[Graph, tuple[str, ...]]:
    """Return an equivalent graph, and the names of the patterns that were replaced."""
    graph = replace_sampling_loops(lower_graph(traced))
    graph = replace_neighbor_searches(canonicalize_layouts(graph))
    graph = canonicalize_layouts(replace_gathers(graph.rewrite(remove_index_wrapping)))
    for rule in _RULES:
        for _ in range(_MAX_ROUNDS):
            previous, graph = graph, graph.rewrite(partial(rule, graph))
            if graph is previous:
                break
    graph = graph.merge_duplicates().rewrite(express_constant_by_size)
    for node in graph.nodes:
        node.args = map_leaves(node.args, ops.Linear, pool.intern_layer)
    targets = {node.target for node in graph.nodes}
    patterns = ["batch-norm"] * any(map(is_batch_norm, traced.nodes))
    return graph, (*patterns, *(name for target, name in _PATTERN_NAMES.items() if target in targets))
