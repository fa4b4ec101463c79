"""Which points of consecutive frames correspond, and how much a perturbation changes between them."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from pointproof.shapes.kd_tree import build_kd_tree
from pointproof.shapes.shape import Floats, Indices

# On the unit sphere. Rows of unrelated samples are about ten times farther apart.
_MAX_TRACKED_DISTANCE = 0.1


def match_points(points: Floats, other_points: Floats, is_tracked: bool = False) -> Indices:
    """(N,): for each of `points`, its row in `other_points`. Both are (N, 3), on their unit spheres.

    That is the same row if the clouds are tracked or their rows are close, and otherwise the nearest point.
    """
    if is_tracked or np.median(np.linalg.norm(points - other_points, axis=1)) < _MAX_TRACKED_DISTANCE:
        return np.arange(len(points))
    return np.asarray(build_kd_tree(other_points).query(points)[1], np.int64)


def iterate_matches(frames: Iterable[Floats], is_tracked: bool) -> Iterator[Indices]:
    """For each frame but the first, yield the rows (N,) of its points in the previous frame."""
    return (match_points(points, previous, is_tracked) for previous, points in pairwise(frames))


def compute_flicker(deltas: Iterable[Floats], matches: Iterable[Indices]) -> float:
    """The mean distance between a point's displacements in consecutive frames. Each delta is (N, 3)."""
    changes = [
        np.linalg.norm(delta - previous[indices], axis=1).mean()
        for (previous, delta), indices in zip(pairwise(deltas), matches, strict=True)
    ]
    return float(np.mean(changes))
