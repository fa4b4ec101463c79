"""PointConv (Wu et al., CVPR 2019)."""

from typing import cast

import torch
from torch import Tensor, nn

from pointproof.networks.layers import MLP, Dense, Head
from pointproof.networks.neighbor_search import NeighborSearch
from pointproof.networks.pointnet2 import sample_centroids
from pointproof.specs.architectures import PointConvSpec

_KERNEL_COUNT = 16


class DensityConvolution(nn.Module):
    """A learned continuous convolution: (B, N, 3 + K) → (B, center_count, 3 + C), positions first.

    If `center_count` is 1, the center is the centroid and its group is the whole cloud.
    """

    def __init__(
        self,
        widths: tuple[int, int, int, int],
        center_count: int,
        k: int,
        bandwidth: float,
        relative: bool,
        random: bool,
    ) -> None:
        super().__init__()
        self.center_count, self.k, self.bandwidth = center_count, k, bandwidth
        self.relative, self.random = relative, random
        self.search = NeighborSearch()
        self.first = Dense(*widths[:2])
        self.features = MLP(widths[1:])
        self.kernels = MLP((3, 8, 8, _KERNEL_COUNT))
        self.density = MLP((1, 16 if relative else 8, 8, 1))
        self.out = Dense(_KERNEL_COUNT * widths[-1], widths[-1])

    def forward(self, x: Tensor) -> Tensor:
        points = x[..., :3]
        if self.center_count == 1:
            centers = points.mean(1, keepdim=True)
            indices = torch.arange(x.shape[1], device=x.device).expand(len(x), 1, -1)
        else:
            centers = sample_centroids(self.search, points, self.center_count, self.random)
            indices = self.search.find_knn(centers, points, self.k)
        offsets = self.search.gather_points(points, indices) - centers[:, :, None]
        kernels = self.kernels(offsets) * self._compute_density_weights(points, indices)
        weighted_sums = self.first.pool_groups_weighted(
            x, centers, indices, cast(list[Dense], self.features.layers), kernels
        )
        return torch.cat([centers, self.out(weighted_sums.flatten(2))], -1)

    def _compute_density_weights(self, points: Tensor, indices: Tensor) -> Tensor:
        """Return each neighbor's learned density weight: (B, S, k, 1)."""
        density = self.search.compute_density(points, self.bandwidth)[..., None] / (2.5 * self.bandwidth)
        if not self.relative:
            return self.search.gather_points(self.density(density), indices)
        inverse_density = self.search.gather_points(1 / density, indices)
        return self.density.forward(inverse_density / inverse_density.amax(2, keepdim=True))


class PointConv(nn.Module):
    """(B, N, channels) → (B, classes)."""

    def __init__(self, spec: PointConvSpec, channel_count: int, class_count: int, random: bool) -> None:
        super().__init__()
        relative = spec.density == "relative"
        self.levels = nn.Sequential(
            DensityConvolution((channel_count, 64, 64, 128), 512, 32, 0.1, relative, random),
            DensityConvolution((131, 128, 128, 256), 128, 64, 0.2, relative, random),
            DensityConvolution((259, 256, 512, 1024), 1, 128, 0.4, relative, random),
        )
        self.head = Head((1024, 512, 256), class_count, dropout=0.4)
        for level in self.levels:
            # The density net ends in a ReLU, which would otherwise start by zeroing half of the weights.
            nn.init.ones_(level.get_parameter("density.layers.2.norm.bias"))
            nn.init.constant_(level.get_parameter("density.layers.2.norm.weight"), 0.2)

    def forward(self, x: Tensor) -> Tensor:
        return self.head.forward(self.levels(x)[:, 0, 3:])
