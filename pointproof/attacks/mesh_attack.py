"""Mesh Attack: Adam on vertex offsets, through fresh samples of the surface (Zhang et al., 2023)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.optimizers import Adam
from pointproof.attacks.problem import Problem
from pointproof.ops import compute_nearest_squared_distances, gather_points
from pointproof.specs.attacks.mesh import MeshAttack
from pointproof.threats.base import Perturbation
from pointproof.threats.vertex import VertexThreat

_EDGE_WEIGHT, _LAPLACIAN_WEIGHT = 0.2, 0.5
_MAX_WEIGHT_RATIO = 8


def run_mesh_attack(spec: MeshAttack, problem: Problem) -> Perturbation:
    def take_step(
        problem: Problem, iterate: Iterate, optimizer: Adam, weight: Tensor, has_succeeded: Tensor
    ) -> None:
        threat = problem.threat
        assert isinstance(threat, VertexThreat)
        vertices = (threat.clean + iterate.delta).requires_grad_()
        rows = torch.arange(len(vertices), device=vertices.device)
        clouds = threat.sample_clouds(vertices, rows, has_density_gradient=False)
        logits = problem.classify(clouds)
        points, clean_points = clouds[..., :3], threat.sample_clouds(threat.clean, rows)[..., :3]
        penalty = _compute_chamfer(points, clean_points) + compute_smoothness_penalty(vertices, threat.edges)
        # With a target this is its cross-entropy, and without one that of all wrong classes together.
        loss = F.softplus(problem.lead(logits, soft=True)) + weight * penalty
        gradient = problem.compute_gradient(loss, vertices)
        has_succeeded.logical_or_(problem.lead(logits.detach()) < 0)
        iterate.delta.copy_(threat.project(optimizer.step(iterate.delta, gradient)))

    lower, weight, upper = (
        problem.clean.new_full(problem.labels.shape, ratio * spec.weight)
        for ratio in (0, 1, _MAX_WEIGHT_RATIO)
    )
    for run_index in range(spec.restarts):
        run_problem = problem.with_progress_range(run_index / spec.restarts, (run_index + 1) / spec.restarts)
        iterate = Iterate.create(torch.zeros_like(problem.clean))
        optimizer, has_succeeded = Adam.create(spec.learning_rate, iterate.delta), iterate.is_finished.clone()
        run_steps(run_problem, take_step, spec.steps, iterate, optimizer, weight, has_succeeded)
        assign_where(lower, has_succeeded, weight)
        assign_where(upper, ~has_succeeded, weight)
        torch.lerp(lower, upper, 0.5, out=weight)
    return Perturbation(iterate.delta)


def compute_smoothness_penalty(vertices: Tensor, edges: Tensor) -> Tensor:
    """(B, V, 3), (B, E, 2) → (B,): the mean squared edge length and the mean uniform Laplacian, weighted."""
    is_edge = (edges[..., :1] != edges[..., 1:]).to(vertices)
    vectors = gather_points(vertices, edges).diff(dim=2)[:, :, 0]
    edge_term: Tensor = vectors.square().sum((1, 2)) / is_edge.sum((1, 2))
    # Each end receives the vector to the other end, and a count.
    terms = torch.cat([torch.cat([sign * vectors, is_edge], 2) for sign in (1, -1)], 1)
    ends = edges.mT.flatten(1)[..., None].expand_as(terms)
    sums, degrees = terms.new_zeros(*vertices.shape[:2], 4).scatter_add(1, ends, terms).split(3, 2)
    laplacians: Tensor = (sums / degrees.detach().clamp(min=1)).norm(dim=2)
    laplacian_term: Tensor = laplacians.sum(1) / (degrees > 0).sum((1, 2))
    return _EDGE_WEIGHT * edge_term + _LAPLACIAN_WEIGHT * laplacian_term


def _compute_chamfer(first: Tensor, second: Tensor) -> Tensor:
    """(B, N, 3) twice → (B,): the sum of both directions' mean squared distances."""
    forward, backward = (
        compute_nearest_squared_distances(*pair) for pair in ((first, second), (second, first))
    )
    return forward.mean(1) + backward.mean(1)
