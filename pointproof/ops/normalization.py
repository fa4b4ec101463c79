"""Instance normalization of channels-last features."""

from torch import Tensor

from pointproof.ops.backends import torch as torch_backend
from pointproof.ops.dispatch import find_implementation


def normalize_instances(x: Tensor, slope: float = 1.0) -> Tensor:
    """(B, N, C) → (B, N, C): zero mean and unit variance over N (epsilon 1e-5), then a leaky ReLU."""
    return (find_implementation("normalize_instances", x) or torch_backend.normalize_instances)(x, slope)
