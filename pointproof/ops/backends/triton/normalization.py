"""Instance normalization on CUDA. See `kernels.normalization` for `moments` and `sums`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends.triton.kernels import normalization as kernels
from pointproof.ops.backends.triton.launch import count_blocks, launch_tiled_kernel

_TILE_SHAPE = 64, 64


def normalize_instances(x: Tensor, slope: float) -> Tensor:
    return _InstanceNorm.apply(x.contiguous(), float(slope))


def allocate_tile_sums(x: Tensor, tile_row_count: int, dtype: torch.dtype) -> Tensor:
    """x (B, N, C) → an uninitialized (B, tiles, 2, C) tensor."""
    return x.new_empty(len(x), count_blocks(x.shape[1], tile_row_count), 2, x.shape[2], dtype=dtype)


def apply_moments(x: Tensor, moments: Tensor, count: int, slope: float) -> Tensor:
    out = x.new_empty(x.shape)
    launch_tiled_kernel(kernels.normalize, x.shape, _TILE_SHAPE, x, moments, out, *x.shape[1:], count, slope)
    return out


def compute_gradient_sums(grad: Tensor, x: Tensor, moments: Tensor, count: int, slope: float) -> Tensor:
    sums = allocate_tile_sums(x, _TILE_SHAPE[0], torch.float32)
    arguments = grad, x, moments, sums, None, *x.shape[1:], count, slope
    launch_tiled_kernel(kernels.normalize_backward, x.shape, _TILE_SHAPE, *arguments)
    return sums.sum(1)


class _InstanceNorm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, slope: float) -> Tensor:
        moments = allocate_tile_sums(x, _TILE_SHAPE[0], torch.float64)
        launch_tiled_kernel(kernels.compute_tile_moments, x.shape, _TILE_SHAPE, x, moments, *x.shape[1:])
        ctx.moments, ctx.slope = moments.sum(1), slope
        ctx.save_for_backward(x)
        return apply_moments(x, ctx.moments, x.shape[1], slope)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        (x,), grad_output = ctx.saved_tensors, grad_output.contiguous()
        sums = compute_gradient_sums(grad_output, x, ctx.moments, x.shape[1], ctx.slope)
        grad_input = x.new_empty(x.shape)
        arguments = grad_output, x, ctx.moments, sums, grad_input, *x.shape[1:], x.shape[1], ctx.slope
        launch_tiled_kernel(kernels.normalize_backward, x.shape, _TILE_SHAPE, *arguments)
        return grad_input, None
