from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pointproof.evaluation.distances import (
    compute_cumulative_spectrum,
    compute_distances,
    compute_max_surface_distance,
)
from pointproof.planning.preprocessing import UnitSphereTransform
from tests.ops.test_triangles import compute_distances as compute_triangle_distances

AXES = [
    ",".join(sign + axis for sign, axis in zip(signs, order, strict=True))
    for signs in product(("", "-"), repeat=3)
    for order in permutations("xyz")
]


@given(up=st.sampled_from(AXES))
def test_shifts_come_back_to_the_files_frame(up):
    rng = np.random.default_rng(0)
    points, delta = rng.normal(1e6, 3, (20, 3)), rng.normal(0, 0.1, (20, 3))
    frame = UnitSphereTransform.fit(points, up)
    moved = points + frame.perturbation_to_file(delta)
    assert frame.to_unit_sphere(moved) - frame.to_unit_sphere(points) == pytest.approx(delta, abs=1e-9)


def test_y_up_is_x_z_minus_y():
    assert UnitSphereTransform(np.zeros(3), 1, "y").to_z_up(np.array([1.0, 3, -2])).tolist() == [1, 2, 3]


def test_distances_of_a_known_pair():
    clean = np.array([[0.0, 0, 0], [10, 0, 0]])
    distances = compute_distances(clean, clean + np.array([[0, 3, 0], [0, 0, 4]]), None)
    assert (distances.l2, distances.max_shift, distances.chamfer, distances.hausdorff) == (5, 4, 3.5, 4)
    distances = compute_distances(clean, clean[:1], None)
    assert (distances.l2, distances.chamfer, distances.hausdorff) == (None, 2.5, 10)


@settings(max_examples=15)
@given(seed=st.integers(0, 1000))
def test_the_distance_to_the_surface_is_that_of_a_full_search(seed):
    rng = np.random.default_rng(seed)
    mesh = rng.uniform(-1, 1, (12, 1, 3)) + rng.normal(0, 0.4, (12, 3, 3))
    points = mesh.mean(1) + rng.normal(0, 0.3, (12, 3))
    expected = max(compute_triangle_distances(np.tile(point, (12, 1)), mesh).min() for point in points)
    assert compute_max_surface_distance(points, mesh, mesh) == pytest.approx(expected, abs=1e-5)


def test_a_translation_is_all_in_the_lowest_frequency_and_noise_is_spread():
    rng = np.random.default_rng(0)
    clean = rng.uniform(-0.5, 0.5, (400, 3))
    assert compute_cumulative_spectrum(clean, clean + 0.1)[1] == pytest.approx(1, abs=1e-3)
    assert compute_cumulative_spectrum(clean, clean + rng.normal(0, 0.1, clean.shape))[100] == pytest.approx(
        0.25, abs=0.06
    )


def test_the_distance_straight_above_a_level_triangle_is_its_height():
    for level, height in np.random.default_rng(0).uniform(0.01, 0.5, (100, 2)):
        floor = np.array([[[0, 0, level], [1, 0, level], [0, 1, level]]])
        above = np.array([[0.2, 0.3, level + height]])
        assert compute_max_surface_distance(above, floor, floor) == pytest.approx(height)
