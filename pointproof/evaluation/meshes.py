"""The evaluator's steps for budgets that need a whole mesh: subdivision, deformation and measurement."""

import pkgutil

import numpy as np

from pointproof.evaluation.distances import compute_distances, compute_max_surface_distance
from pointproof.planning.preprocessing import UnitSphereTransform
from pointproof.shapes.deformed import deform_mesh, split_deformed
from pointproof.shapes.sample import interpolate_surface, sample_surface
from pointproof.shapes.shape import NORMAL_CHANNELS, Floats, Shape
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.cards import Card
from pointproof.specs.results import Distances
from pointproof.threats.mesh import MeshThreat


def subdivide_surface(
    mesh: Shape, transform: UnitSphereTransform, budget: BudgetSpec | None, card: Card
) -> Shape:
    """Refine `mesh` if `budget` deforms it, unless the model's input depends on the tessellation."""
    if not (budget and budget.kind_info.returns_mesh) or card.sampling != "surface":
        return mesh
    threat_type: type[MeshThreat] = pkgutil.resolve_name(budget.kind_info.threat_model)
    return threat_type.subdivide(mesh, transform.to_unit_sphere(mesh.vertices))


def normalize_mesh(mesh: Shape, transform: UnitSphereTransform) -> Shape:
    """`mesh` z up on the unit sphere, with its normals converted too."""
    assert mesh.faces is not None
    channels = dict(mesh.channels)
    if set(NORMAL_CHANNELS) <= set(channels):
        normals = transform.to_z_up(np.column_stack([channels[name] for name in NORMAL_CHANNELS]))
        channels |= zip(NORMAL_CHANNELS, normals.T, strict=True)
    # A reflection would turn the normals that come from the winding inside out.
    is_mirrored = np.linalg.det(transform.to_z_up(np.eye(3))) < 0
    return Shape(
        transform.to_unit_sphere(mesh.vertices), mesh.faces[:, ::-1] if is_mirrored else mesh.faces, channels
    )


def apply_deformation(
    threat: MeshThreat, delta: Floats, mesh: Shape, transform: UnitSphereTransform
) -> Shape:
    """Deform `mesh`, in its file's frame, by its control points' displacements `delta` (K, 3)."""
    displacements = threat.compute_vertex_displacements(normalize_mesh(mesh, transform), delta)
    return deform_mesh(mesh, transform.perturbation_to_file(displacements))


def compute_mesh_distances(deformed: Shape, transform: UnitSphereTransform, point_count: int) -> Distances:
    """`max_shift` is exact. The others follow `point_count` points of the clean surface, as for a cloud."""
    before, after = (Shape(transform.to_unit_sphere(m.vertices), m.faces) for m in split_deformed(deformed))
    sample = sample_surface(before, point_count, np.random.default_rng(0))
    assert sample.faces is not None and sample.weights is not None and sample.triangles is not None  # noqa: PT018
    moved = interpolate_surface(after, sample.faces, sample.weights).points
    surface_distance = compute_max_surface_distance(moved, sample.triangles, before.vertices[before.faces])
    max_shift = float(np.linalg.norm(after.vertices - before.vertices, axis=1).max())
    return compute_distances(sample.points, moved, surface_distance).model_copy(
        update={"max_shift": max_shift}
    )
