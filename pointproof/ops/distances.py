"""Differentiable distances from points to their nearest neighbors."""

from torch import Tensor

from pointproof.ops.neighbors import find_knn
from pointproof.ops.pooling import gather_points


def find_nearest_points(queries: Tensor, points: Tensor) -> Tensor:
    """queries (B, Q, 3), points (B, N, 3) → (B, Q, 3)."""
    return gather_points(points, find_knn(queries, points, 1)[..., 0])


def compute_nearest_squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """queries (B, Q, 3), points (B, N, 3) → (B, Q)."""
    return (find_nearest_points(queries, points) - queries).square().sum(-1)


def compute_mean_knn_squared_distances(points: Tensor, k: int) -> Tensor:
    """(B, N, 3) → (B, N): the mean squared distance to the k nearest other points."""
    offsets = gather_points(points, find_knn(points, points, k + 1)) - points[:, :, None]
    return offsets.square().sum(-1).sum(-1) / k


def compute_inlier_mask(spacing: Tensor, deviations: float) -> Tensor:
    """(B, N) → (B, N): True where `spacing` is at most `deviations` standard deviations above the mean."""
    spacing = spacing.detach().double()
    return spacing <= spacing.mean(1, keepdim=True) + deviations * spacing.std(1, keepdim=True)
