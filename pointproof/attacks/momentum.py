"""The gradient stage of `auto`: projected descent with momentum, a decaying step size and decaying noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.problem import Problem
from pointproof.attacks.tracking import BestIterateTracker
from pointproof.threats.base import Perturbation
from pointproof.threats.norm_balls import normalize_l2

# The consecutive successful steps after which a cloud of a random model is finished.
_STOCHASTIC_STREAK = 4


@dataclass(frozen=True)
class MomentumDescent:
    """`step_size` and `jitter` are multiples of the threat model's radius at the first step."""

    step_count: int
    step_size: float
    momentum: float
    jitter: float = 0

    def run(self, problem: Problem, start: Tensor, aim: Tensor | None) -> Perturbation:
        """Return the iterate with the lowest lead, or for a random model the last. `start` is (B, N, 3)."""
        decay = torch.linspace(1, 0, self.step_count + 1, device=start.device)[:-1]

        def take_step(
            problem: Problem,
            iterate: Iterate,
            aim: Tensor | None,
            velocity: Tensor,
            best: BestIterateTracker,
            streak: Tensor,
        ) -> None:
            threat, is_active = problem.displacement_threat, ~iterate.is_finished
            scale = iterate.lookup(decay) * threat.radius
            probe = iterate.delta
            if self.jitter:
                # Noise smooths the loss. The probe is projected, so that it is a valid candidate too.
                probe = threat.project(
                    probe + self.jitter * scale * threat.normalize(torch.randn_like(probe))
                )
            clouds = (problem.clean + probe).requires_grad_()
            logits = problem.sample_logits(clouds)
            gradient = problem.compute_gradient(problem.compute_loss(logits, aim).mean(0), clouds)
            lead = problem.lead(logits.detach()).amax(0)
            if problem.is_stochastic:
                assign_where(best.delta, is_active, probe)
            else:
                best.update(probe, lead, is_active)
            streak.add_(1).mul_(lead < -problem.min_margin)
            iterate.is_finished.logical_or_(streak >= (_STOCHASTIC_STREAK if problem.is_stochastic else 1))
            velocity.mul_(self.momentum).add_(normalize_l2(gradient))
            iterate.delta.copy_(
                threat.project(iterate.delta - self.step_size * scale * threat.normalize(velocity))
            )

        iterate, best = Iterate.create(start), BestIterateTracker.create(start)
        state = aim, torch.zeros_like(start), best, torch.zeros_like(iterate.step_index)
        run_steps(problem, take_step, self.step_count, iterate, *state)
        return Perturbation(best.delta)
