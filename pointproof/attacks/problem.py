"""The input of an attack."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from pointproof.attacks.batching import select_batch
from pointproof.attacks.losses import compute_logit_difference, compute_margin
from pointproof.networks.model import Model
from pointproof.threats.base import DisplacementThreat, ThreatModel

Helpers = Callable[[str], Model]
"""Loads an auxiliary network, such as an autoencoder, by the name that a spec gives it."""

# The logit margin by which an iterate must succeed under `strict`, so that rounding cannot undo it.
_MIN_MARGIN = 0.05
# The standard deviation of the logits of a classifier trained with the plain cross-entropy, which is what
# the published margins and penalty weights assume.
_CALIBRATED_DEVIATION = 8.0
# A random model is scored on a sample that the attack never saw, so a success needs a wider margin.
STOCHASTIC_MARGIN_FACTOR = 10


class Classifier(Protocol):
    def __call__(self, points: Tensor, batch_indices: Tensor, point_indices: Tensor | None, /) -> Tensor:
        """(V · B, M, 3) → logits (V · B, classes), for V versions of the clouds at `batch_indices` (B,)."""


@dataclass(frozen=True)
class Problem:
    """A batch of clouds to attack, z up and on the unit sphere. Every tensor has the batch first.

    Attributes:
        labels: (B,), the classes to move away from.
        batch_indices: (B,), each cloud's index in the batch that `classifier` and `generators` refer to.
        max_gradient_norm: (B,), the largest L1 norm of any gradient so far: NaN if one was, -1 if none.
        logit_scale: (B,), the factor that `lead` applies to the logits.
        targets: (B,), the classes to reach, or None if any other will do.
        ensemble: The further classifiers among the spec's helpers, with their classes in the same order.
        is_strict: Whether the protocol is `strict`.
        is_centered: Whether `classifier` centers each cloud, and so ignores a translation.
        is_stochastic: Whether `classifier` is random, so that one success may be due to chance.
        draws: The number of EOT samples that `classify` averages.
        is_capturable: Whether a CUDA graph may replay `classifier`, which must not draw on the host.
        min_margin: The `lead` that a successful iterate must stay below, negated.
        report_progress: Takes the fraction of the work that is done. It raises if the job is canceled.
    """

    classifier: Classifier
    threat: ThreatModel
    labels: Tensor
    helpers: Helpers
    generators: Sequence[torch.Generator]
    batch_indices: Tensor
    max_gradient_norm: Tensor
    logit_scale: Tensor
    targets: Tensor | None = None
    ensemble: Sequence[Classifier] = ()
    is_strict: bool = True
    is_centered: bool = False
    is_stochastic: bool = False
    draws: int = 1
    is_capturable: bool = False
    min_margin: float = _MIN_MARGIN
    report_progress: Callable[[float], None] = lambda fraction: None

    @classmethod
    def create(
        cls,
        classifier: Classifier,
        threat: ThreatModel,
        labels: Tensor,
        helpers: Helpers,
        seeds: Sequence[int],
        is_strict: bool = True,
        **options: Any,
    ) -> Self:
        ones = threat.clean.new_ones(len(labels))
        return cls(
            classifier,
            threat,
            labels,
            helpers,
            generators=[torch.Generator().manual_seed(seed) for seed in seeds],
            batch_indices=torch.arange(len(labels), device=labels.device),
            max_gradient_norm=-ones,
            logit_scale=ones,
            is_strict=is_strict,
            min_margin=_MIN_MARGIN if is_strict else 0,
            **options,
        )

    @property
    def clean(self) -> Tensor:
        """(B, N, 3)."""
        return self.threat.clean

    @property
    def unit(self) -> Tensor:
        """(B, 1, 1), the length of the unit that the spec's sizes are given in."""
        return self.threat.unit

    @property
    def displacement_threat(self) -> DisplacementThreat:
        """`threat`, for an attack that moves points."""
        assert isinstance(self.threat, DisplacementThreat)
        return self.threat

    def classify(self, points: Tensor, point_indices: Tensor | None = None) -> Tensor:
        """(V · B, M, 3) → logits (V · B, classes), for any number V of versions of the batch.

        If the points are a subset, `point_indices` (V · B, M) says which, so that they keep their channels.
        """
        logits = self.sample_logits(points, point_indices)
        return logits.mean(0) if self.draws > 1 else logits.squeeze(0)

    def sample_logits(self, points: Tensor, point_indices: Tensor | None = None) -> Tensor:
        """Like `classify`, with each EOT sample apart: (draws, V · B, classes)."""
        if self.draws > 1:
            points = points.repeat(self.draws, 1, 1)
            point_indices = None if point_indices is None else point_indices.repeat(self.draws, 1)
        logits = self.classifier(points, self.batch_indices, point_indices)
        return logits.reshape(self.draws, -1, logits.shape[1])

    def lead(self, logits: Tensor, soft: bool = False) -> Tensor:
        """(..., B, classes) → (..., B): the margin that is left to the attack's goal. Negative is success.

        `soft` takes the log-sum-exp of the other classes, in place of their maximum.
        """
        logits = logits * self.logit_scale[:, None]
        if self.targets is None:
            return compute_margin(logits, self.labels, soft)
        return -compute_margin(logits, self.targets, soft)

    def compute_loss(self, logits: Tensor, aim: Tensor | None = None) -> Tensor:
        """(..., B, classes) → (..., B): the soft `lead`, or the margin over the classes in `aim` (B,)."""
        if aim is None:
            return self.lead(logits, soft=True)
        return compute_logit_difference(logits, self.labels, aim) * self.logit_scale

    def compute_gradient(self, loss: Tensor, clouds: Tensor) -> Tensor:
        """The gradient (B, N, 3) of `loss` (B,), made finite. A zero or non-finite one is reported later."""
        if loss.requires_grad:
            (gradient,) = torch.autograd.grad(loss.sum(), clouds, materialize_grads=True)
        else:
            gradient = torch.zeros_like(clouds)
        norm = torch.linalg.vector_norm(gradient, 1, dim=(1, 2))
        torch.maximum(self.max_gradient_norm, norm, out=self.max_gradient_norm)
        return gradient.nan_to_num(0, 0, 0)

    def pool_cost(self, cost: Tensor) -> Tensor:
        """(B,) → (B,). The frames of a sequence get their mean, so that they select the same iterate."""
        return cost

    def sample_noise(self) -> Tensor:
        """(B, N, 3) from a standard normal. A cloud's noise depends on neither its batch nor the device."""
        shape, generators = self.clean.shape[1:], [self.generators[i] for i in self.batch_indices.tolist()]
        return torch.stack([torch.randn(shape, generator=generator) for generator in generators]).to(
            self.clean
        )

    @torch.no_grad()
    def calibrate_logits(self) -> Self:
        """Under `strict`, this problem with a `lead` that does not depend on the scale of the logits."""
        if not self.is_strict:
            return self
        # A single cloud can lie on the decision boundary, where two logits have no spread. Add two rotations.
        logits = torch.stack([self.classify(self.clean.roll(shift, 2)) for shift in range(3)], 1)
        logits = logits.where(logits.isfinite(), torch.nan)
        deviation = (logits - logits.nanmean(2, keepdim=True)).square().nanmean((1, 2)).sqrt()
        scale = torch.where(deviation > 0, _CALIBRATED_DEVIATION / deviation, 1)
        return replace(self, logit_scale=scale, min_margin=_MIN_MARGIN * _CALIBRATED_DEVIATION)

    def widen_stochastic_margin(self, factor: float = STOCHASTIC_MARGIN_FACTOR) -> Self:
        """This problem, for an attack that keeps the best of many evaluations, which chance would favor."""
        return replace(self, min_margin=factor * self.min_margin) if self.is_stochastic else self

    def with_progress_range(self, start: float, end: float) -> Self:
        """This problem, for a part of the attack that takes its progress from `start` to `end`."""
        report = self.report_progress
        return replace(self, report_progress=lambda fraction: report(start + (end - start) * fraction))

    @contextmanager
    def select(self, indices: Tensor) -> Iterator[Self]:
        """The problem of only the clouds at `indices`. Their gradient norms are recorded here on exit."""
        subproblem = select_batch(self, indices)
        yield subproblem
        self.max_gradient_norm[indices] = subproblem.max_gradient_norm
