"""Drops the most salient points, a few at a time (Zheng et al., ICCV 2019)."""

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.problem import Problem
from pointproof.ops import gather_points
from pointproof.specs.attacks.drop import Drop
from pointproof.threats.base import Perturbation


def run_drop(spec: Drop, problem: Problem) -> Perturbation:
    return drop_salient_points(problem, spec.steps, early_stopping=spec.early_stopping)


def drop_salient_points(
    problem: Problem, max_steps: int, aim: Tensor | None = None, early_stopping: bool = True
) -> Perturbation:
    """With `early_stopping`, a misclassified cloud loses no more points. `aim` (B,) are target classes.

    The clouds shrink with each step, so this does not use `run_steps`.
    """
    (batch_size, point_count), drop_count = problem.clean.shape[:2], int(problem.threat.epsilon)
    point_indices = torch.arange(point_count, device=problem.clean.device).expand(batch_size, -1)
    keep_mask = torch.ones_like(point_indices, dtype=torch.bool)
    is_finished = torch.zeros_like(problem.labels, dtype=torch.bool)
    step_count = min(max_steps, drop_count)
    for step_index in range(step_count):
        problem.report_progress(step_index / step_count)
        points = gather_points(problem.clean, point_indices).requires_grad_()
        logits = problem.classify(points, point_indices)
        if early_stopping and not problem.is_stochastic:
            is_finished |= problem.lead(logits) < -problem.min_margin
            if is_finished.all():
                break
        gradient = problem.compute_gradient(problem.compute_loss(logits, aim), points)
        # Moving a point to the center approximates removing it, so saliency is the gain from that move.
        radial = points.detach() - points.detach().median(1, keepdim=True).values
        saliency = torch.linalg.vecdot(gradient, radial) * radial.norm(dim=-1)
        remaining_count = point_count - drop_count * (step_index + 1) // step_count
        point_indices = point_indices.gather(1, saliency.topk(remaining_count, largest=False).indices)
        point_indices = point_indices.sort().values
        keep_mask = keep_mask.where(
            is_finished[:, None], torch.zeros_like(keep_mask).scatter(1, point_indices, True)
        )
    return Perturbation(torch.zeros_like(problem.clean), keep_mask)


@torch.no_grad()
def search_dropped_patches(problem: Problem, query_count: int) -> Perturbation:
    """Use only the model's scores: drop the points nearest to a random center, and keep the best patch."""
    point_count = problem.clean.shape[1]

    def take_step(problem: Problem, iterate: Iterate, keep_mask: Tensor, best_lead: Tensor) -> None:
        center = problem.clean.index_select(1, torch.randint(point_count, (1,), device=keep_mask.device))
        distances = (problem.clean - center).square().sum(-1)
        point_indices = distances.topk(point_count - int(problem.threat.epsilon)).indices.sort().values
        lead = problem.lead(problem.classify(gather_points(problem.clean, point_indices), point_indices))
        is_better = (lead < best_lead) & ~iterate.is_finished
        assign_where(keep_mask, is_better, torch.zeros_like(keep_mask).scatter(1, point_indices, True))
        assign_where(best_lead, is_better, lead)
        iterate.is_finished.logical_or_(best_lead < -problem.min_margin)

    result = problem.threat.make_identity()
    assert result.keep_mask is not None
    best_lead = torch.full_like(problem.logit_scale, torch.inf)
    run_steps(problem, take_step, query_count, Iterate.create(result.delta), result.keep_mask, best_lead)
    return result
