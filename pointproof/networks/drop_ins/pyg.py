"""Replaces the point cloud operators of pyg-lib, `torch.ops.pyg.*`, which PyTorch Geometric calls.

Points are flat, (ΣN, C), and `ptr` (B + 1,) holds each cloud's offset. Edges are (2, E): row 0 indexes the
queries `y`, and row 1 indexes `x`.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.networks.drop_ins.search import (
    find_sorted_knn,
    gather_neighbors,
    query_open_ball,
    sample_farthest_indices,
)

type Batch = tuple[Tensor, Tensor]
"""Clouds of one size, (B, N, C), and the flat index of each one's first point, (B, 1)."""


def _split_batches(*operands: tuple[Tensor, Tensor | None]) -> Iterator[list[Batch]]:
    """Batch each (points, ptr): all clouds at once if their sizes are equal, otherwise one at a time."""
    # The offsets of a single cloud are known without reading `ptr`, which keeps that case exportable.
    offsets = [[0, x.shape[0]] if ptr is None or len(ptr) == 2 else ptr.tolist() for x, ptr in operands]
    cloud_count = min(map(len, offsets)) - 1
    is_uniform = all(b - a == row[1] for row in offsets for a, b in pairwise(row))
    step = cloud_count if is_uniform else 1
    for first in range(0, cloud_count, step):
        if all(row[first + 1] > row[first] for row in offsets):
            batches = []
            for (x, _), row in zip(operands, offsets, strict=True):
                clouds = x[row[first] : row[first + step]].reshape(step, row[first + 1] - row[first], -1)
                starts = row[first] + clouds.shape[1] * torch.arange(step, device=x.device)
                batches.append((clouds, starts[:, None]))
            yield batches


def _build_edges(indices: Tensor, x_starts: Tensor, y_starts: Tensor) -> Tensor:
    """indices (B, Q, k) within each cloud → (2, B × Q × k)."""
    queries = y_starts + torch.arange(indices.shape[1], device=indices.device)
    return torch.stack([queries[..., None].expand_as(indices), indices + x_starts[..., None]]).flatten(1)


def _pad_to_3d(points: Tensor) -> Tensor:
    return F.pad(points, (0, 3 - points.shape[-1])) if points.shape[-1] < 3 else points


def fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    """Return ⌈ratio × N⌉ flat indices for each cloud."""
    samples = []
    for [(clouds, starts)] in _split_batches((_pad_to_3d(src), ptr)):
        count = math.ceil(ratio * clouds.shape[1])
        samples.append((sample_farthest_indices(clouds, count, random_start=random_start) + starts).flatten())
    return torch.cat(samples)


def knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    """Return the edges from each query to its `k` nearest points, nearest first."""
    if cosine:
        x, y = F.normalize(x), F.normalize(y)
    edges = []
    for (points, x_starts), (queries, y_starts) in _split_batches((x, ptr_x), (y, ptr_y)):
        _, indices = find_sorted_knn(queries, points, min(k, points.shape[1]))
        edges.append(_build_edges(indices, x_starts, y_starts))
    return torch.cat(edges, 1)


def radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    """Return the edges from each query to its first `max_num_neighbors` points with distance < `r`."""
    edges = []
    operands = (_pad_to_3d(x), ptr_x), (_pad_to_3d(y), ptr_y)
    for (points, x_starts), (queries, y_starts) in _split_batches(*operands):
        indices = query_open_ball(queries, points, r, max_num_neighbors + ignore_same_index)
        candidates = _build_edges(indices, x_starts, y_starts)
        # Padding repeats the first index, and an empty ball has index 0 there.
        first = indices[..., :1]
        has_neighbors = (gather_neighbors(points, first) - queries[:, :, None]).square().sum(-1) < r * r
        keep_mask = torch.cat([has_neighbors, indices[..., 1:] != first], 2)
        if ignore_same_index:
            keep_mask = keep_mask & (candidates[0] != candidates[1]).view_as(indices)
            keep_mask = keep_mask & (keep_mask.long().cumsum(2) <= max_num_neighbors)
        edge_indices = keep_mask.flatten().nonzero()[:, 0]
        if torch.compiler.is_exporting():
            # Lets the tracer decide batch norm's branch on an empty input. ONNX drops the assertion.
            torch._check(edge_indices.shape[0] > 1)
        edges.append(candidates.index_select(1, edge_indices))
    return torch.cat(edges, 1)


def nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None) -> Tensor:
    """Return the flat index of the point of `y` that is nearest to each point of `x`."""
    return knn(y, x, ptr_y, ptr_x)[1]
