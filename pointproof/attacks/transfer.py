"""Pointproof's own attack, optimized for transfer to other models at a bounded distortion.

Each step takes the gradient on a random subsample of the cloud, jittered and warped, so the perturbation
cannot overfit the few critical points of one network.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.problem import Problem
from pointproof.ops import find_knn, gather_points, sample_farthest_points
from pointproof.ops.distances import compute_inlier_mask, compute_mean_knn_squared_distances
from pointproof.specs.attacks.transfer import TransferAttack
from pointproof.specs.defenses import SOR
from pointproof.threats.base import Perturbation
from pointproof.threats.norm_balls import clip_l2_norm, normalize_l2

_MOMENTUM = 0.9
_FIRST_STEP, _LAST_STEP = 0.4, 0.03
_MIN_SUBSAMPLE_SIZE = 64
_WAVE_AMPLITUDE, _WAVE_FREQUENCY = 0.5, 4
_SWAP_NEIGHBOR_COUNT = 12
_KMEANS_ITERATION_COUNT = 5
_MAX_CONTRACTION_FRACTION = 0.6
_SOR = SOR()


@dataclass(frozen=True)
class Clusters:
    """Points that move together: `indices` (B, N) is each point's cluster.

    `contraction` (B, N, 3) moves each point toward its cluster's centroid.
    """

    indices: Tensor
    contraction: Tensor

    @classmethod
    def create(cls, problem: Problem, mean_size: float, max_l2: Tensor) -> Self:
        """Run k-means from farthest points. `max_l2` (B, 1, 1) bounds the norm of `contraction`."""
        clean = problem.clean
        cluster_count = math.ceil(clean.shape[1] / mean_size)
        seeds = gather_points(clean, sample_farthest_points(clean, cluster_count, problem.labels * 0))
        centroids = seeds
        for _ in range(_KMEANS_ITERATION_COUNT):
            indices = find_knn(clean, centroids, 1)[..., 0]
            centroids = _average_by_index(clean, indices, seeds)
        contraction = problem.threat.project(gather_points(centroids, indices) - clean)
        return cls(indices, clip_l2_norm(contraction, max_l2, (1, 2)))

    def average(self, values: Tensor) -> Tensor:
        """(B, N, 3) → (B, N, 3): the mean over each point's cluster."""
        return gather_points(_average_by_index(values, self.indices, values), self.indices)


def run_transfer(spec: TransferAttack, problem: Problem) -> Perturbation:
    radius = min(spec.l2, spec.epsilon * math.sqrt(problem.clean.shape[1]))
    step_sizes = torch.linspace(_FIRST_STEP, _LAST_STEP, spec.steps).to(problem.clean)

    def compute_direction(problem: Problem, delta: Tensor) -> Tensor:
        clouds = (problem.clean + delta).requires_grad_()
        losses = [
            _compute_augmented_loss(spec, replace(problem, classifier=classifier), clouds)
            for classifier in (problem.classifier, *problem.ensemble)
        ]
        return problem.compute_gradient(torch.stack(losses).mean(0), clouds)

    def project(problem: Problem, delta: Tensor) -> Tensor:
        return clip_l2_norm(problem.threat.project(delta), spec.l2 * problem.unit, (1, 2))

    def move_points(problem: Problem, iterate: Iterate, velocity: Tensor, neighbor_indices: Tensor) -> None:
        velocity.mul_(_MOMENTUM).add_(normalize_l2(compute_direction(problem, iterate.delta)))
        step = iterate.lookup(step_sizes) * (radius * problem.unit) * normalize_l2(velocity)
        clouds = problem.clean + iterate.delta - step
        permutation = find_shortening_swaps(problem.clean, clouds, neighbor_indices)
        velocity.copy_(gather_points(velocity, permutation))
        iterate.delta.copy_(project(problem, gather_points(clouds, permutation) - problem.clean))

    def move_clusters(
        problem: Problem, iterate: Iterate, velocity: Tensor, clusters: Clusters, shift: Tensor
    ) -> None:
        velocity.mul_(_MOMENTUM).add_(
            normalize_l2(clusters.average(compute_direction(problem, iterate.delta)))
        )
        # The contraction has zero mean within a cluster, so it is orthogonal to the cluster's shift.
        spent = clusters.contraction.square().sum((1, 2), keepdim=True)
        max_shift = ((radius * problem.unit).square() - spent).sqrt()
        step = iterate.lookup(step_sizes) * max_shift * normalize_l2(velocity)
        shift.copy_(clip_l2_norm(problem.threat.project(shift - step), max_shift, (1, 2)))
        iterate.delta.copy_(project(problem, clusters.contraction + shift))

    clean = problem.clean
    iterate, velocity = Iterate.create(torch.zeros_like(clean)), torch.zeros_like(clean)
    if spec.cluster_size == 1:
        neighbor_indices = find_knn(clean, clean, _SWAP_NEIGHBOR_COUNT)
        run_steps(problem, move_points, spec.steps, iterate, velocity, neighbor_indices)
    else:
        clusters = Clusters.create(
            problem, spec.cluster_size, _MAX_CONTRACTION_FRACTION * radius * problem.unit
        )
        run_steps(problem, move_clusters, spec.steps, iterate, velocity, clusters, torch.zeros_like(clean))
    return Perturbation(iterate.delta)


