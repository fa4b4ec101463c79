"""Replaces `pointnet2_ops.pointnet2_utils`. Names, argument order and int32 indices are the original's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointproof.networks.drop_ins.search import find_sorted_knn, query_open_ball, sample_farthest_indices

_MIN_SQUARED_NORM = 1e-3


def furthest_point_sample(xyz: Tensor, npoint: int) -> Tensor:
    """xyz (B, N, 3) → (B, npoint). Starts at index 0, then skips points with a squared norm ≤ 0.001."""
    # A copy of the start point has distance 0 from the sample, so it is never the farthest.
    is_skipped = xyz.square().sum(-1, keepdim=True) <= _MIN_SQUARED_NORM
    return sample_farthest_indices(torch.where(is_skipped, xyz[:, :1], xyz), npoint).int()


def gather_operation(features: Tensor, idx: Tensor) -> Tensor:
    """features (B, C, N), idx (B, S) → (B, C, S)."""
    return features.gather(2, idx.long().unsqueeze(1).expand(-1, features.shape[1], -1))


def grouping_operation(features: Tensor, idx: Tensor) -> Tensor:
    """features (B, C, N), idx (B, S, K) → (B, C, S, K)."""
    return gather_operation(features, idx.flatten(1)).reshape(*features.shape[:2], *idx.shape[1:])


def ball_query(radius: float, nsample: int, xyz: Tensor, new_xyz: Tensor) -> Tensor:
    """xyz (B, N, 3), new_xyz (B, S, 3) → (B, S, nsample): the first indices with distance < `radius`."""
    return query_open_ball(new_xyz, xyz, radius, nsample).int()


def three_nn(unknown: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """unknown (B, n, 3), known (B, m, 3) → distances and indices, each (B, n, 3).

    If m < 3, the missing neighbors have an infinite distance and index 0.
    """
    k = min(3, known.shape[1])
    distances, indices = find_sorted_knn(unknown, known, k)
    return F.pad(distances, (0, 3 - k), value=torch.inf), F.pad(indices, (0, 3 - k)).int()


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """features (B, C, m), idx and weight (B, n, 3) → (B, C, n). `weight` receives no gradient."""
    return (grouping_operation(features, idx) * weight.detach().unsqueeze(1)).sum(-1)


def _join_channels(grouped_xyz: Tensor, features: Tensor | None, use_xyz: bool) -> Tensor:
    if features is None:
        return grouped_xyz
    return torch.cat([grouped_xyz, features], 1) if use_xyz else features


class QueryAndGroup(nn.Module):
    """→ (B, 3 + C, S, nsample): each ball's offsets from its center, then its features."""

    def __init__(self, radius: float, nsample: int, use_xyz: bool = True) -> None:
        super().__init__()
        self.radius, self.nsample, self.use_xyz = radius, nsample, use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor, features: Tensor | None = None) -> Tensor:
        indices = ball_query(self.radius, self.nsample, xyz, new_xyz)
        offsets = grouping_operation(xyz.mT, indices) - new_xyz.mT.unsqueeze(-1)
        grouped_features = None if features is None else grouping_operation(features, indices)
        return _join_channels(offsets, grouped_features, self.use_xyz)


class GroupAll(nn.Module):
    """→ (B, 3 + C, 1, N): one group of all points, not centered."""

    def __init__(self, use_xyz: bool = True) -> None:
        super().__init__()
        self.use_xyz = use_xyz

    def forward(self, xyz: Tensor, new_xyz: Tensor | None, features: Tensor | None = None) -> Tensor:
        return _join_channels(xyz.mT, features, self.use_xyz).unsqueeze(2)
