"""PointWOLF, RSMix and PointCutMix, for a whole batch at once and without a host synchronization.

PointWOLF is by Kim et al. (ICCV 2021), RSMix by Lee et al. (CVPR 2021), and PointCutMix by Zhang et al.
(Neurocomputing 2022). WOLFMix (Ren et al., ICML 2022) is PointWOLF followed by RSMix.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.defenses.srs import resample_points
from pointproof.ops import gather_points, sample_farthest_points
from pointproof.specs.cards import Card
from pointproof.specs.recipes import Mixing, MixingMethod
from pointproof.training.examples import build_rotations, compute_radii, map_vectors, multiply_rows

_ANCHOR_COUNT, _BANDWIDTH = 4, 0.5
_MAX_ANGLE, _MAX_SCALE, _MAX_SHIFT = math.radians(10), 3, 0.25

Mixer = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Clouds and their partners (B, N, C) → a replacement for each point, and a mask (B, N) of those to use."""


@dataclass(frozen=True)
class MixedClouds:
    """`partner_fractions` (B,) of the points of `clouds` (B, N, C) are from the batch's previous cloud."""

    clouds: Tensor
    partner_fractions: Tensor


def mix_clouds(clouds: Tensor, mixing: Mixing, card: Card) -> MixedClouds:
    """Mix `clouds` (B, N, C) on the unit sphere, then restore each one's centroid and radius."""
    centers = clouds[..., :3].mean(1, keepdim=True)
    radii = compute_radii(clouds[..., :3] - centers)
    clouds = _normalize_positions(clouds)
    if mixing.pointwolf:
        clouds = _normalize_positions(apply_pointwolf(clouds, card))
    mixed, partners, fractions = clouds, clouds.roll(1, 0), torch.zeros_like(clouds[:, 0, 0])
    method_indices = (torch.rand_like(fractions) * len(mixing.methods) / mixing.fraction).long()
    for method_index, method in enumerate(mixing.methods):
        replacements, mask = MIXERS[method](clouds, partners)
        mask = mask & (method_indices == method_index)[:, None]
        mixed, fractions = replacements.where(mask[..., None], mixed), fractions + mask.float().mean(1)
    mixed = _normalize_positions(mixed)
    return MixedClouds(_replace_positions(mixed, mixed[..., :3] * radii + centers), fractions)


def apply_pointwolf(clouds: Tensor, card: Card) -> Tensor:
    """Blend a random affine map about each of four anchors. `clouds` (B, N, C) are on the unit sphere."""
    points = clouds[..., :3].contiguous()
    start_indices = torch.randint(points.shape[1], (len(points),), device=points.device)
    anchors = gather_points(points, sample_farthest_points(points, _ANCHOR_COUNT, start_indices))

    is_rotated, is_scaled, is_shifted = (torch.rand_like(anchors) < 0.5).split(1, -1)
    axis_mask = _sample_axis_mask(anchors)
    angles = torch.empty_like(anchors).uniform_(-_MAX_ANGLE, _MAX_ANGLE) * is_rotated
    scales = 1 + torch.empty_like(anchors).uniform_(0, _MAX_SCALE - 1) * is_scaled * axis_mask
    shifts = torch.empty_like(anchors).uniform_(-_MAX_SHIFT, _MAX_SHIFT) * is_shifted * axis_mask
    x, y, z = (build_rotations(angles[..., axis], axis) for axis in range(3))
    rotations = multiply_rows(multiply_rows(x, y), z)  # (B, anchors, 3, 3)

    offsets = points[:, None] - anchors[:, :, None]
    squared_distances = (offsets * _sample_axis_mask(anchors[:, :1])[:, None]).square().sum(-1, keepdim=True)
    weights = (squared_distances / (-2 * _BANDWIDTH**2)).softmax(1)  # (B, anchors, N, 1)
    moved = multiply_rows(offsets, rotations) * scales[:, :, None] + (anchors + shifts)[:, :, None]

    def transform_normals(normals: Tensor) -> Tensor:
        transformed = multiply_rows(normals[:, None], rotations) / scales[:, :, None]
        return F.normalize((weights * transformed).sum(1), dim=-1)

    clouds = map_vectors(clouds, card.vector_columns[1:], transform_normals)
    return _replace_positions(clouds, (weights * moved).sum(1))


