"""Corruptions that map space smoothly. Normals follow the surface.

The benchmarks' clouds are y up, so their y is z here, and their z is y.
"""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import product
from math import cos, radians, sin

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist

from pointproof.corruptions.clean_cloud import CleanCloud, replace_points
from pointproof.shapes.shape import Floats

_ANGLE_SPREAD, _SHEAR_SPREAD = 2.5, 0.05
_LATTICE_SIDE = 2
_NODES = np.array(list(product(np.linspace(-1, 1, 5), repeat=3)))
_BINOMIALS = np.array([1, 4, 6, 4, 1])
_RBF_RADIUS = 0.5
_TANGENT_STEP = 1e-5


def scale_axes(clean: CleanCloud, max_factor: float, rng: Generator) -> Floats:
    table = _transform(clean, np.diag(rng.uniform(1 / max_factor, max_factor, 3)[[0, 2, 1]]))
    points = table[:, :3] - table[:, :3].mean(0)
    return replace_points(table, points / np.sqrt(np.einsum("ij,ij->i", points, points).max()))


def rotate_within(clean: CleanCloud, max_degrees: float, rng: Generator) -> Floats:
    return _transform(clean, _build_rotation((1, 2, 0), rng.uniform(-max_degrees, max_degrees, 3)))


def rotate_by(clean: CleanCloud, degrees: float, rng: Generator) -> Floats:
    return _transform(clean, _build_rotation((0, 2, 1), _sample_signed(degrees, _ANGLE_SPREAD, 3, rng)))


def rotate_about_up(clean: CleanCloud, degrees: float, rng: Generator) -> Floats:
    return _transform(clean, _build_rotation((2,), _sample_signed(degrees, 0, 1, rng)))


def shear(clean: CleanCloud, coefficient: float, rng: Generator) -> Floats:
    xy, yx, zx, zy = _sample_signed(coefficient, _SHEAR_SPREAD, 4, rng)
    return _transform(clean, np.array([[1, xy, 0], [yx, 1, 0], [zx, zy, 1]]))


def deform_lattice(clean: CleanCloud, bound: float, rng: Generator) -> Floats:
    node_delta = _LATTICE_SIDE * rng.uniform(-bound, bound, _NODES.shape)
    return _build_table(
        clean, clean.derive(_list_probes) + clean.derive(_compute_bernstein_basis) @ node_delta
    )


def deform_multiquadric(clean: CleanCloud, distance: float, rng: Generator) -> Floats:
    return _interpolate_nodes(clean, clean.derive(_compute_multiquadric_basis), _multiquadric, distance, rng)


def deform_inverse_multiquadric(clean: CleanCloud, distance: float, rng: Generator) -> Floats:
    basis = clean.derive(_compute_inverse_multiquadric_basis)
    return _interpolate_nodes(clean, basis, _inverse_multiquadric, distance, rng)


def _sample_signed(magnitude: float, spread: float, count: int, rng: Generator) -> Floats:
    return rng.uniform(magnitude - spread, magnitude + spread, count) * (2 * rng.integers(2, size=count) - 1)


def _build_rotation(axes: Iterable[int], degrees: Iterable[float]) -> Floats:
    """The matrix (3, 3) that rotates row vectors about each of `axes` in turn."""
    matrix = np.eye(3)
    for axis, angle in zip(axes, map(radians, degrees), strict=True):
        step, i, j = np.eye(3), (axis + 1) % 3, (axis + 2) % 3
        step[i, i], step[i, j], step[j, i], step[j, j] = cos(angle), sin(angle), -sin(angle), cos(angle)
        matrix = matrix @ step
    return matrix


def _transform(clean: CleanCloud, matrix: Floats) -> Floats:
    return _build_table(clean, clean.derive(_list_probes) @ matrix)


def _list_probes(clean: CleanCloud) -> Floats:
    """The points (N, 3) and, if they have normals, their neighbors along two tangents: (3 · N, 3) in all."""
    points = clean.table[:, :3]
    if not clean.normal_columns:
        return points
    normals = clean.table[:, clean.normal_columns]
    first = np.cross(normals, np.eye(3)[np.abs(normals).argmin(1)])
    tangents = _normalize(first), _normalize(np.cross(normals, first))
    return np.vstack([points, *(points + _TANGENT_STEP * tangent for tangent in tangents)])


def _build_table(clean: CleanCloud, mapped_probes: Floats) -> Floats:
    """The table whose points and normals are those of the mapped `_list_probes`."""
    if not clean.normal_columns:
        return replace_points(clean.table, mapped_probes)
    points, first, second = np.split(mapped_probes, 3)
    table = replace_points(clean.table, points)
    lengths = np.linalg.norm(table[:, clean.normal_columns], axis=1, keepdims=True)
    table[:, clean.normal_columns] = lengths * _normalize(np.cross(first - points, second - points))
    return table


def _normalize(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-30))


def _compute_bernstein_basis(clean: CleanCloud) -> Floats:
    """(probes, 125): the weight of each node."""
    coordinates, degrees = (clean.derive(_list_probes).T[..., None] + 1) / _LATTICE_SIDE, np.arange(5)
    x, y, z = _BINOMIALS * coordinates**degrees * (1 - coordinates) ** degrees[::-1]
    return np.asarray((x[:, :, None] * y[:, None]).reshape(-1, 25, 1) * z[:, None]).reshape(-1, len(_NODES))


def _multiquadric(points: Floats) -> Floats:
    return np.asarray(np.sqrt(cdist(points, _NODES, "sqeuclidean") + _RBF_RADIUS**2))


def _inverse_multiquadric(points: Floats) -> Floats:
    return 1 / _multiquadric(points)


def _compute_multiquadric_basis(clean: CleanCloud) -> Floats:
    return _multiquadric(clean.derive(_list_probes))


def _compute_inverse_multiquadric_basis(clean: CleanCloud) -> Floats:
    return 1 / clean.derive(_compute_multiquadric_basis)


@cache
def _invert_rbf_system(kernel: Callable[[Floats], Floats]) -> Floats:
    """(129, 125): maps values at the nodes to the kernel weights, then the constant and linear terms."""
    affine = np.column_stack([np.ones(len(_NODES)), _NODES])
    system = np.block([[kernel(_NODES), affine], [affine.T, np.zeros((4, 4))]])
    return np.asarray(np.linalg.inv(system)[:, : len(_NODES)])


def _interpolate_nodes(
    clean: CleanCloud, basis: Floats, kernel: Callable[[Floats], Floats], distance: float, rng: Generator
) -> Floats:
    azimuth, polar = rng.uniform(-np.pi, np.pi, (2, len(_NODES)))
    directions = [np.cos(azimuth) * np.sin(polar), np.cos(polar), np.sin(azimuth) * np.sin(polar)]
    weights, probes = _invert_rbf_system(kernel) @ np.column_stack(directions), clean.derive(_list_probes)
    return _build_table(
        clean, probes + distance * (basis @ weights[:-4] + weights[-4] + probes @ weights[-3:])
    )
