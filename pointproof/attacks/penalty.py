"""The margin loss plus a penalty whose weight is bisected between runs (Carlini and Wagner, S&P 2017)."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pointproof.attacks.batching import assign_where
from pointproof.attacks.margin import MarginObjective
from pointproof.attacks.problem import Problem


@dataclass(frozen=True)
class WeightSearch:
    """Each cloud's penalty `weight` (B,) and its bracket. It doubles while `upper` is infinite."""

    lower: Tensor
    weight: Tensor
    upper: Tensor

    @classmethod
    def create(cls, problem: Problem, initial_weight: float, max_weight: float) -> Self:
        bounds = 0, initial_weight, max_weight
        return cls(*(problem.clean.new_full(problem.labels.shape, value) for value in bounds))

    def update(self, should_increase: Tensor) -> None:
        assign_where(self.lower, should_increase, self.weight)
        assign_where(self.upper, ~should_increase, self.weight)
        self.weight.copy_(
            torch.lerp(self.lower, self.upper, 0.5).where(self.upper.isfinite(), 2 * self.weight)
        )


@dataclass(frozen=True, kw_only=True)
class PenaltyObjective(MarginObjective, ABC):
    search: WeightSearch

    @abstractmethod
    def compute_penalty(self, parameters: Tensor, clouds: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        """Return the penalty (B,), and the distance (B,) that ranks successful iterates."""

    def assess(self, problem: Problem, parameters: Tensor, kappa: float) -> tuple[Tensor, Tensor, Tensor]:
        clouds = problem.clean + self.compute_delta(parameters)
        loss, is_success = self.evaluate(problem, clouds, kappa)
        penalty, distance = self.compute_penalty(parameters, clouds, problem.clean)
        return loss + self.search.weight * penalty, is_success, distance

    def end_run(self, has_succeeded: Tensor, has_improved: Tensor) -> None:
        self.search.update(has_improved)
