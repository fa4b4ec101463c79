"""AdvPC and AOF at once (Liu et al., 2022, appendix E)."""

from pointproof.attacks.aof import LowBandView
from pointproof.attacks.margin import MarginObjective, minimize_with_adam
from pointproof.attacks.problem import Problem
from pointproof.ops import build_low_pass_filter
from pointproof.specs.attacks.margin import AdvPCAOF
from pointproof.threats.base import Perturbation


def run_advpc_aof(spec: AdvPCAOF, problem: Problem) -> Perturbation:
    reconstruct = problem.helpers(spec.autoencoder).run
    low_band = LowBandView(build_low_pass_filter(problem.clean, spec.m, spec.k))
    return minimize_with_adam(spec, problem, MarginObjective.from_views([reconstruct, low_band], spec.gamma))
