"""The conventions that several of the replaced extensions share."""

import numpy as np
import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from pointproof.networks.drop_ins import custom_ops


def draw_start_indices(points: Tensor) -> Tensor:
    """points (B, N, C) → (B,) uniformly random indices. The exporter overrides it with one ONNX node."""
    if has_torch_function((points,)):
        indices: Tensor = handle_torch_function(draw_start_indices, (points,), points)
        return indices
    return torch.randint(0, points.shape[1], points.shape[:1], device=points.device)


def sample_farthest_indices(points: Tensor, count: int, *, random_start: bool = False) -> Tensor:
    """points (B, N, 3) → (B, count) indices, starting at index 0 unless `random_start`."""
    starts = (
        draw_start_indices(points) if random_start else points.new_zeros(points.shape[0], dtype=torch.int64)
    )
    return custom_ops.sample_farthest_points(points, count, starts)


def gather_neighbors(points: Tensor, indices: Tensor) -> Tensor:
    """points (B, N, C), indices (B, Q, k) → (B, Q, k, C). Unlike `ops.gather_points`, it is exportable."""
    flat_indices = indices.flatten(1).unsqueeze(2).expand(-1, -1, points.shape[2])
    return points.gather(1, flat_indices).reshape(*indices.shape, points.shape[2])


def find_sorted_knn(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """queries (B, Q, C), points (B, N, C) → ascending distances and their indices, each (B, Q, k).

    The distances are not squared and have no gradient.
    """
    queries, points = queries.detach(), points.detach()
    indices = custom_ops.find_knn(queries, points, k)
    offsets = gather_neighbors(points, indices) - queries.unsqueeze(2)
    distances, order = torch.linalg.vector_norm(offsets, dim=-1).sort(dim=-1)
    return distances, indices.gather(2, order)


def query_open_ball(centers: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    """Like `custom_ops.query_ball`, but excludes points at a distance of exactly `radius`."""
    return custom_ops.query_ball(centers, points, float(np.nextafter(np.float32(radius), np.float32(0))), k)
