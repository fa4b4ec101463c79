"""`auto`: a fixed cascade of attacks, each on the clouds that are still classified correctly.

Any change that alters its results needs a new `Auto.version`.
"""

from functools import partial

from torch import Tensor

from pointproof.attacks.angles import search_angles
from pointproof.attacks.cascade import (
    Incumbent,
    Stage,
    build_descent_stage,
    build_probe_stages,
    is_close,
    run_cascade,
)
from pointproof.attacks.drop import drop_salient_points, search_dropped_patches
from pointproof.attacks.mesh_deform import run_mesh_cascade
from pointproof.attacks.momentum import MomentumDescent
from pointproof.attacks.placement import build_placement_problem, find_anchors, to_addition
from pointproof.attacks.problem import Problem
from pointproof.attacks.random_search import search_patches
from pointproof.specs.attacks.any_budget import Auto
from pointproof.threats.angular import AngularThreat
from pointproof.threats.base import DisplacementThreat, Perturbation
from pointproof.threats.mesh import MeshThreat
from pointproof.threats.point_addition import PointAdditionThreat


def run_auto(spec: Auto, problem: Problem) -> Perturbation:
    if isinstance(problem.threat, PointAdditionThreat):
        anchors = find_anchors(problem, problem.threat.max_added_count)
        placement = build_placement_problem(problem, anchors)
        return to_addition(problem, anchors + run_cascade(placement, _DISPLACEMENT_STAGES).delta)
    if isinstance(problem.threat, AngularThreat):
        return search_angles(problem)
    if isinstance(problem.threat, MeshThreat):
        return run_mesh_cascade(problem)
    return run_cascade(
        problem, _DISPLACEMENT_STAGES if isinstance(problem.threat, DisplacementThreat) else _REMOVAL_STAGES
    )


def _search(query_count: int, problem: Problem, incumbent: Incumbent) -> Perturbation:
    return search_patches(problem, query_count, incumbent.perturbation.delta, stop_on_success=True)


def _drop(step_count: int, rank: int | None, problem: Problem, incumbent: Incumbent) -> Perturbation:
    return drop_salient_points(problem, step_count, incumbent.get_aim(rank))


def _is_search_effective(incumbent: Incumbent) -> Tensor:
    """A sign of masked gradients: ten times the last search's gain would remove the remaining margin."""
    return incumbent.lead < 10 * incumbent.last_gain


# The class that is easiest to reach is often far down the clean ranking, so many get a few steps each.
_PROBE = MomentumDescent(10, step_size=1, momentum=0.7)
_PROBE_MAX_RATIOS = [2] * 3 + [1] * 6 + [0.5] * 15
_DISPLACEMENT_STAGES = (
    build_descent_stage(MomentumDescent(40, step_size=1, momentum=0.7), "clean"),
    build_descent_stage(MomentumDescent(40, step_size=0.5, momentum=0.9, jitter=0.5), "random"),
    *build_probe_stages(_PROBE, _PROBE_MAX_RATIOS),
    *(build_descent_stage(MomentumDescent(40, 1, 0.7), "clean", 0.6, rank) for rank in range(3)),
    build_descent_stage(MomentumDescent(120, 0.3, 0.8), "best", 1),
    *(build_descent_stage(MomentumDescent(100, 1, 0.7, 0.4), "clean", 0.25, rank) for rank in range(5)),
    *[build_descent_stage(MomentumDescent(100, 2, 0.7), "random", 0.2)] * 2,
    build_descent_stage(MomentumDescent(300, 1, 0.7, 0.4), "best", 0.1),
    build_descent_stage(MomentumDescent(200, 0.25, 0.9), "best", 0.2),
    Stage(partial(_search, 50)),
    Stage(partial(_search, 500), _is_search_effective),
)
_REMOVAL_STAGES = (
    Stage(partial(_drop, 40, None)),
    *(Stage(partial(_drop, 40, rank), partial(is_close, 3, rank=rank)) for rank in range(3)),
    Stage(partial(_drop, 200, None), partial(is_close, 1)),
    Stage(lambda problem, incumbent: search_dropped_patches(problem, 100)),
)
