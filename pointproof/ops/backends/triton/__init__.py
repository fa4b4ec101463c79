"""The operators for float32 tensors on CUDA. Importing this package imports Triton.

All are deterministic, never synchronize with the host, and can be captured in a CUDA graph.
"""

from pointproof.ops.backends.triton.edges import gather_max, pool_edges
from pointproof.ops.backends.triton.linear import apply_linear, pool_linear_max, pool_normalized_max
from pointproof.ops.backends.triton.neighbors import (
    compute_density,
    find_knn,
    query_ball,
    sample_farthest_points,
)
from pointproof.ops.backends.triton.normalization import normalize_instances
from pointproof.ops.backends.triton.pooling import gather_points, gather_sum, pool_max_and_mean
from pointproof.ops.backends.triton.triangles import project_onto_triangles

__all__ = [
    "apply_linear",
    "compute_density",
    "find_knn",
    "gather_max",
    "gather_points",
    "gather_sum",
    "normalize_instances",
    "pool_edges",
    "pool_linear_max",
    "pool_max_and_mean",
    "pool_normalized_max",
    "project_onto_triangles",
    "query_ball",
    "sample_farthest_points",
]
