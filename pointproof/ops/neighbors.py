"""Neighbor searches. They return int64 indices, which carry no gradient."""

from torch import Tensor

from pointproof.ops.backends import torch as torch_backend
from pointproof.ops.dispatch import find_implementation


def find_knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    """queries (B, Q, C), points (B, N, C) → (B, Q, min(k, N)) indices of the nearest points, unordered."""
    implementation = find_implementation("find_knn", points) or torch_backend.find_knn
    return implementation(queries, points, min(k, points.shape[1]))


def sample_farthest_points(points: Tensor, sample_count: int, start_indices: Tensor) -> Tensor:
    """points (B, N, 3), start_indices (B,) → (B, sample_count) indices. Ties go to the lowest index."""
    implementation = (
        find_implementation("sample_farthest_points", points) or torch_backend.sample_farthest_points
    )
    return implementation(points, sample_count, start_indices)


def query_ball(centers: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    """centers (B, S, 3), points (B, N, 3) → (B, S, min(k, N)): the lowest indices within `radius`, inclusive.

    A ball with fewer than `k` points is padded with its first index, and an empty ball with 0.
    """
    implementation = find_implementation("query_ball", points) or torch_backend.query_ball
    return implementation(centers, points, radius, min(k, points.shape[1]))


def compute_density(points: Tensor, bandwidth: float) -> Tensor:
    """points (B, N, 3) → (B, N): the mean of exp(−d² / (2 · bandwidth²)) over all distances d."""
    implementation = find_implementation("compute_density", points) or torch_backend.compute_density
    return implementation(points, bandwidth)
