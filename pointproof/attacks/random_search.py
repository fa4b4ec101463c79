"""Random search on the model's scores alone, after the Square Attack (Andriushchenko et al., ECCV 2020)."""

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.problem import Problem
from pointproof.specs.attacks.any_budget import RandomSearch
from pointproof.threats.base import Perturbation

_FIRST_PATCH_FRACTION, _LAST_PATCH_FRACTION = 0.2, 0.005


def run_random_search(spec: RandomSearch, problem: Problem) -> Perturbation:
    return _search_patches(problem, spec.steps, torch.zeros_like(problem.clean), stop_on_success=False)


def search_patches(problem: Problem, query_count: int, start: Tensor, stop_on_success: bool) -> Perturbation:
    """From `start` (B, N, 3), move a random patch to the boundary, and keep each improvement."""
    return Perturbation(_search_patches(problem, query_count, start, stop_on_success).delta)


@torch.no_grad()
def _search_patches(problem: Problem, query_count: int, start: Tensor, stop_on_success: bool) -> Perturbation:
    point_count, decay = start.shape[1], _LAST_PATCH_FRACTION / _FIRST_PATCH_FRACTION
    sizes = [
        round(point_count * _FIRST_PATCH_FRACTION * decay ** (i / query_count)) for i in range(query_count)
    ]
    patch_sizes = torch.tensor(sizes, device=start.device).clamp(min=1)

    def take_step(problem: Problem, iterate: Iterate, best_lead: Tensor, query_counts: Tensor) -> None:
        query_counts.add_(best_lead >= -problem.min_margin, alpha=problem.draws)
        threat, clean = problem.displacement_threat, problem.clean
        center = clean.index_select(1, torch.randint(point_count, (1,), device=clean.device))
        distances = (clean - center).square().sum(-1, keepdim=True)
        patch_mask = distances <= distances.sort(1).values.gather(1, iterate.lookup(patch_sizes) - 1)
        patch_delta = threat.project_to_boundary(torch.randn_like(clean[:, :1]) * patch_mask)
        candidate = threat.replace_patch(iterate.delta, patch_delta, patch_mask)
        lead = problem.lead(problem.classify(clean + candidate))
        is_better = (lead < best_lead) & ~iterate.is_finished
        assign_where(iterate.delta, is_better, candidate)
        assign_where(best_lead, is_better, lead)
        if stop_on_success:
            iterate.is_finished.logical_or_(best_lead < -problem.min_margin)

    iterate = Iterate.create(start)
    best_lead = problem.lead(problem.classify(problem.clean + start))
    query_counts = torch.full_like(iterate.step_index, problem.draws)
    run_steps(problem, take_step, query_count, iterate, best_lead, query_counts)
    return Perturbation(iterate.delta, query_counts=query_counts)
