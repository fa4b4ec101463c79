"""The bases of the threat models that need a whole mesh, and of those that deform it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pointproof.shapes.sample import SurfaceSample
from pointproof.shapes.shape import NORMAL_CHANNELS, Floats, Shape
from pointproof.shapes.triangles import compute_area_vectors, normalize_rows
from pointproof.specs.cards import Card
from pointproof.threats.base import DisplacementThreat, Perturbation
from pointproof.threats.norm_balls import PointL2Ball, clip_l2_norm


@dataclass(frozen=True)
class Surfaces:
    """The meshes that a batch's clouds were sampled from, z up on the clouds' unit spheres."""

    meshes: Sequence[Shape]
    card: Card
    seeds: Sequence[int]


class SurfaceBoundThreat(DisplacementThreat):
    """A threat model that needs each cloud's whole mesh."""

    @classmethod
    @abstractmethod
    def from_surfaces(
        cls, epsilon: float, clean: Tensor, unit: Tensor, triangles: Tensor | None, surfaces: Surfaces
    ) -> Self:
        """The other arguments are those of `ThreatModel`, for the clouds sampled from `surfaces`."""

    def measure_size(self, perturbation: Perturbation) -> Tensor:
        lengths: Tensor = perturbation.delta.norm(dim=2)
        return lengths.amax(1)


@dataclass(frozen=True, kw_only=True)
class MeshThreat(PointL2Ball, SurfaceBoundThreat):
    """`clean` (B, K, 3) holds control points, each of which may move by `epsilon`. The surface follows them.

    An attack sees the control points as the cloud of a random model: see `attacks.resampling`.
    """

    card: Card
    point_count: int

    def project_scaled(self, delta: Tensor, fraction: Tensor) -> Tensor:
        """Only the bound on displacements scales, and not that on compression."""
        radius = fraction * self.radius
        return clip_l2_norm(self.project(clip_l2_norm(delta, radius, (2,))), radius, (2,))

    @staticmethod
    @abstractmethod
    def subdivide(mesh: Shape, unit_vertices: Floats) -> Shape:
        """Refine `mesh` for this threat model. `unit_vertices` (V, 3) are its vertices on the unit sphere."""

    @staticmethod
    @abstractmethod
    def compute_vertex_displacements(mesh: Shape, delta: Floats) -> Floats:
        """One of the `Surfaces.meshes`, and its control points' displacements (K, 3) → (V, 3)."""

    @abstractmethod
    def _sample_points(
        self, controls: Tensor, batch_indices: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Points, two tangents that deform with them, each (R, N, 3), and `tabulate_channels` (R, N, C)."""

    def sample_clouds(
        self, controls: Tensor, batch_indices: Tensor, has_density_gradient: bool = True
    ) -> Tensor:
        """Control points (R, K, 3) of the meshes at `batch_indices` (R,) → fresh clouds (R, N, 3 + C)."""
        points, first, second, channels = self._sample_points(controls, batch_indices)
        area_vectors = torch.linalg.cross(first, second)
        if has_density_gradient and self.card.sampling == "surface":
            log_areas = (area_vectors.square().sum(-1) + 1e-20).log() / 2
            points = _DensityGradient.apply(points, log_areas)
        clouds = torch.cat([points, channels], -1)
        for columns in self.card.vector_columns[1:]:
            face_normals = F.normalize(area_vectors, dim=-1, eps=1e-20)
            normals = torch.stack([clouds[..., column] for column in columns], -1) + face_normals
            for column, values in zip(columns, F.normalize(normals, dim=-1).unbind(-1), strict=True):
                clouds = clouds.select_scatter(values, -1, column)
        return clouds


class _DensityGradient(torch.autograd.Function):
    """The identity on points (R, N, 3), with a gradient for the log of each one's sampling weight (R, N).

    Stretching a region draws more points to it, which moves the centroid. A model that centers its input adds
    the centroid's gradient to every point's, so the median over the points estimates it.
    """

    @staticmethod
    def forward(ctx: Any, points: Tensor, log_weights: Tensor) -> Tensor:
        ctx.save_for_backward(points)
        return points.clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor]:
        (points,) = ctx.saved_tensors
        median = grad_output.sort(1).values[:, points.shape[1] // 2, None]
        return grad_output, ((points - points.mean(1, keepdim=True)) * median).sum(2)


def tabulate_channels(sample: SurfaceSample, card: Card) -> tuple[Floats, Floats]:
    """Return the card's channels (N, C), with each normal relative to its face's, and those (N, 3).

    A face's normal is oriented as the sample's is, whatever its winding.
    """
    assert sample.triangles is not None
    normals = np.column_stack([sample.channels[name] for name in NORMAL_CHANNELS])
    face_normals = normalize_rows(compute_area_vectors(sample.triangles))
    face_normals[np.einsum("ni,ni->n", normals, face_normals) < 0] *= -1
    table = np.column_stack([sample.points, *(sample.channels[name] for name in card.channels)])
    for columns in card.vector_columns[1:]:
        table[:, columns] -= face_normals
    return table[:, 3:], face_normals


def stack_padded(arrays: Sequence[ArrayLike], like: Tensor) -> Tensor:
    """Stack arrays, padded with zeros along their first axis, with the device and precision of `like`."""
    batch = pad_sequence([torch.from_numpy(np.array(array)) for array in arrays], batch_first=True)
    return batch.to(like) if batch.is_floating_point() else batch.to(like.device)
