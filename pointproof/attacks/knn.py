"""The kNN attack: the margin loss plus Chamfer and outlier penalties (Tsai et al., AAAI 2020)."""

from torch import Tensor

from pointproof.attacks.margin import MarginObjective, minimize_with_adam
from pointproof.attacks.problem import Problem
from pointproof.ops.distances import (
    compute_inlier_mask,
    compute_mean_knn_squared_distances,
    compute_nearest_squared_distances,
)
from pointproof.specs.attacks.margin import KNN
from pointproof.threats.base import Perturbation

_CHAMFER_WEIGHT, _OUTLIER_WEIGHT = 5, 3
_NEIGHBOR_COUNT, _OUTLIER_DEVIATIONS = 5, 1.05


def run_knn(spec: KNN, problem: Problem) -> Perturbation:
    return minimize_with_adam(spec, problem, MarginObjective(penalty=compute_knn_penalty))


def compute_knn_penalty(clouds: Tensor, clean: Tensor) -> Tensor:
    """(B, N, 3) twice → (B,): the distance to the clean points, and each outlier's to its neighbors."""
    spacing = compute_mean_knn_squared_distances(clouds, _NEIGHBOR_COUNT)
    outlier_penalty = _OUTLIER_WEIGHT * spacing * ~compute_inlier_mask(spacing, _OUTLIER_DEVIATIONS)
    return (_CHAMFER_WEIGHT * compute_nearest_squared_distances(clouds, clean) + outlier_penalty).sum(1)
