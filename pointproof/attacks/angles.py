"""The search for the worst pose or viewpoint: a quasi-random grid, then local steps from its best points.

With so few dimensions a grid is stronger than gradient descent (Engstrom et al., ICML 2019), and masked
gradients cannot mislead it.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from pointproof.attacks.loop import Iterate, run_steps
from pointproof.attacks.problem import Problem
from pointproof.specs.attacks.angles import Pose, Viewpoint
from pointproof.threats.angular import AngularThreat
from pointproof.threats.base import Perturbation

_POOL_SIZE = 4
_GRID_FRACTION = 0.65
_FINAL_RADIUS_RATIO = 0.15
_LOG_STEP_SIZES = -0.3, -2  # base 10, relative to the smallest successful angle
# By the number of angles. A change to these, or to the search, needs a new `Auto.version`.
_AUTO_QUERY_COUNTS = {1: 200, 2: 200, 3: 400}


def run_angle_search(spec: Pose | Viewpoint, problem: Problem) -> Perturbation:
    return search_angles(problem, spec.steps)


@torch.no_grad()
def search_angles(problem: Problem, query_count: int | None = None) -> Perturbation:
    """Return each cloud's first success, or else its lowest margin. `query_count` is `auto`'s by default."""
    threat, problem = _get_threat(problem), _restrict_capture(problem.calibrate_logits())
    min_margin = problem.widen_stochastic_margin().min_margin
    dimension = len(threat.angle_names)
    query_count = query_count or _AUTO_QUERY_COUNTS[dimension]
    grid_count = max(round(_GRID_FRACTION * query_count), 1)
    proposals = _build_proposals(dimension, grid_count, query_count - grid_count).to(problem.clean)

    def take_step(problem: Problem, iterate: Iterate, pool: Tensor, pool_leads: Tensor) -> None:
        """`pool` (B, P, K) holds the best search coordinates, and `pool_leads` (B, P) their margins."""
        # A grid point competes with the worst entry, and a local step with the entry that it starts from.
        is_local = (iterate.step_index >= grid_count)[:, None]
        slots = torch.where(is_local, iterate.step_index[:, None] % _POOL_SIZE, pool_leads.argmax(1, True))
        origins = pool.take_along_dim(slots[..., None], 1)[:, 0]
        candidate = (proposals[iterate.step_index] + is_local * origins).clamp(0, 1)
        threat = _get_threat(problem)
        lead = problem.lead(problem.classify(*threat.build_clouds(threat.map_from_cube(candidate))))[:, None]
        is_better = (torch.arange(_POOL_SIZE, device=slots.device) == slots) & (lead < pool_leads)
        is_better &= ~iterate.is_finished[:, None]
        torch.where(is_better[..., None], candidate[:, None], pool, out=pool)
        torch.where(is_better, lead, pool_leads, out=pool_leads)
        iterate.is_finished.logical_or_(lead[:, 0] < -min_margin)

    pool = proposals[0].repeat(len(problem.clean), _POOL_SIZE, 1)
    pool_leads = torch.full_like(pool[..., 0], torch.inf)
    run_steps(
        problem, take_step, query_count, Iterate.create(torch.zeros_like(problem.clean)), pool, pool_leads
    )
    best = pool.take_along_dim(pool_leads.argmin(1).view(-1, 1, 1), 1)[:, 0]
    return threat.build_perturbation(threat.map_from_cube(best))


@torch.no_grad()
def minimize_angle(problem: Problem, query_count: int) -> Perturbation:
    """Search a grid within each cloud's smallest successful angle so far, then the surroundings of that."""
    threat, problem = _get_threat(problem), _restrict_capture(problem)
    dimension, grid_count = len(threat.angle_names), max(query_count // 2, 1)
    grid = threat.map_from_cube(_build_proposals(dimension, query_count, 0).to(problem.clean))
    noise = torch.randn(query_count, dimension, generator=torch.Generator().manual_seed(0)).to(grid)
    step_sizes = torch.logspace(*_LOG_STEP_SIZES, query_count - grid_count).to(grid)
    step_sizes = torch.cat([grid.new_zeros(grid_count), step_sizes])[:, None]

    def take_step(problem: Problem, iterate: Iterate, best: Tensor, has_succeeded: Tensor) -> None:
        """`best` (B, K) holds the smallest successful angles, or zeros. `has_succeeded` is (B, 1)."""
        threat, index = _get_threat(problem), iterate.step_index
        size = threat.measure_angles(best).where(has_succeeded, threat.epsilon)
        local = threat.clamp_angles(best + step_sizes[index] * size * noise[index])
        # A quarter of the step is inward, so that any success is an improvement.
        local_size = threat.measure_angles(local).clamp(min=1e-12)
        local = threat.scale_angles(local, (size * (1 - step_sizes[index] / 4) / local_size).clamp(max=1))
        is_local = has_succeeded & (index >= grid_count)[:, None]
        candidate = local.where(is_local, threat.scale_angles(grid[index], size / threat.epsilon))
        lead = problem.lead(problem.sample_logits(*threat.build_clouds(candidate))).amax(0)
        is_success = (lead < -problem.min_margin)[:, None] & ~iterate.is_finished[:, None]
        torch.where(is_success, candidate, best, out=best)
        has_succeeded.logical_or_(is_success)

    best = grid.new_zeros(len(problem.clean), dimension)
    iterate = Iterate.create(torch.zeros_like(problem.clean))
    if not problem.is_stochastic:
        iterate.is_finished.copy_(problem.lead(problem.classify(*threat.build_clouds(best))) < 0)
    run_steps(problem, take_step, query_count, iterate, best, iterate.is_finished[:, None].clone())
    return threat.build_perturbation(best)


def _restrict_capture(problem: Problem) -> Problem:
    return replace(problem, is_capturable=problem.is_capturable and not _get_threat(problem).uses_host)


def _build_proposals(dimension: int, grid_count: int, local_count: int) -> Tensor:
    """(grid_count + local_count, dimension): points of the unit cube, coarse to fine, and then offsets."""
    # A Sobol sequence starts at the lower corner and never reaches the upper one.
    grid = torch.cat([torch.ones(1, dimension), SobolEngine(dimension).draw(grid_count)])[:grid_count]
    radii = grid_count ** (-1 / dimension) * _FINAL_RADIUS_RATIO ** torch.linspace(0, 1, local_count)
    noise = torch.randn(local_count, dimension, generator=torch.Generator().manual_seed(0))
    return torch.cat([grid, 0.5 * radii[:, None] * noise])


def _get_threat(problem: Problem) -> AngularThreat:
    assert isinstance(problem.threat, AngularThreat)
    return problem.threat