def find_shortening_swaps(clean: Tensor, clouds: Tensor, neighbor_indices: Tensor) -> Tensor:
    """Return a permutation (B, N) of `clouds` (B, N, 3) that lowers their L2 distance to `clean`.

    The set of points stays the same, so the attack gets that distance back to spend. Two points swap if each
    is the other's best partner among its `neighbor_indices` (B, N, k).
    """
    clean_offsets, offsets = (gather_points(x, neighbor_indices) - x[:, :, None] for x in (clean, clouds))
    # Swapping i and j changes the squared distance by 2 (clean_i − clean_j) · (clouds_i − clouds_j).
    changes, ranks = torch.linalg.vecdot(clean_offsets, offsets).min(2)
    partners = neighbor_indices.gather(2, ranks[..., None])[..., 0]
    identity = torch.arange(clean.shape[1], device=clean.device)
    return partners.where((partners.gather(1, partners) == identity) & (changes < 0), identity)


def _compute_augmented_loss(spec: TransferAttack, problem: Problem, clouds: Tensor) -> Tensor:
    """(B, N, 3) → (B,)."""
    point_indices = _sample_point_indices(spec, clouds.detach())
    points = gather_points(clouds, point_indices)
    points = points + spec.jitter * torch.randn_like(points)
    warp = torch.eye(3, device=clouds.device) + spec.warp * torch.randn_like(clouds[:, :3])
    return problem.lead(problem.classify(points @ warp, point_indices), soft=True)


def _sample_point_indices(spec: TransferAttack, clouds: Tensor) -> Tensor:
    """(B, N, 3) → (B, M): a random subsample whose density follows a random plane wave."""
    point_count = clouds.shape[1]
    wave_vectors = _WAVE_FREQUENCY * torch.randn_like(clouds[:, :1])
    phases = torch.linalg.vecdot(clouds, wave_vectors) + math.tau * torch.rand_like(clouds[:, :1, 0])
    priorities = torch.rand_like(phases) + _WAVE_AMPLITUDE * phases.sin()
    # A cluster's points are each other's nearest neighbors, so they are no outliers.
    if spec.outlier_removal and spec.cluster_size == 1:
        inlier_mask = compute_inlier_mask(compute_mean_knn_squared_distances(clouds, _SOR.k), _SOR.alpha)
        is_filtered = torch.rand_like(phases[:, :1]) < spec.outlier_removal
        priorities = priorities.masked_fill(is_filtered & ~inlier_mask, -torch.inf)
    subsample_size = min(max(round(spec.share * point_count), _MIN_SUBSAMPLE_SIZE), point_count)
    indices: Tensor = priorities.topk(subsample_size, sorted=False).indices
    return indices


def _average_by_index(values: Tensor, indices: Tensor, defaults: Tensor) -> Tensor:
    """values (B, N, 3), indices (B, N) → means (B, K, 3), with `defaults` (B, K, 3) for unused indices."""
    return defaults.scatter_reduce(
        1, indices[..., None].expand_as(values), values, "mean", include_self=False
    )
