"""Neighbor searches and kernel density on the CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends.numba.kernels import graphs
from pointproof.ops.backends.numba.kernels.simd import LANES
from pointproof.ops.backends.numba.launch import launch_kernel
from pointproof.ops.backends.numba.packing import is_int16_enabled, pack_rows


def find_knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    points, point_count = points.detach(), points.shape[1]
    offsets = F.pad(torch.linalg.vecdot(points, points) / -2, (0, -point_count % LANES), value=-torch.inf)
    indices = torch.empty(*queries.shape[:2], k, dtype=torch.int64)
    launch_kernel(
        graphs.find_knn, queries, *pack_rows(points, is_int16_enabled()), offsets, point_count, indices
    )
    return indices


def sample_farthest_points(points: Tensor, sample_count: int, start_indices: Tensor) -> Tensor:
    indices = torch.empty(len(points), sample_count, dtype=torch.int64)
    launch_kernel(graphs.sample_farthest_points, points.mT, start_indices, indices)
    return indices


def query_ball(centers: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    indices = torch.empty(*centers.shape[:2], k, dtype=torch.int64)
    launch_kernel(graphs.query_ball, centers, points.mT, radius, indices)
    return indices


def compute_density(points: Tensor, bandwidth: float) -> Tensor:
    return _Density.apply(points / bandwidth)


class _Density(Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor) -> Tensor:
        ctx.coordinates = points.mT.contiguous()
        density = points.new_empty(points.shape[:2])
        launch_kernel(graphs.compute_density, ctx.coordinates, density)
        return density

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        grad_points = grad_output.new_empty(*grad_output.shape, 3)
        launch_kernel(graphs.compute_density_backward, ctx.coordinates, grad_output, grad_points)
        return grad_points
