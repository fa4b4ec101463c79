"""Gathering and pooling on CUDA. Torch's backward passes for these scatter, with atomics or with a sort."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends.triton.kernels.scatter import scatter_rows
from pointproof.ops.backends.triton.launch import count_blocks, launch_kernel
from pointproof.ops.backends.triton.scatter import BLOCK_SIZE, FixedPointAccumulator


def gather_points(values: Tensor, indices: Tensor) -> Tensor:
    flat_indices = indices.reshape(len(values), -1).long()
    return _Gather.apply(values, flat_indices).view(*indices.shape, values.shape[2])


def gather_sum(values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    return (gather_points(values, indices) * weights[..., None]).sum(2)


def pool_max_and_mean(values: Tensor) -> Tensor:
    return _MaxAndMean.apply(values)


class _Gather(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, indices: Tensor) -> Tensor:
        ctx.save_for_backward(indices)
        ctx.values_shape = values.shape
        return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        (indices,), (batch_size, point_count, width) = ctx.saved_tensors, ctx.values_shape
        grad_output, source_count = grad_output.contiguous(), indices.shape[1]
        accumulator = FixedPointAccumulator(grad_output, ctx.values_shape, source_count)
        launch_kernel(
            scatter_rows,
            batch_size * count_blocks(source_count * width, BLOCK_SIZE),
            *(grad_output, indices, *accumulator.arguments, source_count, point_count, width),
            BLOCK=BLOCK_SIZE,
        )
        return accumulator.write_to(grad_output.new_empty(ctx.values_shape)), None


class _MaxAndMean(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        maxima, ctx.argmax_indices = values.max(1)
        ctx.point_count = values.shape[1]
        return torch.cat([maxima, values.mean(1)], -1)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        grad_max, grad_mean = grad_output[:, None].chunk(2, -1)
        grad_mean = grad_mean / ctx.point_count
        points = torch.arange(ctx.point_count, device=grad_output.device)
        return torch.where(points[:, None] == ctx.argmax_indices[:, None], grad_max + grad_mean, grad_mean)
