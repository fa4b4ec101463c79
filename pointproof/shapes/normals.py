"""Normal estimation for a cloud, oriented consistently along its surface."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pointproof.shapes.shape import Floats, Indices

_MIN_ORIENTATION_AGREEMENT = 0.85


def estimate_normals(points: Floats, neighbors: Indices, file_normals: Floats | None) -> Floats:
    """(N, 3) unit normals: the file's, or those of fitted planes, oriented unless they are already.

    Args:
        points: (N, 3), all different.
        neighbors: (N, K) indices of each point's nearest points, itself first.
        file_normals: (N, 3) unit normals from the file. CAD models often have theirs facing either way.
    """
    normals = _fit_planes(points[neighbors]) if file_normals is None else file_normals
    first, second = np.repeat(np.arange(len(points)), neighbors.shape[1] - 1), neighbors[:, 1:].ravel()
    # Mirroring one normal between the two points makes the sides of a sheet or of a crease agree.
    edges, source_normals, target_normals = points[second] - points[first], normals[first], normals[second]
    votes = (
        _dot_rows(source_normals, target_normals)
        - 2 * _dot_rows(source_normals, edges) * _dot_rows(target_normals, edges) / _dot_rows(edges, edges)
    ) ** 3
    if (
        file_normals is not None
        and votes.clip(min=0).sum() > _MIN_ORIENTATION_AGREEMENT * np.abs(votes).sum()
    ):
        return file_normals
    signs, parts = _merge_patches(len(points), first, second, votes)
    outward_sums = np.bincount(parts, signs * _dot_rows(normals, points - points.mean(axis=0)))
    return np.asarray(normals * (signs * np.copysign(1, outward_sums)[parts])[:, None])


def _fit_planes(patches: Floats) -> Floats:
    centered = patches - patches.mean(axis=1, keepdims=True)
    return np.asarray(np.linalg.eigh(centered.transpose(0, 2, 1) @ centered).eigenvectors[:, :, 0])


def _merge_patches(
    point_count: int, first: Indices, second: Indices, votes: Floats
) -> tuple[Floats, Indices]:
    """(N,) signs that make neighbors agree, and (N,) labels of the connected components.

    Each round joins every patch to the neighbor with the largest vote total. All edges between two patches
    vote, so one bad edge cannot flip a whole region, as it does along a spanning tree.
    """
    signs, patch = np.ones(point_count), np.arange(point_count)
    while True:
        is_boundary = patch[first] != patch[second]
        first, second, votes = first[is_boundary], second[is_boundary], votes[is_boundary]
        size = patch.max() + 1
        vote_totals = coo_array(
            (votes * signs[first] * signs[second], (patch[first], patch[second])), (size, size)
        )
        vote_totals = (vote_totals + vote_totals.T).tocoo()
        if not vote_totals.nnz:
            return signs, patch
        ranked = np.lexsort((vote_totals.col, -np.abs(vote_totals.data), vote_totals.row))
        best = ranked[np.unique(vote_totals.row[ranked], return_index=True)[1]]
        # Node 2p is patch p, and node 2p + 1 is p flipped. An edge joins two that agree.
        source_nodes, target_nodes = (
            2 * vote_totals.row[best],
            2 * vote_totals.col[best] + (vote_totals.data[best] < 0),
        )
        ends = (
            np.concatenate([source_nodes, source_nodes ^ 1]),
            np.concatenate([target_nodes, target_nodes ^ 1]),
        )
        links = coo_array((np.ones(2 * len(best)), ends), (2 * size, 2 * size))
        unflipped, flipped = connected_components(links, directed=False)[1].reshape(-1, 2).T
        signs *= np.where(unflipped <= flipped, 1, -1)[patch]
        patch = np.unique(np.minimum(unflipped, flipped), return_inverse=True)[1][patch]


def _dot_rows(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("ni,ni->n", first, second))
