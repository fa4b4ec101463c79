"""Classifies a sequence: frame by frame with the card's `aggregation`, or whole by a network of frames."""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.attacks.problem import Classifier
from pointproof.errors import InputError
from pointproof.evaluation.classifier import MAX_BATCH_POINTS, Batch, BatchClassifier, DefenseFunction
from pointproof.networks.model import Model, normalize
from pointproof.runtime import fork_seeded_rng
from pointproof.specs.cards import Card


class ClipClassifier(BatchClassifier):
    """For a network that takes (B, T, N, C). Maps V versions of all frames, (V · T, M, 3), to (V, classes).

    The frames are defended separately, but normalized together, so that the network sees their motion.
    """

    def __init__(
        self,
        model: Model,
        batch: Batch,
        is_strict: bool,
        defend: DefenseFunction | None = None,
        tilts_normals: bool = False,
    ) -> None:
        padded_defend = partial(_defend_and_pad, defend) if defend else None
        super().__init__(model, batch, is_strict, padded_defend, tilts_normals)
        self._card, self._run = model.card.model_copy(update={"normalization": "none"}), self._run_clips
        self._model = model

    def _run_clips(self, clouds: Tensor) -> Tensor:
        clips = clouds.unflatten(0, (-1, len(self._batch.points)))
        return self._model.run(normalize(clips.flatten(1, 2), self._model.card).view_as(clips))


def _defend_and_pad(defend: DefenseFunction, clouds: Tensor) -> list[Tensor]:
    """Where a defense leaves frames of different sizes, repeat points up to the largest."""
    parts = defend(clouds)
    indices = torch.arange(max(part.shape[1] for part in parts), device=clouds.device)
    return [torch.cat([part.index_select(1, indices % part.shape[1]) for part in parts])]


def aggregate_logits(frame_logits: Tensor, card: Card) -> Tensor:
    """(..., T, classes) → (..., classes), whose maximum is at the sequence's class.

    A vote has no gradient, so it is given that of the mean.
    """
    mean = frame_logits.mean(-2)
    if card.aggregation == "mean-logits":
        return mean
    return _compute_vote_scores(frame_logits.detach()) + (mean - mean.detach()).nan_to_num(0)


def count_votes(frame_logits: Tensor) -> Tensor:
    """(..., T, classes) → (..., classes)."""
    return F.one_hot(frame_logits.argmax(-1), frame_logits.shape[-1]).sum(-2)


def _compute_vote_scores(frame_logits: Tensor) -> Tensor:
    """Half of each class's k-th largest margin in a frame, where k is the number of votes that wins.

    It is positive only for the classes with k votes, and varies with the logits while the vote does not.
    """
    first, second = frame_logits.topk(2).values.split(1, -1)
    margins = frame_logits - torch.where(frame_logits == first, second, first)
    majority = frame_logits.shape[-2] // 2 + 1
    ranks = count_votes(frame_logits).amax(-1, keepdim=True).clamp(max=majority) - 1
    return margins.sort(-2, descending=True).values.take_along_dim(ranks[..., None], -2).squeeze(-2) / 2


class SequenceClassifier:
    """A `Classifier` of the frames in `batch` that returns the sequence's logits for each of them."""

    def __init__(
        self,
        model: Model,
        batch: Batch,
        is_strict: bool,
        defend: DefenseFunction | None = None,
        tilts_normals: bool = False,
    ) -> None:
        classifier_type = ClipClassifier if model.card.frames else BatchClassifier
        self._classifier: Classifier = classifier_type(model, batch, is_strict, defend, tilts_normals)
        self.card, self.clean = model.card, batch.points
        self.frame_indices = torch.arange(len(batch.points), device=model.device)

    def __call__(self, points: Tensor, batch_indices: Tensor, point_indices: Tensor | None = None) -> Tensor:
        if len(batch_indices) < len(self.clean):
            points = self._add_clean_frames(points, batch_indices)
        return self.classify_versions(points, point_indices).repeat_interleave(len(batch_indices), 0)

    def classify_versions(self, points: Tensor, point_indices: Tensor | None = None) -> Tensor:
        """V versions of all frames, (V · T, M, 3) → logits (V, classes)."""
        if self.card.frames:
            return self._classifier(points, self.frame_indices, point_indices)
        frame_indices = self.frame_indices.repeat(len(points) // len(self.clean))
        logits = self.classify_frames(points, frame_indices, point_indices)
        return aggregate_logits(logits.unflatten(0, (-1, len(self.clean))), self.card)

    def classify_frames(self, points: Tensor, frame_indices: Tensor, point_indices: Tensor | None) -> Tensor:
        """(R, M, 3) → (R, classes), with the activations of only one chunk of frames in memory at a time."""

        def classify_chunk(chunk: Tensor, rows: slice) -> Tensor:
            return self._classifier(
                chunk, frame_indices[rows], None if point_indices is None else point_indices[rows]
            )

        chunk_size = max(MAX_BATCH_POINTS.get(points.device.type, 0) // points.shape[1], 1)
        if len(points) <= chunk_size:
            return classify_chunk(points, slice(None))
        logits: Tensor = _RecomputedChunks.apply(points, classify_chunk, chunk_size)
        return logits

    def _add_clean_frames(self, points: Tensor, batch_indices: Tensor) -> Tensor:
        """An attack that finishes some frames early must succeed with the others, as if those were clean."""
        if points.shape[1:] != self.clean.shape[1:]:
            raise InputError("This attack finishes the frames separately, so it cannot attack a sequence.")
        versions = points.unflatten(0, (-1, len(batch_indices)))
        return (
            self.clean.expand(len(versions), -1, -1, -1).index_copy(1, batch_indices, versions).flatten(0, 1)
        )


class _RecomputedChunks(torch.autograd.Function):
    """Gradient checkpointing. Torch's own keeps what a fused operator stores outside `save_for_backward`."""

    @staticmethod
    def forward(
        ctx: Any, points: Tensor, classify: Callable[[Tensor, slice], Tensor], chunk_size: int
    ) -> Tensor:
        seed = int(torch.randint(2**62, ()))

        def classify_seeded(chunk: Tensor, rows: slice) -> Tensor:
            with fork_seeded_rng(seed + rows.start, chunk.device):
                return classify(chunk, rows)

        ctx.chunks = [slice(start, start + chunk_size) for start in range(0, len(points), chunk_size)]
        # On CUDA the backward pass has its own thread, which lacks this one's back end and precision.
        ctx.context, ctx.classify = copy_context(), classify_seeded
        ctx.save_for_backward(points)
        return torch.cat([classify_seeded(points[rows], rows) for rows in ctx.chunks])

    @staticmethod
    def backward(ctx: Any, grad_logits: Tensor) -> tuple[Tensor, None, None]:
        (points,) = ctx.saved_tensors
        gradient = torch.zeros_like(points)
        for rows in ctx.chunks:
            with torch.enable_grad():
                chunk = points[rows].detach().requires_grad_()
                logits = ctx.context.run(ctx.classify, chunk, rows)
            if logits.requires_grad:
                gradient[rows] = torch.autograd.grad(
                    logits, chunk, grad_logits[rows], materialize_grads=True
                )[0]
        return gradient, None, None
