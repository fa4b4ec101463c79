"""Replaces the `chamfer` extension that Point-MAE and Point-BERT import."""

import torch
from torch import Tensor

from pointproof.networks.drop_ins.custom_ops import find_knn
from pointproof.ops.pooling import gather_points


def _compute_squared_distances(sources: Tensor, targets: Tensor, indices: Tensor) -> Tensor:
    return (sources - gather_points(targets, indices.long())).square().sum(-1)


def forward(xyz1: Tensor, xyz2: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """xyz1 (B, N, 3), xyz2 (B, M, 3) → squared nearest distances (B, N) and (B, M), then their indices."""
    idx1, idx2 = find_knn(xyz1, xyz2, 1)[..., 0].int(), find_knn(xyz2, xyz1, 1)[..., 0].int()
    distances = _compute_squared_distances(xyz1, xyz2, idx1), _compute_squared_distances(xyz2, xyz1, idx2)
    return *distances, idx1, idx2


def backward(
    xyz1: Tensor, xyz2: Tensor, idx1: Tensor, idx2: Tensor, grad_dist1: Tensor, grad_dist2: Tensor
) -> tuple[Tensor, ...]:
    """Return the gradients of `xyz1` and `xyz2`."""
    xyz1, xyz2 = xyz1.detach().requires_grad_(), xyz2.detach().requires_grad_()
    with torch.enable_grad():
        distances = _compute_squared_distances(xyz1, xyz2, idx1), _compute_squared_distances(xyz2, xyz1, idx2)
    return torch.autograd.grad(distances, (xyz1, xyz2), (grad_dist1, grad_dist2))
