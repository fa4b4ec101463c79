"""Threat models that bound a norm of the displacements."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.threats.base import DisplacementThreat


class LinfBall(DisplacementThreat):
    """Bounds the change of each coordinate."""

    def project(self, delta: Tensor) -> Tensor:
        radius = self.radius
        return delta.clamp(-radius, radius)

    def normalize(self, gradient: Tensor) -> Tensor:
        return gradient.sign()


class PointL2Ball(DisplacementThreat):
    """Bounds the displacement of each point."""

    def project(self, delta: Tensor) -> Tensor:
        return clip_l2_norm(delta, self.radius, (2,))

    def normalize(self, gradient: Tensor) -> Tensor:
        return F.normalize(gradient, dim=2, eps=1e-20)


class CloudL2Ball(DisplacementThreat):
    """Bounds the L2 norm of the whole perturbation."""

    def project(self, delta: Tensor) -> Tensor:
        return clip_l2_norm(delta, self.radius, (1, 2))

    def normalize(self, gradient: Tensor) -> Tensor:
        return normalize_l2(gradient)

    def replace_patch(self, delta: Tensor, patch_delta: Tensor, patch_mask: Tensor) -> Tensor:
        # All points draw on one budget, so a patch takes only a part of it.
        return self.project(delta + patch_delta / 3)


def clip_l2_norm(delta: Tensor, max_norm: Tensor, dims: tuple[int, ...]) -> Tensor:
    norm: Tensor = torch.linalg.vector_norm(delta, dim=dims, keepdim=True)
    return delta * (max_norm / (norm + 1e-12)).clamp(max=1)


def normalize_l2(vectors: Tensor) -> Tensor:
    """(B, N, 3) → (B, N, 3), with an L2 norm of 1 over each whole cloud."""
    norm: Tensor = torch.linalg.vector_norm(vectors, dim=(1, 2), keepdim=True)
    return vectors / (norm + 1e-10)
