"""Keeps the best iterate of each cloud."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_where


@dataclass(frozen=True)
class BestIterateTracker:
    """`delta` (B, N, 3) is the iterate of the lowest `cost` (B,), or the latest while that is infinite."""

    delta: Tensor
    cost: Tensor

    @classmethod
    def create(cls, clean: Tensor) -> Self:
        return cls(torch.zeros_like(clean), torch.full_like(clean[:, 0, 0], torch.inf))

    def update(self, delta: Tensor, cost: Tensor, is_eligible: Tensor) -> Tensor:
        """Return (B,): True where `delta` became the best iterate."""
        is_better = is_eligible & (cost <= self.cost)
        assign_where(self.delta, is_better | (self.cost == torch.inf), delta)
        assign_where(self.cost, is_better, cost)
        return is_better
