"""ε-Mesh: PGD with each point projected back onto its triangle (Cengiz et al., 2024)."""

from torch import Tensor

from pointproof.attacks.pgd import run_projected_descent
from pointproof.attacks.problem import Problem
from pointproof.specs.attacks.gradient import EpsMesh
from pointproof.threats.base import Perturbation
from pointproof.threats.norm_balls import normalize_l2
from pointproof.threats.triangle import TriangleThreat


def run_eps_mesh(spec: EpsMesh, problem: Problem) -> Perturbation:
    def update(problem: Problem, delta: Tensor, gradient: Tensor, step_size: Tensor) -> Tensor:
        threat = problem.threat
        assert isinstance(threat, TriangleThreat)
        project = threat.projector.project_central if spec.projection == "central" else threat.project
        return project(delta - step_size * normalize_l2(gradient))

    return run_projected_descent(spec, problem, update)
