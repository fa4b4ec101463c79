"""SI-Adv: points move only within their tangent planes (Huang et al., CVPR 2022)."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.problem import Problem
from pointproof.ops import find_knn
from pointproof.ops.surface import compute_offsets, estimate_normals
from pointproof.specs.attacks.geometric import SIAdv
from pointproof.specs.attacks.queries import SIAdvQuery
from pointproof.threats.base import Perturbation
from pointproof.threats.norm_balls import normalize_l2

_NORMAL_NEIGHBOR_COUNT = 20


def run_si_adv(spec: SIAdv, problem: Problem) -> Perturbation:
    """A cloud is finished at its first success, past which the authors' loss has no gradient."""
    problem = problem.calibrate_logits()
    step_length = spec.step_size * math.sqrt(3 * problem.clean.shape[1])

    def take_step(problem: Problem, iterate: Iterate) -> None:
        clouds = (problem.clean + iterate.delta).requires_grad_()
        lead = problem.lead(problem.classify(clouds))
        gradient = project_to_tangent_planes(problem.compute_gradient(lead, clouds), clouds.detach())
        if not problem.is_stochastic:
            iterate.is_finished.logical_or_(lead < -problem.min_margin)
        delta = problem.threat.project(iterate.delta - step_length * normalize_l2(gradient))
        assign_where(iterate.delta, ~iterate.is_finished, delta)

    iterate = Iterate.create(torch.zeros_like(problem.clean))
    run_steps(problem, take_step, spec.steps, iterate)
    return Perturbation(iterate.delta)


def run_si_adv_query(spec: SIAdvQuery, problem: Problem) -> Perturbation:
    """Move one point at a time by `epsilon`, forward or else backward, if that lowers the margin."""
    point_count = problem.clean.shape[1]
    sensitivity = project_to_tangent_planes(_estimate_descent_direction(problem), problem.clean)
    order = sensitivity.norm(dim=2).argsort(dim=1, descending=True, stable=True)
    moves = problem.displacement_threat.radius * F.normalize(sensitivity, dim=2, eps=1e-20)
    point_indices = torch.arange(point_count, device=order.device)

    def take_step(
        problem: Problem,
        iterate: Iterate,
        order: Tensor,
        moves: Tensor,
        cursor: Tensor,
        best_lead: Tensor,
        query_counts: Tensor,
    ) -> None:
        """`cursor` (B,) is twice the rank of the point to move, plus 1 for its backward move."""
        is_active = ~iterate.is_finished
        point_mask = point_indices == order.gather(1, cursor[:, None] // 2 % point_count)
        signs = point_mask * (1 - 2 * (cursor[:, None] % 2))
        candidate = iterate.delta + signs[..., None] * moves
        lead = problem.lead(problem.classify(problem.clean + candidate))
        is_better = (lead < best_lead) & is_active
        assign_where(iterate.delta, is_better, candidate)
        assign_where(best_lead, is_better, lead)
        query_counts.add_(is_active, alpha=problem.draws)
        cursor.add_(1 + is_better * (1 - cursor % 2))
        iterate.is_finished.logical_or_((best_lead < -problem.min_margin) | (cursor >= 2 * point_count))

    with torch.no_grad():
        iterate, best_lead = (
            Iterate.create(torch.zeros_like(moves)),
            problem.lead(problem.classify(problem.clean)),
        )
        iterate.is_finished.copy_(best_lead < 0)
        cursor, query_counts = (
            torch.zeros_like(problem.labels),
            torch.full_like(problem.labels, problem.draws),
        )
        state = order, moves, cursor, best_lead, query_counts
        run_steps(problem, take_step, min(spec.steps, 2 * point_count), iterate, *state)
    return Perturbation(iterate.delta, query_counts=query_counts)


def project_to_tangent_planes(vectors: Tensor, points: Tensor) -> Tensor:
    """(B, N, 3) twice → `vectors` without their components along the estimated normals of `points`."""
    normals = estimate_normals(compute_offsets(points, find_knn(points, points, _NORMAL_NEIGHBOR_COUNT)))
    heights: Tensor = torch.linalg.vecdot(vectors, normals)
    return vectors - heights[..., None] * normals


def _estimate_descent_direction(problem: Problem) -> Tensor:
    """(B, N, 3): the surrogate's negative gradient, or noise where there is none."""
    noise = problem.sample_noise()
    if not problem.ensemble:
        return noise
    # With gradient norms of its own, since the surrogate's say nothing of the attacked model's.
    surrogate = replace(
        problem, classifier=problem.ensemble[0], max_gradient_norm=problem.logit_scale.clone()
    )
    clouds = problem.clean.clone().requires_grad_()
    gradient = surrogate.compute_gradient(surrogate.lead(surrogate.classify(clouds)), clouds)
    return 1e-12 * noise - normalize_l2(gradient)
