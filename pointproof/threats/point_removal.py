"""The threat model in which up to `epsilon` points are removed and none moves."""

import torch
from torch import Tensor

from pointproof.threats.base import Perturbation, ThreatModel


class PointRemovalThreat(ThreatModel):
    @property
    def min_point_count(self) -> int:
        return self.clean.shape[1] - int(self.epsilon)

    def make_identity(self) -> Perturbation:
        return self.parse_output(torch.ones_like(self.clean[..., 0], dtype=torch.bool))

    def project(self, delta: Tensor) -> Tensor:
        return torch.zeros_like(delta)

    def parse_output(self, output: Tensor) -> Perturbation:
        return Perturbation(torch.zeros_like(self.clean), output)

    def make_random_perturbation(self, noise: Tensor) -> Perturbation:
        scores = noise[..., 0]
        removed_indices = scores.topk(int(self.epsilon)).indices
        return self.parse_output(torch.ones_like(scores, dtype=torch.bool).scatter(1, removed_indices, False))

    def measure_excess(self, perturbation: Perturbation) -> Tensor:
        displacement = perturbation.delta.abs().amax((1, 2))
        if perturbation.keep_mask is None:
            return displacement
        return torch.maximum(displacement, (~perturbation.keep_mask).sum(1) - self.epsilon)
