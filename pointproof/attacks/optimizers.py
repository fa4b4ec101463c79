"""Adam, with all of its state in tensors that have the batch first and are updated in place."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Adam:
    learning_rate: float
    mean: Tensor
    mean_square: Tensor
    step_count: Tensor

    @classmethod
    def create(cls, learning_rate: float, parameters: Tensor) -> Self:
        step_count = parameters.new_zeros(len(parameters), 1, 1, dtype=torch.float64)
        return cls(learning_rate, torch.zeros_like(parameters), torch.zeros_like(parameters), step_count)

    def step(self, parameters: Tensor, gradient: Tensor) -> Tensor:
        """(B, N, 3) twice → the next parameters."""
        self.step_count.add_(1)
        self.mean.lerp_(gradient, 0.1)
        self.mean_square.lerp_(gradient.square(), 0.001)
        step_size = (-self.learning_rate / (1 - _BETA1**self.step_count)).to(gradient.dtype)
        correction = (1 - _BETA2**self.step_count).to(gradient.dtype)
        return parameters.addcdiv(
            step_size * self.mean, (self.mean_square / correction).sqrt_().add_(_EPSILON)
        )
