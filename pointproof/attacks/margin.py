"""Adam on the logit margin, which AOF, AdvPC, kNN and the attacks with a weighted penalty share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.losses import compute_margin
from pointproof.attacks.optimizers import Adam
from pointproof.attacks.problem import Problem
from pointproof.attacks.tracking import BestIterateTracker
from pointproof.specs.attacks.margin import MarginAttack
from pointproof.threats.base import Perturbation

Transform = Callable[[Tensor], Tensor]
"""(B, N, 3) → (B, M, 3). One that holds per-cloud tensors must be a dataclass, so that it can be indexed."""

_MIN_VIEW_WEIGHT = 0.001
_MAX_STALE_STEPS = 10


@dataclass(frozen=True)
class MarginObjective:
    """The weighted margin loss of a cloud and of its transformed views, plus a penalty.

    Its parameters (B, P, C) are the displacements, unless a subclass defines others.

    Attributes:
        views: Each transform with its weight. The cloud itself has the rest of a total weight of 1.
        penalty: Clouds and clean clouds, both (B, N, 3) → (B,).
        constraint: Applied to the displacements before their projection onto the budget.
    """

    views: tuple[tuple[Transform, float], ...] = ()
    penalty: Callable[[Tensor, Tensor], Tensor] | None = None
    constraint: Transform | None = None

    @classmethod
    def from_views(cls, transforms: Sequence[Transform], weight: float) -> Self:
        return cls(tuple((transform, weight) for transform in transforms if weight >= _MIN_VIEW_WEIGHT))

    def initialize(self, problem: Problem) -> Tensor:
        """The parameters that a run starts from, before their projection."""
        return 1e-7 * problem.sample_noise()

    def compute_delta(self, parameters: Tensor) -> Tensor:
        return parameters

    def assess(self, problem: Problem, parameters: Tensor, kappa: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, success, and the distance that ranks successful iterates, each (B,)."""
        loss, is_success = self.evaluate(problem, problem.clean + parameters, kappa)
        return loss, is_success, compute_l2_norm(parameters.detach())

    def end_run(self, has_succeeded: Tensor, has_improved: Tensor) -> None:
        """Takes (B,) twice: where the run had a success, and where it found a new best iterate."""

    def evaluate(self, problem: Problem, clouds: Tensor, kappa: float) -> tuple[Tensor, Tensor]:
        """Return the loss (B,) and success (B,), which requires that no view gets the true class either."""
        versions = [clouds, *(transform(clouds) for transform, _ in self.views)]
        if all(version.shape == clouds.shape for version in versions):
            logits = problem.classify(torch.cat(versions)).unflatten(0, (len(versions), -1))
        else:
            logits = torch.stack([problem.classify(version) for version in versions])
        leads = problem.lead(logits)
        is_success = leads[0] < -problem.min_margin
        if self.views:
            is_untargeted = problem.targets is None
            view_margins = leads[1:] if is_untargeted else compute_margin(logits[1:].detach(), problem.labels)
            is_success &= (view_margins < 0).all(0)
        hinge, *view_hinges = (leads + kappa).relu().unbind()
        loss = hinge * (1 - sum(weight for _, weight in self.views))
        for view_hinge, (_, weight) in zip(view_hinges, self.views, strict=True):
            loss = loss.add(view_hinge, alpha=weight)
        return loss + self.penalty(clouds, problem.clean) if self.penalty else loss, is_success

    def project(self, problem: Problem, delta: Tensor) -> Tensor:
        if problem.is_centered:
            # Adam amplifies the small gradient that centering gives every point into a useless translation.
            delta = delta - delta.mean(1, keepdim=True)
        return problem.threat.project(self.constraint(delta) if self.constraint else delta)


def minimize_with_adam(spec: MarginAttack, problem: Problem, objective: MarginObjective) -> Perturbation:
    """Run Adam `spec.restarts` times, and return the iterates that `spec.keep` selects."""
    problem = problem.calibrate_logits()
    # The best of many evaluations of a random model would be the one that chance favored.
    keep = "last" if problem.is_stochastic else spec.keep
    overshoot = None if problem.is_stochastic else spec.early_stopping_overshoot

    # A loss that is flat short of the margin that success needs would stall there.
    kappa = max(spec.kappa, 2 * problem.min_margin)

    def take_step(
        problem: Problem,
        iterate: Iterate,
        objective: MarginObjective,
        optimizer: Adam | None,
        best: BestIterateTracker,
        last_improvement: Tensor,
        has_succeeded: Tensor,
    ) -> None:
        """One forward pass both evaluates the iterate and, unless `optimizer` is None, gives its gradient."""
        parameters = iterate.delta.clone().requires_grad_()
        with torch.set_grad_enabled(optimizer is not None):
            loss, is_success, distance = objective.assess(problem, parameters, kappa)
        has_succeeded.logical_or_(is_success)
        if keep == "last":
            best.delta.copy_(iterate.delta)
            is_better = is_success
        else:
            cost = problem.pool_cost((distance if keep == "smallest" else loss).detach())
            is_better = best.update(iterate.delta, cost, is_success & ~iterate.is_finished)
        assign_where(last_improvement, is_better, iterate.step_index)
        if optimizer is not None:
            gradient = problem.compute_gradient(loss, parameters)
            iterate.delta.copy_(objective.project(problem, optimizer.step(iterate.delta, gradient)))
            if overshoot is not None:
                has_overshot = (
                    problem.pool_cost(compute_l2_norm(iterate.delta)) >= (1 + overshoot) * best.cost
                )
                # Near the budget's boundary the norm cannot grow enough to overshoot.
                is_stale = (last_improvement >= 0) & (
                    iterate.step_index >= last_improvement + _MAX_STALE_STEPS
                )
                iterate.is_finished.logical_or_(has_overshot | is_stale)

    start = objective.initialize(problem)
    best = BestIterateTracker.create(start)
    for run_index in range(spec.restarts):
        run_problem = problem.with_progress_range(run_index / spec.restarts, (run_index + 1) / spec.restarts)
        start = objective.initialize(problem) if run_index else start
        iterate = Iterate.create(objective.project(problem, start))
        last_improvement, has_succeeded = torch.full_like(iterate.step_index, -1), iterate.is_finished.clone()
        records = best, last_improvement, has_succeeded
        if overshoot is not None:
            # Runs differ only by their 1e-7 of noise, so another one hardly shrinks a success.
            iterate.is_finished.copy_(best.cost.isfinite())
        optimizer: Adam | None = Adam.create(spec.learning_rate, iterate.delta)
        run_steps(run_problem, take_step, spec.steps, iterate, objective, optimizer, *records)
        final_problem = replace(run_problem.with_progress_range(1, 1), is_capturable=False)
        run_steps(final_problem, take_step, 1, iterate, objective, None, *records)
        objective.end_run(has_succeeded, last_improvement >= 0)
    return Perturbation(objective.compute_delta(best.delta))


def compute_l2_norm(delta: Tensor) -> Tensor:
    norm: Tensor = delta.flatten(1).norm(dim=1)
    return norm
