"""Solvers for the lowest eigenvectors of graph Laplacians. Each returns (B, N, m), in ascending order."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

# The residual norm to reach, relative to the gap between eigenvalue m and the damped interval.
_TOLERANCE = 2e-3
# A filter may amplify the lowest frequency this much; beyond that, float32 rounding hides the others.
_MAX_GAIN = 1e5
_MAX_DEGREE = 400
# Only a cluster of almost equal eigenvalues around m takes this long, and then the band is ill-defined.
_MAX_ITERATION_COUNT, _MAX_SQUARING_COUNT = 40, 48


@dataclass(frozen=True)
class SparseLaplacians:
    """B Laplacians of size N × N, as one block-diagonal matrix in compressed sparse row format.

    Attributes:
        degrees: (B, N), the diagonal.
        row_offsets: (B · N,), the position of each row's first entry in `columns` and `values`.
        columns: (E,) indices in [0, B · N). Every diagonal entry is present.
        values: (E,).
    """

    degrees: Tensor
    row_offsets: Tensor
    columns: Tensor
    values: Tensor

    @property
    def upper_bounds(self) -> Tensor:
        """(B,) positive bounds on the eigenvalues, by Gershgorin's theorem."""
        return 2 * self.degrees.amax(1) + 1e-6

    def multiply(self, x: Tensor) -> Tensor:
        """(B, N, P) → (B, N, P). Unlike cuSPARSE, `embedding_bag` is deterministic."""
        rows = x.flatten(0, 1)
        product = F.embedding_bag(
            self.columns, rows, self.row_offsets, mode="sum", per_sample_weights=self.values
        )
        return product.view_as(x)

    def to_dense(self) -> Tensor:
        """→ (B, N, N)."""
        batch_size, point_count = self.degrees.shape
        entries = torch.arange(len(self.columns), device=self.columns.device)
        rows = torch.searchsorted(self.row_offsets, entries, right=True) - 1
        dense = self.values.new_zeros(batch_size * point_count, point_count)
        dense[rows, self.columns % point_count] = self.values
        return dense.view(batch_size, point_count, point_count)


def solve_dense(laplacians: SparseLaplacians, m: int) -> Tensor:
    """Solve with LAPACK or cuSOLVER, in O(N³) time."""
    matrices = laplacians.to_dense()
    if not matrices.is_cpu:
        eigenvectors: Tensor = torch.linalg.eigh(matrices).eigenvectors
        return eigenvectors[..., :m]
    # Unlike torch, SciPy can compute a subset, which halves the time if m is small.
    from scipy.linalg import eigh
    from threadpoolctl import threadpool_limits

    options = {"subset_by_index": (0, m - 1)} if 4 * m <= matrices.shape[1] else {"driver": "evd"}
    with threadpool_limits(torch.get_num_threads(), "blas"):
        solutions = [eigh(matrix.T, overwrite_a=True, **options)[1] for matrix in matrices.numpy()]
    return torch.stack([torch.from_numpy(vectors[:, :m]) for vectors in solutions])


def solve_by_squaring(laplacians: SparseLaplacians, m: int) -> Tensor:
    """Solve by second-order spectral projection, which needs only batched matrix multiplications.

    X starts as the Laplacian, mapped to [0, 1] and reversed. Each step takes X² or 2X − X², whichever has a
    trace closer to `m`, until X is the projector onto the lowest `m` eigenvectors.
    """
    x = laplacians.to_dense().div_(-laplacians.upper_bounds[:, None, None])
    x.diagonal(dim1=1, dim2=2).add_(1)
    for _ in range(_MAX_SQUARING_COUNT):
        squared = x @ x
        trace, squared_trace = (matrix.diagonal(dim1=1, dim2=2).sum(1) for matrix in (x, squared))
        is_too_small = (2 * trace - squared_trace - m).abs() < (squared_trace - m).abs()
        x = squared.lerp_(x, 2 * is_too_small[:, None, None].to(x.dtype))
        if (trace - squared_trace).max() < 1e-2:
            break
    basis = _orthonormalize(x @ _sample_vectors(laplacians, m))
    return _compute_ritz_pairs(laplacians, x @ (x @ basis))[1]


def solve_by_filtering(laplacians: SparseLaplacians, m: int) -> Tensor:
    """Solve by Chebyshev-filtered subspace iteration, in time and memory proportional to N per iteration.

    It converges quickly if `m` is much smaller than N, and requires `m` ≤ N / 4.
    """
    degrees, upper = laplacians.degrees, laplacians.upper_bounds
    block_size = min(math.ceil(max(1.25 * m, m + 16) / 32) * 32, degrees.shape[1] // 2)
    vectors = _sample_vectors(laplacians, block_size).repeat(len(degrees), 1, 1)
    lower = degrees.mean(1) * min(4 * block_size / degrees.shape[1], 1) + 1e-7
    for _ in range(_MAX_ITERATION_COUNT):
        vectors = _apply_chebyshev_filter(laplacians, vectors, lower, upper)
        values, vectors, residuals = _compute_ritz_pairs(laplacians, vectors)
        lower = values[:, -1].maximum(1.1 * values[:, m - 1]).clamp(1e-5 * upper, 0.9 * upper)
        if (residuals[:, :m].amax(1) <= _TOLERANCE * (lower - values[:, m - 1]) + 1e-6 * upper).all():
            break
    return vectors[..., :m]


def _apply_chebyshev_filter(laplacians: SparseLaplacians, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Apply a polynomial that is bounded by 1 on [lower, upper] (both (B,)) and grows quickly below it."""
    center, radius = ((upper + lower) / 2)[:, None, None], ((upper - lower) / 2)[:, None, None]
    degree = min(int(math.acosh(_MAX_GAIN) / max((center / radius).max().acosh().item(), 1e-6)), _MAX_DEGREE)
    shift, scale = -center, 2 / radius
    previous, current = x, laplacians.multiply(x).addcmul_(x, shift).div_(radius)
    for order in range(1, degree):
        # T(n + 1) = 2·A·T(n) − T(n − 1), stored with alternating signs so that it is one in-place update.
        product = laplacians.multiply(current).addcmul_(current, shift)
        previous, current = current, previous.addcmul_(product, scale, value=(-1) ** order)
    return current


def _sample_vectors(laplacians: SparseLaplacians, count: int) -> Tensor:
    """Return (N, count) start vectors, which are the same on every device."""
    generator, degrees = torch.Generator().manual_seed(0), laplacians.degrees
    return torch.randn(degrees.shape[1], count, generator=generator).to(degrees)


def _orthonormalize(x: Tensor) -> Tensor:
    # Cholesky QR squares the condition number, so it needs float64.
    wide = x.double()
    factor = torch.linalg.cholesky_ex(wide.mT @ wide).L
    identity = torch.eye(x.shape[2], dtype=wide.dtype, device=x.device)
    return (wide @ torch.linalg.solve_triangular(factor, identity, upper=False).mT).to(x.dtype)


def _compute_ritz_pairs(laplacians: SparseLaplacians, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x (B, N, P) → the Ritz values (B, P), vectors (B, N, P) and residual norms (B, P) of its span."""
    basis = _orthonormalize(x)
    product = laplacians.multiply(basis)
    values, rotation = torch.linalg.eigh(basis.mT @ product)
    vectors = basis @ rotation
    residuals = (product @ rotation).addcmul_(vectors, -values[:, None])
    return values, vectors, residuals.square_().sum(1).sqrt()
