"""Attacks one sequence, with a perturbation for each frame or with shared barycentric coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pointproof.attacks.sequence import TemporalSmoother
from pointproof.evaluation.attack_runner import SequenceOptions
from pointproof.evaluation.classifier import Batch, DefenseFunction
from pointproof.evaluation.preparation import PreparedInput
from pointproof.evaluation.sequence_classifier import SequenceClassifier
from pointproof.networks.model import Model
from pointproof.shapes.correspondence import iterate_matches
from pointproof.shapes.shape import Floats, Shape, get_middle
from pointproof.specs.attack_base import AttackSpec
from pointproof.threats.barycentric import BarycentricBasis, apply_offsets, get_edges


@dataclass(frozen=True)
class SequenceAttack:
    """The clouds that are attacked as one batch, and how the results become the sequence's frames."""

    inputs: Sequence[PreparedInput]
    options: SequenceOptions
    build_frames: Callable[[list[Shape]], list[Shape]] = list


def build_sequence_attack(prepared: PreparedInput, attack: AttackSpec, model: Model) -> SequenceAttack:
    frames, is_tracked = prepared.frames, prepared.surface.has_shared_topology
    max_change = attack.get_coordinate_bound() if is_tracked else None
    if max_change is None:
        smoother = _build_smoother(frames, is_tracked, attack.temporal_weight, model.device)
        return SequenceAttack(frames, SequenceOptions(SequenceClassifier, smoother))
    # The attack moves the middle frame's points: once, or once for each frame.
    inputs = [get_middle(frames)] * (len(frames) if max_change else 1)
    smoother = _build_smoother(inputs, True, attack.temporal_weight, model.device)
    build_classifier = partial(_BarycentricClassifier, frames, max_change, attack.get_sampled_frame_count())
    build_frames = partial(_move_frames, frames, max_change, attack.epsilon)
    return SequenceAttack(inputs, SequenceOptions(build_classifier, smoother), build_frames)


def _build_smoother(
    frames: Sequence[PreparedInput], is_tracked: bool, weight: float, device: torch.device
) -> TemporalSmoother | None:
    if not weight or len(frames) == 1:
        return None
    previous_indices, reversed_indices = (
        torch.from_numpy(np.stack([*iterate_matches(map(_normalize_points, order), is_tracked)])).to(device)
        for order in (frames, frames[::-1])
    )
    return TemporalSmoother(weight, previous_indices, reversed_indices.flip(0))


class _BarycentricClassifier:
    """A `Classifier` of versions of the middle frame, whose displacements it carries over to all frames.

    With shared coordinates and a `sampled_frame_count`, each call evaluates only that many frames.
    """

    def __init__(
        self,
        frames: Sequence[PreparedInput],
        max_change: float,
        sampled_frame_count: int | None,
        model: Model,
        middle: Batch,
        is_strict: bool,
        defend: DefenseFunction | None,
        tilts_normals: bool,
    ) -> None:
        batch = Batch.from_clouds(
            [f.cloud for f in frames], [f.transform for f in frames], model.card, model.axes
        )
        self._classifier, self._middle = SequenceClassifier(model, batch, is_strict, defend), middle.points
        self._edges = torch.stack([get_edges(_normalize_triangles(frame)).to(model.axes) for frame in frames])
        self._basis = BarycentricBasis(_normalize_triangles(get_middle(frames)), max_change, model.axes)
        is_sampled = sampled_frame_count and sampled_frame_count < len(frames) and not model.card.frames
        self._sampled_frame_count = sampled_frame_count if is_sampled else None

    def __call__(self, points: Tensor, batch_indices: Tensor, point_indices: Tensor | None = None) -> Tensor:
        deltas = points.unflatten(0, (-1, len(self._middle))) - self._middle
        offsets = torch.stack([self._basis.compute_offsets(delta) for delta in deltas])
        if self._sampled_frame_count:
            logits = self._classify_sampled_frames(offsets, self._sampled_frame_count)
        else:
            logits = self._classifier.classify_versions(self._move(offsets, slice(None)))
        return logits.repeat_interleave(len(self._middle), 0)

    def _move(self, offsets: Tensor, frame_indices: Tensor | slice) -> Tensor:
        """(V, 1 or T, N, 2) → V versions of the F frames at `frame_indices`, (V · F, N, 3)."""
        clean, edges = self._classifier.clean[frame_indices], self._edges[frame_indices]
        return (clean + apply_offsets(offsets, edges)).flatten(0, 1)

    def _classify_sampled_frames(self, offsets: Tensor, sampled_count: int) -> Tensor:
        """The mean logits (V, classes) of evenly spaced frames, from a random first one."""
        frame_count = len(self._edges)
        steps = torch.arange(sampled_count) * frame_count + torch.randint(frame_count, ())
        frame_indices = (steps // sampled_count).to(offsets.device)
        points = self._move(offsets, frame_indices)
        logits = self._classifier.classify_frames(points, frame_indices.repeat(len(offsets)), None)
        return logits.reshape(len(offsets), sampled_count, -1).mean(1)


def _move_frames(
    frames: Sequence[PreparedInput], max_change: float, epsilon: float, attacked: list[Shape]
) -> list[Shape]:
    """Carry the displacements of `attacked`, versions of the middle frame, over to all frames in float64."""
    middle = get_middle(frames)
    deltas = torch.from_numpy(np.stack([cloud.vertices - middle.cloud.vertices for cloud in attacked]))
    basis = BarycentricBasis(torch.from_numpy(middle.compute_relative_triangles()), max_change, deltas)
    offsets = basis.clip_offsets(basis.compute_offsets(deltas), epsilon).expand(len(frames), -1, -1)
    clouds = []
    for frame, frame_offsets in zip(frames, offsets, strict=True):
        edges = get_edges(torch.from_numpy(frame.compute_relative_triangles()))
        delta = apply_offsets(frame_offsets, edges)
        clouds.append(replace(frame.cloud, vertices=frame.cloud.vertices + delta.numpy()))
    return clouds


def _normalize_triangles(frame: PreparedInput) -> Tensor:
    return torch.from_numpy(frame.normalize_triangles())


def _normalize_points(frame: PreparedInput) -> Floats:
    return frame.transform.to_unit_sphere(frame.cloud.vertices)
