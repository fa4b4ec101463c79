"""How far an adversarial cloud is from the clean one."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pointproof.ops import TriangleProjector
from pointproof.ops.spectrum import MAX_DENSE_POINT_COUNT, compute_spectral_basis
from pointproof.ops.surface import (
    NEIGHBOR_COUNT,
    compute_curvature,
    compute_offsets,
    estimate_normals,
    find_neighbors,
)
from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.shape import Floats
from pointproof.specs.results import Distances

_RANKS = (1, 2, 5, 10, 20, 50, 100, 200, 300, 400, 500, 600, 700, 800, 900, 1000)
_TOLERANCE = 1e-6
_DIMENSIONLESS_FIELDS = {"curvature"}


def compute_distances(
    clean: Floats, adversarial: Floats, surface_distance: float | None, device: torch.device | str = "cpu"
) -> Distances:
    """clean (N, 3) and adversarial (M, 3), in one frame."""
    clean_tree, adversarial_tree = build_kd_tree(clean), build_kd_tree(adversarial)
    to_clean, nearest_indices = clean_tree.query(adversarial)
    to_adversarial = adversarial_tree.query(clean)[0]
    curvature, smoothness = None, None
    if min(len(clean), len(adversarial)) > NEIGHBOR_COUNT:
        offsets = (_find_neighbor_offsets(tree, device) for tree in (clean_tree, adversarial_tree))
        curvature, smoothness = _measure_surfaces(torch.as_tensor(nearest_indices, device=device), *offsets)
    displacements = np.linalg.norm(adversarial - clean, axis=1) if clean.shape == adversarial.shape else None
    return Distances(
        l2=None if displacements is None else float(np.linalg.norm(displacements)),
        max_shift=None if displacements is None else displacements.max(),
        chamfer=(to_clean.mean() + to_adversarial.mean()) / 2,
        hausdorff=max(to_clean.max(), to_adversarial.max()),
        surface=surface_distance,
        curvature=curvature,
        smoothness=smoothness,
    )


def _find_neighbor_offsets(tree: KDTree, device: torch.device | str) -> Tensor:
    """(N, NEIGHBOR_COUNT, 3): from each point of `tree` to its nearest others."""
    points = torch.tensor(tree.data, dtype=torch.float32, device=device)[None]
    if points.is_cuda:
        indices = find_neighbors(points)
    else:  # the tree needs no compiled kernel, and is not quadratic
        indices = torch.from_numpy(tree.query(tree.data, NEIGHBOR_COUNT + 1)[1][None, :, 1:])
    return compute_offsets(points, indices)[0]


def _measure_surfaces(nearest_indices: Tensor, clean_offsets: Tensor, offsets: Tensor) -> list[float]:
    """`Distances.curvature` and `smoothness`. `nearest_indices` (M,) are into the clean cloud."""
    clean_offsets = clean_offsets.index_select(0, nearest_indices)
    clean_normals, normals = estimate_normals(torch.stack([clean_offsets, offsets]))
    change = compute_curvature(offsets, clean_normals) - compute_curvature(clean_offsets, clean_normals)
    roughness = torch.linalg.vecdot(offsets, normals[:, None]).abs().mean(1)
    return torch.stack([change.square().mean().sqrt(), roughness.max()]).tolist()


def scale_distances(distances: Distances, factor: float) -> Distances:
    lengths = {key: value and value * factor for key, value in distances if key not in _DIMENSIONLESS_FIELDS}
    return distances.model_copy(update=lengths)


def compute_max_surface_distance(points: Floats, source_triangles: Floats, mesh: Floats) -> float:
    """The largest distance of points (N, 3) from the triangles (F, 3, 3) of a mesh on the unit sphere.

    The distance to a point's source triangle (N, 3, 3) is an upper bound, so only the few points whose
    bound exceeds the maximum so far are compared with the rest of the mesh.
    """
    upper_bounds, max_distance = _compute_triangle_distances(points, source_triangles), 0.0
    low, high = mesh.min(1), mesh.max(1)
    for _ in points:
        index = upper_bounds.argmax()
        if upper_bounds[index] <= max_distance + _TOLERANCE:
            break
        # Without the tolerance, rounding could exclude the point's source triangle.
        point, radius = points[index], upper_bounds[index] + _TOLERANCE
        candidates = mesh[((low - radius <= point) & (point <= high + radius)).all(1)]
        distances = _compute_triangle_distances(point, candidates)
        max_distance = max(max_distance, min(distances.min(), upper_bounds[index]))
        # The triangle that is nearest to this point often tightens its neighbors' bounds too.
        nearest_triangle = candidates[distances.argmin()][None]
        upper_bounds = np.minimum(upper_bounds, _compute_triangle_distances(points, nearest_triangle))
    return float(max(max_distance, upper_bounds.max()))


def _compute_triangle_distances(points: Floats, triangles: Floats) -> Floats:
    """(..., 3) and (..., 3, 3), which broadcast → distances (...)."""
    centroids = triangles.mean(-2)
    offsets = torch.from_numpy(points - centroids)
    projector = TriangleProjector(torch.from_numpy(triangles - centroids[..., None, :]), torch.float64)
    return np.asarray((projector.project_nearest(offsets) - offsets).norm(dim=-1))


def compute_cumulative_spectrum(
    clean: Floats, adversarial: Floats, device: torch.device | str = "cpu"
) -> dict[int, float]:
    """The fraction of the perturbation's energy in the clean cloud's lowest frequencies (AOF, figure 7)."""
    if clean.shape != adversarial.shape or (total := np.square(adversarial - clean).sum()) < 1e-8:
        return {}
    frequency_count = len(clean) if len(clean) <= MAX_DENSE_POINT_COUNT else 100
    points, delta = (torch.from_numpy(array).float().to(device) for array in (clean, adversarial - clean))
    energies = (compute_spectral_basis(points, frequency_count).T @ delta).square().sum(1)
    fractions = (energies.cpu().cumsum(0) / total).tolist()
    return {rank: min(fractions[rank - 1], 1) for rank in _RANKS if rank <= frequency_count}
