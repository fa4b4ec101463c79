"""Moves points by the same barycentric offsets in all frames of a sequence that shares its topology."""

import torch
from torch import Tensor


class BarycentricBasis:
    """Converts displacements within one frame's triangles to offsets of their barycentric coordinates."""

    def __init__(self, triangles: Tensor, max_change: float, like: Tensor) -> None:
        """`triangles` (N, 3, 3) are relative to their points, in float64. `like` gives dtype and device."""
        inverse = torch.linalg.pinv(get_edges(triangles))
        self._inverse = inverse.to(like)
        self._coordinates = _complete(_multiply(-triangles[:, 0], inverse), 1).to(like)
        self._max_change = max_change

    def compute_offsets(self, delta: Tensor) -> Tensor:
        """(K, N, 3) → (K, N, 2), the weights of the edges, differentiably. K is 1 or the frame count.

        A point's offsets are contracted toward their mean until no coordinate changes by more than
        `max_change` between frames. That keeps it in its triangle, which is convex.
        """
        offsets = _multiply(delta, self._inverse)
        if len(offsets) == 1:
            return offsets
        changes = _complete(offsets.detach().diff(dim=0), 0).abs().amax((0, 2))
        scales = (self._max_change / changes.clamp(min=1e-30)).clamp(max=1)
        return torch.lerp(offsets.mean(0, keepdim=True), offsets, scales[:, None])

    def clip_offsets(self, offsets: Tensor, epsilon: float) -> Tensor:
        """Remove from (K, N, 2) the rounding that leaves the triangles scaled by `epsilon`."""
        lower_bounds = -epsilon * self._coordinates
        slack = (_complete(offsets, 0) - lower_bounds).clamp(min=0)
        return (lower_bounds + epsilon * slack / slack.sum(-1, keepdim=True))[..., 1:]


def get_edges(triangles: Tensor) -> Tensor:
    """(..., 3, 3) → (..., 2, 3): the edges that start at the first corner."""
    return triangles[..., 1:, :] - triangles[..., :1, :]


def apply_offsets(offsets: Tensor, edges: Tensor) -> Tensor:
    """Offsets (..., N, 2) and edges (..., N, 2, 3), which broadcast → displacements (..., N, 3)."""
    return _multiply(offsets, edges)


def _multiply(vectors: Tensor, matrices: Tensor) -> Tensor:
    # A batched matrix multiplication is slower at this size, and rounds to TF32 during an attack.
    return (vectors[..., None] * matrices).sum(-2)


def _complete(weights: Tensor, total: float) -> Tensor:
    """(..., 2) → (..., 3), with the first corner's weight such that all three sum to `total`."""
    return torch.cat([total - weights.sum(-1, keepdim=True), weights], -1)
