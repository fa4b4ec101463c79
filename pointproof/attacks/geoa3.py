"""GeoA3: the cross-entropy plus Chamfer, Hausdorff and curvature penalties (Wen et al., TPAMI 2020)."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pointproof.attacks.losses import compute_cross_entropy_loss
from pointproof.attacks.margin import minimize_with_adam
from pointproof.attacks.penalty import PenaltyObjective, WeightSearch
from pointproof.attacks.problem import Problem
from pointproof.ops import compute_nearest_squared_distances, find_knn, gather_points
from pointproof.ops.surface import (
    NEIGHBOR_COUNT,
    compute_curvature,
    compute_offsets,
    estimate_normals,
    find_neighbors,
)
from pointproof.specs.attacks.geometric import GeoA3
from pointproof.threats.base import Perturbation

_INITIAL_WEIGHT, _INITIAL_DEVIATION = 10, 1e-3
_HAUSDORFF_WEIGHT = 0.1


def run_geoa3(spec: GeoA3, problem: Problem) -> Perturbation:
    search = WeightSearch.create(problem, _INITIAL_WEIGHT, math.inf)
    objective = GeoA3Objective.from_clean(problem.clean, search, uses_cross_entropy=spec.loss == "ce")
    return minimize_with_adam(spec, problem, objective)


@dataclass(frozen=True, kw_only=True)
class GeoA3Objective(PenaltyObjective):
    """`normals` (B, N, 3) and `curvature` (B, N) are the clean cloud's."""

    normals: Tensor
    curvature: Tensor
    uses_cross_entropy: bool

    @classmethod
    def from_clean(cls, clean: Tensor, search: WeightSearch, uses_cross_entropy: bool) -> Self:
        offsets = compute_offsets(clean, find_neighbors(clean))
        normals = estimate_normals(offsets)
        curvature = compute_curvature(offsets, normals)
        return cls(search=search, normals=normals, curvature=curvature, uses_cross_entropy=uses_cross_entropy)

    def initialize(self, problem: Problem) -> Tensor:
        return _INITIAL_DEVIATION * problem.sample_noise()

    def evaluate(self, problem: Problem, clouds: Tensor, kappa: float) -> tuple[Tensor, Tensor]:
        if not self.uses_cross_entropy:
            return super().evaluate(problem, clouds, kappa)
        logits = problem.classify(clouds)
        # The negated cross-entropy is flat where the model is confident, and unbounded once it is fooled.
        # Under `strict`, all the wrong classes together are the target instead.
        is_targeted = problem.is_strict or problem.targets is not None
        loss = compute_cross_entropy_loss(problem.lead(logits, soft=True), is_targeted)
        return loss, problem.lead(logits.detach()) < -problem.min_margin

    def compute_penalty(self, parameters: Tensor, clouds: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        nearest_indices = find_knn(clouds, clean, 1)[..., 0]
        to_clean = (gather_points(clean, nearest_indices) - clouds).square().sum(-1)
        chamfer = to_clean.mean(1) + compute_nearest_squared_distances(clean, clouds).mean(1)
        offsets = compute_offsets(clouds, find_knn(clouds, clouds, NEIGHBOR_COUNT + 1))
        curvature = compute_curvature(offsets, gather_points(self.normals, nearest_indices))
        curvature_change = torch.square(curvature - self.curvature.gather(1, nearest_indices)).mean(1)
        penalty = chamfer + _HAUSDORFF_WEIGHT * to_clean.amax(1) + curvature_change
        return penalty, penalty

    def end_run(self, has_succeeded: Tensor, has_improved: Tensor) -> None:
        self.search.update(has_succeeded)
