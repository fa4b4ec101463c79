"""3D-Adv: the margin loss plus the L2 norm, with a binary search on its weight (Xiang et al., CVPR 2019)."""

from torch import Tensor

from pointproof.attacks.margin import compute_l2_norm, minimize_with_adam
from pointproof.attacks.penalty import PenaltyObjective, WeightSearch
from pointproof.attacks.problem import Problem
from pointproof.specs.attacks.margin import Adv3D
from pointproof.threats.base import Perturbation

_INITIAL_WEIGHT, _MAX_WEIGHT = 10, 80


def run_adv3d(spec: Adv3D, problem: Problem) -> Perturbation:
    search = WeightSearch.create(problem, _INITIAL_WEIGHT, _MAX_WEIGHT)
    return minimize_with_adam(spec, problem, _L2Objective(search=search))


class _L2Objective(PenaltyObjective):
    def compute_penalty(self, parameters: Tensor, clouds: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        return compute_l2_norm(clouds - clean), compute_l2_norm(parameters.detach())
