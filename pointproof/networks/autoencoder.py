"""AdvPC's autoencoder (Hamdi et al., ECCV 2020)."""

from torch import Tensor, nn

from pointproof.networks.layers import MLP, Dense, Head


class Autoencoder(nn.Module):
    """(B, N, 3) → (B, point_count, 3)."""

    def __init__(self, point_count: int) -> None:
        super().__init__()
        self.points = MLP((3, 64, 128, 128, 256))
        self.pooled = Dense(256, 128)
        self.head = Head((128, 256, 256), 3 * point_count, norm=None)

    def forward(self, x: Tensor) -> Tensor:
        return self.head.forward(self.pooled.pool_max(self.points(x))).view(len(x), 3, -1).mT
