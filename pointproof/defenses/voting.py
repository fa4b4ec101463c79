"""The versions of a cloud that the voting defenses classify."""

import math

import numpy as np
import torch
from torch import Tensor

from pointproof.ops import gather_points
from pointproof.shapes.shape import Floats, Indices
from pointproof.specs.cards import MIN_POINTS, Card
from pointproof.specs.voting import Partition, SmoothL2, SmoothRotation


def add_gaussian_noise(spec: SmoothL2, clouds: Tensor, card: Card, radii: Tensor) -> Tensor:
    """(B, N, C) → (B, M, C). Too few points are repeated after the noise, so that a point has one draw."""
    if card.normalization == "unit-sphere":
        # The largest radius would not do: one point sets it, and could so rescale the noise of all others.
        scale = clouds[..., :3].var(1, correction=0, keepdim=True).sum(2, keepdim=True).sqrt()
    else:
        scale = 1 / radii
    clouds = _sample_points(clouds, card)
    points = torch.addcmul(clouds[..., :3], torch.randn_like(clouds[..., :3]), spec.sigma * scale)
    return _pad_points(torch.cat([points, clouds[..., 3:]], 2), card)


def rotate_randomly(spec: SmoothRotation, clouds: Tensor, card: Card, radii: Tensor) -> Tensor:
    """(B, N, C) → (B, M, C), rotated about z with any normals. The clouds are centered on their centroids."""
    angles = math.radians(spec.sigma) * torch.randn_like(clouds[:, :1, 0])
    cos, sin = angles.cos(), angles.sin()
    columns = list(_sample_points(clouds, card).unbind(2))
    for x, y, _ in card.vector_columns:
        columns[x], columns[y] = cos * columns[x] - sin * columns[y], sin * columns[x] + cos * columns[y]
    return _pad_points(torch.stack(columns, 2), card)


def split_randomly(spec: Partition, clouds: Tensor, card: Card, radii: Tensor) -> Tensor:
    """(B, N, C) → (groups · B, M, C). For attacks only: to a point that moves, the hash is a random draw."""
    point_count = clouds.shape[1]
    group_size = max(point_count // spec.groups, MIN_POINTS)
    indices = torch.arange(spec.groups * group_size, device=clouds.device) % point_count
    groups = _shuffle_points(clouds, point_count).index_select(1, indices)
    return groups.reshape(len(clouds), spec.groups, group_size, -1).transpose(0, 1).flatten(0, 1)


def partition_points(table: Floats, group_count: int) -> list[Floats]:
    """Split the rows of `table` (N, 3 + channels) into groups, by a hash of each row's position.

    A group's array depends only on the set of rows that hash to it: not on their order or their duplicates.
    """
    rows = np.unique(table + 0.0, axis=0)  # adding 0 turns −0 into 0
    group_indices = assign_groups(rows[:, :3], group_count)
    boundaries = np.bincount(group_indices, minlength=group_count).cumsum()[:-1]
    return np.split(rows[group_indices.argsort(kind="stable")], boundaries)


def assign_groups(points: Floats, group_count: int) -> Indices:
    """(N, 3) → (N,), by SplitMix64 over the coordinates' float64 bits. A change alters every certificate."""
    state = np.zeros(len(points), np.uint64)
    for bits in np.ascontiguousarray(points, np.float64).view(np.uint64).T:
        state = state + bits + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return (state % np.uint64(group_count)).astype(np.int64)


def _sample_points(clouds: Tensor, card: Card) -> Tensor:
    """Shuffle each cloud, so that the vote ignores the file's point order, and subsample a large one."""
    point_count = clouds.shape[1]
    return _shuffle_points(clouds, card.points if point_count > card.point_count_range[1] else point_count)


def _shuffle_points(clouds: Tensor, point_count: int) -> Tensor:
    # Float32 keys would tie, and ties keep the file's order.
    keys = torch.rand(clouds.shape[:2], dtype=torch.float64, device=clouds.device)
    return gather_points(clouds, keys.topk(point_count).indices)


def _pad_points(clouds: Tensor, card: Card) -> Tensor:
    if clouds.shape[1] >= card.point_count_range[0]:
        return clouds
    return clouds.index_select(1, torch.arange(card.points, device=clouds.device) % clouds.shape[1])
