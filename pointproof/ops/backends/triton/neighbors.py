"""Neighbor searches and kernel density on CUDA."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends import torch as torch_backend
from pointproof.ops.backends.triton.kernels import neighbors as kernels
from pointproof.ops.backends.triton.launch import choose_block_size, count_blocks, launch_kernel
from pointproof.ops.dispatch import is_reduced_precision

# Up to this many dimensions, distances come from coordinate differences instead of a matrix multiplication.
_MAX_DIRECT_WIDTH = 4
_MAX_FEATURE_WIDTH = 1024
# A 32-bit key for this many points keeps 9 bits of the squared distance's mantissa.
_MAX_NARROW_KEY_POINT_COUNT = 2**14
_MAX_REGISTER_POINT_COUNT = 4096
_FPS_POINTS_PER_WARP = 256
# The kNN kernel keeps five keys per tile element in registers, which limits the tile size.
_KNN_DOT_OPTIONS = {"BLOCK_QUERIES": 64, "BLOCK_POINTS": 64, "num_warps": 4, "num_stages": 2}
_KNN_DIRECT_OPTIONS = {"BLOCK_QUERIES": 8, "BLOCK_POINTS": 64, "num_warps": 1, "num_stages": 1}
_KNN_WIDE_OPTIONS = {"BLOCK_QUERIES": 16, "BLOCK_POINTS": 64, "num_warps": 4, "num_stages": 1}


def find_knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    (batch_size, query_count, width), point_count = queries.shape, points.shape[1]
    if width > _MAX_FEATURE_WIDTH:
        return torch_backend.find_knn(queries, points, k)
    is_reduced = is_reduced_precision()
    has_wide_keys = not is_reduced or point_count > _MAX_NARROW_KEY_POINT_COUNT
    options = _KNN_DIRECT_OPTIONS if width <= _MAX_DIRECT_WIDTH else _KNN_DOT_OPTIONS
    options = _KNN_WIDE_OPTIONS if has_wide_keys else options
    query_norms = point_norms = None
    if width > _MAX_DIRECT_WIDTH:
        dtype = torch.float16 if is_reduced else torch.float32
        prepared = _prepare_features(points, points, dtype)
        queries, query_norms = prepared if queries is points else _prepare_features(queries, points, dtype)
        points, point_norms = prepared
    indices = torch.empty(batch_size, query_count, k, dtype=torch.int64, device=points.device)
    index_mask = choose_block_size(point_count, options["BLOCK_POINTS"], 2**30) - 1
    launch_kernel(
        kernels.find_knn,
        batch_size * count_blocks(query_count, options["BLOCK_QUERIES"]),
        *(queries, points, query_norms, point_norms, indices, query_count, point_count, k, index_mask),
        WIDTH=points.shape[2],
        WIDE_KEYS=has_wide_keys,
        BLOCK_DEPTH=choose_block_size(points.shape[2], 16, 128 if is_reduced else 16),
        **options,
    )
    return indices


def _prepare_features(x: Tensor, points: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    batch_size, row_count, width = x.shape
    padded_width = choose_block_size(width, 16, _MAX_FEATURE_WIDTH)
    features, norms = x.new_empty(batch_size, row_count, padded_width, dtype=dtype), x.new_empty(x.shape[:2])
    block_size = 2048 // padded_width
    launch_kernel(
        kernels.prepare_features,
        batch_size * count_blocks(row_count, block_size),
        *(x, points, features, norms, row_count, points.shape[1], width),
        PADDED_WIDTH=padded_width,
        BLOCK=block_size,
    )
    return features, norms


def sample_farthest_points(points: Tensor, sample_count: int, start_indices: Tensor) -> Tensor:
    batch_size, point_count = points.shape[:2]
    indices = torch.empty(batch_size, sample_count, dtype=torch.int64, device=points.device)
    block_size = choose_block_size(point_count, 512, _MAX_REGISTER_POINT_COUNT)
    distances = points.new_full(points.shape[:2], torch.inf) if point_count > block_size else None
    launch_kernel(
        kernels.sample_farthest_points,
        batch_size,
        *(points, start_indices, distances, indices, point_count, sample_count),
        BLOCK=block_size,
        num_warps=max(block_size // _FPS_POINTS_PER_WARP, 1),
        enable_fp_fusion=False,  # Rounding like torch selects the same points in near ties.
    )
    return indices


def query_ball(centers: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    indices = torch.empty(*centers.shape[:2], k, dtype=torch.int64, device=points.device)
    launch_kernel(
        kernels.query_ball,
        centers.shape[:2].numel(),
        *(centers, points, indices, centers.shape[1], points.shape[1], k, float(radius) ** 2),
        BLOCK=256,
        num_warps=1,
        enable_fp_fusion=False,
    )
    return indices


def compute_density(points: Tensor, bandwidth: float) -> Tensor:
    return _Density.apply(points.contiguous(), bandwidth)


def _launch_density(points: Tensor, grad_output: Tensor | None, out: Tensor, bandwidth: float) -> Tensor:
    launch_kernel(
        kernels.compute_density,
        len(points) * count_blocks(points.shape[1], 16),
        *(points, grad_output, out, points.shape[1], float(bandwidth) ** -2),
        BLOCK_QUERIES=16,
        BLOCK_POINTS=32,
        num_warps=1,
    )
    return out


class _Density(Function):
    @staticmethod
    def forward(ctx: Any, points: Tensor, bandwidth: float) -> Tensor:
        ctx.save_for_backward(points)
        ctx.bandwidth = bandwidth
        return _launch_density(points, None, points.new_empty(points.shape[:2]), bandwidth)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        (points,) = ctx.saved_tensors
        return _launch_density(points, grad_output, points.new_empty(points.shape), ctx.bandwidth), None
