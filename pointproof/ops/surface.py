"""Normals and curvature of a cloud, from the offsets of each point's neighbors."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.ops.neighbors import find_knn
from pointproof.ops.pooling import gather_points

NEIGHBOR_COUNT = 16


def find_neighbors(points: Tensor) -> Tensor:
    """(B, N, 3) → (B, N, NEIGHBOR_COUNT): the indices of each point's nearest others."""
    indices = find_knn(points, points, NEIGHBOR_COUNT + 1)
    order = compute_offsets(points, indices).square().sum(-1).argsort(dim=-1, stable=True)
    return indices.gather(2, order[..., 1:])


def compute_offsets(points: Tensor, neighbor_indices: Tensor) -> Tensor:
    """points (B, N, 3), neighbor_indices (B, N, k) → (B, N, k, 3)."""
    return gather_points(points, neighbor_indices) - points[:, :, None]


def estimate_normals(offsets: Tensor) -> Tensor:
    """(..., k, 3) → (..., 3): the direction of least variance, of either sign. It is zero if not unique.

    The eigenproblem is solved in closed form, since `torch.linalg.eigh` synchronizes with the host.
    """
    centered = offsets - offsets.mean(-2, keepdim=True)
    # Each entry is a contiguous array, which is many times faster than reducing axes of length 3.
    xx, xy, xz, _, yy, yz, _, _, zz = (
        (centered.mT @ centered).flatten(-2).movedim(-1, 0).double().contiguous()
    )
    mean = (xx + yy + zz) / 3
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = ((xx * xx + yy * yy + zz * zz + 2 * (xy * xy + xz * xz + yz * yz)) / 6).sqrt()
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    angle = (determinant / (2 * spread**3)).nan_to_num(0).clamp(-1, 1).acos() / 3
    smallest = 2 * spread * (angle + 2 * math.pi / 3).cos()
    xx, yy, zz = xx - smallest, yy - smallest, zz - smallest
    # Each row of the adjugate of this singular matrix is a multiple of the normal. Take the longest.
    cofactors = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    first = torch.stack([yy * zz - yz * yz, cofactors[0], cofactors[1]])
    second = torch.stack([cofactors[0], xx * zz - xz * xz, cofactors[2]])
    third = torch.stack([cofactors[1], cofactors[2], xx * yy - xy * xy])
    longest = first.where(first[0] > second[1], second).where(first[0].maximum(second[1]) > third[2], third)
    return F.normalize(longest.movedim(0, -1).contiguous(), dim=-1, eps=1e-150).to(offsets.dtype)


def compute_curvature(offsets: Tensor, normals: Tensor) -> Tensor:
    """offsets (..., k, 3), normals (..., 3) → (...): GeoA3's κ, the mean |cosine| of normal and offset.

    The offsets are those of NEIGHBOR_COUNT neighbors. They may include the point's own, which adds nothing.
    """
    heights = (offsets @ normals[..., None])[..., 0].abs()
    lengths: Tensor = torch.linalg.vector_norm(offsets, dim=-1)
    return (heights / lengths.clamp(min=1e-12)).sum(-1) / NEIGHBOR_COUNT
