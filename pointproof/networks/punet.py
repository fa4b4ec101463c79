"""PU-Net (Yu et al., CVPR 2018)."""

import torch
from torch import Tensor, nn

from pointproof.networks.layers import MLP, Dense, Head
from pointproof.networks.neighbor_search import NeighborSearch
from pointproof.networks.pointnet2 import SetAbstraction
from pointproof.specs.architectures import PUNetSpec

UPSAMPLING_RATIO = 4
_WIDTHS = (3, 32, 32, 64), (67, 64, 64, 128), (131, 128, 128, 256), (259, 256, 256, 512)


class PUNet(nn.Module):
    """(B, N, 3) → (B, RATIO · N, 3)."""

    def __init__(self, spec: PUNetSpec, point_count: int, random: bool) -> None:
        super().__init__()
        self.predicts_offsets = spec.output == "offsets"
        # There are no normalization layers, so lengths are scaled to give the smallest ball radius 1.
        self.scale = 1 / spec.radii[0] if self.predicts_offsets else 1
        self.levels = nn.ModuleList(
            SetAbstraction(
                _WIDTHS[level], max(point_count >> level, 1), radius * self.scale, 32, random, norm=None
            )
            for level, radius in enumerate(spec.radii)
        )
        self.search = NeighborSearch()
        self.reducers = nn.ModuleList(Dense(level[-1], 64, norm=None) for level in _WIDTHS[1:])
        self.branches = nn.ModuleList(MLP((259, 256, 128), norm=None) for _ in range(UPSAMPLING_RATIO))
        self.head = Head((128, 64), 3, norm=None)
        for layer in self.modules():
            if isinstance(layer, nn.Linear) and layer is not self.head.out.linear:
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, points: Tensor) -> Tensor:
        scaled_points = points * self.scale
        x = self.levels[0](scaled_points)
        # The published weights expect these features in sampling order, although the points are not.
        first = (
            self.search.gather_points(x, self.search.find_knn(scaled_points, x[..., :3], 1)[..., 0])
            if self.predicts_offsets
            else x
        )
        features = [points, first[..., 3:]]
        for level, reducer in zip(self.levels[1:], self.reducers, strict=True):
            x = level(x)
            features.append(reducer(self._interpolate(x, scaled_points)))
        concatenated = torch.cat(features, -1)
        out = self.head.forward(torch.cat([branch(concatenated) for branch in self.branches], 1)).to(
            points.dtype
        )
        return (
            points.repeat(1, UPSAMPLING_RATIO, 1) + out / (4 * self.scale) if self.predicts_offsets else out
        )

    def _interpolate(self, x: Tensor, points: Tensor) -> Tensor:
        """Interpolate the features of x (B, S, 3 + C) at points (B, N, 3) → (B, N, C)."""
        indices = self.search.find_knn(points, x[..., :3], 3)
        weights = 1 / (
            (self.search.gather_points(x[..., :3], indices) - points[:, :, None]).square().sum(-1) + 1e-8
        )
        return self.search.gather_sum(x[..., 3:], indices, weights / weights.sum(2, keepdim=True))
