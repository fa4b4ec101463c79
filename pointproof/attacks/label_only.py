"""A decision-based attack: it uses only whether the predicted label meets its goal.

It starts from a perturbation that is adversarial but too large. Each query changes one patch and shrinks
the whole, and is kept if it is still adversarial: a (1+1) evolution strategy, after Dong et al. (CVPR 2019).
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.problem import Problem
from pointproof.ops import gather_points, use_reduced_precision
from pointproof.specs.attacks.queries import LabelOnly
from pointproof.threats.base import Perturbation
from pointproof.threats.norm_balls import normalize_l2

_START_GROWTH, _MAX_FRACTION = 1.1, 1e4
_MIN_PATCH_RADIUS, _MAX_PATCH_RADIUS = 0.05, 0.6
_ERASE_PROBABILITY = 0.5
_INITIAL_SHRINKAGE, _MIN_SHRINKAGE, _MAX_SHRINKAGE = 0.05, 1e-3, 0.3
# The shrinkage adapts until this fraction of the queries is kept.
_ACCEPTANCE_RATE, _ADAPTATION_RATE = 0.25, 0.3
_FLOAT32_STEPS = 16


@dataclass(frozen=True)
class _State:
    """Tensors (B, 1, 1), except `query_counts` (B,).

    Attributes:
        fraction: The size of the iterate, as a multiple of `epsilon`.
        shrinkage: The fraction by which the next query is smaller.
        is_adversarial: Whether the iterate is. Until then each query is a larger random start.
    """

    fraction: Tensor
    shrinkage: Tensor
    is_adversarial: Tensor
    query_counts: Tensor


@torch.no_grad()
def run_label_only(spec: LabelOnly, problem: Problem) -> Perturbation:
    iterate, ones = Iterate.create(torch.zeros_like(problem.clean)), torch.ones_like(problem.unit)
    state = _State(
        ones / _START_GROWTH, _INITIAL_SHRINKAGE * ones, ones == 0, torch.zeros_like(problem.labels)
    )
    run_steps(problem, _take_step, max(spec.steps - _FLOAT32_STEPS, 0), iterate, state)
    # Labels give no margin against rounding, so successes are confirmed, or repaired, as they are scored.
    with use_reduced_precision(False):
        iterate.is_finished.logical_and_(_is_adversarial(problem, iterate.delta))
        run_steps(
            problem.with_progress_range(1, 1), _take_step, min(spec.steps, _FLOAT32_STEPS), iterate, state
        )
    return Perturbation(problem.threat.project(iterate.delta), query_counts=state.query_counts)


def _take_step(problem: Problem, iterate: Iterate, state: _State) -> None:
    is_active, is_adversarial = ~iterate.is_finished, state.is_adversarial
    directions = _mutate(problem.clean, iterate.delta).where(is_adversarial, torch.randn_like(problem.clean))
    fraction = state.fraction * (1 - state.shrinkage).where(is_adversarial, _START_GROWTH)
    fraction = fraction.clamp(1, _MAX_FRACTION)
    candidate = fraction * problem.displacement_threat.project_to_boundary(directions)
    is_success = _is_adversarial(problem, candidate)
    state.query_counts.add_(is_active, alpha=problem.draws)

    is_kept = is_active & (is_success | ~is_adversarial.flatten())
    assign_where(iterate.delta, is_kept, candidate)
    assign_where(state.fraction, is_kept, fraction)
    growth = (_ADAPTATION_RATE * (is_success.view(-1, 1, 1).float() - _ACCEPTANCE_RATE)).exp()
    state.shrinkage.mul_(growth.where(is_adversarial, 1)).clamp_(_MIN_SHRINKAGE, _MAX_SHRINKAGE)
    is_adversarial.logical_or_(is_success.view(-1, 1, 1))
    iterate.is_finished.logical_or_(is_success & (fraction.flatten() <= 1))


def _is_adversarial(problem: Problem, delta: Tensor) -> Tensor:
    """(B, N, 3) → (B,): whether every EOT sample gets a label that meets the goal."""
    return (problem.lead(problem.sample_logits(problem.clean + delta)) < 0).all(0)


def _mutate(clean: Tensor, delta: Tensor) -> Tensor:
    """(B, N, 3) twice → `delta` at an RMS length of 1, with a random patch erased or moved as a whole."""
    batch_size, point_count = clean.shape[:2]
    centers = gather_points(clean, torch.randint(point_count, (batch_size, 1), device=clean.device))
    size, choice = torch.rand_like(clean[:, :1, :2]).split(1, 2)
    radius = _MIN_PATCH_RADIUS * (_MAX_PATCH_RADIUS / _MIN_PATCH_RADIUS) ** size
    patch_mask = (clean - centers).square().sum(2, keepdim=True) <= radius.square()
    patch_delta: Tensor = torch.randn_like(centers) * (choice > _ERASE_PROBABILITY)
    return patch_delta.where(patch_mask, math.sqrt(point_count) * normalize_l2(delta))
