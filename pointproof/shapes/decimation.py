"""Meshes with fewer triangles, for drawing."""

import numpy as np

from pointproof.shapes.shape import Floats, Indices

_MIN_CELL_SIZE = 1 / 96


def decimate_mesh(vertices: Floats, faces: Indices, max_faces: int) -> tuple[Floats, Indices]:
    """Reduce a mesh on the unit sphere to `max_faces` faces, and to the vertices that they use."""
    cell_size = _MIN_CELL_SIZE
    while len(faces) > max_faces:
        vertices, faces = _cluster_vertices(vertices, faces, cell_size)
        cell_size *= 1.5
    used_indices, corners = np.unique(faces, return_inverse=True)
    return vertices[used_indices], corners.reshape(-1, 3)


def _cluster_vertices(vertices: Floats, faces: Indices, cell_size: float) -> tuple[Floats, Indices]:
    """Merge the vertices in each cell of a grid, and drop the triangles that collapse or coincide."""
    _, first, cluster_indices = np.unique(
        np.rint(vertices / cell_size), axis=0, return_index=True, return_inverse=True
    )
    corners = np.sort(cluster_indices.ravel()[faces], axis=1)
    return vertices[first], np.unique(corners[np.diff(corners, axis=1).all(axis=1)], axis=0)
