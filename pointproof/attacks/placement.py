"""Restates adding points as displacing them from anchors, so that any displacement attack can place them."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.attacks.problem import Problem
from pointproof.ops import find_knn, gather_points
from pointproof.threats.base import Perturbation
from pointproof.threats.norm_balls import PointL2Ball

# The length that step sizes and random starts are relative to. It bounds nothing.
_STEP_RADIUS = 0.5
# A max pool gives no gradient to a copy of a point, so anchors lie slightly off the clean points.
_ANCHOR_DEVIATION = 0.02


class _BoundingSphere(PointL2Ball):
    """Keeps the displaced anchors within the unit ball."""

    def project(self, delta: Tensor) -> Tensor:
        return _clip_to_unit_ball(self.clean + delta) - self.clean


def build_placement_problem(problem: Problem, anchors: Tensor) -> Problem:
    """A problem whose clouds are `anchors` (B, K, 3), which its classifier appends to the clean clouds."""
    # The classifier is called with indices into the whole batch, of which `problem` may be a part.
    all_clouds = problem.clean.new_zeros(len(problem.generators), *problem.clean.shape[1:])
    all_clouds[problem.batch_indices] = problem.clean
    clean_indices = torch.arange(all_clouds.shape[1], device=all_clouds.device)

    def classify(points: Tensor, batch_indices: Tensor, point_indices: Tensor | None) -> Tensor:
        clean = all_clouds.index_select(0, batch_indices.repeat(len(points) // len(batch_indices)))
        nearest_indices = find_knn(points.detach(), clean, 1)[..., 0]
        channel_indices = torch.cat([clean_indices.expand(len(points), -1), nearest_indices], 1)
        return problem.classifier(torch.cat([clean, points], 1), batch_indices, channel_indices)

    threat = _BoundingSphere(_STEP_RADIUS, anchors, torch.ones_like(problem.unit))
    return replace(problem, classifier=classify, threat=threat, is_centered=False)


def find_critical_points(problem: Problem, point_count: int) -> Tensor:
    """(B, point_count, 3): the clean points by descending norm of their gradient, repeated if too few."""
    clouds = problem.clean.clone().requires_grad_()
    gradient = problem.compute_gradient(problem.lead(problem.classify(clouds), soft=True), clouds)
    order = gradient.norm(dim=2).argsort(dim=1, descending=True, stable=True)
    ranks = torch.arange(point_count, device=order.device) % order.shape[1]
    return gather_points(problem.clean, order[:, ranks])


def find_anchors(problem: Problem, point_count: int) -> Tensor:
    """(B, point_count, 3): a start near the critical points."""
    points = find_critical_points(problem, point_count)
    return _clip_to_unit_ball(points + _ANCHOR_DEVIATION * torch.randn_like(points))


def to_addition(problem: Problem, points: Tensor) -> Perturbation:
    return Perturbation(torch.zeros_like(problem.clean), added_points=points)


def _clip_to_unit_ball(points: Tensor) -> Tensor:
    return F.normalize(points, dim=2, eps=1)
