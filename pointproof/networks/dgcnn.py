"""DGCNN (Wang et al., ACM TOG 2019)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from pointproof.networks.layers import Dense, Head
from pointproof.networks.neighbor_search import NeighborSearch
from pointproof.specs.architectures import DGCNNSpec

_WIDTHS = (64, 64, 128, 256)
_SLOPE = 0.2


class DGCNN(nn.Module):
    """(B, N, channels) → (B, classes)."""

    def __init__(self, spec: DGCNNSpec, channel_count: int, class_count: int) -> None:
        super().__init__()
        self.k = spec.neighbours
        self.search = NeighborSearch()
        self.edges = nn.ModuleList(
            Dense(2 * a, b, spec.norm, _SLOPE) for a, b in pairwise((channel_count, *_WIDTHS))
        )
        self.pooled = Dense(sum(_WIDTHS), spec.embedding, spec.norm, _SLOPE)
        self.head = Head((2 * spec.embedding, 512, 256), class_count, spec.norm, _SLOPE, dropout=0.5)

    def forward(self, x: Tensor) -> Tensor:
        features = []
        for layer in self.edges:
            assert isinstance(layer, Dense)
            x = layer.convolve_edges(x, self.search.find_knn(x, x, self.k))
            features.append(x)
        return self.head.forward(self.pooled.pool_max_and_mean(torch.cat(features, -1)))
