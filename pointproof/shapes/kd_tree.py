"""Nearest-neighbor trees."""

import numpy as np
from scipy.spatial import KDTree

from pointproof.shapes.shape import Floats


def build_kd_tree(points: Floats) -> KDTree:
    """points (N, D) → their tree.

    SciPy splits a run of equal values at the next float up. Above zero that is a denormal, which workers
    flush to zero, and it would then recurse until the process died.
    """
    return KDTree(np.where(points == 0, np.float64(1e-200), points))
