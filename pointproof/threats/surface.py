"""The threat model in which each point may move to any point of the surface within `epsilon` of it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pointproof.ops import TriangleProjector
from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import Floats, Shape
from pointproof.shapes.triangles import compute_face_areas
from pointproof.threats.mesh import SurfaceBoundThreat, Surfaces, stack_padded
from pointproof.threats.norm_balls import clip_l2_norm

_CANDIDATE_COUNT = 128
_MIN_POOL_SIZE, _MAX_POOL_SIZE = 2**11, 2**18
_MAX_RADIUS = 2.5  # past any two points of a shape on the unit sphere
_QUERY_CHUNK_SIZE = 512


@dataclass(frozen=True, kw_only=True)
class SurfaceThreat(SurfaceBoundThreat):
    """A point goes anywhere on its own triangle, or to a candidate: a random point of the surface.

    Attributes:
        candidates: (B, N, 3, K), relative to each point and within the radius.
    """

    candidates: Tensor

    deforms_surface = False

    @classmethod
    def from_surfaces(
        cls, epsilon: float, clean: Tensor, unit: Tensor, triangles: Tensor | None, surfaces: Surfaces
    ) -> Self:
        clouds, radii = clean.double().numpy(force=True), (epsilon * unit).flatten().tolist()
        candidates = [*map(_sample_candidates, surfaces.meshes, clouds, radii, surfaces.seeds)]
        return cls(epsilon, clean, unit, triangles, candidates=stack_padded(candidates, clean))

    @property
    def radius(self) -> Tensor:
        return super().radius.clamp(max=_MAX_RADIUS)

    @cached_property
    def _projector(self) -> TriangleProjector:
        assert self.triangles is not None
        return TriangleProjector(self.triangles, self.clean.dtype)

    def project(self, delta: Tensor) -> Tensor:
        return self._project_within(delta, self.radius, self.candidates)

    def project_scaled(self, delta: Tensor, fraction: Tensor) -> Tensor:
        radius = fraction * self.radius
        is_within_radius = self.candidates.square().sum(2, keepdim=True) <= radius[..., None].square()
        return self._project_within(delta, radius, self.candidates * is_within_radius)

    def _project_within(self, delta: Tensor, radius: Tensor, candidates: Tensor) -> Tensor:
        # A triangle is convex and holds its point, so scaling an offset down stays within it.
        on_triangle = clip_l2_norm(self._projector.project_nearest(delta), radius, (2,))
        distances, indices = (candidates - delta[..., None]).square_().sum(2).min(2, keepdim=True)
        nearest = candidates.take_along_dim(indices[..., None], 3)[..., 0]
        return nearest.where(distances < (on_triangle - delta).square().sum(2, keepdim=True), on_triangle)

    def normalize(self, gradient: Tensor) -> Tensor:
        """The normal component is kept, because it lets a point cross to another face or sheet."""
        return F.normalize(gradient, dim=2, eps=1e-20)

    def project_to_boundary(self, directions: Tensor) -> Tensor:
        return self.project(F.normalize(directions, dim=2) * 2 * self.radius)


def _sample_candidates(mesh: Shape, points: Floats, radius: float, seed: int) -> NDArray[np.float32]:
    """(N, 3, K): offsets from `points` (N, 3) to random points of `mesh` within `radius`, or zero."""
    assert mesh.faces is not None
    area, rng = compute_face_areas(mesh.vertices, mesh.faces).sum(), np.random.default_rng(seed)
    pool_size = np.clip(_CANDIDATE_COUNT * area / (math.pi * radius**2), _MIN_POOL_SIZE, _MAX_POOL_SIZE)
    pool = sample_surface(Shape(mesh.vertices, mesh.faces), int(pool_size), rng).points
    tree, offsets = build_kd_tree(pool), np.zeros((len(points), 3, _CANDIDATE_COUNT), np.float32)
    for start in range(0, len(points), _QUERY_CHUNK_SIZE):
        balls = tree.query_ball_point(points[start : start + _QUERY_CHUNK_SIZE], radius)
        for index, ball in enumerate(balls, start):
            selected = rng.permutation(np.array(ball, np.int64))[:_CANDIDATE_COUNT]
            offsets[index, :, : len(selected)] = (pool[selected] - points[index]).T
    return offsets
