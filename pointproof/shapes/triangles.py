"""Areas of triangles, and triangles from polygons."""

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.shape import Floats, Indices

_MIN_FACE_WIDTH = 1e-9  # of the mesh's extent
_MAX_CONCAVE_CORNERS = 20_000  # ear clipping is quadratic at worst
_FACES_PER_BLOCK = 2**16


def compute_area_vectors(triangles: Floats) -> Floats:
    """(F, 3, 3) corners -> (F, 3) normals, each as long as its triangle's area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def normalize_rows(vectors: Floats) -> Floats:
    """(N, 3) -> (N, 3) of unit length. A zero vector stays zero."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1))


def compute_face_areas(vertices: Floats, faces: Indices) -> Floats:
    """(F,) areas, exactly zero where a face's corners are collinear but for rounding."""
    rounding = 4 * np.spacing(np.abs(vertices).max())
    min_width = max(_MIN_FACE_WIDTH * np.ptp(vertices, axis=0).max(), rounding)
    areas = np.empty(len(faces))
    for start in range(0, len(faces), _FACES_PER_BLOCK):
        block = slice(start, start + _FACES_PER_BLOCK)
        triangles = vertices[faces[block]]
        area = np.linalg.norm(compute_area_vectors(triangles), axis=1)
        length = np.linalg.norm(triangles[:, 1:] - triangles[:, :1], axis=2).max(axis=1)
        areas[block] = np.where(2 * area > min_width * length, area, 0)
    if not areas.any():
        raise InputError(
            "The mesh has no area: every face is a line or a point. "
            "Export its surface, or its vertices alone as a cloud."
        )
    return areas


def triangulate(vertices: Floats, corners: Indices, sizes: Indices) -> Indices:
    """Split polygons, concave ones too, into (F, 3) triangles in the same order and winding.

    Args:
        vertices: (V, 3).
        corners: Indices into `vertices`, polygon after polygon.
        sizes: (P,) how many corners each polygon has. Points and lines give no triangle.
    """
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    faces = triangulate_convex(corners, sizes)
    starts = np.cumsum(sizes) - sizes
    counts = np.maximum(sizes - 2, 0)
    first_faces = np.cumsum(counts) - counts
    polygon = np.repeat(np.arange(len(sizes)), counts)

    # A fan is right unless one of its triangles faces against the polygon.
    fan = compute_area_vectors(vertices[faces])
    normals = np.stack([np.bincount(polygon, axis, len(sizes)) for axis in fan.T], axis=1, dtype=np.float64)
    is_reversed = np.einsum("fi,fi->f", fan, normals[polygon]) < 0
    for index in np.unique(polygon[is_reversed]):
        ring = corners[starts[index] : starts[index] + sizes[index]]
        ears = ring[_clip_ears(vertices[ring], normals[index])]
        slots = faces[first_faces[index] : first_faces[index] + counts[index]]
        slots[:] = ring[0]  # corners collinear give fewer ears; the spare slots get no area
        slots[: len(ears)] = ears
    return faces


def triangulate_convex(corners: Indices, sizes: Indices) -> Indices:
    """Like `triangulate`, with a fan from each polygon's first corner."""
    polygon, rank = expand_counts(np.maximum(sizes - 2, 0))
    first = (np.cumsum(sizes) - sizes)[polygon]
    return np.asarray(corners[np.stack([first, first + rank + 1, first + rank + 2], axis=1)])


def expand_counts(counts: Indices) -> tuple[Indices, Indices]:
    """For groups of (G,) `counts` elements: each element's group, and its index within that group."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def _clip_ears(ring: Floats, normal: Floats) -> Indices:
    from mapbox_earcut import triangulate_float64

    if len(ring) > _MAX_CONCAVE_CORNERS:
        raise InputError(f"A concave face has {len(ring):,} corners. Export the mesh triangulated.")
    flat = np.delete(ring - ring[0], np.abs(normal).argmax(), axis=1)
    ends = np.array([len(ring)], dtype=np.uint32)
    ears = triangulate_float64(np.ascontiguousarray(flat), ends).astype(np.int64).reshape(-1, 3)
    return ears if compute_area_vectors(ring[ears]).sum(axis=0) @ normal >= 0 else ears[:, ::-1]
