"""Pointwise linear layers on the CPU."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends.numba.kernels import matmul, mean_pooling, screening
from pointproof.ops.backends.numba.kernels.matmul import Array, PackedWeight
from pointproof.ops.backends.numba.launch import launch_kernel
from pointproof.ops.backends.numba.packing import get_packed_weight, is_int16_enabled, pack_int8_weight
from pointproof.ops.backends.numba.pooling import pool_max_and_mean
from pointproof.ops.backends.torch import activate
from pointproof.ops.linear import Linear

# Below 12 input rows the matmul is memory-bound and F.linear is as fast, except for large int16 weights.
_MIN_ROW_COUNT, _MIN_INT16_ELEMENT_COUNT = 12, 2**19
# A layer this narrow cannot fill a SIMD vector, so it is applied to several rows as one block-diagonal layer.
_MAX_NARROW_WIDTH, _DIAGONAL_BLOCK_COUNT = 16, 8
# With fewer points, output channels or input channels, int8 screening is no faster than int16.
_MIN_SCREENED_SIZE, _MIN_SCREENED_DEPTH = 256, 64
_NO_ROWS = np.empty((0, 0), np.float32)


def apply_linear(x: Tensor, linear: Linear, slope: float) -> Tensor:
    row_count = x.shape[:-1].numel()
    is_large_int16 = is_int16_enabled() and linear.weight.numel() >= _MIN_INT16_ELEMENT_COUNT
    if row_count < _MIN_ROW_COUNT and not is_large_int16:
        return activate(F.linear(x, linear.weight, linear.bias), slope)
    if max(linear.weight.shape) <= _MAX_NARROW_WIDTH and row_count % _DIAGONAL_BLOCK_COUNT == 0:
        rows = x.reshape(-1, _DIAGONAL_BLOCK_COUNT * x.shape[-1])
        return _Dense.apply(rows, linear.get_derived(_build_block_diagonal), slope).view(*x.shape[:-1], -1)
    return _Dense.apply(x, linear, slope)


def pool_linear_max(x: Tensor, linear: Linear, slope: float) -> Tensor:
    return activate(_LinearMax.apply(x, linear.weight, linear) + linear.bias, slope)


def pool_linear_max_and_mean(x: Tensor, linear: Linear, slope: float) -> Tensor:
    if len(linear.weight) % mean_pooling.WORD_BITS:
        return pool_max_and_mean(linear(x, slope))
    return _LinearMaxAndMean.apply(x, linear, float(slope))


def _should_screen(x: Tensor, linear: Linear) -> bool:
    is_large = min(x.shape[1], len(linear.weight)) >= _MIN_SCREENED_SIZE
    has_depth = _MIN_SCREENED_DEPTH <= x.shape[2] <= screening.MAX_DEPTH
    return is_large and has_depth and is_int16_enabled() and not linear.is_trainable


def _build_block_diagonal(linear: Linear) -> Linear:
    weight = torch.block_diag(*[linear.weight] * _DIAGONAL_BLOCK_COUNT)
    return Linear(weight, linear.bias.repeat(_DIAGONAL_BLOCK_COUNT))


def _multiply(x: Tensor, y: Tensor | Array, weight: PackedWeight, slope: float) -> Tensor:
    out = x.new_empty(*x.shape[:-1], len(weight[2]))
    rows = x.reshape(-1, x.shape[-1])
    launch_kernel(
        matmul.apply_linear, rows, y, weight, slope, torch.get_num_threads(), out.view(len(rows), -1)
    )
    return out


class _Dense(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear, slope: float) -> Tensor:
        ctx.linear, ctx.slope, ctx.quantized = linear, float(slope), is_int16_enabled()
        y = _multiply(x, _NO_ROWS, get_packed_weight(linear, ctx.quantized), ctx.slope)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        (y,), weight = ctx.saved_tensors, get_packed_weight(ctx.linear, ctx.quantized, transposed=True)
        return _multiply(grad_output, y.view(-1, y.shape[-1]), weight, ctx.slope), None, None


class _LinearMaxAndMean(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, linear: Linear, slope: float) -> Tensor:
        y = _multiply(x, _NO_ROWS, get_packed_weight(linear, is_int16_enabled()), slope)
        batch_size, point_count, width = y.shape
        pooled, ctx.argmax_indices = x.new_empty(batch_size, 2, width), x.new_empty(batch_size, width)
        ctx.signs = torch.zeros(batch_size, width // mean_pooling.WORD_BITS, point_count, dtype=torch.int64)
        launch_kernel(mean_pooling.pool_with_signs, y, pooled, ctx.argmax_indices, ctx.signs)
        ctx.weight, ctx.slope, ctx.input_shape = linear.weight, slope, x.shape
        ctx.is_positive = pooled[:, 0] > 0
        return pooled.flatten(1)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        (grad_max, grad_mean), grad_input = grad_output.chunk(2, 1), grad_output.new_empty(ctx.input_shape)
        grad_mean = grad_mean / ctx.input_shape[1]
        grad_max = grad_max.where(ctx.is_positive, ctx.slope * grad_max)
        launch_kernel(
            mean_pooling.backpropagate_mean, grad_mean, ctx.signs, ctx.weight, ctx.slope, grad_input
        )
        launch_kernel(mean_pooling.backpropagate_max, grad_max, ctx.argmax_indices, ctx.weight, grad_input)
        return grad_input, None, None


class _LinearMax(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, linear: Linear) -> Tensor:
        maxima, argmax_indices = x.new_empty(len(x), len(weight)), x.new_empty(len(x), len(weight))
        arguments = torch.get_num_threads(), maxima, argmax_indices
        if _should_screen(x, linear):
            launch_kernel(
                screening.pool_linear_max, x, weight, linear.get_derived(pack_int8_weight), *arguments
            )
        else:
            launch_kernel(
                matmul.pool_linear_max, x, get_packed_weight(linear, is_int16_enabled()), *arguments
            )
        ctx.save_for_backward(x, weight, argmax_indices)
        return maxima

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor | None, None]:
        x, weight, argmax_indices = ctx.saved_tensors
        grad_input, grad_weight = x.new_empty(x.shape), None
        launch_kernel(matmul.pool_linear_max_backward, grad_output, argmax_indices, weight, grad_input)
        if ctx.needs_input_grad[1]:
            grad_weight = torch.zeros_like(weight)
            launch_kernel(matmul.accumulate_weight_gradient, grad_output, argmax_indices, x, grad_weight)
        return grad_input, grad_weight, None
