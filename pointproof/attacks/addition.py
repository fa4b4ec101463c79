"""Adds independent points or compact clusters, kept near the surface (Xiang et al., CVPR 2019)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pointproof.attacks.margin import minimize_with_adam
from pointproof.attacks.penalty import PenaltyObjective, WeightSearch
from pointproof.attacks.placement import build_placement_problem, find_critical_points, to_addition
from pointproof.attacks.problem import Problem
from pointproof.ops import compute_nearest_squared_distances, gather_points
from pointproof.specs.attacks.addition import AddClusters, AddPoints
from pointproof.threats.base import Perturbation

# The initial and the largest weight of each penalty.
_WEIGHTS = {"chamfer": (5e3, 4e4), "hausdorff": (200, 900), "clusters": (5, 30)}
_CLUSTER_CHAMFER_WEIGHT = 0.1
_CRITICAL_POINT_COUNT, _CLUSTER_RADIUS = 128, 0.2
# Enough to break ties with the copied points at the reduced precision of an attack's passes.
_INITIAL_DEVIATION = 1e-3


def run_add_points(spec: AddPoints, problem: Problem) -> Perturbation:
    objective = PointsObjective(
        search=WeightSearch.create(problem, *_WEIGHTS[spec.distance]),
        surface=problem.clean,
        is_hausdorff=spec.distance == "hausdorff",
    )
    return _place_points(spec, problem, find_critical_points(problem, spec.epsilon), objective)


def run_add_clusters(spec: AddClusters, problem: Problem) -> Perturbation:
    objective = ClustersObjective(
        search=WeightSearch.create(problem, *_WEIGHTS["clusters"]),
        surface=problem.clean,
        cluster_count=spec.clusters,
    )
    critical_points = find_critical_points(problem, _CRITICAL_POINT_COUNT)
    anchors = select_clusters(critical_points, spec.clusters, spec.epsilon // spec.clusters)
    return _place_points(spec, problem, anchors, objective)


def _place_points(
    spec: AddPoints | AddClusters, problem: Problem, anchors: Tensor, objective: PenaltyObjective
) -> Perturbation:
    placement = build_placement_problem(problem, anchors)
    return to_addition(problem, anchors + minimize_with_adam(spec, placement, objective).delta)


def select_clusters(points: Tensor, cluster_count: int, cluster_size: int) -> Tensor:
    """(B, M, 3) → (B, cluster_count · cluster_size, 3), from the largest connected groups of `points`.

    A group gives its first points, repeated if it has too few.
    """
    is_connected = torch.cdist(points, points) < _CLUSTER_RADIUS
    for _ in range(points.shape[1].bit_length()):
        is_connected = is_connected.float() @ is_connected.float() > 0
    is_free, clusters = torch.ones_like(is_connected[:, 0]), []
    for _ in range(cluster_count):
        seed_indices = (is_connected.sum(2) * is_free).argmax(1)
        is_member = is_connected.take_along_dim(seed_indices.view(-1, 1, 1), 1)[:, 0]
        ranks = torch.arange(cluster_size, device=points.device) % is_member.sum(1, keepdim=True)
        member_indices = is_member.int().argsort(dim=1, descending=True, stable=True)
        clusters.append(gather_points(points, member_indices.gather(1, ranks)))
        is_free &= ~is_member
    return torch.cat(clusters, 1)


@dataclass(frozen=True, kw_only=True)
class PointsObjective(PenaltyObjective):
    """The squared distance of the added points to the clean cloud `surface` (B, N, 3): mean or maximum."""

    surface: Tensor
    is_hausdorff: bool = False

    def initialize(self, problem: Problem) -> Tensor:
        return _INITIAL_DEVIATION * problem.sample_noise()

    def compute_penalty(self, parameters: Tensor, clouds: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        distances = compute_nearest_squared_distances(clouds, self.surface)
        penalty = distances.amax(1) if self.is_hausdorff else distances.mean(1)
        return penalty, penalty


@dataclass(frozen=True, kw_only=True)
class ClustersObjective(PointsObjective):
    """Adds up the diameters of the clusters, which are consecutive runs of the added points."""

    cluster_count: int

    def compute_penalty(self, parameters: Tensor, clouds: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        clusters = clouds.unflatten(1, (self.cluster_count, -1))
        differences = clusters[:, :, None] - clusters[:, :, :, None]
        diameters = torch.linalg.vector_norm(differences, dim=-1).amax((2, 3))
        chamfer = super().compute_penalty(parameters, clouds, clean)[0]
        penalty = diameters.sum(1) + _CLUSTER_CHAMFER_WEIGHT * chamfer
        return penalty, penalty
