"""Pooling and normalization on the CPU."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends.numba.kernels import graphs
from pointproof.ops.backends.numba.launch import launch_kernel
from pointproof.ops.backends.torch import NORM_EPSILON, activate


def gather_max(values: Tensor, indices: Tensor) -> Tensor:
    return _GatherMax.apply(values, indices)


def pool_max_and_mean(values: Tensor) -> Tensor:
    return _MaxAndMean.apply(values)


def normalize_instances(x: Tensor, slope: float) -> Tensor:
    # On the CPU, only batch normalization has a channels-last kernel.
    clouds = [F.batch_norm(cloud, None, None, training=True, eps=NORM_EPSILON) for cloud in x]
    return activate(torch.stack(clouds), slope)


class _MaxAndMean(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        # Torch vectorizes `max_pool2d` across channels, but not `max(dim)`.
        image, ctx.point_count = values[:, :, None].permute(0, 3, 1, 2), values.shape[1]
        maxima, ctx.argmax_indices = F.max_pool2d(image, (ctx.point_count, 1), return_indices=True)
        return torch.cat([maxima.flatten(1), values.sum(1) / ctx.point_count], -1)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        grad_max, grad_mean = grad_output[:, None].chunk(2, -1)
        grad_values = (grad_mean / ctx.point_count).repeat(1, ctx.point_count, 1)
        return grad_values.scatter_add_(1, ctx.argmax_indices.flatten(1)[:, None], grad_max)


class _GatherMax(Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, indices: Tensor) -> Tensor:
        maxima = values.new_empty(*indices.shape[:2], values.shape[2])
        ctx.argmax_indices, ctx.values_shape = torch.empty_like(maxima), values.shape
        launch_kernel(graphs.gather_max, values, indices, maxima, ctx.argmax_indices)
        return maxima

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        grad_values, thread_count = grad_output.new_zeros(ctx.values_shape), torch.get_num_threads()
        launch_kernel(graphs.gather_max_backward, grad_output, ctx.argmax_indices, thread_count, grad_values)
        return grad_values, None
