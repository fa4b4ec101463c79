"""OPS: momentum sign steps on a gradient averaged over noise and random operators (the-full/OPS)."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation
from torch import Tensor

from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.losses import compute_cross_entropy_loss
from pointproof.attacks.problem import Problem
from pointproof.specs.attacks.operator_sampling import OPS
from pointproof.threats.base import Perturbation

_FIRST_POINT_FACTORS = 0, 0.3, 0.6, 0.9, 1.2, 1.5
_SCALES = 0.8, 0.85, 0.9, 0.95, 1.05, 1.1, 1.15
_ANGLES = (0.5, -1, 0), (0, 0, 0.5), (-1, 0.5, 0), (1.5, 0, -1), (1.5, 0, -0.5), (1, 1.5, -0.5), (-1, 1.5, 1)
_SHIFT_HUNDREDTHS = (2, 5, -4), (4, 0, 0), (0, 1, -5), (-4, 3, 0), (-4, 3, -3), (3, 5, 1), (-3, 0, 5)
_MIN_DEPTH, _MAX_DEPTH = 2, 4


@dataclass(frozen=True)
class OperatorTable:
    """The basic operators, the identity first: `matrices` (K, 3, 3), `shifts` (K, 3) and `factors` (K,).

    A factor applies only to a cloud's first point.
    """

    matrices: Tensor
    shifts: Tensor
    factors: Tensor

    @classmethod
    def create(cls, like: Tensor) -> Self:
        identity, origin = torch.eye(3), torch.zeros(3)
        rotations = torch.tensor(Rotation.from_euler("XYZ", _ANGLES, degrees=True).as_matrix()).float()
        rows = [
            *((identity, origin, factor) for factor in (1, *_FIRST_POINT_FACTORS)),
            *((scale * identity, origin, 1) for scale in _SCALES),
            *((rotation.T, origin, 1) for rotation in rotations),
            *((identity, torch.tensor(shift) / 100, 1) for shift in _SHIFT_HUNDREDTHS),
        ]
        matrices, shifts, factors = zip(*rows, strict=True)
        return cls(
            torch.stack(matrices).to(like), torch.stack(shifts).to(like), torch.tensor(factors).to(like)
        )

    def apply(self, clouds: Tensor, indices: Tensor) -> Tensor:
        """Apply operator `indices` (R,) to each of `clouds` (R, N, 3)."""
        clouds = clouds @ self.matrices[indices] + self.shifts[indices][:, None]
        return torch.cat([clouds[:, :1] * self.factors[indices][:, None, None], clouds[:, 1:]], 1)

    def apply_random_compositions(self, clouds: Tensor) -> Tensor:
        depths = torch.randint(_MIN_DEPTH, _MAX_DEPTH + 1, clouds.shape[:1], device=clouds.device)
        for level in range(_MAX_DEPTH):
            clouds = self.apply(clouds, torch.randint_like(depths, len(self.factors)) * (level < depths))
        return clouds


def run_ops(spec: OPS, problem: Problem) -> Perturbation:
    problem, operators = problem.calibrate_logits(), OperatorTable.create(problem.clean)

    def take_step(problem: Problem, iterate: Iterate, velocity: Tensor) -> None:
        radius, clouds = problem.displacement_threat.radius, (problem.clean + iterate.delta).requires_grad_()

        def compute_gradient(versions: Tensor) -> Tensor:
            leads = problem.lead(problem.classify(versions).unflatten(0, (-1, len(clouds))), soft=True)
            loss = compute_cross_entropy_loss(leads, problem.targets is not None)
            return problem.compute_gradient(loss, clouds)

        gradient = compute_gradient(clouds)
        for _ in range(spec.noise_samples):
            ratios = torch.randint_like(radius, 2, 6) / 4
            noisy = clouds + spec.beta * ratios * radius * (2 * torch.rand_like(clouds) - 1)
            versions = operators.apply_random_compositions(noisy.repeat(spec.operator_samples, 1, 1))
            gradient += compute_gradient(versions)
        velocity.add_(F.normalize(gradient, 1, dim=(1, 2), eps=1e-30))
        iterate.delta.copy_(problem.threat.project(iterate.delta - radius / spec.steps * velocity.sign()))

    iterate = Iterate.create(torch.zeros_like(problem.clean))
    run_steps(problem, take_step, spec.steps, iterate, torch.zeros_like(problem.clean))
    return Perturbation(iterate.delta)
