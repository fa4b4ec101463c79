"""The code behind the specs. Only workers import this module."""

import torch
from torch import Tensor, nn

from pointproof.attacks.problem import Helpers, Problem
from pointproof.specs.cards import Card
from pointproof_example.specs import FGSM, Snap


class DeepSets(nn.Module):
    """(B, N, channels) → (B, classes). A plug-in may use any operator, custom CUDA ones included."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.each = nn.Sequential(nn.Linear(channels, 32), nn.GELU(), nn.Linear(32, 32), nn.GELU())
        self.out = nn.Linear(32, classes)

    def forward(self, clouds: Tensor) -> Tensor:
        return self.out(self.each(clouds).mean(1))


def deep_sets(card: Card) -> nn.Module:
    """Build the network for a card. Pointproof then loads the uploaded weights into it, if there are any."""
    return DeepSets(3 + len(card.channels), len(card.classes))


def fgsm(spec: FGSM, problem: Problem) -> Tensor:
    clouds = problem.clean.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(problem.lead(problem.classify(clouds)).sum(), clouds)
    return problem.clean - spec.epsilon * problem.unit * gradient.sign()


def snap(spec: Snap, clouds: Tensor, helpers: Helpers) -> Tensor:
    shifts = torch.zeros_like(clouds)
    shifts[..., :3] = ((clouds / spec.cell).round() * spec.cell - clouds).detach()[..., :3]
    return clouds + shifts  # rounding has no gradient, so an adaptive attack's passes straight through
