"""AOF: attacks a cloud and its low-frequency component at once (Liu et al., 2022)."""

from dataclasses import dataclass

from torch import Tensor

from pointproof.attacks.margin import MarginObjective, Transform, minimize_with_adam
from pointproof.attacks.problem import Problem
from pointproof.ops import build_low_pass_filter
from pointproof.specs.attacks.margin import AOF
from pointproof.threats.base import Perturbation


def run_aof(spec: AOF, problem: Problem) -> Perturbation:
    low_pass = build_low_pass_filter(problem.clean, spec.m, spec.k)
    if spec.band == "high":
        return minimize_with_adam(spec, problem, MarginObjective(constraint=_HighPassFilter(low_pass)))
    return minimize_with_adam(spec, problem, MarginObjective.from_views([LowBandView(low_pass)], spec.gamma))


@dataclass(frozen=True)
class LowBandView:
    """A straight-through low-pass filter: the authors optimize the low band as free coordinates."""

    low_pass: Transform

    def __call__(self, clouds: Tensor) -> Tensor:
        return clouds + (self.low_pass(clouds.detach()) - clouds.detach())


@dataclass(frozen=True)
class _HighPassFilter:
    low_pass: Transform

    def __call__(self, delta: Tensor) -> Tensor:
        return delta - self.low_pass(delta)
