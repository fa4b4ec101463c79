"""Normals that follow their points, as a sensor's would."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.ops import find_knn, gather_points
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape

_NEIGHBOR_COUNT = 16
_RIDGE = 1e-3


class NormalTransport:
    """Tilts each normal as the displacements of its neighbors tilt its tangent plane, by least squares."""

    def __init__(self, points: Tensor, normals: Tensor) -> None:
        """`points` and `normals` are (B, N, 3)."""
        self._normals, self._points = normals, points - points.mean(1, keepdim=True)
        self._linear_fit = torch.linalg.pinv(self._points, rtol=1e-4)
        self._neighbor_indices = find_knn(points, points, min(_NEIGHBOR_COUNT, points.shape[1]))
        direction = F.normalize(normals, dim=-1)
        least_aligned_axis = F.one_hot(direction.abs().argmin(-1), 3).to(direction)
        first = F.normalize(torch.linalg.cross(direction, least_aligned_axis), dim=-1)
        self._tangents = torch.stack([first, torch.linalg.cross(direction, first)], 2)
        neighbors = gather_points(points, self._neighbor_indices)
        coordinates = (neighbors - neighbors.mean(2, keepdim=True)) @ self._tangents.mT
        gram = coordinates.mT @ coordinates
        ridge = _RIDGE * gram.diagonal(dim1=2, dim2=3).mean(-1, keepdim=True) + 1e-12
        self._pseudoinverse = torch.linalg.solve(gram + ridge.expand(-1, -1, 2).diag_embed(), coordinates.mT)

    def __call__(self, delta: Tensor, batch_indices: Tensor) -> Tensor:
        """Displacements (R, N, 3) of the clouds at `batch_indices` (R,) → normals, of their old lengths."""
        # The local fit is biased at edges, so the linear part, such as a rotation, is applied exactly.
        linear, tangents = self._linear_fit[batch_indices] @ delta, self._tangents[batch_indices]
        residual = delta - self._points[batch_indices] @ linear
        neighbor_delta = gather_points(residual, self._neighbor_indices[batch_indices])
        tangents = tangents + tangents @ linear[:, None] + self._pseudoinverse[batch_indices] @ neighbor_delta
        lengths: Tensor = self._normals[batch_indices].norm(dim=-1, keepdim=True)
        return lengths * F.normalize(torch.linalg.cross(*tangents.unbind(2)), dim=-1)


def update_normals(clean: Shape, adversarial: Shape) -> Shape:
    """`adversarial` with its normals tilted, if it has any. The two clouds match point for point."""
    if not set(NORMAL_CHANNELS) <= set(clean.channels):
        return adversarial
    points = torch.from_numpy(clean.vertices - clean.vertices.mean(0))[None]
    normals = torch.from_numpy(np.column_stack([clean.channels[name] for name in NORMAL_CHANNELS]))[None]
    delta = torch.from_numpy(adversarial.vertices - clean.vertices)[None]
    scale = points.norm(dim=-1).max()
    transport = NormalTransport(points / scale, normals.to(points))
    tilted = transport(delta / scale, torch.zeros(1, dtype=torch.int64))[0].numpy()
    return replace(
        adversarial, channels={**adversarial.channels, **dict(zip(NORMAL_CHANNELS, tilted.T, strict=True))}
    )
