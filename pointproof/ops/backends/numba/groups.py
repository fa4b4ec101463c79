"""The MLP over groups of points on the CPU. See `pointproof.ops.groups` for the shapes."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends.numba.kernels import groups
from pointproof.ops.backends.numba.kernels.simd import LANES, Kernel
from pointproof.ops.backends.numba.launch import launch_kernel
from pointproof.ops.backends.numba.packing import get_packed_weight, is_int16_enabled
from pointproof.ops.linear import Linear


def pool_groups_max(
    values: Tensor, centers: Tensor, indices: Tensor, second: Linear, third: Linear
) -> Tensor:
    return (_GroupMax.apply(values, centers, indices, second, third) + third.bias).relu()


def pool_groups_weighted(
    values: Tensor, centers: Tensor, indices: Tensor, second: Linear, third: Linear, weights: Tensor
) -> Tensor:
    return _GroupWeightedSum.apply(values, centers, indices, weights, second, third)


def _prepare_forward(
    ctx: Any, values: Tensor, centers: Tensor, indices: Tensor, *layers: Linear
) -> tuple[Any, ...]:
    """Save what both backward passes need, and return the leading arguments of both forward kernels."""
    panel_count = -(-max(layers[0].weight.shape) // LANES)
    ctx.relu_mask = indices.new_empty(indices.shape[:2].numel(), 2, indices.shape[2], panel_count)
    ctx.indices, ctx.layers, ctx.quantized = indices, layers, is_int16_enabled()
    ctx.values_shape, ctx.centers_shape = values.shape, centers.shape
    return values, centers, indices, *(get_packed_weight(layer, ctx.quantized) for layer in layers)


def _run_backward(ctx: Any, kernel: Kernel, *arguments: Any) -> tuple[Tensor, Tensor]:
    batch_size, *cloud_shape = ctx.values_shape
    partition_count = -(-torch.get_num_threads() // batch_size)
    grad_values = torch.zeros(batch_size, partition_count, *cloud_shape, dtype=torch.float32)
    grad_centers = grad_values.new_empty(ctx.centers_shape)
    second = get_packed_weight(ctx.layers[0], ctx.quantized, transposed=True)
    launch_kernel(kernel, *arguments, second, ctx.indices, ctx.relu_mask, grad_values, grad_centers)
    return grad_values.sum(1), grad_centers


class _GroupMax(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, centers: Tensor, indices: Tensor, *layers: Linear) -> Tensor:
        arguments = _prepare_forward(ctx, values, centers, indices, *layers)
        maxima = values.new_empty(*indices.shape[:2], len(layers[1].weight))
        ctx.argmax_indices = torch.empty_like(maxima).flatten(0, 1)
        launch_kernel(
            groups.pool_groups_max, *arguments, ctx.relu_mask, maxima.flatten(0, 1), ctx.argmax_indices
        )
        return maxima

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        arguments = grad_output.flatten(0, 1), ctx.argmax_indices, ctx.layers[1].weight
        return *_run_backward(ctx, groups.pool_groups_max_backward, *arguments), None, None, None


class _GroupWeightedSum(Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, centers: Tensor, indices: Tensor, weights: Tensor, *layers: Linear
    ) -> Tensor:
        arguments = _prepare_forward(ctx, values, centers, indices, *layers)
        ctx.weights, width = weights.detach().flatten(0, 1), len(layers[1].weight)
        ctx.features = values.new_empty(*ctx.weights.shape[:2], width)
        sums = values.new_empty(*indices.shape[:2], weights.shape[3], width)
        outputs = ctx.relu_mask, ctx.features, sums.flatten(0, 1)
        launch_kernel(groups.pool_groups_weighted, *arguments, ctx.weights.mT, *outputs)
        return sums

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad_sums, third = grad_output.flatten(0, 1), get_packed_weight(ctx.layers[1], ctx.quantized, True)
        gradients = _run_backward(
            ctx, groups.pool_groups_weighted_backward, grad_sums, ctx.weights, ctx.features, third
        )
        grad_weights = (ctx.features @ grad_sums.mT).unflatten(0, grad_output.shape[:2])
        return *gradients, None, grad_weights, None, None
