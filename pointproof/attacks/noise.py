"""The control: a random perturbation as large as an attack's, which does not depend on the model."""

from pointproof.attacks.problem import Problem
from pointproof.specs.attacks.any_budget import Noise
from pointproof.threats.base import Perturbation


def run_noise(spec: Noise, problem: Problem) -> Perturbation:
    return problem.threat.make_random_perturbation(problem.sample_noise())
