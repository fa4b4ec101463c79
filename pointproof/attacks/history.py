"""Records the loss and the prediction of an attack's iterates (ε-Mesh, figure 7)."""

from dataclasses import dataclass, field
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.attacks.loop import Iterate
from pointproof.attacks.losses import compute_margin
from pointproof.attacks.problem import Problem
from pointproof.specs.history import History
from pointproof.threats.base import Perturbation

_MAX_INTERVAL_COUNT = 250
_MAX_LOSS = 1e30


@dataclass(frozen=True)
class HistoryRecorder:
    """`losses` (B, S) and `is_correct` (B, S) are those of the iterates after `step_indices` (B, S) steps."""

    step_indices: Tensor
    losses: Tensor
    is_correct: Tensor

    @classmethod
    def create(cls, clean: Tensor, step_count: int) -> Self:
        interval_count = min(step_count, _MAX_INTERVAL_COUNT)
        indices = torch.arange(interval_count + 1, device=clean.device) * step_count // interval_count
        indices = indices.repeat(len(clean), 1)
        return cls(indices, clean.new_zeros(indices.shape), torch.zeros_like(indices, dtype=torch.bool))

    @torch.no_grad()
    def record(self, problem: Problem, iterate: Iterate, logits: Tensor) -> None:
        """Record `logits` (B, classes) if the current step is in `step_indices`."""
        is_current = self.step_indices == iterate.step_index[:, None]
        loss = F.softplus(-compute_margin(logits, problem.labels, soft=True))
        loss = loss.nan_to_num(_MAX_LOSS, _MAX_LOSS)  # JSON has no infinity
        torch.where(is_current, loss[:, None], self.losses, out=self.losses)
        self.is_correct.logical_or_(is_current & (logits.argmax(1) == problem.labels)[:, None])

    def build_history(self, batch_index: int) -> History:
        return History(
            steps=self.step_indices[batch_index].tolist(),
            loss=self.losses[batch_index].tolist(),
            accuracy=self.is_correct[batch_index].float().tolist(),
        )


@dataclass(frozen=True)
class RecordedPerturbation(Perturbation):
    recorder: HistoryRecorder = field(kw_only=True)


def get_history(perturbation: Perturbation, batch_index: int) -> History | None:
    if isinstance(perturbation, RecordedPerturbation):
        return perturbation.recorder.build_history(batch_index)
    return None
