import numpy as np
import pytest
import trimesh

from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import Shape
from pointproof.training.occupancy_labels import compute_occupancy

QUERY_POINTS = np.random.default_rng(0).uniform(-0.55, 0.55, (4000, 3))


def sample_points(mesh, faces=slice(None)):
    shape = Shape(np.array(mesh.vertices), np.array(mesh.faces)[faces])
    return sample_surface(shape, 1024, np.random.default_rng(1)).points


@pytest.mark.parametrize("faces", [slice(None), slice(3, None)], ids=["closed", "with a hole"])
def test_sphere_interior_is_occupied(faces):
    inside = compute_occupancy(sample_points(trimesh.creation.icosphere(3, 0.45), faces), QUERY_POINTS)
    distances = np.linalg.norm(QUERY_POINTS, axis=1)
    assert inside[distances < 0.42].mean() > 0.99
    assert not inside[distances > 0.48].any()


def test_torus_hole_is_unoccupied():
    inside = compute_occupancy(sample_points(trimesh.creation.torus(0.33, 0.12)), QUERY_POINTS)
    distances = np.hypot(np.hypot(*QUERY_POINTS.T[:2]) - 0.33, QUERY_POINTS[:, 2])
    assert inside[distances < 0.1].mean() > 0.99
    assert not inside[distances > 0.15].any()


def test_open_sheet_becomes_thin_solid():
    sheet = np.random.default_rng(2).uniform(-0.45, 0.45, (1024, 3)) * [1, 1, 0]
    assert compute_occupancy(sheet, QUERY_POINTS * [0.7, 0.7, 0]).mean() > 0.9
    assert not compute_occupancy(sheet, QUERY_POINTS)[abs(QUERY_POINTS[:, 2]) > 0.03].any()


def test_far_point_is_unoccupied_at_any_scale():
    cube = np.random.default_rng(3).uniform(-0.5, 0.5, (40, 3))
    for size in np.linspace(0.5, 1.5, 60):
        assert compute_occupancy(size * cube, np.array([[9.0, 9, 9], size * cube[0]])).tolist() == [
            False,
            True,
        ]
