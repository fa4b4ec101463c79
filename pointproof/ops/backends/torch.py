"""The operators in plain torch, for any device and dtype. The other back ends are tested against these.

Shapes are documented on the public functions in `pointproof.ops`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

NORM_EPSILON = 1e-5
# Queries are processed in chunks of this size, so that memory is linear in the point count.
_QUERY_CHUNK_SIZE = 2048


@torch.no_grad()
def find_knn(queries: Tensor, points: Tensor, k: int) -> Tensor:
    offsets = points.square().sum(-1)[:, None] / -2
    scores = (offsets.baddbmm(chunk, points.mT) for chunk in queries.split(_QUERY_CHUNK_SIZE, 1))
    return torch.cat([chunk.topk(k, sorted=False).indices for chunk in scores], 1)


@torch.no_grad()
def sample_farthest_points(points: Tensor, sample_count: int, start_indices: Tensor) -> Tensor:
    indices, squared_distances = [start_indices], torch.full_like(points[..., 0], torch.inf)
    for _ in range(sample_count - 1):
        latest = points.take_along_dim(indices[-1][:, None, None], 1)
        squared_distances = squared_distances.minimum((points - latest).square().sum(-1))
        indices.append(squared_distances.argmax(1))
    return torch.stack(indices, 1)


@torch.no_grad()
def query_ball(centers: Tensor, points: Tensor, radius: float, k: int) -> Tensor:
    point_count = points.shape[1]
    is_outside = (centers[:, :, None] - points[:, None]).square().sum(-1) > radius**2
    indices = torch.arange(point_count, device=points.device).masked_fill(is_outside, point_count)
    indices = indices.topk(k, largest=False).values
    return indices.where(indices < point_count, indices[..., :1] % point_count)


def compute_density(points: Tensor, bandwidth: float) -> Tensor:
    scaled = points / bandwidth
    offsets = scaled.square().sum(-1, keepdim=True) / -2
    chunks = zip(scaled.split(_QUERY_CHUNK_SIZE, 1), offsets.split(_QUERY_CHUNK_SIZE, 1), strict=True)
    return torch.cat(
        [(offset + offsets.mT).baddbmm(chunk, scaled.mT).exp().mean(-1) for chunk, offset in chunks], 1
    )


def _flatten_indices(values: Tensor, indices: Tensor) -> Tensor:
    """Convert per-cloud `indices` (B, ...) to indices into `values.flatten(0, 1)`."""
    offsets = torch.arange(len(values), device=values.device) * values.shape[1]
    return indices + offsets.view(-1, *[1] * (indices.dim() - 1))


def gather_points(values: Tensor, indices: Tensor) -> Tensor:
    flat_indices = _flatten_indices(values, indices).flatten()
    return values.flatten(0, 1).index_select(0, flat_indices).unflatten(0, indices.shape)


def gather_mean(values: Tensor, indices: Tensor) -> Tensor:
    """values (B, N, C), indices (B, Q, k) → (B, Q, C), without a (B, Q, k, C) intermediate."""
    bags = _flatten_indices(values, indices).flatten(0, 1)
    return F.embedding_bag(bags, values.flatten(0, 1)).unflatten(0, indices.shape[:2])


def gather_sum(values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    bags, table = _flatten_indices(values, indices).flatten(0, 1), values.flatten(0, 1).contiguous()
    sums = F.embedding_bag(bags, table, mode="sum", per_sample_weights=weights.flatten(0, 1))
    return sums.unflatten(0, indices.shape[:2])


def gather_max(values: Tensor, indices: Tensor) -> Tensor:
    with torch.no_grad():
        argmax_indices = indices.gather(2, gather_points(values, indices).argmax(2))
    return values.gather(1, argmax_indices)


def pool_max_and_mean(values: Tensor) -> Tensor:
    return torch.cat([values.max(1).values, values.mean(1)], -1)


def pool_linear_max(x: Tensor, weight: Tensor) -> Tensor:
    """x (G, N, K), weight (C, K) → (G, C). Only the argmax rows are kept for the backward pass."""
    with torch.no_grad():
        argmax_indices = (weight @ x.mT).argmax(-1)
    return (x.take_along_dim(argmax_indices[..., None], 1) * weight).sum(-1)


def activate(x: Tensor, slope: float) -> Tensor:
    """Apply a leaky ReLU. `slope=0` is a ReLU and `slope=1` is the identity."""
    if slope == 1:
        return x
    return F.leaky_relu(x, slope) if slope else F.relu(x)


def normalize_instances(x: Tensor, slope: float) -> Tensor:
    return activate(F.instance_norm(x.movedim(-1, 1), eps=NORM_EPSILON).movedim(1, -1), slope)


def standardize(centered: Tensor, variance: Tensor) -> Tensor:
    """Finish an instance normalization whose mean has been subtracted and whose variance is known."""
    return centered * (variance.clamp(min=0) + NORM_EPSILON).rsqrt()
