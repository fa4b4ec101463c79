"""The function that is both scored and attacked: defenses, preprocessing and the network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pointproof.attacks.problem import Helpers
from pointproof.evaluation.normals import NormalTransport
from pointproof.networks.model import Model
from pointproof.planning.preprocessing import UnitSphereTransform, build_network_input, resample_indices
from pointproof.shapes.shape import Shape
from pointproof.specs.cards import Card
from pointproof.specs.defenses import Chain

MAX_BATCH_POINTS = {"cpu": 2**13, "cuda": 2**16}
"""By device type: how many points one forward pass takes, where the caller may choose."""

DefenseFunction = Callable[[Tensor], list[Tensor]]
"""(B, N, C) → one batch (B, M, C), or B batches of one if the point counts differ."""


@dataclass(frozen=True)
class Batch:
    """Clouds of one size on the unit sphere, with what is needed to restore their position and scale.

    Attributes:
        points: (B, N, 3).
        channels: (B, N, C).
        centers: (B, 1, 3), z up, in the files' units.
        radii: (B, 1, 1), in the files' units.
    """

    points: Tensor
    channels: Tensor
    centers: Tensor
    radii: Tensor

    @classmethod
    def from_clouds(
        cls, clouds: Sequence[Shape], transforms: Sequence[UnitSphereTransform], card: Card, like: Tensor
    ) -> Self:
        """With the channels that `card` takes, and the device and dtype of `like`."""

        def stack(arrays: Sequence[object]) -> Tensor:
            return torch.from_numpy(np.array(arrays)).to(like)

        pairs = zip(clouds, transforms, strict=True)
        table = stack([build_network_input(cloud, card, transform) for cloud, transform in pairs])
        centers = stack([[transform.to_z_up(transform.center)] for transform in transforms])
        radii = stack([[[transform.radius]] for transform in transforms])
        return cls(table[..., :3].contiguous(), table[..., 3:], centers, radii)

    def denormalize(self, clouds: Tensor, card: Card, batch_indices: Tensor | slice = slice(None)) -> Tensor:
        """Give versions (R, N, C) of the clouds at `batch_indices` the frame that `card` takes."""
        if card.normalization == "unit-sphere":
            return clouds
        points = clouds[..., :3] * self.radii[batch_indices]
        points = points + self.centers[batch_indices] if card.normalization == "none" else points
        return torch.cat([points, clouds[..., 3:]], -1)


class BatchClassifier:
    """A model with its defense, bound to a batch. It implements `Classifier`.

    Args:
        is_strict: Whether each cloud goes through the model's own normalization.
        tilts_normals: Whether normals among the channels follow the displacements from `batch.points`.
    """

    def __init__(
        self,
        model: Model,
        batch: Batch,
        is_strict: bool,
        defend: DefenseFunction | None = None,
        tilts_normals: bool = False,
    ) -> None:
        self._card, self._batch, self._defend = model.card, batch, defend
        self._run = model.forward if is_strict else model.run
        self._get_resampling = lru_cache(64)(self._build_resampling)
        self._transport: NormalTransport | None = None
        if tilts_normals and model.card.vector_columns[1:]:
            columns = [column - 3 for column in model.card.vector_columns[1]]
            self._normal_columns = torch.tensor(columns, device=model.device)
            self._transport = NormalTransport(batch.points, batch.channels[..., columns])

    def __call__(self, points: Tensor, batch_indices: Tensor, point_indices: Tensor | None = None) -> Tensor:
        batch_indices = batch_indices.repeat(len(points) // len(batch_indices))
        if self._card.channels and points.shape[2] == 3:  # a sample of a deformed mesh has its own
            points = torch.cat([points, self._get_channels(points, batch_indices, point_indices)], -1)
        if not self._defend:
            return self._classify(points, batch_indices)
        parts = self._defend(points)
        return torch.cat([*map(self._classify, parts, batch_indices.split(len(parts[0])))])

    def _get_channels(self, points: Tensor, batch_indices: Tensor, point_indices: Tensor | None) -> Tensor:
        clean = self._batch.points
        if point_indices is not None:
            return self._batch.channels[batch_indices[:, None], point_indices]
        # A view that generates points, as an autoencoder does, reuses the channels in order.
        point_indices = torch.arange(points.shape[1], device=points.device) % clean.shape[1]
        channels = self._batch.channels[batch_indices[:, None], point_indices]
        if self._transport is None or points.shape[1] != clean.shape[1]:
            return channels
        normals = self._transport(points - clean[batch_indices], batch_indices)
        return channels.index_copy(2, self._normal_columns, normals)

    def _classify(self, clouds: Tensor, batch_indices: Tensor) -> Tensor:
        min_count, max_count = self._card.point_count_range
        # The built-in networks take any point count; others are held to their card.
        if not self._card.is_built_in and not min_count <= clouds.shape[1] <= max_count:
            clouds = clouds.index_select(1, self._get_resampling(clouds.shape[1]))
        return self._run(self._batch.denormalize(clouds, self._card, batch_indices))

    def _build_resampling(self, point_count: int) -> Tensor:
        indices = resample_indices(point_count, self._card, np.random.default_rng(0))
        return torch.from_numpy(indices).to(self._batch.points.device)


def apply_defenses(chain: Chain, is_strict: bool, helpers: Helpers, clouds: Tensor) -> list[Tensor]:
    """A `DefenseFunction`. Under `strict`, a defense gets each cloud on its own unit sphere."""
    offset, scale = torch.zeros_like(clouds[:, :1]), torch.ones_like(clouds[:, :1])
    if is_strict:
        center = clouds[..., :3].mean(1, keepdim=True)
        radius = (clouds[..., :3] - center).norm(dim=-1, keepdim=True).amax(1, keepdim=True)
        offset = torch.cat([center, offset[..., 3:]], -1)
        scale = torch.cat([radius.expand(-1, -1, 3), scale[..., 3:]], -1)
    parts = [(clouds - offset) / scale]
    for defense in chain:
        results = [cloud for part in parts for cloud in defense.load()(defense, part, helpers)]
        is_uniform = len({len(cloud) for cloud in results}) == 1
        parts = [torch.stack(results)] if is_uniform else [cloud[None] for cloud in results]
    return [*map(torch.addcmul, offset.split(len(parts[0])), parts, scale.split(len(parts[0])))]
