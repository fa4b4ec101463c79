"""PGD in the L∞ and L2 norms (Madry et al., ICLR 2018), and the descent that ε-Mesh shares with it."""

from collections.abc import Callable

import torch
from torch import Tensor

from pointproof.attacks.history import HistoryRecorder, RecordedPerturbation
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.problem import Problem
from pointproof.specs.attacks.gradient import GradientAttack
from pointproof.threats.base import Perturbation

_ANNEALING_RATIO = 30


def run_pgd(spec: GradientAttack, problem: Problem) -> Perturbation:
    def update(problem: Problem, delta: Tensor, gradient: Tensor, step_size: Tensor) -> Tensor:
        threat, clean = problem.displacement_threat, problem.clean
        delta = threat.project(delta - step_size * threat.normalize(gradient))
        if problem.is_strict:
            return delta
        # The ε-Mesh paper's baselines keep every coordinate within [-1, 1].
        return delta.clamp((-1 - clean).clamp(max=0), (1 - clean).clamp(min=0))

    return run_projected_descent(spec, problem, update)


def run_projected_descent(
    spec: GradientAttack, problem: Problem, update: Callable[[Problem, Tensor, Tensor, Tensor], Tensor]
) -> Perturbation:
    """`update` maps the problem, delta and gradient (B, N, 3) and step size (B, 1, 1) to the next delta."""
    first = spec.step_size or spec.epsilon * (1 if spec.anneal else max(1 / 25, 2.5 / spec.steps))
    last = first / _ANNEALING_RATIO if spec.anneal else first
    step_sizes = torch.linspace(first, last, spec.steps).to(problem.clean)

    def take_step(problem: Problem, iterate: Iterate, recorder: HistoryRecorder | None) -> None:
        clouds = (problem.clean + iterate.delta).requires_grad_()
        logits = problem.classify(clouds)
        if recorder:
            recorder.record(problem, iterate, logits)
        # This gradient is parallel to the cross-entropy's, but does not underflow for a confident model.
        gradient = problem.compute_gradient(problem.lead(logits, soft=True), clouds)
        iterate.delta.copy_(
            update(problem, iterate.delta, gradient, iterate.lookup(step_sizes) * problem.unit)
        )

    iterate = Iterate.create(torch.zeros_like(problem.clean))
    recorder = HistoryRecorder.create(problem.clean, spec.steps) if spec.history else None
    run_steps(problem, take_step, spec.steps, iterate, recorder)
    if recorder is None:
        return Perturbation(iterate.delta)
    with torch.no_grad():
        recorder.record(problem, iterate, problem.classify(problem.clean + iterate.delta))
    return RecordedPerturbation(iterate.delta, recorder=recorder)
