"""Replaces `knn_cuda`."""

from torch import Tensor, nn

from pointproof.networks.drop_ins.search import find_sorted_knn


class KNN(nn.Module):
    """ref (B, D, N), query (B, D, M) → ascending distances and indices, each (B, k, M), with no gradient.

    With `transpose_mode`, the shapes are (B, N, D), (B, M, D) and (B, M, k).
    """

    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k, self.transpose_mode = k, transpose_mode

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        if self.transpose_mode:
            return find_sorted_knn(query.float(), ref.float(), self.k)
        distances, indices = find_sorted_knn(query.mT.float(), ref.mT.float(), self.k)
        return distances.mT.contiguous(), indices.mT.contiguous()
