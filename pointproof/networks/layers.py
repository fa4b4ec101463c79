"""The reference layers of the built-in networks: plain torch, in the order of the papers' code."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pointproof.networks.neighbor_search import NeighborSearch
from pointproof.ops.backends.torch import (
    NORM_EPSILON,
    activate,
    gather_points,
    normalize_instances,
    pool_max_and_mean,
)
from pointproof.specs.architectures import Norm


class Dense(nn.Module):
    """A linear map, a normalization and a leaky ReLU on the last axis.

    Each method is a pattern that the networks use, and `networks.fused` overrides it with a fused operator.
    """

    def __init__(
        self, in_features: int, out_features: int, norm: Norm | None = "batch", slope: float = 0.0
    ) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.norm = nn.BatchNorm1d(out_features, NORM_EPSILON) if norm == "batch" else None
        self.has_instance_norm = norm == "instance"
        self.slope = float(slope)

    def forward(self, x: Tensor) -> Tensor:
        """(B, ..., K) → (B, ..., C)."""
        return self.normalize_and_activate(self.linear(x))

    def normalize_and_activate(self, y: Tensor) -> Tensor:
        """(B, ..., C) → (B, ..., C). On (B, C), instance normalization is over the channels."""
        if self.norm is not None:
            y = self.norm(y.flatten(0, -2)).view_as(y)
        elif self.has_instance_norm and y.dim() == 2:
            y = F.layer_norm(y, y.shape[1:], eps=NORM_EPSILON)
        elif self.has_instance_norm:
            return normalize_instances(y, self.slope)
        return activate(y, self.slope)

    def pool_max(self, x: Tensor) -> Tensor:
        """(B, ..., N, K) → (B, ..., C): the maximum output over N."""
        return self.forward(x).max(-2).values

    def pool_max_and_mean(self, x: Tensor) -> Tensor:
        """(B, N, K) → (B, 2C)."""
        return pool_max_and_mean(self.forward(x))

    def convolve_edges(self, x: Tensor, indices: Tensor) -> Tensor:
        """x (B, N, K/2), indices (B, N, k) → (B, N, C): the maximum output over j for (x_j − x_i, x_i)."""
        neighbors = gather_points(x, indices)
        centers = x[:, :, None].expand_as(neighbors)
        return self.pool_max(torch.cat([neighbors - centers, centers], -1))

    def apply_to_groups(self, x: Tensor, centers: Tensor, indices: Tensor) -> Tensor:
        """x (B, N, K), centers (B, S, 3), indices (B, S, k) → (B, S, k, C).

        The first three channels of `x` are positions, which enter as offsets from their group's center.
        """
        return self.forward(gather_points(x, indices) - F.pad(centers, (0, x.shape[-1] - 3))[:, :, None])

    def pool_groups_max(
        self, x: Tensor, centers: Tensor, indices: Tensor, next_layers: Sequence["Dense"]
    ) -> Tensor:
        """Apply this layer and two `next_layers` to each group, and take the maximum: (B, S, C₃)."""
        second, third = next_layers
        return third.pool_max(second(self.apply_to_groups(x, centers, indices)))

    def pool_groups_weighted(
        self, x: Tensor, centers: Tensor, indices: Tensor, next_layers: Sequence["Dense"], weights: Tensor
    ) -> Tensor:
        """Like `pool_groups_max`, but take W sums with `weights` (B, S, k, W): (B, S, W, C₃)."""
        second, third = next_layers
        features = third.forward(second(self.apply_to_groups(x, centers, indices)))
        return weights.to(features.dtype).mT @ features


class MLP(nn.Module):
    """A sequence of `Dense` layers."""

    def __init__(self, widths: Sequence[int], norm: Norm | None = "batch", slope: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Dense(a, b, norm, slope) for a, b in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x


class Head(MLP):
    """`Dense` layers with dropout, then a linear output layer: (B, widths[0]) → (B, outputs)."""

    def __init__(
        self,
        widths: Sequence[int],
        out_features: int,
        norm: Norm | None = "batch",
        slope: float = 0,
        dropout: float = 0,
    ) -> None:
        super().__init__(widths, norm, slope)
        self.out = Dense(widths[-1], out_features, norm=None, slope=1)
        self.dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = F.dropout(layer(x), self.dropout) if self.training else layer(x)
        return self.out.forward(x)


def set_point_fraction(network: nn.Module, fraction: float) -> None:
    """Scale the neighbor and sample counts of `network`, to train on `fraction` of the points."""
    for module in network.modules():
        if isinstance(module, NeighborSearch):
            module.point_fraction = fraction
