"""Recognizes unrolled farthest-point sampling, by running each chain of `argmax` nodes on test clouds."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pointproof import ops
from pointproof.networks.rewriting.graph import (
    Graph,
    Node,
    aten,
    expand,
    make_call,
    make_full,
    move_dim,
    reshape,
    sort_topologically,
)
from pointproof.networks.rewriting.neighbors import cast_indices, strip_layouts
from pointproof.networks.rewriting.program import evaluate_nodes

_MIN_CHAIN_LENGTH = 3
# These expose a threshold near the origin, or an initial distance that is not practically infinite.
_TEST_SCALES = 0.01, 100.0


def replace_sampling_loops(graph: Graph) -> Graph:
    replacements = {}
    for chain, dependents in _find_argmax_chains(graph):
        # The last index is never used to update distances, so its `argmax` may or may not be in the graph.
        batch_size = chain[0].element_count
        counts = batch_size * len(chain), batch_size * (len(chain) + 1)
        indices = next((node for node in dependents if node.element_count in counts), None)
        if (
            indices
            and indices.shape[0] == batch_size
            and (sampling := _match_sampling(graph, chain, indices))
        ):
            replacements[indices] = sampling
    return graph.rewrite(replacements.get)


def _find_argmax_chains(graph: Graph) -> Iterator[tuple[list[Node], list[Node]]]:
    """Yield `argmax` nodes that each depend on the one before, and the integer dependents of the last."""
    positions = {node: index for index, node in enumerate(graph.nodes) if node.target is torch.argmax}
    latest: dict[Node, Node | None] = {}
    chains: dict[Node, list[Node]] = {}  # by their last node
    for node in graph.nodes:
        previous = max(filter(None, map(latest.get, node.inputs)), key=positions.__getitem__, default=None)
        latest[node] = node if node in positions else previous
        if node in positions:
            chains[node] = (
                chains.pop(previous, []) if previous and previous.source.shape == node.source.shape else []
            )
            chains[node].append(node)
    for last, chain in chains.items():
        if len(chain) >= _MIN_CHAIN_LENGTH:
            yield chain, [node for node in graph.nodes if latest[node] is last and not node.is_float]


def _find_points(chain: list[Node]) -> tuple[Node, Node] | None:
    """Return the loop invariant (B, N, 3) from which an iteration subtracts a sample, and its root."""
    batch_size = chain[0].element_count
    point_count = chain[0].source.element_count // batch_size
    invariants = set(sort_topologically([chain[1]]))
    for node in sort_topologically([chain[2]], invariants):
        if node not in invariants and node.name in ("sub", "_cdist_forward", "_euclidean_dist"):
            for operand in node.inputs:
                if operand.element_count == batch_size * point_count * 3:
                    points, root = strip_layouts(operand)
                    if operand.shape[-1] == 3:
                        return reshape(points, (batch_size, point_count, 3)), root
                    return move_dim(reshape(points, (batch_size, 3, point_count)), 1, 2), root
    return None


def _match_sampling(graph: Graph, chain: list[Node], indices: Node) -> Node | None:
    if not (match := _find_points(chain)):
        return None
    points, root = match
    batch_size = points.shape[0]
    ancestors = [node for node in sort_topologically([chain[0]], {root}) if not node.is_constant]
    starts = [
        node for node in ancestors if node.dtype == torch.int64 and node.element_count in (1, batch_size)
    ]
    first_indices = []
    for scale in _TEST_SCALES:
        overrides = {root: scale * torch.randn(root.shape, dtype=root.dtype, device=graph.device)}
        try:
            clouds, samples, *values = evaluate_nodes([points, indices, *starts], overrides)
        except LookupError:
            return None
        samples = samples.reshape(batch_size, -1).long()
        if not _are_farthest_points(clouds, samples):
            return None
        first_indices += samples[:, 0].tolist()
        if starts:
            pairs = zip(starts, values, strict=True)
            starts = [node for node, value in pairs if (value.flatten() == samples[:, 0]).all()]
    if starts:
        start = expand(reshape(starts[0], (starts[0].element_count,)), (batch_size,))
    elif len(set(first_indices)) == 1 and not any(node.is_random for node in ancestors):
        start = make_full((batch_size,), first_indices[0], torch.int64, graph.device)
    else:
        return None
    start = make_call(aten.remainder.Scalar, start, points.shape[1])  # the kernels check no bounds
    shape = batch_size, indices.element_count // batch_size
    sampling = make_call(ops.sample_farthest_points, points, shape[1], start, shape=shape, dtype=torch.int64)
    return reshape(cast_indices(sampling, indices), indices.shape)


def _are_farthest_points(clouds: Tensor, samples: Tensor) -> bool:
    """clouds (B, N, 3), samples (B, S). Near ties may be broken either way."""
    if samples.min() < 0 or samples.max() >= clouds.shape[1]:
        return False
    for cloud, indices in zip(clouds.double(), samples, strict=True):
        distances = torch.cdist(cloud[indices[:-1]], cloud).cummin(0).values
        selected = distances.gather(1, indices[1:, None])[:, 0]
        if (selected < distances.amax(1) - 1e-4 * distances.max()).any():
            return False
    return True
