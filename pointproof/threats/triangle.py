"""The threat model of ε-Mesh: each point stays in its own triangle, scaled by `epsilon` about the point."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.ops import TriangleProjector
from pointproof.threats.base import DisplacementThreat, Perturbation

# Twice the diameter of the unit sphere, so past every triangle's edge.
_BOUNDARY_DISTANCE = 4


class TriangleThreat(DisplacementThreat):
    deforms_surface = False

    @cached_property
    def _corners(self) -> Tensor:
        assert self.triangles is not None
        return self.triangles * self.epsilon

    @cached_property
    def projector(self) -> TriangleProjector:
        return TriangleProjector(self._corners, self.clean.dtype)

    @cached_property
    def radius(self) -> Tensor:
        distances: Tensor = self._corners.norm(dim=-1)
        return distances.mean(-1, keepdim=True).to(self.clean.dtype)

    @cached_property
    def _normals(self) -> Tensor:
        first, second, third = self._corners.unbind(2)
        normals = torch.linalg.cross(second - first, third - first)
        return F.normalize(normals, dim=-1, eps=1e-300).to(self.clean.dtype)

    def project(self, delta: Tensor) -> Tensor:
        return self.projector.project_nearest(delta)

    def normalize(self, gradient: Tensor) -> Tensor:
        tangential = gradient - torch.linalg.vecdot(gradient, self._normals)[..., None] * self._normals
        return F.normalize(tangential, dim=2, eps=1e-20)

    def measure_size(self, perturbation: Perturbation) -> Tensor:
        return self.epsilon * self.measure_fraction(perturbation.delta)

    def project_to_boundary(self, directions: Tensor) -> Tensor:
        return self.project(directions * _BOUNDARY_DISTANCE)
