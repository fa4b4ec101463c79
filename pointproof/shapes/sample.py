"""Points on a mesh, each with the triangle that it came from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.shape import NORMAL_CHANNELS, Floats, Indices, Shape
from pointproof.shapes.triangles import compute_area_vectors, compute_face_areas, normalize_rows


@dataclass(frozen=True, eq=False)
class SurfaceSample:
    """Points in their shape's own frame and units.

    Attributes:
        points: (N, 3).
        channels: Extra values by name, each (N,).
        triangles: (N, 3, 3) corners of the triangle that each point came from, or None for a cloud.
        faces: (N, 3) vertex indices of those corners.
        weights: (N, 3) barycentric coordinates.
    """

    points: Floats
    channels: Mapping[str, Floats]
    triangles: Floats | None = None
    faces: Indices | None = None
    weights: Floats | None = None


def sample_surface(shape: Shape, point_count: int, rng: np.random.Generator) -> SurfaceSample:
    """Draw `point_count` points uniformly by area. The draw does not depend on position or unit."""
    faces = _require_faces(shape)
    areas = compute_face_areas(shape.vertices, faces)
    face_indices = rng.choice(len(faces), point_count, p=areas / areas.sum())
    return interpolate_surface(shape, faces[face_indices], rng.dirichlet(np.ones(3), point_count))


def sample_barycenters(shape: Shape, max_points: int, rng: np.random.Generator) -> SurfaceSample:
    """The center of every face that has area, or of `max_points` random ones, in file order."""
    faces = _require_faces(shape)
    face_indices = np.flatnonzero(compute_face_areas(shape.vertices, faces))
    if len(face_indices) > max_points:
        face_indices = np.sort(rng.choice(face_indices, max_points, replace=False))
    return interpolate_surface(shape, faces[face_indices], np.full((len(face_indices), 3), 1 / 3))


def _require_faces(shape: Shape) -> Indices:
    if shape.faces is None:
        raise InputError("A cloud has no surface to sample. Give a mesh, or reconstruct one first.")
    return shape.faces


def interpolate_surface(shape: Shape, faces: Indices, weights: Floats) -> SurfaceSample:
    """The points at barycentric `weights` (N, 3) in `faces` (N, 3). A degenerate face has a zero normal."""

    def interpolate_corners(corners: Floats) -> Floats:
        # Offsets from one corner keep the detail of georeferenced coordinates, and constants exact.
        return np.asarray(corners[:, 0] + np.einsum("nk,nk...->n...", weights, corners - corners[:, :1]))

    triangles = shape.vertices[faces]
    channels = {name: interpolate_corners(values[faces]) for name, values in shape.channels.items()}
    normals = compute_area_vectors(triangles)
    if all(name in channels for name in NORMAL_CHANNELS):
        file_normals = np.stack([channels[name] for name in NORMAL_CHANNELS], axis=1)
        normals = np.where(np.linalg.norm(file_normals, axis=1, keepdims=True) > 0, file_normals, normals)
    normals = normalize_rows(normals)
    return SurfaceSample(
        interpolate_corners(triangles),
        channels | dict(zip(NORMAL_CHANNELS, normals.T, strict=True)),
        triangles,
        faces,
        weights,
    )
