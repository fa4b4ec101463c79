"""Pointwise linear layers, alone and under a max pool."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function

from pointproof.ops.backends import torch as torch_backend
from pointproof.ops.backends.torch import activate
from pointproof.ops.cpu_features import supports_bfloat16
from pointproof.ops.dispatch import find_implementation, is_reduced_precision
from pointproof.ops.pooling import pool_max_and_mean

__all__ = ["Linear", "supports_bfloat16"]


class Linear:
    """A weight (C, K) and a bias (C,). Repacked copies are cached, so neither may be modified afterwards.

    In all methods, `slope` is that of a final leaky ReLU: 0 is a ReLU and 1 is the identity.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight = weight.contiguous()
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias
        self._derived: dict[Hashable, Any] = {}

    @property
    def is_trainable(self) -> bool:
        return self.weight.requires_grad or self.bias.requires_grad

    def get_derived[T](self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Return `build(self, *arguments)`, which is computed only once unless the layer is trainable."""
        if self.is_trainable:
            return build(self, *arguments)
        key = build, arguments
        if key not in self._derived:
            self._derived[key] = build(self, *arguments)
        return self._derived[key]

    def __call__(self, x: Tensor, slope: float = 1.0) -> Tensor:
        """(..., K) → (..., C). A large trainable layer may return bfloat16."""
        if self.is_trainable:
            dtype = torch.bfloat16 if _should_train_in_bfloat16(x) else self.weight.dtype
            return activate(F.linear(x.to(dtype), self.weight.to(dtype), self.bias.to(dtype)), slope)
        if implementation := find_implementation("apply_linear", x):
            return implementation(x, self, slope)
        return activate(F.linear(x, self.weight, self.bias), slope)

    def max(self, x: Tensor, slope: float = 1.0, normalize: bool = False) -> Tensor:
        """(..., N, K) → (..., C): the maximum output over N, without storing the N × C outputs.

        With `normalize`, the outputs are instance-normalized over N first. `slope` must not be negative.
        """
        groups = x.to(self.weight.dtype).flatten(0, -3)
        if normalize:
            maxima = self._pool_normalized_max(groups, slope)
        elif implementation := find_implementation("pool_linear_max", groups):
            maxima = implementation(groups, self, slope)
        else:
            maxima = activate(torch_backend.pool_linear_max(groups, self.weight) + self.bias, slope)
        return maxima if x.dim() == 3 else maxima.unflatten(0, x.shape[:-2])

    def max_and_mean(self, x: Tensor, slope: float = 1.0) -> Tensor:
        """(B, N, K) → (B, 2C): the maximum output over N, then the mean. `slope` must not be negative."""
        if not self.is_trainable and (implementation := find_implementation("pool_linear_max_and_mean", x)):
            return implementation(x, self, slope)
        return pool_max_and_mean(self(x, slope))

    def _pool_normalized_max(self, x: Tensor, slope: float) -> Tensor:
        if not self.is_trainable and (implementation := find_implementation("pool_normalized_max", x)):
            return implementation(x, self, slope)
        # The mean and variance of a linear map's output follow from the covariance of its input.
        unbiased, centered = self.get_derived(_remove_bias), x - x.mean(1, keepdim=True)
        variance = (unbiased(_MeanOuterProduct.apply(centered)) * self.weight.T).sum(-2)
        return activate(torch_backend.standardize(unbiased.max(centered), variance), slope)


def _should_train_in_bfloat16(x: Tensor) -> bool:
    if x.shape[:-1].numel() < 1024:
        return False
    if x.is_cuda:  # A narrower layer gains less over TF32 than the conversions cost.
        return x.shape[-1] >= 512 and is_reduced_precision()
    return x.is_cpu and x.shape[-1] >= 32 and supports_bfloat16()


def _remove_bias(linear: Linear) -> Linear:
    return Linear(linear.weight)


class _MeanOuterProduct(Function):
    """(B, N, C) → (B, C, C). The backward pass takes one matrix multiplication, where autograd takes two."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.save_for_backward(values)
        return values.mT @ values / values.shape[1]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        (values,) = ctx.saved_tensors
        return values @ ((grad_output + grad_output.mT) / values.shape[1])
