"""The neighbor searches and gathers that the built-in networks call."""

from torch import Tensor, nn

from pointproof import ops
from pointproof.ops.backends import torch as torch_backend


class NeighborSearch(nn.Module):
    """Calls the operators of the same names in `pointproof.ops`.

    Attributes:
        is_fused: If False, as in a reference network, only the torch back end is used.
        point_fraction: Scales every neighbor and sample count, to train on a fraction of the points.
    """

    is_fused = False
    point_fraction = 1.0

    def find_knn(self, queries: Tensor, points: Tensor, k: int) -> Tensor:
        find = ops.find_knn if self.is_fused else torch_backend.find_knn
        return find(queries, points, self._scale_count(k, points.shape[1]))

    def sample_farthest_points(self, points: Tensor, sample_count: int, start_indices: Tensor) -> Tensor:
        sample = ops.sample_farthest_points if self.is_fused else torch_backend.sample_farthest_points
        return sample(points, self._scale_count(sample_count, sample_count), start_indices)

    def query_ball(self, centers: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
        query = ops.query_ball if self.is_fused else torch_backend.query_ball
        return query(centers, points, radius, self._scale_count(k, points.shape[1]))

    def compute_density(self, points: Tensor, bandwidth: float) -> Tensor:
        return (ops.compute_density if self.is_fused else torch_backend.compute_density)(points, bandwidth)

    def gather_points(self, values: Tensor, indices: Tensor) -> Tensor:
        return (ops.gather_points if self.is_fused else torch_backend.gather_points)(values, indices)

    def gather_sum(self, values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        return (ops.gather_sum if self.is_fused else torch_backend.gather_sum)(values, indices, weights)

    def _scale_count(self, count: int, limit: int) -> int:
        return min(max(round(count * self.point_fraction), min(count, 4)), limit)
