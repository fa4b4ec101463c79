"""The operators that rewritten graphs call, besides those of torch and `pointproof.ops`."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof import ops
from pointproof.networks.rewriting.graph import Node, make_call
from pointproof.ops.backends.torch import activate

__all__ = [
    "REDUCTIONS",
    "activate",
    "concatenate",
    "linear",
    "make_linear",
    "pool_linear_max",
    "reduce_max",
    "sort_neighbors",
]


def linear(x: Tensor, layer: ops.Linear, slope: float) -> Tensor:
    return layer(x if x.dim() > 1 else x[None], slope).reshape(*x.shape[:-1], -1)


def make_linear(source: Node, weight: Tensor, bias: Tensor | None = None) -> Node:
    """weight (C, K), bias (C,): a linear layer on the last dim, without activation."""
    return make_call(linear, source, ops.Linear(weight, bias), 1.0, shape=(*source.shape[:-1], len(weight)))


def pool_linear_max(x: Tensor, layer: ops.Linear, slope: float) -> Tensor:
    """(..., N, K) → (..., C)."""
    return layer.max(x, slope) if x.dim() > 2 else layer.max(x[None], slope)[0]


def concatenate(pieces: Sequence[Tensor], dim: int) -> Tensor:
    """Like `torch.cat`, but broadcasts the other dims."""
    shape = [max(sizes) for sizes in zip(*(piece.shape for piece in pieces), strict=True)]
    shape[dim] = -1
    return torch.cat([piece.expand(shape) for piece in pieces], dim)


def reduce_max(x: Tensor, dim: int) -> Tensor:
    if not x.is_cpu or dim == x.dim() - 1 or not x.is_contiguous():
        return x.max(dim).values
    # On the CPU, `max_pool2d` is vectorized across the inner dims and `max(dim)` is not.
    image = x.view(x.shape[:dim].numel(), x.shape[dim], 1, -1).permute(0, 3, 1, 2)
    return F.max_pool2d(image, (x.shape[dim], 1)).reshape(x.shape[:dim] + x.shape[dim + 1 :])


@torch.no_grad()
def sort_neighbors(indices: Tensor, queries: Tensor, points: Tensor) -> Tensor:
    """indices (B, Q, k), queries (B, Q, C), points (B, N, C) → `indices`, nearest first."""
    distances = torch.linalg.vector_norm(ops.gather_points(points, indices) - queries[:, :, None], dim=-1)
    return indices.gather(2, distances.argsort(dim=2, stable=True))


REDUCTIONS = reduce_max, torch.mean, torch.sum
"""Each is called with a tensor and one non-negative dim, which it removes."""
