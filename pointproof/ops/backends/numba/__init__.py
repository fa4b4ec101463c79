"""The operators for float32 tensors on the CPU. Importing this package imports Numba."""

from pointproof.ops.backends.numba.groups import pool_groups_max, pool_groups_weighted
from pointproof.ops.backends.numba.linear import apply_linear, pool_linear_max, pool_linear_max_and_mean
from pointproof.ops.backends.numba.neighbors import (
    compute_density,
    find_knn,
    query_ball,
    sample_farthest_points,
)
from pointproof.ops.backends.numba.pooling import gather_max, normalize_instances, pool_max_and_mean

__all__ = [
    "apply_linear",
    "compute_density",
    "find_knn",
    "gather_max",
    "normalize_instances",
    "pool_groups_max",
    "pool_groups_weighted",
    "pool_linear_max",
    "pool_linear_max_and_mean",
    "pool_max_and_mean",
    "query_ball",
    "sample_farthest_points",
]
