"""The threat model in which up to `epsilon` points are added within the bounding sphere, and none moves."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.shape import Floats, Shape
from pointproof.threats.base import Perturbation, ThreatModel


class PointAdditionThreat(ThreatModel):
    """Without the sphere, one distant point would collapse the normalized cloud and fool any model."""

    @property
    def max_added_count(self) -> int:
        return int(self.epsilon)

    def make_identity(self) -> Perturbation:
        return self.parse_output(self.clean)

    def project(self, delta: Tensor) -> Tensor:
        return torch.zeros_like(delta)

    def parse_output(self, output: Tensor) -> Perturbation:
        point_count, output = self.clean.shape[1], output.detach()
        return Perturbation(output[:, :point_count] - self.clean, added_points=output[:, point_count:])

    def make_random_perturbation(self, noise: Tensor) -> Perturbation:
        """Points uniform in the unit ball. They may outnumber its rows, so `noise` only seeds them."""
        seeds = noise[:, 0, 0].double().view(torch.int64).tolist()
        # Any 3 coordinates of a uniform point on the sphere in 5 dimensions are uniform in the ball.
        samples = [
            torch.randn(self.max_added_count, 5, generator=torch.Generator().manual_seed(hash(seed)))
            for seed in seeds
        ]
        points = F.normalize(torch.stack(samples), dim=2)[..., :3].to(self.clean)
        return Perturbation(torch.zeros_like(self.clean), added_points=points)

    def measure_excess(self, perturbation: Perturbation) -> Tensor:
        excess = perturbation.delta.abs().amax((1, 2))
        if perturbation.keep_mask is not None:
            excess = excess.maximum((~perturbation.keep_mask).sum(1))
        if perturbation.added_points is not None and perturbation.added_points.shape[1]:
            excess = excess.maximum(perturbation.added_points.norm(dim=2).amax(1) - 1)
        return excess


def append_points(cloud: Shape, points: Floats) -> Shape:
    """`cloud` followed by `points` (K, 3), each with the channels of its nearest point in `cloud`."""
    channels = cloud.channels
    if channels:
        nearest_indices = build_kd_tree(cloud.vertices).query(points)[1]
        channels = {
            name: np.concatenate([values, values[nearest_indices]]) for name, values in channels.items()
        }
    return replace(cloud, vertices=np.concatenate([cloud.vertices, points]), channels=channels)
