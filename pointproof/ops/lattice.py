"""The compression of a displacement field on a tetrahedral lattice (`pointproof.shapes.lattice`).

A tetrahedron's compression is minus the least eigenvalue of the symmetric part of the field's Jacobian. If it
is at most c < 1 everywhere, any two points keep at least 1 − c of their distance, and no normal turns by 90°.
"""

import math
from functools import cache
from itertools import permutations, product

import torch
from torch import Tensor

_CORNERS = list(product((0, 1), repeat=3))
_ENTRIES = (0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)
_OVERRELAXATION = 2.5


def compute_max_compression(field: Tensor) -> Tensor:
    """(B, K, 3), the nodes' displacements in cells → (B,)."""
    return -_compute_least_eigenvalues(_compute_strains(field)).flatten(1).amin(1)


def relax_compression(field: Tensor, limit: float) -> Tensor:
    """(B, K, 3) → (B, K, 3): one Jacobi iteration toward a field whose compression is at most `limit`."""
    strains = _compute_strains(field)
    least = _compute_least_eigenvalues(strains)
    xx, yy, zz, xy, xz, yz = strains.unbind(1)
    a, b, c = xx - least, yy - least, zz - least
    # The adjugate of S − λI is a multiple of v vᵀ, the derivative of λ with respect to S.
    diagonal = b * c - yz * yz, a * c - xz * xz, a * b - xy * xy
    off_diagonal = xz * yz - c * xy, xy * yz - b * xz, xy * xz - a * yz
    excess = (-limit - least).relu()
    scale = excess / (diagonal[0] + diagonal[1] + diagonal[2] + 1e-4)
    derivatives = torch.stack([*diagonal, *(2 * entry for entry in off_diagonal)], 1) * scale[:, None]

    strain_matrix, incidence = _build_matrices(field.device, field.dtype)
    corrections = (strain_matrix.T @ derivatives.flatten(1, 2)).unflatten(1, (8, 3))
    corner_values = torch.cat([corrections, (incidence @ excess.sign())[:, :, None]], 2)
    size = _get_node_count(field)
    sums = field.new_zeros(len(field), 4, size, size, size)
    for view, values in zip(_view_corners(sums), corner_values.unbind(1), strict=True):
        view += values.view_as(view)
    # The squared norm of a constraint's gradient is 2 on average.
    return field + (_OVERRELAXATION / 2) * (sums[:, :3] / sums[:, 3:].clamp(min=1)).flatten(2).mT


def blur_field(field: Tensor, pass_count: int) -> Tensor:
    """(B, K, 3) → (B, K, 3), filtered `pass_count` times with (1, 2, 1) / 4 along each axis."""
    size = _get_node_count(field)
    grid = field.unflatten(1, [size] * 3)
    for axis in (1, 2, 3) * pass_count:
        padded = torch.cat([grid.narrow(axis, 0, 1), grid, grid.narrow(axis, size - 1, 1)], axis)
        grid = grid / 2 + (padded.narrow(axis, 0, size) + padded.narrow(axis, 2, size)) / 4
    return grid.flatten(1, 3)


def _compute_strains(field: Tensor) -> Tensor:
    """(B, K, 3) → (B, 6 entries, 6 tetrahedra, cells): the symmetric parts of the Jacobians."""
    grid = field.mT.unflatten(2, [_get_node_count(field)] * 3)
    corners = torch.cat(_view_corners(grid), 1).flatten(2)
    return (_build_matrices(field.device, field.dtype)[0] @ corners).unflatten(1, (6, 6))


def _compute_least_eigenvalues(strains: Tensor) -> Tensor:
    """(B, 6 entries, ...) → (B, ...), by the trigonometric solution of the characteristic polynomial."""
    xx, yy, zz, xy, xz, yz = strains.unbind(1)
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    variance = (a * a + b * b + c * c) / 6 + (xy * xy + xz * xz + yz * yz) / 3 + 1e-12
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    deviation = variance.sqrt()
    angle = (determinant / (2 * variance * deviation)).clamp(-1, 1).acos() / 3
    return mean + 2 * deviation * (angle + 2 * math.pi / 3).cos()


def _get_node_count(field: Tensor) -> int:
    """Along each axis."""
    return round(math.cbrt(field.shape[1]))


def _view_corners(grid: Tensor) -> list[Tensor]:
    """(..., G, G, G) → for each corner of a cell, a view (..., G − 1, G − 1, G − 1)."""
    size = grid.shape[-1] - 1
    return [grid[..., x : x + size, y : y + size, z : z + size] for x, y, z in _CORNERS]


@cache
def _build_matrices(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """(36, 24), from a cell's displacements to its strains; and (8, 6), which tetrahedra have each corner."""
    with torch.inference_mode(False):
        jacobians, incidence = torch.zeros(3, 3, 6, 8, 3), torch.zeros(8, 6)
        for tetrahedron, axes in enumerate(permutations(range(3))):
            corner = 0
            for axis in axes:
                next_corner = corner + (4 >> axis)
                jacobians[:, axis, tetrahedron, next_corner] += torch.eye(3)
                jacobians[:, axis, tetrahedron, corner] -= torch.eye(3)
                incidence[[corner, next_corner], tetrahedron] = 1
                corner = next_corner
        strains = torch.stack([(jacobians[i, j] + jacobians[j, i]) / 2 for i, j in _ENTRIES])
        return strains.reshape(36, 24).to(device, dtype), incidence.to(device, dtype)
