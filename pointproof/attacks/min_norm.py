"""`min-norm`: each cloud's smallest successful perturbation.

For displacements it follows FMN (Pintor et al., NeurIPS 2021): projected descent within a budget that
shrinks after a success and grows after a failure.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from pointproof.attacks.angles import minimize_angle
from pointproof.attacks.drop import drop_salient_points
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.losses import rank_wrong_classes
from pointproof.attacks.momentum import MomentumDescent
from pointproof.attacks.placement import build_placement_problem, find_anchors, to_addition
from pointproof.attacks.problem import Problem
from pointproof.attacks.resampling import build_resampled_problem
from pointproof.attacks.tracking import BestIterateTracker
from pointproof.specs.attacks.min_norm import MinNorm
from pointproof.threats.angular import AngularThreat
from pointproof.threats.base import DisplacementThreat, Perturbation
from pointproof.threats.mesh import MeshThreat
from pointproof.threats.norm_balls import normalize_l2
from pointproof.threats.point_addition import PointAdditionThreat

# The result lies on the decision boundary, so even under `paper` it needs a margin against rounding.
_MIN_MARGIN = 0.05
_MIN_FRACTION = 1e-12
_MOMENTUM = 0.5
_STEP_SIZES = 1, 0.02
_RESIZE_RATES = 0.1, 0.001
_AIMED_RUN_COUNT, _AIMED_RUN_FRACTION, _MIN_AIMED_RUN_STEPS = 3, 0.15, 12
_COUNT_GROWTH = 1.5


@dataclass(frozen=True)
class _State:
    """`fraction` (B, 1, 1) is the budget, as a fraction of `epsilon`. `has_succeeded` is (B, 1, 1)."""

    fraction: Tensor
    velocity: Tensor
    has_succeeded: Tensor


def run_min_norm(spec: MinNorm, problem: Problem) -> Perturbation:
    if isinstance(problem.threat, MeshThreat):
        problem = build_resampled_problem(replace(problem, is_strict=True), spec.draws)
    problem = problem.calibrate_logits()
    problem = replace(problem, min_margin=max(problem.min_margin, _MIN_MARGIN)).widen_stochastic_margin()
    if isinstance(problem.threat, DisplacementThreat):
        return _minimize_displacement(problem, spec.steps)
    if isinstance(problem.threat, AngularThreat):
        return minimize_angle(problem, spec.steps)
    if isinstance(problem.threat, PointAdditionThreat):
        return _minimize_added_count(problem, spec.steps)
    return drop_salient_points(problem, spec.steps)


def _minimize_displacement(problem: Problem, step_count: int) -> Perturbation:
    """Short runs toward the likeliest wrong classes, then a long one from the best of them."""
    best = BestIterateTracker.create(problem.clean)
    aims: list[Tensor | None] = []
    with torch.no_grad():
        logits = problem.classify(problem.clean)
    if not problem.is_stochastic:
        best.update(best.delta, torch.zeros_like(best.cost), problem.lead(logits) < 0)
    short_step_count = int(step_count * _AIMED_RUN_FRACTION)
    if problem.targets is None and short_step_count >= _MIN_AIMED_RUN_STEPS:
        aims += [None, *rank_wrong_classes(logits, problem.labels)[:, :_AIMED_RUN_COUNT].unbind(1)]
    runs = [(aim, short_step_count) for aim in aims] + [(None, step_count - len(aims) * short_step_count)]
    for run_index, (aim, run_step_count) in enumerate(runs):
        has_succeeded = (best.cost.isfinite() & (run_index == len(aims))).view(-1, 1, 1)
        iterate = Iterate.create(best.delta * has_succeeded)
        iterate.is_finished.copy_(best.cost == 0)
        fraction = best.cost.view(-1, 1, 1).where(has_succeeded, 0)
        state = _State(fraction, torch.zeros_like(best.delta), has_succeeded)
        step_sizes = _anneal(*_STEP_SIZES, run_step_count).to(fraction)
        take_step = partial(_take_step, step_sizes, _anneal(*_RESIZE_RATES, run_step_count).to(fraction))
        start = run_index * short_step_count
        run_problem = problem.with_progress_range(start / step_count, (start + run_step_count) / step_count)
        run_steps(run_problem, take_step, run_step_count, iterate, state, best, aim)
    return Perturbation(best.delta)


def _take_step(
    step_sizes: Tensor,
    resize_rates: Tensor,
    problem: Problem,
    iterate: Iterate,
    state: _State,
    best: BestIterateTracker,
    aim: Tensor | None,
) -> None:
    threat, fraction = problem.displacement_threat, state.fraction
    clouds = (problem.clean + iterate.delta).requires_grad_()
    logits = problem.sample_logits(clouds)
    loss = problem.compute_loss(logits, aim).mean(0)
    gradient = problem.compute_gradient(loss, clouds)
    shortfall = (problem.lead(logits.detach()).amax(0) + problem.min_margin).view(-1, 1, 1)
    is_success = shortfall < 0
    best.update(iterate.delta, fraction.flatten(), is_success.flatten() & ~iterate.is_finished)
    state.has_succeeded.logical_or_(is_success)

    # Until the first success, grow by what a linear model of the loss says is missing.
    slope = problem.pool_cost((gradient * threat.radius * threat.normalize(gradient)).sum((1, 2)))
    missing = (shortfall / slope.view(-1, 1, 1)).nan_to_num(1, 1, 0)
    rate = iterate.lookup(resize_rates)
    growth = (fraction * rate).where(state.has_succeeded, missing.maximum(fraction * rate))
    fraction.copy_((fraction + growth.where(~is_success, -fraction * rate)).clamp(_MIN_FRACTION, 1))

    state.velocity.mul_(_MOMENTUM).add_(normalize_l2(gradient))
    step_size = (iterate.lookup(step_sizes) * fraction).maximum(growth.clamp(max=1))
    delta = iterate.delta - step_size * threat.radius * threat.normalize(state.velocity)
    iterate.delta.copy_(threat.project_scaled(delta, fraction))


def _anneal(first: float, last: float, step_count: int) -> Tensor:
    """(step_count,): half a cosine from `first` to `last`."""
    return last + (first - last) * (1 + torch.linspace(0, math.pi, step_count).cos()) / 2


def _minimize_added_count(problem: Problem, step_count: int) -> Perturbation:
    """Place 1, 2, 3, 5, 8, ... points, each time from the previous placement, until the cloud is fooled."""
    max_count, point_counts = problem.threat.max_added_count, [1]
    while point_counts[-1] < max_count:
        point_counts.append(min(math.ceil(point_counts[-1] * _COUNT_GROWTH), max_count))
    descent = MomentumDescent(math.ceil(step_count / len(point_counts)), step_size=1, momentum=_MOMENTUM)
    points, added_counts = find_anchors(problem, max_count), torch.zeros_like(problem.labels)
    with torch.no_grad():
        is_robust = (problem.lead(problem.classify(problem.clean)) >= 0) | problem.is_stochastic
    for run_index, point_count in enumerate(point_counts):
        if not len(indices := is_robust.nonzero()[:, 0]):
            break
        progress_range = run_index / len(point_counts), (run_index + 1) / len(point_counts)
        with problem.with_progress_range(*progress_range).select(indices) as subproblem:
            placement = build_placement_problem(subproblem, points[indices, :point_count])
            placed = placement.clean + descent.run(placement, torch.zeros_like(placement.clean), None).delta
            with torch.no_grad():
                leads = placement.lead(placement.sample_logits(placed))
        points[indices, :point_count], added_counts[indices] = placed, point_count
        is_robust[indices] = ~(leads < -problem.min_margin).all(0)
    return replace(to_addition(problem, points), added_counts=added_counts)
