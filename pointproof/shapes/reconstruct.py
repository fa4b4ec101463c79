"""Poisson surface reconstruction (Kazhdan, Bolitho and Hoppe, 2006), on a regular grid.

A regular grid, unlike the paper's octree, is solved exactly by a cosine transform. The level that is
extracted follows the points locally, which does the work of the later papers' screening.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from pointproof.errors import InputError
from pointproof.shapes.assemble import remove_unused_vertices
from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.normals import estimate_normals
from pointproof.shapes.shape import NORMAL_CHANNELS, Floats, Indices, Shape

_NEIGHBOR_COUNT = 12
_MIN_POINTS = 2 * _NEIGHBOR_COUNT
_MAX_POINTS = 200_000  # more add nothing at the finest grid
_AREA_SAMPLE_SIZE = 5_000
_TRIANGLES_PER_POINT, _MIN_TRIANGLES, _MAX_TRIANGLES = 8, 1_000, 11_500
_TRIANGLES_PER_CELL_AREA = 2.9  # what marching cubes gives, on average over directions
_MAX_CELLS = 128**3
_MARGIN_CELLS = 8


def reconstruct_surface(shape: Shape) -> Shape:
    """A mesh through a cloud's points, in the same frame and units, and open where the scan is open.

    Each vertex takes the channels of the point nearest to it. The result depends on the points alone.
    """
    point_count = len(shape.vertices)
    indices = np.random.default_rng(0).permutation(point_count)[:_MAX_POINTS]
    indices = indices[np.sort(np.unique(shape.vertices[indices], axis=0, return_index=True)[1])]
    if len(indices) < _MIN_POINTS:
        raise InputError(
            f"A surface needs at least {_MIN_POINTS} different points, and the cloud has {len(indices)}. "
            "Give a denser cloud or a mesh."
        )
    origin = np.median(shape.vertices[indices], axis=0)
    points = shape.vertices[indices] - origin
    on_surface, cell_size = _estimate_cell_size(points)
    indices, points = indices[on_surface], points[on_surface] / cell_size
    grid_origin = (
        points.min(axis=0) - _MARGIN_CELLS - 0.37
    )  # keeps axis-aligned faces off the cell boundaries
    points -= grid_origin

    vertices, faces = _solve_poisson(*_voxel_downsample(points, _get_file_normals(shape, indices)))
    mesh = remove_unused_vertices(Shape(vertices, faces))
    nearest = indices[build_kd_tree(points).query(mesh.vertices)[1]]
    return replace(
        shape,
        vertices=(mesh.vertices + grid_origin) * cell_size + origin,
        faces=mesh.faces,
        channels={name: values[nearest] for name, values in shape.channels.items()},
    )


def _estimate_cell_size(points: Floats) -> tuple[Indices, float]:
    """The indices that are not outliers, and the side of a grid cell, from (N, 3) points in random order."""
    # A sparse subset measures the area on a scale at which a scanner's noise does not thicken it.
    subset = points[:_AREA_SAMPLE_SIZE]
    radii = build_kd_tree(subset).query(points, [_NEIGHBOR_COUNT])[0][:, 0]
    on_surface = radii < 3 * np.quantile(radii, 0.9)
    area = _estimate_point_areas(radii[: len(subset)][on_surface[: len(subset)]]).sum()
    triangles = np.clip(_TRIANGLES_PER_POINT * len(points), _MIN_TRIANGLES, _MAX_TRIANGLES)
    cell_size = float(np.sqrt(_TRIANGLES_PER_CELL_AREA * area / triangles))
    extent = np.ptp(points[on_surface], axis=0)
    while np.prod(extent / cell_size + 2 * _MARGIN_CELLS) > _MAX_CELLS:
        cell_size *= 1.1
    return np.flatnonzero(on_surface), cell_size


def _estimate_point_areas(radii: Floats) -> Floats:
    """The area that each point represents, from the distance to the last of its neighbors."""
    return np.pi * radii**2 / (_NEIGHBOR_COUNT - 1)


def _get_file_normals(shape: Shape, indices: Indices) -> Floats | None:
    """(N, 3) unit normals, zero where one is missing; None unless the file has most of them."""
    if not shape.channels.keys() >= set(NORMAL_CHANNELS):
        return None
    normals = np.stack([shape.channels[name][indices] for name in NORMAL_CHANNELS], axis=1)
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    is_valid = np.isfinite(lengths) & (lengths > 0)
    return (
        np.divide(normals, lengths, out=np.zeros_like(normals), where=is_valid)
        if is_valid.mean() > 0.5
        else None
    )


def _voxel_downsample(points: Floats, normals: Floats | None) -> tuple[Floats, Floats | None]:
    """One mean point for each occupied cell, which averages noise away."""
    cells = np.ravel_multi_index(tuple(points.astype(int).T), tuple(points.max(axis=0).astype(int) + 1))
    _, first, group, sizes = np.unique(cells, return_index=True, return_inverse=True, return_counts=True)
    if len(first) < _MIN_POINTS:
        return points, normals
    means = np.stack([np.bincount(group, axis) for axis in points.T], axis=1) / sizes[:, None]
    return means, None if normals is None else normals[first]


def _solve_poisson(points: Floats, normals: Floats | None) -> tuple[Floats, Indices]:
    """Vertices and faces of the surface through (N, 3) points, in units of cells."""
    tree = build_kd_tree(points)
    distances, neighbors = tree.query(points, _NEIGHBOR_COUNT)
    areas = _estimate_point_areas(distances[:, -1])
    normals = estimate_normals(points, neighbors, normals)
    size = tuple(fft.next_fast_len(int(side) + _MARGIN_CELLS, real=True) for side in points.max(axis=0))
    sigma = max(0.3 * np.sqrt(np.median(areas)), 0.6)

    def splat_and_blur(values: Floats, width: float) -> Floats:
        return np.asarray(ndimage.gaussian_filter(_splat_to_grid(points, values * areas, size), width))

    divergence = np.sum([np.gradient(splat_and_blur(normals[:, k], sigma), axis=k) for k in range(3)], axis=0)
    field = _invert_laplacian(divergence)
    field -= np.average(ndimage.map_coordinates(field, points.T, order=1), weights=areas)
    # Correct the zero level set toward the points, from coarse to fine.
    for width in sigma * np.array([5, 2.5, 1.5, 1.5]):
        residuals = ndimage.map_coordinates(field, points.T, order=1)
        field -= splat_and_blur(residuals, width) / (splat_and_blur(np.ones(len(points)), width) + 1e-4)

    if field.min() < 0 < field.max():
        vertices, faces, _, _ = marching_cubes(field, 0)  # type: ignore[no-untyped-call]
        vertices = vertices.astype(np.float64)
        supported = _is_supported(vertices[faces].mean(axis=1), tree, np.sqrt(areas))
        if supported.sum() >= _MIN_POINTS:
            return vertices, faces[supported].astype(np.int64)
    raise InputError("No surface fits the cloud. Crop it to one object, or give a mesh.")


def _splat_to_grid(points: Floats, values: Floats, size: tuple[int, ...]) -> Floats:
    """Distribute each of (N,) values among the eight grid nodes around its point."""
    grid, floor = np.zeros(size), points.astype(int)
    for step in product((0, 1), repeat=3):
        nodes = floor + step
        np.add.at(grid, tuple(nodes.T), values * (1 - np.abs(points - nodes)).prod(axis=1))
    return grid


def _invert_laplacian(grid: Floats) -> Floats:
    """The field with that Laplacian and Neumann boundaries, up to a constant."""
    x, y, z = np.ix_(*(2 * np.cos(np.pi * np.arange(side) / side) - 2 for side in grid.shape))
    eigenvalues = x + y + z
    eigenvalues[0, 0, 0] = np.inf
    return np.asarray(fft.idctn(fft.dctn(grid) / eigenvalues))


def _is_supported(centers: Floats, tree: KDTree, spacings: Floats) -> NDArray[np.bool_]:
    """(F,) whether the points surround each face, or nearly touch it; past a scan's edge they do neither."""
    distances, neighbors = tree.query(centers, _NEIGHBOR_COUNT)
    relative_distances = distances[:, 0] / spacings[neighbors].mean(axis=1)
    centroid_offsets = np.linalg.norm(tree.data[neighbors].mean(axis=1) - centers, axis=1) / distances[:, -1]
    return np.asarray((relative_distances < 0.4) | ((relative_distances < 2) & (centroid_offsets < 0.57)))
