"""PointNet++ with single-scale grouping (Qi et al., NeurIPS 2017)."""

import torch
from torch import Tensor, nn

from pointproof.networks.layers import MLP, Dense, Head
from pointproof.networks.neighbor_search import NeighborSearch
from pointproof.specs.architectures import Norm, PointNet2Spec


def sample_centroids(search: NeighborSearch, points: Tensor, count: int, random: bool) -> Tensor:
    """points (B, N, 3) → (B, count, 3) by farthest-point sampling, from point 0 or a random one."""
    start_indices = torch.randint(points.shape[1] if random else 1, (len(points),), device=points.device)
    return search.gather_points(points, search.sample_farthest_points(points, count, start_indices))


class SetAbstraction(nn.Module):
    """Pools a ball around each center: (B, N, 3 + K) → (B, center_count, 3 + C), positions first."""

    def __init__(
        self,
        widths: tuple[int, int, int, int],
        center_count: int,
        radius: float,
        k: int,
        random: bool,
        norm: Norm | None = "batch",
    ) -> None:
        super().__init__()
        self.center_count, self.radius, self.k, self.random = center_count, radius, k, random
        self.search = NeighborSearch()
        self.first = Dense(*widths[:2], norm)
        self.second = Dense(*widths[1:3], norm)
        self.pooled = Dense(*widths[2:], norm)

    def forward(self, x: Tensor) -> Tensor:
        points = x[..., :3]
        centers = sample_centroids(self.search, points, self.center_count, self.random)
        indices = self.search.query_ball(centers, points, self.radius, self.k)
        features = self.first.pool_groups_max(x, centers, indices, (self.second, self.pooled))
        return torch.cat([centers, features], -1)


class PointNet2(nn.Module):
    """(B, N, channels) → (B, classes)."""

    def __init__(self, spec: PointNet2Spec, channel_count: int, class_count: int, random: bool) -> None:
        super().__init__()
        self.levels = nn.Sequential(
            SetAbstraction((channel_count, 64, 64, 128), 512, spec.radii[0], 32, random),
            SetAbstraction((131, 128, 128, 256), 128, spec.radii[1], 64, random),
        )
        self.points = MLP((259, 256, 512))
        self.pooled = Dense(512, 1024)
        self.head = Head((1024, 512, 256), class_count, dropout=0.4)

    def forward(self, x: Tensor) -> Tensor:
        return self.head.forward(self.pooled.pool_max(self.points(self.levels(x))))
