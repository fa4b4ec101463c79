"""Presents a deformable mesh as the cloud of a random model, so that any attack on clouds can deform it.

The cloud is the threat model's control points, and each query classifies a fresh sample of the surface.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pointproof.attacks.problem import Problem
from pointproof.threats.mesh import MeshThreat


@dataclass(frozen=True)
class Augmentation:
    """`noise` is in the budget's units. `warp` is the deviation of a random linear map from the identity."""

    heading: bool = False
    noise: float = 0
    warp: float = 0

    def transform(self, controls: Tensor) -> Tensor:
        """(R, K, 3) → (R, K, 3). The surface is linear in its control points, so its normals follow too."""
        if self.warp:
            matrices = self.warp * torch.randn(len(controls), 1, 3, 3, device=controls.device)
            controls = controls + (controls[..., None] * matrices).sum(2)
        if self.heading:
            angles = 2 * math.pi * torch.rand_like(controls[:, :1, 0])
            x, y, z = controls.unbind(2)
            cos, sin = angles.cos(), angles.sin()
            controls = torch.stack([cos * x - sin * y, sin * x + cos * y, z], 2)
        return controls


def build_resampled_problem(
    problem: Problem, draws: int, augmentation: Augmentation = Augmentation()
) -> Problem:
    """Each query takes `draws` samples for the model, and as many for each member of `problem.ensemble`."""
    threat, classifiers = problem.threat, (problem.classifier, *problem.ensemble)
    assert isinstance(threat, MeshThreat)

    def classify(controls: Tensor, batch_indices: Tensor, point_indices: Tensor | None) -> Tensor:
        mesh_indices = batch_indices.repeat(len(controls) // len(batch_indices))
        clouds = threat.sample_clouds(augmentation.transform(controls), mesh_indices)
        if augmentation.noise:
            noise = augmentation.noise * threat.unit[mesh_indices] * torch.randn_like(clouds[..., :3])
            clouds = torch.cat([clouds[..., :3] + noise, clouds[..., 3:]], 2)
        parts = zip(classifiers, clouds.chunk(len(classifiers)), strict=True)
        return torch.cat([classifier(part, batch_indices, None) for classifier, part in parts])

    return replace(
        problem, classifier=classify, ensemble=(), is_stochastic=True, draws=draws * len(classifiers)
    )
