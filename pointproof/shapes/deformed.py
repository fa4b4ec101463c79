"""A deformed mesh is a `Shape` that holds its displacements as channels, and so the clean mesh too."""

from dataclasses import replace

import numpy as np

from pointproof.shapes.shape import NORMAL_CHANNELS, Floats, Indices, Shape
from pointproof.shapes.triangles import compute_area_vectors, normalize_rows

# No reader returns a channel name with a colon.
_DISPLACEMENT_CHANNELS = ("delta:x", "delta:y", "delta:z")


def deform_mesh(mesh: Shape, displacements: Floats) -> Shape:
    """Move the vertices by `displacements` (V, 3). Vertex normals tilt with their faces."""
    channels = {**mesh.channels, **dict(zip(_DISPLACEMENT_CHANNELS, displacements.T, strict=True))}
    return _move_vertices(replace(mesh, channels=channels), displacements)


def is_deformed(shape: Shape | None) -> bool:
    return shape is not None and _DISPLACEMENT_CHANNELS[0] in shape.channels


def split_deformed(shape: Shape) -> tuple[Shape, Shape]:
    """The clean and the deformed version, row for row, of a deformed mesh or of a cloud sampled from one."""
    displacements = np.column_stack([shape.channels[name] for name in _DISPLACEMENT_CHANNELS])
    channels = {name: values for name, values in shape.channels.items() if name not in _DISPLACEMENT_CHANNELS}
    deformed = replace(shape, channels=channels)
    return _move_vertices(deformed, -displacements), deformed


def find_flipped_faces(vertices: Floats, displacements: Floats, faces: Indices) -> Indices:
    """The indices of the `faces` whose normal turns by 90° or more."""
    before, after = (compute_area_vectors(points[faces]) for points in (vertices, vertices + displacements))
    return np.flatnonzero(np.einsum("fi,fi->f", before, after) <= 0)


def _move_vertices(shape: Shape, displacements: Floats) -> Shape:
    moved = replace(shape, vertices=shape.vertices + displacements)
    if shape.faces is None or not set(NORMAL_CHANNELS) <= set(shape.channels):
        return moved
    normals = np.column_stack([shape.channels[name] for name in NORMAL_CHANNELS])
    before, after = (_compute_vertex_normals(mesh.vertices, shape.faces, normals) for mesh in (shape, moved))
    tilted = normalize_rows(normalize_rows(normals) + after - before)
    tilted *= np.linalg.norm(normals, axis=1, keepdims=True)
    return replace(moved, channels={**shape.channels, **dict(zip(NORMAL_CHANNELS, tilted.T, strict=True))})


def _compute_vertex_normals(vertices: Floats, faces: Indices, orientation: Floats) -> Floats:
    """(V, 3), area-weighted, with each face counted on the side that `orientation` (V, 3) points to."""
    area_vectors = np.repeat(compute_area_vectors(vertices[faces]), 3, axis=0)
    area_vectors *= np.sign(np.einsum("ci,ci->c", area_vectors, orientation[faces.ravel()]))[:, None]
    sums = [np.bincount(faces.ravel(), values, len(vertices)) for values in area_vectors.T]
    return normalize_rows(np.column_stack(sums))
