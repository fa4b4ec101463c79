"""Subdivision that leaves a mesh's surface, winding and watertightness as they are."""

from dataclasses import replace

import numpy as np

from pointproof.errors import LimitError
from pointproof.shapes.shape import Floats, Indices, Shape
from pointproof.shapes.triangles import expand_counts, triangulate_convex

MAX_SUBDIVIDED_TRIANGLES = 2_000_000

_SNAP_DISTANCE = 1e-7  # between a vertex and a plane, in plane spacings


def cut_mesh(mesh: Shape, levels: Floats) -> Shape:
    """Cut the faces along families of parallel planes, so that no face crosses one.

    Args:
        levels: (V, P), P affine functions of the vertices. Each has a plane at every integer.

    Raises:
        LimitError: Before the mesh grows past MAX_SUBDIVIDED_TRIANGLES.
    """
    assert mesh.faces is not None
    table = np.column_stack([_stack_attributes(mesh), levels])
    corners, sizes = mesh.faces.ravel(), np.full(len(mesh.faces), 3)
    for column in range(-levels.shape[1], 0):
        table, corners, sizes = _cut_polygons(table, column, corners, sizes)
    return _build_mesh(mesh, table[:, : -levels.shape[1]], triangulate_convex(corners, sizes))


def split_faces(mesh: Shape, min_face_count: int) -> Shape:
    """Split every face in four at its edges' midpoints, until there are at least `min_face_count`."""
    assert mesh.faces is not None
    _check_triangle_count(len(mesh.faces))
    table, faces = _stack_attributes(mesh), mesh.faces
    while len(faces) < min_face_count:
        edges, edge_indices = index_edges(faces)
        points = np.column_stack([faces, len(table) + edge_indices])
        faces = points[:, [0, 3, 5, 3, 1, 4, 5, 4, 2, 3, 4, 5]].reshape(-1, 3)
        table = np.concatenate([table, table[edges].mean(1)])
    return _build_mesh(mesh, table, faces)


def index_edges(faces: Indices) -> tuple[Indices, Indices]:
    """The distinct undirected edges (E, 2), and (F, 3) the index of the edge that starts at each corner."""
    ends, base = np.roll(faces, -1, 1), faces.max() + 1
    keys, indices = np.unique(np.minimum(faces, ends) * base + np.maximum(faces, ends), return_inverse=True)
    return np.column_stack(np.divmod(keys, base)), indices.reshape(-1, 3)


def _cut_polygons(
    table: Floats, column: int, corners: Indices, sizes: Indices
) -> tuple[Floats, Indices, Indices]:
    """Cut convex polygons wherever `table[:, column]` is an integer. `table` has a row for each vertex."""
    levels, nearest = table[:, column], np.rint(table[:, column])
    levels = np.where(np.abs(levels - nearest) < _SNAP_DISTANCE, nearest, levels)
    starts = np.cumsum(sizes) - sizes
    ends = corners[_find_successors(sizes)]
    is_rising = levels[corners] < levels[ends]
    # Interpolating from the lower end gives coincident edges the same bits, even if they share no vertex.
    lower, upper = np.where(is_rising, corners, ends), np.where(is_rising, ends, corners)
    plane_counts = np.maximum(np.ceil(levels[upper]) - np.floor(levels[lower]) - 1, 0)
    _check_triangle_count(int(plane_counts.sum()) + len(corners) - 2 * len(sizes))
    cut_counts = plane_counts.astype(np.int64)

    # One new vertex for each distinct edge and plane.
    crossing = np.flatnonzero(cut_counts)
    _, first, inverse = np.unique(
        lower[crossing] * len(table) + upper[crossing], return_index=True, return_inverse=True
    )
    distinct = crossing[first]
    first_vertices = np.zeros_like(corners)
    first_vertices[crossing] = len(table) + (np.cumsum(cut_counts[distinct]) - cut_counts[distinct])[inverse]
    edges, ranks = expand_counts(cut_counts[distinct])
    low, high = lower[distinct][edges], upper[distinct][edges]
    new_levels = np.floor(levels[low]) + 1 + ranks
    fractions = (new_levels - levels[low]) / (levels[high] - levels[low])
    table = np.concatenate([table, table[low] + fractions[:, None] * (table[high] - table[low])])
    levels = np.concatenate([levels, new_levels])

    edges, ranks = expand_counts(cut_counts + 1)
    inserted = first_vertices[edges] + np.where(is_rising[edges], ranks - 1, cut_counts[edges] - ranks)
    rings = np.where(ranks == 0, corners[edges], inserted)
    return table, *_split_rings(rings, np.add.reduceat(cut_counts + 1, starts), levels)


def _split_rings(corners: Indices, sizes: Indices, levels: Floats) -> tuple[Indices, Indices]:
    """Split polygons, none of whose edges crosses an integer level, into one for each slab between two."""
    successors, polygons = _find_successors(sizes), np.repeat(np.arange(len(sizes)), sizes)
    corner_levels = levels[corners]
    top_slabs = np.ceil(np.maximum.reduceat(corner_levels, np.cumsum(sizes) - sizes)) - 1
    slabs = np.minimum(np.floor(np.minimum(corner_levels, corner_levels[successors])), top_slabs[polygons])
    # Each edge gives its slab its first vertex, and its second if the next edge is in another slab.
    edges, ranks = expand_counts(1 + (slabs != slabs[successors]))
    keys = (polygons * (np.ptp(slabs) + 1) + slabs - slabs.min())[edges]
    order = np.argsort(keys, kind="stable")
    pieces = corners[np.where(ranks, successors[edges], edges)][order]
    piece_sizes = np.diff(np.flatnonzero(np.diff(keys[order], prepend=-1, append=np.inf)))
    return pieces[np.repeat(piece_sizes > 2, piece_sizes)], piece_sizes[piece_sizes > 2]


def _find_successors(sizes: Indices) -> Indices:
    """For each corner, the index of the next corner of its polygon."""
    successors = np.arange(1, sizes.sum() + 1)
    successors[np.cumsum(sizes) - 1] -= sizes
    return successors


def _check_triangle_count(triangle_count: int) -> None:
    if triangle_count > MAX_SUBDIVIDED_TRIANGLES:
        raise LimitError(
            f"Subdivided for deformation, the mesh would have at least {triangle_count:,} triangles, which "
            f"is past the limit of {MAX_SUBDIVIDED_TRIANGLES:,}. Decimate it, or remesh its long, thin faces."
        )


def _stack_attributes(mesh: Shape) -> Floats:
    return np.column_stack([mesh.vertices, *mesh.channels.values()])


def _build_mesh(source: Shape, table: Floats, faces: Indices) -> Shape:
    channels = dict(zip(source.channels, table[:, 3:].T.copy(), strict=True))
    return replace(source, vertices=table[:, :3].copy(), faces=faces, channels=channels)
