"""The voting classifiers: their certified predictions, and the differentiable form that attacks use.

A vote takes the whole cloud as its file holds it. Resampling and normalization come after the noise or the
partition, since a certificate would not cover their effect otherwise.
"""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pointproof.analysis import certificates
from pointproof.defenses.voting import partition_points
from pointproof.errors import InputError
from pointproof.evaluation.classifier import Batch, BatchClassifier
from pointproof.networks.model import Model
from pointproof.ops import use_reduced_precision
from pointproof.planning.preprocessing import (
    UnitSphereTransform,
    derive_seed,
    resample_indices,
    resolve_channel_names,
    sample_model_input,
)
from pointproof.runtime import fork_seeded_rng, use_reproducible_cuda
from pointproof.shapes.shape import Floats, Shape
from pointproof.specs.cards import MIN_POINTS
from pointproof.specs.results import Certificate, ClassScore, Prediction
from pointproof.specs.voting import ABSTAINED, Partition, Smoothing, SmoothRotation, VotingDefense

_MAX_BATCH_POINTS = {"cpu": 2**14, "cuda": 2**17}
_TOP_CLASS_COUNT = 3


class VotingClassifier(BatchClassifier):
    """Returns the log of the mean class probabilities over random versions (Salman et al., NeurIPS 2019)."""

    def __init__(
        self, model: Model, batch: Batch, defense: VotingDefense, tilts_normals: bool = False
    ) -> None:
        super().__init__(model, batch, is_strict=True, tilts_normals=tilts_normals)
        self._defense = defense

    def classify_versions(self, clouds: Tensor, batch_indices: Tensor, copy_count: int) -> Tensor:
        """(B, N, C) → logits (V, B, classes) of independent random versions, from `copy_count` copies."""
        radii = self._batch.radii[batch_indices].repeat(copy_count, 1, 1)
        versions = self._defense.load()(self._defense, clouds.repeat(copy_count, 1, 1), self._card, radii)
        logits = super()._classify(versions, batch_indices.repeat(len(versions) // len(clouds)))
        return logits.reshape(-1, len(clouds), logits.shape[1])

    def _classify(self, clouds: Tensor, batch_indices: Tensor) -> Tensor:
        logits = self.classify_versions(clouds, batch_indices, self._defense.attack_copies)
        return logits.log_softmax(2).logsumexp(0) - math.log(len(logits))


@dataclass(frozen=True)
class Voter:
    """Certifies predictions of `model` for clouds with the axes `up`. `check_canceled` may raise."""

    model: Model
    up: str
    seed: int
    check_canceled: Callable[[], None]

    @torch.no_grad()
    def predict(self, shape: Shape, defense: VotingDefense) -> Prediction:
        """Raises InputError if the model cannot take `shape`."""
        reject_sequence(shape)
        cloud = shape
        if shape.faces is not None:
            cloud, _ = sample_model_input(shape, self.model.card, derive_seed(self.seed, "sample", ""))
        names = resolve_channel_names(cloud, self.model.card)
        table = np.column_stack([cloud.vertices, *(cloud.channels[name] for name in names)])
        with use_reproducible_cuda(self.model.device), use_reduced_precision(False):
            if isinstance(defense, Partition):
                return self._predict_by_partition(table, defense)
            assert isinstance(defense, Smoothing)
            return self._predict_by_smoothing(table, defense)

    def _predict_by_smoothing(self, table: Floats, defense: Smoothing) -> Prediction:
        batch, transform = self._build_batch(table)
        # Seeding by content makes the errors of different shapes' certificates independent.
        seed = derive_seed(self.seed, "vote", hashlib.sha256(table.tobytes()).hexdigest())
        with fork_seeded_rng(seed, self.model.device):
            winner = int(self._sample_votes(batch, defense, defense.selection_samples).argmax())
            votes = self._sample_votes(batch, defense, defense.samples)
        bound = certificates.compute_probability_bound(int(votes[winner]), defense.samples, defense.alpha)
        input_radius = None
        if isinstance(defense, SmoothRotation):
            radius = certificates.compute_yaw_radius(bound, defense.sigma)
        else:
            input_radius = (
                certificates.compute_normalized_radius(bound, defense.sigma, table[:, :3])
                if self.model.card.normalization == "unit-sphere"
                else certificates.compute_gaussian_radius(bound, defense.sigma)
            )
            radius = input_radius / transform.radius
        certificate = Certificate(
            kind=defense.certificate_kind,
            abstained=bound <= 0.5,
            radius=radius,
            input_radius=input_radius,
            votes=int(votes[winner]),
            of=defense.samples,
            alpha=defense.alpha,
        )
        return self._build_prediction(winner, votes, certificate)

    def _sample_votes(self, batch: Batch, defense: Smoothing, sample_count: int) -> NDArray[np.int64]:
        classifier = VotingClassifier(self.model, batch, defense)
        clouds = torch.cat([batch.points, batch.channels], 2)
        batch_indices = clouds.new_zeros(1, dtype=torch.long)
        point_count = max(clouds.shape[1], self.model.card.points)
        # A random model may share one draw across a batch, and the bound needs independent votes.
        max_points = 0 if self.model.card.random else _MAX_BATCH_POINTS.get(self.model.device.type, 0)
        batch_size, votes = max(max_points // point_count, 1), self._create_votes()
        for start in range(0, sample_count, batch_size):
            self.check_canceled()
            logits = classifier.classify_versions(
                clouds, batch_indices, min(batch_size, sample_count - start)
            )
            _add_votes(votes, logits[:, 0])
        return votes.numpy(force=True)

    def _predict_by_partition(self, table: Floats, defense: Partition) -> Prediction:
        totals = self._create_votes()
        for group in partition_points(table, defense.groups):
            self.check_canceled()
            if len(group) >= MIN_POINTS and np.linalg.norm(np.ptp(group[:, :3], axis=0)) > 1e-100:
                _add_votes(totals, self._classify_group(group))
        votes = totals.numpy(force=True)
        certificate = Certificate(
            kind=defense.certificate_kind,
            abstained=not votes.any(),
            radius=certificates.compute_partition_radius(votes),
            votes=int(votes.max()),
            of=defense.groups,
            alpha=0,
        )
        return self._build_prediction(int(votes.argmax()), votes, certificate)

    def _classify_group(self, group: Floats) -> Tensor:
        """(M, C) → logits (1, classes) that depend on nothing but `group`.

        It runs alone, since a batch's size changes the rounding, and on fixed seeds instead of the job's.
        """
        card = self.model.card
        if len(group) > card.point_count_range[1]:
            group = group[resample_indices(len(group), card, np.random.default_rng(0))]
        batch, _ = self._build_batch(group)
        with fork_seeded_rng(0, self.model.device):
            classifier = BatchClassifier(self.model, batch, is_strict=True)
            return classifier(batch.points, batch.points.new_zeros(1, dtype=torch.long))

    def _build_batch(self, table: Floats) -> tuple[Batch, UnitSphereTransform]:
        cloud = Shape(table[:, :3], channels=dict(zip(self.model.card.channels, table[:, 3:].T, strict=True)))
        transform = UnitSphereTransform.fit(cloud.vertices, self.up)
        return Batch.from_clouds([cloud], [transform], self.model.card, self.model.axes), transform

    def _create_votes(self) -> Tensor:
        return torch.zeros(len(self.model.card.classes), dtype=torch.long, device=self.model.device)

    def _build_prediction(
        self, winner: int, votes: NDArray[np.int64], certificate: Certificate
    ) -> Prediction:
        classes = self.model.card.classes
        top = [
            ClassScore(label=classes[index], confidence=votes[index] / certificate.of)
            for index in np.argsort(-votes, kind="stable")[:_TOP_CLASS_COUNT]
        ]
        label, confidence = (
            (ABSTAINED, 0) if certificate.abstained else (classes[winner], certificate.votes / certificate.of)
        )
        return Prediction(label=label, confidence=confidence, top=top, certificate=certificate)


def reject_sequence(shape: Shape) -> None:
    if shape.frames:
        raise InputError("A voting defense certifies single clouds, but this shape is a sequence.")


def _add_votes(votes: Tensor, logits: Tensor) -> None:
    """Count each row of `logits` (V, classes) in `votes` (classes,). A row with NaN or +inf casts no vote."""
    votes.index_add_(0, logits.argmax(1), logits.amax(1).isfinite().long())
