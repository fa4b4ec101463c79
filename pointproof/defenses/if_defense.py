"""IF-Defense: moves the points onto the surface that an occupancy network reconstructs from them.

The search for that surface is not differentiated. Each point that comes out passes its gradient unchanged
to the input point that it started from, or after remeshing to the nearest (BPDA).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.attacks.cancellation import check_canceled
from pointproof.attacks.optimizers import Adam
from pointproof.attacks.problem import Helpers
from pointproof.defenses.sor import find_inliers
from pointproof.defenses.srs import resample_points
from pointproof.networks.occupancy import FIELD_SIDE, SHAPE_SIDE, Field, OccupancyNetwork, fit_to_box
from pointproof.ops import find_knn, gather_points
from pointproof.ops.distances import find_nearest_points
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import Shape
from pointproof.specs.defenses import ImplicitDefense, ONetRemesh, PointOptimization

_START_NOISE, _LEARNING_RATE = 0.01, 1e-3
_NEIGHBOR_COUNT, _SPACING, _BANDWIDTH = 5, 0.07, 0.03
_COARSE_CELLS, _REFINEMENTS, _QUERY_BATCH_SIZE = 32, 2, 2048


@dataclass(frozen=True)
class _Surface:
    """The clouds (B, N, 3) and their field in the network's box, and their inliers (B, N)."""

    points: Tensor
    inlier_mask: Tensor
    field: Field
    denormalize: Callable[[Tensor], Tensor]


def optimize_points(spec: PointOptimization, clouds: Tensor, helpers: Helpers) -> Tensor:
    surface = _encode_surface(spec, clouds, helpers)
    start_points = gather_points(
        surface.points, surface.inlier_mask.float().multinomial(clouds.shape[1], replacement=True)
    )
    points = start_points.detach() + _START_NOISE * torch.randn_like(start_points)
    points = points.clamp(-SHAPE_SIDE / 2, SHAPE_SIDE / 2)
    optimizer = Adam.create(_LEARNING_RATE, points)
    for step in range(spec.steps):
        check_canceled()
        if step % spec.refresh == 0:
            compute_gradient = _linearize_gradient(spec, surface.field, points)
        points = optimizer.step(points, compute_gradient(points))
    return surface.denormalize(start_points + (points - start_points.detach()))


def resample_from_mesh(spec: ONetRemesh, clouds: Tensor, helpers: Helpers) -> list[Tensor]:
    remeshed = []
    for cloud in clouds.split(1):  # each has a surface of its own size
        check_canceled()
        surface = _encode_surface(spec, cloud, helpers)
        mesh = _extract_level_set(surface.field, spec.threshold, cloud)
        if mesh is None:
            remeshed.append(cloud[surface.inlier_mask])
            continue
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        points = torch.from_numpy(sample_surface(mesh, cloud.shape[1], rng).points)[None].to(cloud)
        nearest = find_nearest_points(points, surface.points[surface.inlier_mask][None])
        remeshed.append(surface.denormalize(nearest + (points - nearest.detach()))[0])
    return remeshed


def _encode_surface(spec: ImplicitDefense, clouds: Tensor, helpers: Helpers) -> _Surface:
    model, inlier_mask = helpers(spec.network), find_inliers(spec, clouds)
    assert isinstance(model.network, OccupancyNetwork)
    model_frame_points = clouds @ model.axes
    center, scale = fit_to_box(resample_points(model_frame_points, inlier_mask, clouds.shape[1]))
    points = (model_frame_points - center) * scale
    with torch.no_grad():
        field = model.network.field(resample_points(points, inlier_mask, model.card.points))
    return _Surface(points, inlier_mask, field, lambda boxed: (boxed / scale + center) @ model.axes.T)


def _linearize_gradient(spec: PointOptimization, field: Field, origins: Tensor) -> Callable[[Tensor], Tensor]:
    """The loss's gradient (B, N, 3) near `origins`, with the field linear and the neighbors fixed."""
    with torch.enable_grad():
        probes = origins.detach().requires_grad_()
        logits = field(probes)
        (slopes,) = torch.autograd.grad(logits.sum(), probes)
    # Each point is its own nearest neighbor, at which the repulsion is zero.
    neighbor_indices = find_knn(origins, origins, _NEIGHBOR_COUNT + 1)
    scatter_indices = neighbor_indices.flatten(1)[..., None].expand(-1, -1, 3)
    strength = spec.repulsion / (_NEIGHBOR_COUNT * 1024)  # IF-Defense takes a mean, over 1,024 points

    def compute_gradient(points: Tensor) -> Tensor:
        excess = (logits.detach() + torch.linalg.vecdot(points - origins, slopes)).sigmoid() - spec.threshold
        repulsion_gradients = strength * _compute_repulsion_gradient(
            gather_points(points, neighbor_indices) - points[:, :, None]
        )
        gradient: Tensor = excess[..., None] * slopes - repulsion_gradients.sum(2)
        return gradient.scatter_add_(1, scatter_indices, repulsion_gradients.flatten(1, 2))

    return compute_gradient


def _compute_repulsion_gradient(offsets: Tensor) -> Tensor:
    """(..., 3) → (..., 3), of (spacing − r) · exp(−r² / bandwidth²), where r is an offset's length."""
    r: Tensor = torch.linalg.vector_norm(offsets, dim=-1, keepdim=True).clamp(min=1e-6)
    slope: Tensor = 2 / _BANDWIDTH**2 * (r - _SPACING) - 1 / r
    return offsets * (slope * (r / _BANDWIDTH).square().neg().exp())


@torch.no_grad()
def _extract_level_set(field: Field, threshold: float, like: Tensor) -> Shape | None:
    """The surface at probability `threshold`, on a grid that is refined only where the surface passes."""
    from skimage.measure import marching_cubes

    def evaluate_chunk(query_points: Tensor) -> Tensor:
        check_canceled()
        return field(query_points[None])[0]

    def evaluate_field(nodes: Tensor, side: int) -> Tensor:
        query_points = (nodes.to(like) / (side - 1) - 0.5) * FIELD_SIDE
        logits = torch.cat([*map(evaluate_chunk, query_points.split(_QUERY_BATCH_SIZE))])
        return logits - math.log(threshold / (1 - threshold))

    side = _COARSE_CELLS + 1
    values = evaluate_field(torch.ones(side, side, side).nonzero(), side).view(1, 1, side, side, side)
    for _ in range(_REFINEMENTS):
        crossed = (F.max_pool3d(values, 2, 1) > 0) & (F.max_pool3d(-values, 2, 1) > 0)
        if not crossed.any():
            return None
        side = 2 * side - 1
        values = F.interpolate(values, (side,) * 3, mode="trilinear", align_corners=True)
        near_surface_mask = torch.zeros_like(values[0, 0], dtype=torch.bool)
        corners = 2 * crossed[0, 0].nonzero()[:, None] + torch.ones(3, 3, 3).nonzero().to(like.device)
        near_surface_mask[corners.unbind(-1)] = True
        values[0, 0][near_surface_mask] = evaluate_field(near_surface_mask.nonzero(), side)
    vertices, faces, *_ = marching_cubes(values[0, 0].cpu().numpy(), 0)  # type: ignore[no-untyped-call]
    return Shape((vertices.astype(float) / (side - 1) - 0.5) * FIELD_SIDE, faces.astype(np.int64))
