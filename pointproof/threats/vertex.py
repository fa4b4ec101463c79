"""The threat model of Mesh Attack: each vertex moves independently, so faces may fold."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pointproof.ops import gather_points
from pointproof.shapes.sample import interpolate_surface
from pointproof.shapes.shape import Floats, Indices, Shape
from pointproof.shapes.subdivision import index_edges, split_faces
from pointproof.shapes.triangles import compute_area_vectors, compute_face_areas
from pointproof.specs.cards import Card
from pointproof.threats.mesh import MeshThreat, Surfaces, stack_padded, tabulate_channels

# The paper's meshes have 500 faces, which it splits once.
_MIN_FACE_COUNT = 2000
_AREA_QUANTUM = 2**-36


@dataclass(frozen=True, kw_only=True)
class VertexThreat(MeshThreat):
    """The control points are the mesh's distinct vertices. Padding has index 0 in every corner or end.

    Attributes:
        faces: (B, F, 3).
        edges: (B, E, 2).
        has_area: (B, F), False for padding and for degenerate faces.
        corner_channels: (B, F, 3, C).
    """

    faces: Tensor
    edges: Tensor
    has_area: Tensor
    corner_channels: Tensor

    @classmethod
    def from_surfaces(
        cls, epsilon: float, clean: Tensor, unit: Tensor, triangles: Tensor | None, surfaces: Surfaces
    ) -> Self:
        arrays = zip(*(_tabulate_mesh(mesh, surfaces.card) for mesh in surfaces.meshes), strict=True)
        vertices, faces, edges, areas, channels = (stack_padded(part, clean) for part in arrays)
        return cls(
            epsilon,
            vertices,
            unit,
            card=surfaces.card,
            point_count=clean.shape[1],
            faces=faces,
            edges=edges,
            has_area=areas > 0,
            corner_channels=channels,
        )

    @staticmethod
    def subdivide(mesh: Shape, unit_vertices: Floats) -> Shape:
        return split_faces(mesh, _MIN_FACE_COUNT)

    @staticmethod
    def compute_vertex_displacements(mesh: Shape, delta: Floats) -> Floats:
        return delta[_weld_vertices(mesh)[1]]

    def _sample_points(
        self, controls: Tensor, batch_indices: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        faces, size = self.faces[batch_indices], (len(controls), self.point_count)
        if self.card.sampling == "surface":
            a, b, c = gather_points(controls.detach(), faces).unbind(2)
            areas = torch.linalg.cross(b - a, c - a).norm(dim=-1).nan_to_num(0)
            # Integers, because a floating-point cumulative sum is not deterministic on CUDA.
            totals = (areas / _AREA_QUANTUM).long().cumsum(1)
            positions = (torch.rand(size, device=faces.device, dtype=torch.float64) * totals[:, -1:]).long()
            face_indices = torch.searchsorted(totals, positions, right=True).clamp(max=faces.shape[1] - 1)
            u, v = torch.rand(2, *size, device=faces.device)
            weights = torch.stack([1 - u.sqrt(), u.sqrt() * (1 - v), u.sqrt() * v], -1)[..., None]
        else:
            has_area = self.has_area[batch_indices]
            order = (torch.rand(has_area.shape, device=faces.device) - has_area.float()).argsort(1)
            ranks = torch.arange(self.point_count, device=faces.device) % has_area.sum(1, keepdim=True)
            face_indices, weights = order.gather(1, ranks), controls.new_full((3, 1), 1 / 3)
        corners = gather_points(controls, self.faces[batch_indices[:, None], face_indices])
        channels = (weights * self.corner_channels[batch_indices[:, None], face_indices]).sum(2)
        a, b, c = corners.unbind(2)
        return (weights * corners).sum(2), b - a, c - a, channels


def _weld_vertices(mesh: Shape) -> tuple[Floats, Indices]:
    """The distinct positions (K, 3), and each vertex's index among them (V,)."""
    return np.unique(mesh.vertices, axis=0, return_inverse=True)


def _tabulate_mesh(mesh: Shape, card: Card) -> tuple[Floats, Indices, Indices, Floats, Floats]:
    """One mesh's control points, `faces`, `edges`, areas and `corner_channels`."""
    assert mesh.faces is not None
    controls, control_indices = _weld_vertices(mesh)
    faces, channels = control_indices[mesh.faces], np.zeros((len(mesh.faces), 3, 0))
    if card.channels:
        corner_weights = np.tile(np.eye(3), (len(faces), 1))
        table, normals = tabulate_channels(
            interpolate_surface(mesh, mesh.faces.repeat(3, 0), corner_weights), card
        )
        channels = table.reshape(len(faces), 3, -1)
        is_reversed = np.einsum("fi,fi->f", compute_area_vectors(controls[faces]), normals[::3]) < 0
        faces[is_reversed], channels[is_reversed] = faces[is_reversed, ::-1], channels[is_reversed, ::-1]
    return controls, faces, index_edges(faces)[0], compute_face_areas(controls, faces), channels
