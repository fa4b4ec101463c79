"""The problem of one sequence: its frames are the batch, and each frame has the sequence's logits.

Every decision that an attack takes from the logits is then the same for all frames, while its threat model
and its geometry apply to each frame. So any attack runs on a sequence unchanged.
"""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from pointproof.attacks.problem import Problem


class TemporalSmoother:
    """Minimizes Σ |d[t] − g[t]|² + `weight` · Σ |d[t] − d[t − 1]|² over d, for a gradient g (T, N, 3).

    Smoothing each step, unlike a penalty in the loss, does not depend on the scale of the logits.
    """

    def __init__(self, weight: float, previous_indices: Tensor, next_indices: Tensor) -> None:
        """Both (T − 1, N): the rows in frame t of frame t + 1's points, and the reverse."""
        self._weight, self._previous_indices, self._next_indices = weight, previous_indices, next_indices
        # The pivots of the tridiagonal system, for the Thomas algorithm.
        self._pivots = [1 + weight]
        for is_interior in [True] * (len(previous_indices) - 1) + [False]:
            self._pivots.append(1 + weight * (1 + is_interior) - weight**2 / self._pivots[-1])

    def __call__(self, gradient: Tensor) -> Tensor:
        result = gradient.clone()
        for index, pivot in enumerate(self._pivots):
            if index:
                result[index].add_(result[index - 1][self._previous_indices[index - 1]], alpha=self._weight)
            result[index].div_(pivot)
        for index in reversed(range(len(result) - 1)):
            following = result[index + 1][self._next_indices[index]]
            result[index].add_(following, alpha=self._weight / self._pivots[index])
        return result


@dataclass(frozen=True)
class SequenceProblem(Problem):
    """`smoother` applies to the gradients of all `frame_count` clouds with all their points."""

    frame_count: int = 0
    smoother: TemporalSmoother | None = None

    @classmethod
    def from_problem(cls, problem: Problem, smoother: TemporalSmoother | None) -> Self:
        values = {field.name: getattr(problem, field.name) for field in fields(problem)}
        # The classifier seeds each chunk of frames on the host, which a CUDA graph would freeze.
        values["is_capturable"] = False
        return cls(**values, frame_count=len(problem.clean), smoother=smoother)

    def compute_gradient(self, loss: Tensor, clouds: Tensor) -> Tensor:
        gradient = super().compute_gradient(loss, clouds)
        is_whole = gradient.shape == (self.frame_count, *self.clean.shape[1:])
        return self.smoother(gradient) if self.smoother and is_whole else gradient

    def pool_cost(self, cost: Tensor) -> Tensor:
        return torch.mean(cost, 0).expand_as(cost)
