"""Occupancy labels from surface points alone, so that open meshes and point clouds can be trained on."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.shape import Floats

# A ball whose radius spans this many random surface points rarely fits through a gap between them.
_RADIUS_NEIGHBOR_COUNT = 14
_SURFACE_MARGIN = 0.007
_MAX_GRID_RESOLUTION = 64


def compute_occupancy(points: Floats, query_points: Floats) -> NDArray[np.bool_]:
    """points (N, 3) of extent about 1, query_points (Q, 3) → (Q,), whether each is inside the shape.

    This is a morphological closing by a ball, with a flood fill from outside. The ball keeps a distance of
    `_SURFACE_MARGIN` from the points, so an open sheet becomes a thin solid. If it fits through a gap, the
    shape becomes a shell.
    """
    tree = build_kd_tree(points)
    radius = float(np.median(tree.query(points[::8], min(_RADIUS_NEIGHBOR_COUNT, len(points)))[0][:, -1]))
    radius = max(radius, 2 * np.ptp(points, axis=0).max() / _MAX_GRID_RESOLUTION)
    cell_size, max_clearance = radius / 2, 1.75 * radius
    low, high = points.min(0) - max_clearance, points.max(0) + max_clearance
    grid_nodes = np.stack(
        np.meshgrid(*map(np.arange, low, high + cell_size, [cell_size] * 3), indexing="ij"), -1
    )
    clearance = np.minimum(tree.query(grid_nodes, distance_upper_bound=max_clearance)[0], max_clearance)
    regions = ndimage.label(clearance > radius)[0]
    outside = regions == regions[0, 0, 0]
    # A fourth coordinate encodes each ball's radius, so one nearest-neighbor query tests all balls.
    ball_radii = clearance[outside] - _SURFACE_MARGIN
    ball_centers = np.column_stack(
        [grid_nodes[outside], np.sqrt((ball_radii.max() - ball_radii) * (ball_radii.max() + ball_radii))]
    )
    lifted_queries = np.pad(query_points.clip(low, high), ((0, 0), (0, 1)))
    ball_tree = build_kd_tree(ball_centers)
    return np.asarray(np.isinf(ball_tree.query(lifted_queries, distance_upper_bound=ball_radii.max())[0]))
