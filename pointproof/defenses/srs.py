"""Simple random sampling. Gradients reach the points that are kept."""

import torch
from torch import Tensor

from pointproof.attacks.problem import Helpers
from pointproof.ops import gather_points
from pointproof.specs.defenses import SRS


def apply_srs(spec: SRS, clouds: Tensor, helpers: Helpers) -> Tensor:
    keep_mask = torch.ones_like(clouds[..., 0], dtype=torch.bool)
    return resample_points(clouds, keep_mask, max(round(clouds.shape[1] * (1 - spec.share)), 2))


def resample_points(clouds: Tensor, keep_mask: Tensor, point_count: int) -> Tensor:
    """(B, N, C) → (B, point_count, C): the points in `keep_mask` (B, N), shuffled; repeated if too few."""
    order = (torch.rand(keep_mask.shape, device=clouds.device) - keep_mask.float()).argsort(1)
    wrapped_indices = torch.arange(point_count, device=clouds.device) % keep_mask.sum(1, keepdim=True).clamp(
        min=1
    )
    return gather_points(clouds, order.gather(1, wrapped_indices))
