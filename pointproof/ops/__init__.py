"""Point cloud operators: one function for each, with the back end selected per call.

Float32 tensors use Numba on the CPU and Triton on CUDA. All other tensors use plain torch.
"""

from pointproof.ops.dispatch import are_cpu_kernels_cached, use_backend, use_reduced_precision
from pointproof.ops.distances import (
    compute_mean_knn_squared_distances,
    compute_nearest_squared_distances,
    find_nearest_points,
)
from pointproof.ops.edges import convolve_edges
from pointproof.ops.groups import pool_groups_max, pool_groups_weighted
from pointproof.ops.linear import Linear
from pointproof.ops.neighbors import compute_density, find_knn, query_ball, sample_farthest_points
from pointproof.ops.normalization import normalize_instances
from pointproof.ops.pooling import gather_max, gather_points, gather_sum, pool_max_and_mean
from pointproof.ops.spectrum import build_low_pass_filter, compute_spectral_basis
from pointproof.ops.triangles import TriangleProjector

__all__ = [
    "Linear",
    "TriangleProjector",
    "are_cpu_kernels_cached",
    "build_low_pass_filter",
    "compute_density",
    "compute_mean_knn_squared_distances",
    "compute_nearest_squared_distances",
    "compute_spectral_basis",
    "convolve_edges",
    "find_knn",
    "find_nearest_points",
    "gather_max",
    "gather_points",
    "gather_sum",
    "normalize_instances",
    "pool_groups_max",
    "pool_groups_weighted",
    "pool_max_and_mean",
    "query_ball",
    "sample_farthest_points",
    "use_backend",
    "use_reduced_precision",
]
