import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from pointproof.errors import InputError
from pointproof.shapes.reconstruct import reconstruct_surface
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape
from pointproof.shapes.triangles import compute_face_areas
from tests.shared import SHARED, needs_shared


def make_sphere(count):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def compute_area(mesh):
    return compute_face_areas(mesh.vertices, mesh.faces).sum()


def compute_volume(mesh):
    return trimesh.Trimesh(mesh.vertices, mesh.faces).volume


def compute_distances(points, mesh):
    return KDTree(sample_surface(mesh, 50_000, np.random.default_rng(0)).points).query(points)[0]


@pytest.mark.parametrize("count", [300, 3_000, 300_000])
def test_a_sphere(count):
    mesh = reconstruct_surface(Shape(make_sphere(count)))
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices, axis=1), 1, atol=0.04)
    assert compute_volume(mesh) == pytest.approx(4 / 3 * np.pi, rel=0.02)
    assert compute_area(mesh) == pytest.approx(4 * np.pi, rel=0.02)
    assert 1_000 < len(mesh.faces) < 15_000


def test_open_scans_stay_open():
    points = make_sphere(8_000)
    cap = reconstruct_surface(Shape(points[points[:, 2] > 0]))
    assert cap.vertices[:, 2].min() > -0.1
    assert compute_area(cap) == pytest.approx(2 * np.pi, rel=0.05)
    square = reconstruct_surface(Shape(np.random.default_rng(0).random((3_000, 3)) * [1, 1, 0]))
    assert np.abs(square.vertices[:, 2]).max() < 0.01
    spacing = 3_000**-0.5
    assert 1 < compute_area(square) < (1 + 2 * spacing) ** 2


def test_outliers_and_duplicates_are_ignored():
    points = np.vstack([make_sphere(2_000), make_sphere(2_000), [[500, 0, 0], [0, -90, 40]]])
    np.testing.assert_allclose(
        np.linalg.norm(reconstruct_surface(Shape(points)).vertices, axis=1), 1, atol=0.02
    )


@pytest.mark.parametrize(("signs", "side"), [([-1], -1), ([1, -1], 1)])
def test_given_normals_are_followed_where_they_agree(signs, side):
    points = make_sphere(1_000)
    normals = points.T * np.resize(signs, 1_000)
    mesh = reconstruct_surface(Shape(points, channels=dict(zip(NORMAL_CHANNELS, normals, strict=True))))
    assert compute_volume(mesh) == pytest.approx(side * 4 / 3 * np.pi, rel=0.02)


def test_frame_units_and_channels_are_the_clouds():
    points, offset = make_sphere(1_000), np.array([665171, 5648340, 233])
    reference = reconstruct_surface(Shape(points))
    moved = reconstruct_surface(Shape(points * 20 + offset, channels={"height": points[:, 2]}, up="y"))
    np.testing.assert_array_equal(moved.faces, reference.faces)
    np.testing.assert_allclose((moved.vertices - offset) / 20, reference.vertices, atol=1e-5)
    np.testing.assert_allclose(moved.channels["height"], reference.vertices[:, 2], atol=0.2)
    assert moved.up == "y"


def test_too_few_points_are_refused():
    with pytest.raises(InputError, match="at least 24 different points, and the cloud has 10"):
        reconstruct_surface(Shape(np.tile(make_sphere(10), (9, 1))))


def test_objects_too_far_apart_for_the_grid_are_refused():
    with pytest.raises(InputError, match="Crop it"):
        reconstruct_surface(Shape(np.vstack([make_sphere(500), make_sphere(500) + 1e5])))


@needs_shared
def test_a_face():
    face_model = np.load(SHARED / "data" / "ict_face_model.npz")
    face = Shape(face_model["neutral"].astype(float), face_model["faces"].astype(int))
    mesh = reconstruct_surface(Shape(face.vertices))
    size = np.ptp(face.vertices, axis=0).max()
    assert 4_000 < len(mesh.faces) < 15_000
    assert compute_distances(face.vertices, mesh).mean() < 0.004 * size
    assert compute_distances(mesh.vertices, face).mean() < 0.005 * size
    assert compute_area(mesh) == pytest.approx(compute_area(face), rel=0.1)


@needs_shared
def test_modelnet_clouds():
    for points in np.load(SHARED / "data" / "modelnet40_test.npz")["points"][::300].astype(float):
        mesh = reconstruct_surface(Shape(points))
        assert compute_distances(points, mesh).mean() < 0.015
        tree = KDTree(points)
        assert tree.query(mesh.vertices)[0].mean() < tree.query(points, [4])[0].mean()