def match_points(clouds: Tensor, partners: Tensor) -> Tensor:
    """Reorder `partners` (B, N, C) so that each point is near the point of `clouds` at the same index.

    This is the Knothe–Rosenblatt rearrangement, in place of the paper's earth mover's assignment: both
    clouds are cut into cells of equal size along x, then y, then z, and matched cell by cell.
    """
    return gather_points(partners, _sort_into_cells(partners).gather(1, _sort_into_cells(clouds).argsort(1)))


def _sort_into_cells(clouds: Tensor) -> Tensor:
    point_count = clouds.shape[1]
    cells_per_axis, ranks = round(point_count ** (1 / 3)), torch.arange(point_count, device=clouds.device)
    order = ranks.expand(len(clouds), -1)
    for axis in range(3):
        # Coordinates are within ±1, so offsets of 4 keep the cells of the previous axes apart.
        keys = clouds[..., axis].gather(1, order) + 4 * (ranks * cells_per_axis**axis // point_count)
        order = order.gather(1, keys.argsort(1))
    return order


def _apply_pointcutmix(clouds: Tensor, partners: Tensor, is_local: bool) -> tuple[Tensor, Tensor]:
    keys = _sample_center(clouds)[1] if is_local else torch.rand_like(clouds[..., 0])
    counts = torch.randint(1, clouds.shape[1], (len(clouds), 1), device=clouds.device)
    return match_points(clouds, partners), _compute_ranks(keys) < counts


def _apply_rsmix(clouds: Tensor, partners: Tensor) -> tuple[Tensor, Tensor]:
    point_count, radii = clouds.shape[1], torch.rand_like(clouds[:, :1, 0])
    (center, distances), (partner_center, partner_distances) = map(_sample_center, (clouds, partners))
    ranks, partner_ranks = _compute_ranks(distances), _compute_ranks(partner_distances)
    partner_mask = (partner_distances <= radii) & (partner_ranks < point_count // 2)
    inserted = gather_points(resample_points(partners, partner_mask, point_count), ranks)
    mask = (distances <= radii) & (ranks < point_count // 2)
    return _replace_positions(inserted, inserted[..., :3] + (center - partner_center)), mask


def _sample_center(clouds: Tensor) -> tuple[Tensor, Tensor]:
    """Return a random point (B, 1, 3) of each cloud, and every point's distance (B, N) from it."""
    indices = torch.randint(clouds.shape[1], (len(clouds), 1), device=clouds.device)
    center = gather_points(clouds, indices)[..., :3]
    return center, (clouds[..., :3] - center).norm(dim=-1)


def _sample_axis_mask(like: Tensor) -> Tensor:
    """(..., 3), with a random non-empty set of axes equal to 1."""
    bits = torch.randint(1, 8, (*like.shape[:-1], 1), device=like.device)
    return (bits >> torch.arange(3, device=like.device)) & 1


def _compute_ranks(keys: Tensor) -> Tensor:
    return keys.argsort(1).argsort(1)


def _normalize_positions(clouds: Tensor) -> Tensor:
    points = clouds[..., :3] - clouds[..., :3].mean(1, keepdim=True)
    return _replace_positions(clouds, points / compute_radii(points).clamp(min=1e-12))


def _replace_positions(clouds: Tensor, points: Tensor) -> Tensor:
    return torch.cat([points, clouds[..., 3:]], -1) if clouds.shape[-1] > 3 else points


MIXERS: dict[MixingMethod, Mixer] = {
    "rsmix": _apply_rsmix,
    "pointcutmix-r": partial(_apply_pointcutmix, is_local=False),
    "pointcutmix-k": partial(_apply_pointcutmix, is_local=True),
}
