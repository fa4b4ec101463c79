from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng

from pointproof.errors import InputError
from pointproof.shapes.example import make_example_chair
from pointproof.shapes.sample import sample_barycenters, sample_surface
from pointproof.shapes.shape import Shape

# Areas 1 (at z = 0), none (corners collinear) and 3 (at z = 1).
VERTICES = np.array([[0, 0, 0], [2, 0, 0], [0, 1, 0], [0, 0, 1], [0, 3, 1], [2, 0, 1], [0.6, 0.7, 0]])
MESH = Shape(VERTICES, np.array([[0, 1, 2], [1, 6, 2], [3, 4, 5]]), {"heat": VERTICES @ [1, 2, 3]})


def test_points_are_uniform_by_area():
    points = sample_surface(MESH, 40_000, default_rng(0)).points
    lower = points[points[:, 2] == 0]
    assert len(lower) / len(points) == pytest.approx(1 / 4, abs=0.01)
    assert np.mean(lower[:, 0] > 1) == pytest.approx(1 / 4, abs=0.015)
    np.testing.assert_allclose(lower.mean(axis=0), [2 / 3, 1 / 3, 0], atol=0.015)


def test_points_lie_in_their_triangles_with_its_channels_and_normal():
    sample = sample_surface(MESH, 500, default_rng(0))
    flat_corners = np.dstack([sample.triangles[..., :2], np.ones((500, 3))]).transpose(0, 2, 1)
    weights = np.linalg.solve(flat_corners, np.column_stack([sample.points[:, :2], np.ones(500)])[..., None])
    assert weights.min() >= 0
    np.testing.assert_allclose(sample.channels["heat"], sample.points @ [1, 2, 3])
    np.testing.assert_array_equal(sample.channels["nz"], 1 - 2 * sample.points[:, 2])


def test_given_normals_are_kept_at_unit_length():
    mesh = replace(MESH, channels={"nx": np.full(7, 2.0), "ny": np.zeros(7), "nz": np.zeros(7)})
    assert sample_surface(mesh, 3, default_rng(0)).channels["nx"].tolist() == [1, 1, 1]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    unit=st.floats(1e-9, 1e9), offset=st.floats(-5e6, 5e6), mesh=st.sampled_from([MESH, make_example_chair()])
)
@pytest.mark.parametrize("sample", [sample_surface, sample_barycenters])
def test_position_and_unit_do_not_change_the_sample(sample, unit, offset, mesh):
    moved = sample(replace(mesh, vertices=(mesh.vertices + offset) * unit), 50, default_rng(1))
    np.testing.assert_allclose(
        moved.points / unit - offset, sample(mesh, 50, default_rng(1)).points, atol=1e-7
    )


def test_barycenters_skip_faces_without_area():
    np.testing.assert_allclose(
        sample_barycenters(MESH, 9, default_rng(0)).points, [[2 / 3, 1 / 3, 0], [2 / 3, 1, 1]]
    )


def test_a_subset_of_barycenters_is_in_file_order():
    all_points = sample_barycenters(make_example_chair(), 10_000, default_rng(0)).points.tolist()
    indices = [
        all_points.index(p)
        for p in sample_barycenters(make_example_chair(), 30, default_rng(0)).points.tolist()
    ]
    assert len(indices) == 30
    assert indices == sorted(set(indices)) != list(range(30))


def test_a_cloud_has_no_surface():
    with pytest.raises(InputError, match="no surface"):
        sample_surface(Shape(VERTICES), 5, default_rng(0))
