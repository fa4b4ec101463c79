"""HiT-ADV: a smooth deformation by Gaussian kernels, where the surface is complex (Lou et al., 2024)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.attacks.margin import compute_l2_norm, minimize_with_adam
from pointproof.attacks.penalty import PenaltyObjective, WeightSearch
from pointproof.attacks.problem import Problem
from pointproof.ops import compute_nearest_squared_distances, gather_points, sample_farthest_points
from pointproof.ops.surface import compute_curvature, compute_offsets, estimate_normals, find_neighbors
from pointproof.specs.attacks.geometric import HiTADV
from pointproof.threats.base import Perturbation

_INITIAL_WEIGHT, _MAX_WEIGHT = 10, 80
_SALIENCY_WEIGHT, _CHAMFER_WEIGHT = 0.001, 1e-4
_MIN_WIDTH, _MAX_WIDTH = 0.1, 1.2
_SEEDS_PER_CENTER = 4 / 3
# Adam's steps do not depend on a parameter's scale, so this factor is the ratio of the learning rates.
WIDTH_SCALE = 0.6


def run_hit_adv(spec: HiTADV, problem: Problem) -> Perturbation:
    clean = problem.clean
    neighbor_indices = find_neighbors(clean)
    offsets = compute_offsets(clean, neighbor_indices)
    curvature = compute_curvature(offsets, estimate_normals(offsets))
    complexity = gather_points(curvature[..., None], neighbor_indices).std((2, 3))
    scores = _rescale(complexity) + _SALIENCY_WEIGHT * _rescale(_compute_saliency(problem))
    center_indices = select_centers(clean, scores, neighbor_indices, min(spec.centers, clean.shape[1]))
    centers = gather_points(clean, center_indices)
    objective = HiTObjective(
        search=WeightSearch.create(problem, _INITIAL_WEIGHT, _MAX_WEIGHT),
        distances=torch.cdist(clean, centers, compute_mode="donot_use_mm_for_euclid_dist"),
        center_curvature=_rescale(curvature.gather(1, center_indices)),
    )
    # The blend is within the budget up to the rounding of a TF32 product.
    return Perturbation(problem.threat.project(minimize_with_adam(spec, problem, objective).delta))


def select_centers(points: Tensor, scores: Tensor, neighbor_indices: Tensor, center_count: int) -> Tensor:
    """(B, center_count) indices: spread seeds, each moved to its neighborhood's best score (B, N)."""
    seed_count = min(round(center_count * _SEEDS_PER_CENTER), points.shape[1])
    seeds = sample_farthest_points(points, seed_count, torch.zeros_like(neighbor_indices[:, 0, 0]))[..., None]
    candidates = torch.cat([seeds, neighbor_indices.take_along_dim(seeds, 1)], 2)
    best_scores, columns = gather_points(scores[..., None], candidates)[..., 0].max(2, keepdim=True)
    return candidates.gather(2, columns)[..., 0].gather(1, best_scores[..., 0].topk(center_count).indices)


@dataclass(frozen=True, kw_only=True)
class HiTObjective(PenaltyObjective):
    """Its parameters (B, K, 4) are each kernel's displacement, and its width over WIDTH_SCALE.

    Attributes:
        distances: (B, N, K), from each clean point to each kernel's center.
        center_curvature: (B, K), scaled to [0, 1].
    """

    distances: Tensor
    center_curvature: Tensor

    def initialize(self, problem: Problem) -> Tensor:
        uniform = torch.rand(*self.center_curvature.shape, 4, device=self.distances.device).to(self.distances)
        widths = _MIN_WIDTH + (_MAX_WIDTH - _MIN_WIDTH) * uniform[..., 3:]
        return torch.cat([problem.displacement_threat.radius * uniform[..., :3], widths / WIDTH_SCALE], 2)

    def project(self, problem: Problem, delta: Tensor) -> Tensor:
        widths = delta[..., 3:].clamp(_MIN_WIDTH / WIDTH_SCALE, _MAX_WIDTH / WIDTH_SCALE)
        return torch.cat([problem.threat.project(delta[..., :3]), widths], 2)

    def compute_delta(self, parameters: Tensor) -> Tensor:
        widths = WIDTH_SCALE * parameters[:, None, :, 3]
        return (self.distances * (-0.5 / widths.square())).softmax(2) @ parameters[..., :3]

    def compute_penalty(self, parameters: Tensor, clouds: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        widths = WIDTH_SCALE * parameters[..., 3]
        size = (compute_l2_norm(parameters[..., :3]) + compute_l2_norm(1 - widths)) / widths.shape[1]
        # Wide kernels belong on flat regions, where a sharp deformation would show.
        visibility = F.cosine_similarity(
            self.center_curvature, (widths - _MIN_WIDTH) / (_MAX_WIDTH - _MIN_WIDTH)
        )
        chamfer = compute_nearest_squared_distances(clouds, clean).mean(1)
        return size + visibility + _CHAMFER_WEIGHT * chamfer, size


def _compute_saliency(problem: Problem) -> Tensor:
    """(B, N): the gain from moving each point toward the median."""
    clouds = problem.clean.clone().requires_grad_()
    gradient = problem.compute_gradient(problem.lead(problem.classify(clouds), soft=True), clouds)
    radial = problem.clean - problem.clean.median(1, keepdim=True).values
    saliency: Tensor = torch.linalg.vecdot(gradient, radial) * radial.norm(dim=-1)
    return saliency


def _rescale(values: Tensor) -> Tensor:
    """Each row of (B, N) to [0, 1]."""
    low, high = values.aminmax(dim=1, keepdim=True)
    return (values - low) / (high - low).clamp(min=1e-30)
