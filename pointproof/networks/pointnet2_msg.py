"""PointNet++ with multi-scale grouping (Qi et al., NeurIPS 2017)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from pointproof.networks.layers import MLP, Dense, Head
from pointproof.networks.neighbor_search import NeighborSearch
from pointproof.networks.pointnet2 import sample_centroids
from pointproof.specs.architectures import PointNet2MSGSpec


class MultiScaleSetAbstraction(nn.Module):
    """Pools balls of several radii around each centroid: (B, N, 3 + K) → (B, centroids, 3 + C).

    `radii`, `neighbor_counts` and `widths` have one entry per scale. Positions come first in the output.
    """

    def __init__(
        self,
        input_width: int,
        centroid_count: int,
        radii: Sequence[float],
        neighbor_counts: Sequence[int],
        widths: Sequence[tuple[int, int, int]],
        random: bool,
    ) -> None:
        super().__init__()
        self.centroid_count, self.random = centroid_count, random
        self.balls = list(zip(radii, neighbor_counts, strict=True))
        self.search = NeighborSearch()
        self.scales = nn.ModuleList(MLP((input_width, *scale_widths)) for scale_widths in widths)

    def forward(self, x: Tensor) -> Tensor:
        points = x[..., :3]
        centroids = sample_centroids(self.search, points, self.centroid_count, self.random)
        outputs = [centroids]
        for (radius, neighbor_count), scale in zip(self.balls, self.scales, strict=True):
            first, *next_layers = cast(list[Dense], scale.layers)
            group_indices = self.search.query_ball(centroids, points, radius, neighbor_count)
            outputs.append(first.pool_groups_max(x, centroids, group_indices, next_layers))
        return torch.cat(outputs, -1)


class PointNet2MSG(nn.Module):
    """(B, N, channels) → (B, classes)."""

    def __init__(self, spec: PointNet2MSGSpec, channel_count: int, class_count: int, random: bool) -> None:
        super().__init__()
        first_widths = (32, 32, 64), (64, 64, 128), (64, 96, 128)
        second_widths = (64, 64, 128), (128, 128, 256), (128, 128, 256)
        self.levels = nn.Sequential(
            MultiScaleSetAbstraction(channel_count, 512, spec.radii[:3], (16, 32, 128), first_widths, random),
            MultiScaleSetAbstraction(323, 128, spec.radii[3:], (32, 64, 128), second_widths, random),
        )
        self.points = MLP((643, 256, 512))
        self.pooled = Dense(512, 1024)
        self.head = Head((1024, 512, 256), class_count, dropout=0.4)

    def forward(self, x: Tensor) -> Tensor:
        return self.head.forward(self.pooled.pool_max(self.points(self.levels(x))))
