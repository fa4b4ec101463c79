"""The threat model of `mesh-deform`: a continuous, fold-free deformation of space that carries the mesh.

The mesh is cut along the lattice's planes, so each face lies in one tetrahedron, where the field is affine.
The deformed mesh is then exactly the image of the surface under a one-to-one map.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pointproof.ops import gather_points
from pointproof.ops.lattice import compute_max_compression, relax_compression
from pointproof.shapes.deformed import find_flipped_faces
from pointproof.shapes.lattice import PLANE_NORMALS, Lattice
from pointproof.shapes.sample import sample_barycenters, sample_surface
from pointproof.shapes.shape import Floats, Indices, Shape
from pointproof.shapes.subdivision import cut_mesh
from pointproof.shapes.triangles import compute_area_vectors, compute_face_areas, normalize_rows
from pointproof.specs.cards import Card
from pointproof.threats.base import Perturbation
from pointproof.threats.mesh import MeshThreat, Surfaces, stack_padded, tabulate_channels
from pointproof.threats.norm_balls import clip_l2_norm

MAX_COMPRESSION = 0.9

# One iteration does not reach its limit, so each step aims below MAX_COMPRESSION.
_RELAXATION_LIMIT = 0.75
_FINAL_RELAXATION_COUNT = 24
# In multiples of the point count.
_POOL_SIZE, _CANDIDATE_COUNT = 24, 3
_MAX_LOCAL_REPAIRS = 40


@dataclass(frozen=True, kw_only=True)
class DeformationThreat(MeshThreat):
    """The control points are a lattice's nodes. Samples come from a pool of P points of each clean surface.

    Attributes:
        cell_size: (B, 1, 1).
        node_indices: (B, P, S), the nodes that each point depends on.
        coefficients: (B, P, 3, S), from those nodes to the point and to two tangents.
        channels: (B, P, C).
    """

    cell_size: Tensor
    node_indices: Tensor
    coefficients: Tensor
    channels: Tensor

    @classmethod
    def from_surfaces(
        cls, epsilon: float, clean: Tensor, unit: Tensor, triangles: Tensor | None, surfaces: Surfaces
    ) -> Self:
        card, point_count = surfaces.card, clean.shape[1]
        lattices = [Lattice.fit(mesh.vertices) for mesh in surfaces.meshes]
        pools = [
            _build_pool(mesh, lattice, card, _POOL_SIZE * point_count, np.random.default_rng(seed))
            for mesh, lattice, seed in zip(surfaces.meshes, lattices, surfaces.seeds, strict=True)
        ]
        node_indices, coefficients, channels = (
            stack_padded(part, clean) for part in zip(*pools, strict=True)
        )
        return cls(
            epsilon,
            stack_padded([lattice.nodes for lattice in lattices], clean),
            unit,
            card=card,
            point_count=point_count,
            cell_size=stack_padded([[[lattice.cell_size]] for lattice in lattices], clean),
            node_indices=node_indices,
            coefficients=coefficients,
            channels=channels,
        )

    @staticmethod
    def subdivide(mesh: Shape, unit_vertices: Floats) -> Shape:
        coordinates = Lattice.fit(unit_vertices).to_coordinates(unit_vertices)
        return cut_mesh(mesh, np.einsum("vi,pi->vp", coordinates, PLANE_NORMALS))

    @staticmethod
    def compute_vertex_displacements(mesh: Shape, delta: Floats) -> Floats:
        """A face that spans several tetrahedra can flip, so the field is flattened around any that does."""
        assert mesh.faces is not None
        node_indices, weights, _ = Lattice.fit(mesh.vertices).locate(mesh.vertices)
        faces, repair_count = mesh.faces[compute_face_areas(mesh.vertices, mesh.faces) > 0], 0
        while True:
            displacements: Floats = np.einsum("vk,vki->vi", weights, delta[node_indices])
            if not len(flipped := find_flipped_faces(mesh.vertices, displacements, faces)):
                return displacements
            if (repair_count := repair_count + 1) > _MAX_LOCAL_REPAIRS:
                delta = delta / 2
                continue
            nodes, delta = node_indices[faces[flipped]].reshape(len(flipped), -1), delta.copy()
            delta[nodes] = 0.7 * delta[nodes] + 0.3 * delta[nodes].mean(1, keepdims=True)

    def project(self, delta: Tensor) -> Tensor:
        """Exact for `epsilon`. One iteration toward the compression bound, which `validate` enforces."""
        field = relax_compression(super().project(delta) / self.cell_size, _RELAXATION_LIMIT)
        return super().project(field * self.cell_size)

    def measure_excess(self, perturbation: Perturbation) -> Tensor:
        return (clip_l2_norm(perturbation.delta, self.radius, (2,)) - perturbation.delta).abs().amax((1, 2))

    def validate(self, perturbation: Perturbation, attack_name: str) -> Perturbation:
        delta = super().validate(perturbation, attack_name).delta
        for _ in range(_FINAL_RELAXATION_COUNT):
            if not (is_folded := self._measure_compression(delta) > MAX_COMPRESSION).any():
                break
            delta = self.project(delta).where(is_folded, delta)
        # Compression is proportional to the field.
        scale = MAX_COMPRESSION / self._measure_compression(delta).clamp(min=MAX_COMPRESSION)
        return replace(perturbation, delta=delta * scale.to(delta))

    def _measure_compression(self, delta: Tensor) -> Tensor:
        """(B, K, 3) → (B, 1, 1), in float64."""
        return compute_max_compression(delta.double() / self.cell_size).view(-1, 1, 1)

    def _sample_points(
        self, controls: Tensor, batch_indices: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        is_by_area, pool_size = self.card.sampling == "surface", self.node_indices.shape[1]
        window = torch.arange(
            self.point_count * (_CANDIDATE_COUNT if is_by_area else 1), device=controls.device
        )
        starts = torch.randint(pool_size - len(window), (len(controls), 1), device=controls.device)
        rows = batch_indices[:, None] * pool_size + starts + window
        if is_by_area:
            _, first, second = self._evaluate_pool(controls.detach(), rows)
            rows = rows.gather(1, _resample(torch.linalg.cross(first, second).norm(dim=-1), self.point_count))
        points, first, second = self._evaluate_pool(controls, rows)
        return points, first, second, _select_rows(self.channels, rows)

    def _evaluate_pool(self, controls: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
        """The deformed point and tangents, each (R, M, 3), at `rows` (R, M) of the flattened pools."""
        nodes = gather_points(controls, _select_rows(self.node_indices, rows))
        terms = zip(_select_rows(self.coefficients, rows).unbind(3), nodes.unbind(2), strict=True)
        # Not a matrix multiplication, which would round coordinates to TF32.
        return (
            torch.stack([weights[..., None] * node[:, :, None] for weights, node in terms]).sum(0).unbind(2)
        )


def _select_rows(pools: Tensor, rows: Tensor) -> Tensor:
    return pools.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, *pools.shape[2:])


def _resample(weights: Tensor, sample_count: int) -> Tensor:
    """Systematic resampling: `weights` (R, M) → (R, sample_count) indices, with few repeats."""
    # Integers, because a floating-point cumulative sum is not deterministic on CUDA.
    totals = (1024 * weights.nan_to_num(0).clamp(max=1024) + 1).long().cumsum(1)
    positions = torch.arange(sample_count, device=weights.device) * totals[:, -1:] // sample_count
    return torch.searchsorted(totals, positions, right=True)


def _build_pool(
    mesh: Shape, lattice: Lattice, card: Card, pool_size: int, rng: np.random.Generator
) -> tuple[Indices, Floats, Floats]:
    """One mesh's `node_indices`, `coefficients` and `channels`, in random order."""
    if card.sampling == "surface":
        sample = sample_surface(mesh, pool_size, rng)
        channels, normals = tabulate_channels(sample, card)
        node_indices, weights, gradients = lattice.locate(sample.points)
        first = normalize_rows(np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)]))
        slopes = [
            np.einsum("pki,pi->pk", gradients, tangent) for tangent in (first, np.cross(normals, first))
        ]
        return node_indices, np.stack([weights, *slopes], 1), channels

    # The mesh is not cut, so each barycenter follows its three corners.
    sample = sample_barycenters(mesh, pool_size, rng)
    assert sample.triangles is not None
    channels, normals = tabulate_channels(sample, card)
    node_indices, weights, _ = lattice.locate(sample.triangles.reshape(-1, 3))
    mixing = np.tile([[1 / 3, 1 / 3, 1 / 3], [-1, 1, 0], [-1, 0, 1]], (len(normals), 1, 1))
    mixing[np.einsum("pi,pi->p", compute_area_vectors(sample.triangles), normals) < 0, 2] *= -1
    coefficients = (mixing[..., None] * weights.reshape(-1, 1, 3, 4)).reshape(-1, 3, 12)
    order = np.resize(rng.permutation(len(normals)), pool_size)
    return node_indices.reshape(-1, 12)[order], coefficients[order], channels[order]
