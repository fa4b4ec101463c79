"""PointNet (Qi et al., CVPR 2017)."""

import torch
from torch import Tensor, nn

from pointproof.networks.layers import MLP, Dense, Head
from pointproof.specs.architectures import Norm, PointNetSpec


class TNet(nn.Module):
    """Predicts a matrix for each cloud: (B, N, inputs) → (B, size, size)."""

    def __init__(self, in_features: int, size: int, norm: Norm) -> None:
        super().__init__()
        self.points = MLP((in_features, 64, 128), norm)
        self.pooled = Dense(128, 1024, norm)
        self.head = Head((1024, 512, 256), size * size, norm)
        self.size = size
        for parameter in self.head.out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.head(self.pooled.pool_max(self.points(x)))
        return residual.view(-1, self.size, self.size) + torch.eye(self.size, device=x.device)


class PointNet(nn.Module):
    """(B, N, channels) → (B, classes)."""

    def __init__(self, spec: PointNetSpec, channel_count: int, class_count: int) -> None:
        super().__init__()
        first, *_, last, pooled = spec.widths[0], *spec.widths
        self.input_transform = TNet(channel_count, 3, spec.norm) if spec.input_transform else None
        self.first = Dense(channel_count, first, spec.norm)
        self.feature_transform = TNet(first, first, spec.norm) if spec.feature_transform else None
        self.points = MLP(spec.widths[:-1], spec.norm)
        self.pooled = Dense(last, pooled, spec.norm, slope=0 if spec.pooled_relu else 1)
        self.head = Head((pooled, *spec.head), class_count, spec.norm, dropout=0.3)

    def forward(self, x: Tensor) -> Tensor:
        if self.input_transform is not None:
            x = torch.cat([x[..., :3] @ self.input_transform(x), x[..., 3:]], -1)
        x = self.first(x)
        if self.feature_transform is not None:
            x = x @ self.feature_transform(x)
        return self.head.forward(self.pooled.pool_max(self.points(x)))
