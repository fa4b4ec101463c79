"""Sampling and neighbor search as `torch.ops.pointproof.*`, so that a trace records each as one node.

Importing this module registers the operators. They validate shapes, because the kernels behind them do
no bounds checking. Their int64 outputs have no gradient.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pointproof.ops import neighbors

_LIBRARY = torch.library.Library("pointproof", "FRAGMENT")


def _validate_clouds(points: Tensor, queries: Tensor, channel_count: int | None = None) -> None:
    if points.dim() != 3 or not points.numel() or channel_count not in (None, points.shape[2]):
        raise ValueError(f"points must have shape (B, N, {channel_count or 'C'}), not {tuple(points.shape)}")
    if queries.dim() != 3 or queries.shape[::2] != points.shape[::2] or not queries.numel():
        raise ValueError(
            f"queries of shape {tuple(queries.shape)} do not match points of shape {tuple(points.shape)}"
        )
    if not points.is_floating_point() or queries.dtype != points.dtype:
        raise ValueError(f"expected one floating-point dtype, got {points.dtype} and {queries.dtype}")


def _sample_farthest_points(points: Tensor, count: int, starts: Tensor) -> Tensor:
    _validate_clouds(points, points, 3)
    if count < 1 or starts.shape != points.shape[:1]:
        raise ValueError(
            f"expected count >= 1 and starts of shape ({len(points)},), got {count} and {tuple(starts.shape)}"
        )
    return neighbors.sample_farthest_points(points.detach(), count, starts.long() % points.shape[1])


def _find_knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    _validate_clouds(points, queries)
    if not 1 <= k <= points.shape[1]:
        raise ValueError(f"k={k} must be between 1 and the point count, {points.shape[1]}")
    return neighbors.find_knn(queries.detach(), points.detach(), k)


def _query_ball(centers: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    _validate_clouds(points, centers, 3)
    if k < 1:
        raise ValueError(f"k={k} must be at least 1")
    indices = neighbors.query_ball(centers.detach(), points.detach(), radius, min(k, points.shape[1]))
    padding = indices[..., :1].expand(-1, -1, k - indices.shape[2])
    return torch.cat([indices, padding], 2) if padding.numel() else indices


def _register_operator(
    schema: str, implementation: Callable[..., Tensor], get_output_shape: Callable[..., tuple[int, ...]]
) -> Callable[..., Tensor]:
    def allocate_output(*arguments: Any) -> Tensor:
        output: Tensor = arguments[0].new_empty(get_output_shape(*arguments), dtype=torch.int64)
        return output

    # `torch.library.custom_op` would import Dynamo on the first call, which takes seconds.
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, implementation, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pointproof::{name}", allocate_output, lib=_LIBRARY)
    operator: Callable[..., Tensor] = getattr(torch.ops.pointproof, name).default
    return operator


sample_farthest_points = _register_operator(
    "sample_farthest_points(Tensor points, SymInt count, Tensor starts) -> Tensor",
    _sample_farthest_points,
    lambda points, count, starts: (points.shape[0], count),
)
"""points (B, N, 3), starts (B,) → (B, count) indices, each the farthest from those before it."""

find_knn = _register_operator(
    "find_knn(Tensor queries, Tensor points, SymInt k) -> Tensor",
    _find_knn,
    lambda queries, points, k: (*queries.shape[:2], k),
)
"""queries (B, Q, C), points (B, N, C) → (B, Q, k) indices of the nearest points, unordered."""

query_ball = _register_operator(
    "query_ball(Tensor centers, Tensor points, float radius, SymInt k) -> Tensor",
    _query_ball,
    lambda centers, points, radius, k: (*centers.shape[:2], k),
)
"""centers (B, S, 3), points (B, N, 3) → (B, S, k): the first indices with distance ≤ `radius`.

The first index is repeated as padding, and an empty ball gives zeros.
"""
