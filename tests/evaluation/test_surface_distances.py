"""`curvature` and `smoothness` among the distances."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pointproof.evaluation.distances import compute_distances, scale_distances
from pointproof.specs.results import Distances

PLANE = np.random.default_rng(0).uniform(-1, 1, (400, 3)) * [1, 1, 0]


def test_sliding_within_a_plane_changes_neither():
    rotation = Rotation.from_rotvec([0.3, 0.5, 0.7]).as_matrix()
    moved = PLANE + np.random.default_rng(1).normal(0, 0.05, PLANE.shape) * [1, 1, 0]
    distances = compute_distances(PLANE @ rotation, moved @ rotation, None)
    assert max(distances.curvature, distances.smoothness) < 1e-4 < 0.01 < distances.chamfer


def test_outlier_sets_smoothness_to_its_height():
    distances = compute_distances(PLANE, np.vstack([PLANE, [0, 0, 0.7]]), None)
    assert distances.smoothness == pytest.approx(0.7)
    # The outlier alone has curvature, which is nearly 1.
    assert distances.curvature == pytest.approx(401**-0.5, rel=0.05)


def test_only_smoothness_is_a_length():
    distances = compute_distances(PLANE, PLANE + np.random.default_rng(1).normal(0, 0.02, PLANE.shape), None)
    scaled = scale_distances(distances, 10)
    assert (scaled.curvature, scaled.smoothness) == (distances.curvature, 10 * distances.smoothness)


def test_both_are_null_for_a_tiny_cloud_and_for_a_stored_result():
    stored = Distances.model_validate(
        {"l2": 1, "max_shift": 1, "chamfer": 1, "hausdorff": 1, "surface": None}
    )
    for distances in stored, compute_distances(PLANE[:16], PLANE[:16], None):
        assert (distances.curvature, distances.smoothness) == (None, None)
