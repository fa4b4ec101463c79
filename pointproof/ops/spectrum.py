"""The graph frequencies of a cloud: eigenvectors of its neighbor graph's Laplacian (AOF, section 3.1)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pointproof.ops import eigensolver
from pointproof.ops.dispatch import use_reduced_precision
from pointproof.ops.eigensolver import SparseLaplacians
from pointproof.ops.neighbors import find_knn
from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.shape import Floats

if TYPE_CHECKING:
    from scipy import sparse

MAX_DENSE_POINT_COUNT = 1536
"""Up to this point count, computing all N eigenvectors takes a fraction of a second."""

# Clouds are solved together on a GPU up to this many basis elements, which take about 100 bytes each.
_MAX_BATCH_ELEMENT_COUNT = 2**25


@dataclass(frozen=True)
class LowPassFilter:
    """Projects each cloud (B, N, 3) onto the span of its `basis` (B, m, N), whose rows are orthonormal."""

    basis: Tensor

    def __call__(self, clouds: Tensor) -> Tensor:
        return (clouds.mT @ self.basis.mT @ self.basis).mT


def build_low_pass_filter(clouds: Tensor, m: int, k: int = 30) -> LowPassFilter:
    """clouds (B, N, 3) → the projection onto each cloud's `m` lowest graph frequencies."""
    return LowPassFilter(compute_spectral_basis(clouds, m, k).mT.contiguous())


def compute_spectral_basis(cloud: Tensor, m: int, k: int = 30) -> Tensor:
    """cloud (N, 3) or (B, N, 3) → (N, m) or (B, N, m): orthonormal eigenvectors, lowest frequency first."""
    if cloud.dim() == 2:
        return compute_spectral_basis(cloud[None], m, k)[0]
    clouds, point_count = cloud.detach(), cloud.shape[1]
    m, k = min(m, point_count), min(k, point_count)
    with use_reduced_precision(False):
        if clouds.is_cpu:
            keys = [points.tobytes() for points in clouds.double().numpy()]
            return torch.stack([_solve_cached(key, m, k, clouds.dtype) for key in keys])
        batch_size = max(_MAX_BATCH_ELEMENT_COUNT // (point_count * max(m, 32)), 1)
        batches = clouds.split(batch_size)
        return torch.cat(
            [_solve(_build_laplacians(batch, find_knn(batch, batch, k)), m) for batch in batches]
        )


def build_laplacian(points: Floats, k: int) -> "sparse.csr_array":
    """points (N, 3) → (N, N). Each point has edges of weight exp(−d²) to and from its k nearest."""
    from scipy import sparse

    laplacian = _build_laplacian_on_cpu(points, k, torch.float64)
    row_offsets = np.append(laplacian.row_offsets.numpy(), len(laplacian.columns))
    return sparse.csr_array((laplacian.values.numpy(), laplacian.columns.numpy(), row_offsets))


@lru_cache(maxsize=64)  # Each attack of an audit needs two bases of the same 32 clouds.
def _solve_cached(points: bytes, m: int, k: int, dtype: torch.dtype) -> Tensor:
    return _solve(_build_laplacian_on_cpu(np.frombuffer(points).reshape(-1, 3), k, dtype), m)[0]


def _build_laplacian_on_cpu(points: Floats, k: int, dtype: torch.dtype) -> SparseLaplacians:
    indices = torch.from_numpy(build_kd_tree(points).query(points, k)[1]).view(1, len(points), k)
    return _build_laplacians(torch.tensor(points, dtype=dtype)[None], indices)


def _build_laplacians(clouds: Tensor, indices: Tensor) -> SparseLaplacians:
    """clouds (B, N, 3), with the `indices` (B, N, k) of each point's neighbors → their Laplacians."""
    points = clouds.flatten(0, 1)
    size, nodes = len(points), torch.arange(len(points), device=clouds.device)
    sources = nodes.view(len(clouds), -1, 1)
    targets = indices + sources[:, :1]
    # A key encodes a row and a column, so one sort symmetrizes, deduplicates and orders the entries.
    keys = (sources * size + targets).flatten(), (targets * size + sources).flatten(), nodes * (size + 1)
    entries = _sort_unique(torch.cat(keys))
    rows, columns = entries // size, entries % size
    row_offsets, is_diagonal = torch.searchsorted(rows, nodes), rows == columns
    differences = points.index_select(0, rows) - points.index_select(0, columns)
    weights = differences.square().sum(1).neg().exp().masked_fill(is_diagonal, 0)
    ones = points.new_ones(size, 1)
    degrees = F.embedding_bag(columns, ones, row_offsets, mode="sum", per_sample_weights=weights)[:, 0]
    values = torch.where(is_diagonal, degrees.index_select(0, rows), -weights)
    return SparseLaplacians(degrees.view(len(clouds), -1), row_offsets, columns, values)


def _sort_unique(keys: Tensor) -> Tensor:
    # NumPy's vectorized sort is several times faster than torch's on the CPU.
    ordered = torch.from_numpy(np.sort(keys.numpy())) if keys.is_cpu else keys.sort().values
    unique_keys: Tensor = ordered.unique_consecutive()
    return unique_keys


def _solve(laplacians: SparseLaplacians, m: int) -> Tensor:
    batch_size, point_count = laplacians.degrees.shape
    if point_count > MAX_DENSE_POINT_COUNT and 4 * m <= point_count:
        return eigensolver.solve_by_filtering(laplacians, m)
    if laplacians.values.is_cpu or batch_size == 1 or 4 * m > point_count:
        return eigensolver.solve_dense(laplacians, m)
    return eigensolver.solve_by_squaring(laplacians, m)
