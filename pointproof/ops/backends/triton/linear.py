"""Pointwise linear layers on CUDA."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends import torch as torch_backend
from pointproof.ops.backends.triton.kernels import matmul as kernels
from pointproof.ops.backends.triton.launch import (
    choose_block_size,
    count_blocks,
    launch_kernel,
    launch_tiled_kernel,
)
from pointproof.ops.backends.triton.normalization import normalize_instances
from pointproof.ops.backends.triton.pooling import pool_max_and_mean
from pointproof.ops.dispatch import is_reduced_precision
from pointproof.ops.linear import Linear

# With fewer rows or a larger depth, cuBLAS is faster: it splits the depth among blocks.
_MIN_ROW_COUNT, _MAX_DEPTH = 1024, 1024
# Inputs this narrow are usually coordinates, which TF32 would displace by as much as a small attack step.
_MAX_FLOAT32_DEPTH = 16
_MAX_NORMALIZED_DEPTH = 128


class _Tiling(NamedTuple):
    """The largest tile of a kernel, and its number of pipeline stages. All fit 99 KB of shared memory."""

    rows: int
    columns: int
    depth: int
    stage_count: int


_DENSE_TILINGS = {"tf32": _Tiling(64, 128, 32, 3), "ieee": _Tiling(64, 64, 16, 1)}
_POOL_TILINGS = {"tf32": _Tiling(128, 128, 32, 3), "ieee": _Tiling(64, 64, 16, 2)}
_POOL_BACKWARD_TILINGS = {
    "tf32": _Tiling(64, 32, _MAX_NORMALIZED_DEPTH, 2),
    "ieee": _Tiling(16, 16, _MAX_NORMALIZED_DEPTH, 1),
}


def apply_linear(x: Tensor, linear: Linear, slope: float) -> Tensor:
    if not is_reduced_precision() or x.shape[:-1].numel() < _MIN_ROW_COUNT or x.shape[-1] > _MAX_DEPTH:
        return torch_backend.activate(F.linear(x, linear.weight, linear.bias), slope)
    return _Dense.apply(x, linear, float(slope))


def pool_linear_max(x: Tensor, linear: Linear, slope: float) -> Tensor:
    if linear.is_trainable:
        return torch_backend.activate(torch_backend.pool_linear_max(x, linear.weight) + linear.bias, slope)
    return _LinearMax.apply(x.contiguous(), linear, float(slope), False)


def pool_normalized_max(x: Tensor, linear: Linear, slope: float) -> Tensor:
    if x.shape[2] > _MAX_NORMALIZED_DEPTH:
        return pool_max_and_mean(normalize_instances(linear(x), slope))[:, : len(linear.weight)]
    return _LinearMax.apply(x.contiguous(), linear, float(slope), True)


def _choose_precision(depth: int, is_reduced: bool) -> str:
    return "tf32" if is_reduced and depth > _MAX_FLOAT32_DEPTH else "ieee"


def _pack_weight(linear: Linear, precision: str, transposed: bool) -> Tensor:
    weight = (linear.weight.T if transposed else linear.weight).contiguous()
    if precision == "ieee":
        return weight
    return ((weight.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)  # Round to 10 mantissa bits.


def _multiply(x: Tensor, gate: Tensor | None, linear: Linear, slope: float, is_backward: bool) -> Tensor:
    depth, precision = x.shape[-1], _choose_precision(x.shape[-1], is_reduced=True)
    weight = linear.get_derived(_pack_weight, precision, is_backward)
    row_count, width = x.shape[:-1].numel(), len(weight)
    out = x.new_empty(*x.shape[:-1], width)
    tiling = _DENSE_TILINGS[precision]
    launch_tiled_kernel(
        kernels.apply_linear,
        (1, row_count, width),
        (tiling.rows, choose_block_size(width, 16, tiling.columns)),
        *(x, gate, weight, None if is_backward else linear.bias, out, row_count, depth, width, slope),
        PRECISION=precision,
        BLOCK_DEPTH=tiling.depth,
        num_stages=tiling.stage_count,
    )
    return out


class _Dense(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear, slope: float) -> Tensor:
        y = _multiply(x, None, linear, slope, is_backward=False)
        ctx.linear, ctx.slope = linear, slope
        ctx.save_for_backward(None if slope == 1 else y)
        return y

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        return _multiply(grad_output, ctx.saved_tensors[0], ctx.linear, ctx.slope, True), None, None


class _LinearMax(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear, slope: float, normalize: bool) -> Tensor:
        (group_count, row_count, depth), width = x.shape, len(linear.weight)
        precision = _choose_precision(depth, is_reduced_precision())
        tiling = _POOL_TILINGS[precision]
        tile_shape = choose_block_size(row_count, 32, tiling.rows), tiling.columns
        tile_count = count_blocks(row_count, tile_shape[0])
        tile_maxima = x.new_empty(group_count, tile_count, width)
        tile_argmax = torch.empty_like(tile_maxima, dtype=torch.int32)
        moments = x.new_empty(group_count, tile_count, 2, width, dtype=torch.float64) if normalize else None
        weight = linear.get_derived(_pack_weight, precision, False)
        launch_tiled_kernel(
            kernels.pool_tiles,
            (group_count, row_count, width),
            tile_shape,
            *(x, weight, tile_maxima, tile_argmax, moments, row_count, depth, width),
            PRECISION=precision,
            BLOCK_DEPTH=tiling.depth,
            num_stages=tiling.stage_count,
        )
        out, argmax = x.new_empty(group_count, width), x.new_empty(group_count, width, dtype=torch.int32)
        statistics = x.new_empty(group_count, 3, width) if normalize else None
        block_tiles, block_columns = (1, 128) if tile_count == 1 else (32, 32)
        launch_kernel(
            kernels.merge_tiles,
            group_count * count_blocks(width, block_columns),
            *(tile_maxima, tile_argmax, moments, linear.bias, out, argmax, statistics),
            *(tile_count, row_count, width, slope),
            BLOCK_TILES=block_tiles,
            BLOCK_COLUMNS=block_columns,
            num_warps=1 if tile_count == 1 else 4,
        )
        ctx.save_for_backward(out, argmax, statistics, x if normalize else None)
        ctx.linear, ctx.slope, ctx.precision, ctx.input_shape = linear, slope, precision, x.shape
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None, None]:
        (group_count, row_count, depth), width = ctx.input_shape, grad_output.shape[1]
        grad_input = grad_output.new_empty(ctx.input_shape)
        weights = [ctx.linear.get_derived(_pack_weight, ctx.precision, flag) for flag in (False, True)]
        tiling = _POOL_BACKWARD_TILINGS[ctx.precision]
        block_rows = choose_block_size(row_count, 32, tiling.rows)
        block_depth = choose_block_size(depth, 64, tiling.depth)
        launch_kernel(
            kernels.pool_linear_max_backward,
            group_count * count_blocks(row_count, block_rows) * count_blocks(depth, block_depth),
            *(grad_output, *ctx.saved_tensors, *weights, grad_input, row_count, depth, width, ctx.slope),
            PRECISION=ctx.precision,
            BLOCK_ROWS=block_rows,
            BLOCK_COLUMNS=tiling.columns,
            BLOCK_DEPTH=block_depth,
            num_stages=tiling.stage_count,
        )
        return grad_input, None, None, None
