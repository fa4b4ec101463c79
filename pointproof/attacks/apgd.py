"""Auto-PGD: momentum, and a step size that halves when progress stalls (Croce and Hein, ICML 2020)."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.losses import compute_logit_difference, compute_margin, rank_wrong_classes
from pointproof.attacks.problem import Problem
from pointproof.attacks.tracking import BestIterateTracker
from pointproof.specs.attacks.any_budget import APGD
from pointproof.threats.base import Perturbation

_MOMENTUM = 0.25
_MIN_DESCENT_FRACTION = 0.75


@dataclass(frozen=True)
class _State:
    """`previous_delta` and `best_gradient` are (B, N, 3), and the other tensors (B,).

    Attributes:
        best: The iterate with the lowest loss in this run.
        step_size: As a multiple of the threat model's radius.
        descent_count: The steps of the current window that lowered the loss.
        checkpoint_loss: The lowest loss at the last checkpoint, or infinity if it halved the step size.
    """

    previous_delta: Tensor
    previous_loss: Tensor
    best: BestIterateTracker
    best_gradient: Tensor
    step_size: Tensor
    descent_count: Tensor
    checkpoint_loss: Tensor


def run_apgd(spec: APGD, problem: Problem) -> Perturbation:
    """Any misclassified iterate is a success. A cloud with none gets its iterate of the smallest margin."""
    scaled = problem.calibrate_logits()
    result = BestIterateTracker.create(problem.clean)
    aims: list[Tensor | None] = [None]
    if spec.target_classes and problem.targets is None:
        with torch.no_grad():
            ranking = rank_wrong_classes(problem.classify(problem.clean), problem.labels)
        aims += ranking[:, : spec.target_classes].unbind(1)
    window_lengths = _build_window_lengths(spec.steps).to(problem.clean.device)
    take_step = partial(_take_step, spec, window_lengths)
    for run_index, aim in enumerate(aims):
        threat = problem.displacement_threat
        iterate = Iterate.create(threat.sample_interior(problem.sample_noise()))
        iterate.is_finished.copy_(result.cost < -scaled.min_margin)
        ones = torch.ones_like(result.cost)
        state = _State(
            previous_delta=iterate.delta.clone(),
            previous_loss=torch.inf * ones,
            best=BestIterateTracker.create(problem.clean),
            best_gradient=torch.zeros_like(problem.clean),
            step_size=2 * ones,
            descent_count=0 * ones,
            checkpoint_loss=torch.inf * ones,
        )
        run_problem = scaled.with_progress_range(run_index / len(aims), (run_index + 1) / len(aims))
        run_steps(run_problem, take_step, spec.steps + 1, iterate, state, result, aim)
    return Perturbation(result.delta)


def _take_step(
    spec: APGD,
    window_lengths: Tensor,
    problem: Problem,
    iterate: Iterate,
    state: _State,
    result: BestIterateTracker,
    aim: Tensor | None,
) -> None:
    threat, delta, is_active = problem.displacement_threat, iterate.delta, ~iterate.is_finished
    clouds = (problem.clean + delta).requires_grad_()
    logits = problem.classify(clouds)
    loss = _compute_loss(spec, problem, logits, aim)
    gradient, loss = problem.compute_gradient(loss, clouds), loss.detach()
    result.update(delta, problem.lead(logits.detach()), is_active)
    if not problem.is_stochastic:
        iterate.is_finished.logical_or_(result.cost < -problem.min_margin)
    assign_where(state.best_gradient, state.best.update(delta, loss, is_active), gradient)
    state.descent_count.add_((loss < state.previous_loss) & (iterate.step_index > 0))
    state.previous_loss.copy_(loss)

    window_length = iterate.lookup(window_lengths).flatten()
    is_checkpoint = window_length > 0
    is_oscillating = state.descent_count <= _MIN_DESCENT_FRACTION * window_length
    is_halved = is_checkpoint & (is_oscillating | (state.best.cost >= state.checkpoint_loss))
    assign_where(state.checkpoint_loss, is_checkpoint, state.best.cost.masked_fill(is_halved, torch.inf))
    state.descent_count.masked_fill_(is_checkpoint, 0)
    assign_where(state.step_size, is_halved, state.step_size / 2)
    assign_where(delta, is_halved, state.best.delta)
    assign_where(gradient, is_halved, state.best_gradient)

    target = threat.project(
        delta - state.step_size[:, None, None] * threat.radius * threat.normalize(gradient)
    )
    with_momentum = delta + (1 - _MOMENTUM) * (target - delta) + _MOMENTUM * (delta - state.previous_delta)
    assign_where(target, iterate.step_index > 0, threat.project(with_momentum))
    state.previous_delta.copy_(delta)
    delta.copy_(target)


def _compute_loss(spec: APGD, problem: Problem, logits: Tensor, aim: Tensor | None) -> Tensor:
    """(B, C) → (B,). With too few classes for DLR's denominator, the plain difference of logits is used."""
    if aim is None and spec.loss == "ce":
        # The cross-entropy is a monotonic function of this margin, which does not underflow.
        if problem.targets is None:
            return compute_margin(logits, problem.labels, soft=True)
        return -compute_margin(logits, problem.targets, soft=True)
    difference = (
        problem.lead(logits) if aim is None else compute_logit_difference(logits, problem.labels, aim)
    )
    if logits.shape[1] < 4:
        return difference
    first, _, third, fourth = logits.topk(4).values.unbind(1)
    return difference / (first - (third if aim is None else (third + fourth) / 2) + 1e-12)


def _build_window_lengths(step_count: int) -> Tensor:
    """(step_count + 1,): the length of the window that ends at each step, or 0 where none does."""
    length, decrement, min_length = (max(int(fraction * step_count), 1) for fraction in (0.22, 0.03, 0.06))
    lengths, end = torch.zeros(step_count + 1), 0
    while (end := end + length) <= step_count:
        lengths[end], length = length, max(length - decrement, min_length)
    return lengths
