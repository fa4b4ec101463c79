"""Gathering and pooling over points. All indices must be in [0, N)."""

from torch import Tensor

from pointproof.ops.backends import torch as torch_backend
from pointproof.ops.dispatch import find_implementation


def gather_points(values: Tensor, indices: Tensor) -> Tensor:
    """values (B, N, C), indices (B, ...) → (B, ..., C)."""
    return (find_implementation("gather_points", values) or torch_backend.gather_points)(values, indices)


def gather_sum(values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """values (B, N, C), indices and weights (B, Q, k) → (B, Q, C): weighted sums over the neighbors."""
    return (find_implementation("gather_sum", values) or torch_backend.gather_sum)(values, indices, weights)


def gather_max(values: Tensor, indices: Tensor) -> Tensor:
    """values (B, N, C), indices (B, Q, k) → (B, Q, C). The gradient goes to the first maximal neighbor."""
    return (find_implementation("gather_max", values) or torch_backend.gather_max)(values, indices)


def pool_max_and_mean(values: Tensor) -> Tensor:
    """(B, N, C) → (B, 2C): the maximum over N, then the mean."""
    return (find_implementation("pool_max_and_mean", values) or torch_backend.pool_max_and_mean)(values)
