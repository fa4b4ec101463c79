"""AdvPC: attacks a cloud and its reconstruction by an autoencoder at once (Hamdi et al., ECCV 2020)."""

from pointproof.attacks.margin import MarginObjective, minimize_with_adam
from pointproof.attacks.problem import Problem
from pointproof.specs.attacks.margin import AdvPC
from pointproof.threats.base import Perturbation


def run_advpc(spec: AdvPC, problem: Problem) -> Perturbation:
    reconstruct = problem.helpers(spec.autoencoder).run
    return minimize_with_adam(spec, problem, MarginObjective.from_views([reconstruct], spec.gamma))
