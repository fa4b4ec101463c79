"""The generators against the benchmarks' definitions."""

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pointproof.corruptions import deformation
from pointproof.corruptions.clean_cloud import CleanCloud
from pointproof.corruptions.clean_sequence import sample_clean_input
from pointproof.errors import InputError
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape
from pointproof.shapes.visibility import compute_direction
from pointproof.specs.base import parse_spec
from pointproof.specs.cards import Card
from pointproof.specs.corruption_kinds import CORRUPTION_KINDS
from pointproof.specs.corruptions import Corruption
from pointproof.specs.jobs import AuditOptions
from pointproof.specs.records import EvaluationInput

POINT_COUNTS = {
    "drop-global": [768, 640, 512, 384, 256],
    "drop-local": [924, 824, 724, 624, 524],
    "add-global": [1034, 1044, 1054, 1064, 1074],
    "add-local": [1124, 1224, 1324, 1424, 1524],
    "upsampling": [1228, 1280, 1365, 1536, 2048],
    "background": [1046, 1049, 1053, 1058, 1075],
    "cutout": [964, 934, 874, 814, 724],
    "density-down": [949, 874, 799, 724, 649],
    "lidar": [768] * 5,
}


def make_clean(shape, seed=0, up=None, name="shape", all_channels=False, **card):
    fields = {"name": "model", "architecture": {"name": "pointnet"}, "classes": ["a", "b"], "up": "z"}
    return CleanCloud(EvaluationInput(shape, name=name), Card(**fields | card), seed, up, all_channels)


def make_sphere_cloud(point_count=1024, radius=1.0):
    """Centered, with outward normals, and with each point's index as its intensity."""
    normals = np.random.default_rng(0).normal(size=(point_count // 2, 3))
    normals = np.vstack([normals, -normals]) / np.tile(np.linalg.norm(normals, axis=1), 2)[:, None]
    channels = dict(zip(NORMAL_CHANNELS, normals.T, strict=True)) | {
        "intensity": np.arange(len(normals)) * 1.0
    }
    return Shape(radius * normals, channels=channels)


def make_sphere_mesh():
    mesh = trimesh.creation.icosphere(3)
    return Shape(np.array(mesh.vertices), np.array(mesh.faces), {"height": np.array(mesh.vertices[:, 2])})


def corrupt(clean, name, follows_paper=False, **strength):
    return clean.corrupt(Corruption(name=name, **strength), follows_paper)


def parse_corruptions(value):
    return parse_spec(AuditOptions, {"corruptions": value}).corruptions


@pytest.mark.parametrize("name", CORRUPTION_KINDS)
@pytest.mark.parametrize("make_shape", [make_sphere_cloud, make_sphere_mesh])
def test_point_counts_and_seeds(name, make_shape):
    clean = make_clean(make_shape())
    original = clean.table.copy()
    tables = [corrupt(clean, name, severity=severity) for severity in range(1, 6)]
    assert [len(table) for table in tables] == POINT_COUNTS.get(name, [1024] * 5)
    assert np.array_equal(clean.table, original)
    # Neither the channels nor the corruptions that were generated before change a cloud.
    regenerated = corrupt(make_clean(make_shape(), all_channels=True), name, severity=5)
    np.testing.assert_allclose(regenerated[:, :3], tables[-1], atol=1e-12)
    if name != "yaw":
        for other in make_clean(make_shape(), seed=1), make_clean(make_shape(), name="other"):
            assert not np.array_equal(corrupt(other, name, severity=5), tables[-1])


@given(
    name=st.sampled_from(list(CORRUPTION_KINDS)),
    half_count=st.integers(2, 40),
    extents=st.sampled_from([(1, 1, 1), (1, 1, 0), (0, 0, 1), (1e6, 1, 1)]),
    is_largest=st.booleans(),
)
@pytest.mark.filterwarnings("error")
def test_tiny_and_flat_clouds_stay_finite(name, half_count, extents, is_largest):
    sphere = make_sphere_cloud(2 * half_count)
    clean = make_clean(Shape(sphere.vertices * extents, channels=sphere.channels), all_channels=True)
    strength = {"size": CORRUPTION_KINDS[name].max_size} if is_largest else {"severity": 5}
    table = corrupt(clean, name, True, **strength)
    assert len(table) >= 4
    assert np.isfinite(table).all()


@pytest.mark.parametrize(
    ("name", "deviation"), [("jitter", 0.03), ("gaussian", 0.02), ("uniform", 0.03 / 3**0.5)]
)
def test_noise_has_the_stated_deviation(name, deviation):
    clean = make_clean(make_sphere_cloud())
    assert (corrupt(clean, name, severity=3) - clean.table).std() == pytest.approx(deviation, rel=0.05)


def test_size_in_input_units_and_the_file_frame():
    sphere = make_sphere_cloud(radius=50)
    shape = Shape(sphere.vertices + 4e6, channels=sphere.channels)
    clean = make_clean(shape, up="y", all_channels=True)
    cloud = clean.build_shape(corrupt(clean, "jitter", size=0.2, units="input"))
    assert (cloud.vertices - shape.vertices).std() == pytest.approx(0.2, rel=0.05)
    for name, values in shape.channels.items():
        np.testing.assert_array_equal(cloud.channels[name], values)
    turned = clean.build_shape(corrupt(clean, "yaw", size=90))
    np.testing.assert_allclose(turned.vertices[:, 1], shape.vertices[:, 1], rtol=0, atol=1e-6)
    np.testing.assert_allclose(50 * turned.channels["nx"], turned.vertices[:, 0] - 4e6, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["drop-global", "drop-local", "cutout", "density-down", "density-up", "occlusion"]
)
def test_selected_points_keep_their_channels(name):
    clean = make_clean(make_sphere_cloud(), channels=["intensity"])
    table = corrupt(clean, name, severity=4)
    np.testing.assert_array_equal(table, clean.table[table[:, 3].astype(int)])


def test_cutout_removes_the_points_nearest_to_one():
    clean = make_clean(make_sphere_cloud(), channels=["intensity"])
    removed = set(range(1024)) - set(corrupt(clean, "cutout", size=1)[:, 3].astype(int))
    neighborhoods = KDTree(clean.table[:, :3]).query(clean.table[:, :3], 30)[1]
    assert removed in map(set, neighborhoods)


def test_added_points_lie_where_the_recipes_say():
    clean = make_clean(make_sphere_cloud())
    in_ball, in_cube, clustered = (
        corrupt(clean, name, size=1)[1024:] for name in ("add-global", "background", "add-local")
    )
    assert (np.linalg.norm(in_ball, axis=1) ** 3).mean() == pytest.approx(0.5, abs=0.03)
    assert (np.linalg.norm(in_cube, axis=1) < 1).mean() == pytest.approx(np.pi / 6, abs=0.05)
    assert 0.95 < np.linalg.norm(np.vstack([in_ball, clustered]), axis=1).max() <= 1
    delta = corrupt(clean, "impulse", severity=5) - clean.table
    np.testing.assert_allclose(np.sort(np.abs(delta).ravel()), [0] * 3 * 922 + [0.1] * 3 * 102, atol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_linear_maps_follow_the_recipes_with_z_up(seed):
    clean = make_clean(make_sphere_cloud(), seed)
    rotate, rotation, shear, scale = (
        np.linalg.lstsq(clean.table, corrupt(clean, name, severity=5))[0]
        for name in ("rotate", "rotation", "shear", "scale")
    )
    assert np.abs(Rotation.from_matrix(rotate.T).as_euler("yzx", degrees=True)).max() <= 30
    assert np.abs(Rotation.from_matrix(rotation.T).as_euler("xzy", degrees=True)) == pytest.approx(
        15, abs=2.5
    )
    assert np.abs(shear) == pytest.approx(np.array([[1, 0.25, 0], [0.25, 1, 0], [0.25, 0.25, 1]]), abs=0.05)
    assert scale == pytest.approx(np.diag(scale.diagonal()), abs=1e-9)
    assert 0.25 <= scale.diagonal().min() <= scale.diagonal().max() == pytest.approx(1, abs=0.02)


def test_normals_follow_a_shear():
    clean = make_clean(make_sphere_cloud(), channels=NORMAL_CHANNELS)
    table = corrupt(clean, "shear", severity=5)
    expected = clean.table[:, 3:] @ np.linalg.inv(np.linalg.lstsq(clean.table[:, :3], table[:, :3])[0]).T
    np.testing.assert_allclose(table[:, 3:], expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-6)


@pytest.mark.parametrize("name", ["rbf", "inverse-rbf"])
def test_rbf_moves_each_node_by_the_stated_distance(name):
    nodes = deformation._NODES[np.linalg.norm(deformation._NODES, axis=1) <= 1]
    clean = make_clean(Shape(nodes))
    assert np.linalg.norm(corrupt(clean, name, severity=4) - nodes, axis=1) == pytest.approx(0.1, abs=1e-7)


def test_bernstein_basis_reproduces_the_points():
    clean = make_clean(make_sphere_cloud())
    np.testing.assert_allclose(
        deformation._compute_bernstein_basis(clean) @ deformation._NODES, clean.table, atol=1e-12
    )


@pytest.mark.parametrize("make_shape", [make_sphere_cloud, make_sphere_mesh])
@pytest.mark.parametrize("severity", [1, 3])
def test_occlusion_keeps_the_side_that_faces_the_camera(make_shape, severity):
    clean = make_clean(make_shape())
    points = clean.build_shape(corrupt(clean, "occlusion", severity=severity)).vertices
    x, y, z = direction = points.mean(0) / np.linalg.norm(points.mean(0))
    assert np.degrees(np.arctan2(-x, y)) % 360 == pytest.approx(72 * severity, abs=40)
    assert np.degrees(np.arcsin(z)) == pytest.approx(45, abs=19)
    # From 3 radii away, the horizon of a sphere is at a third of the radius.
    assert 0.05 < (points @ direction).min() < 0.45


def test_ray_hits_lie_on_the_mesh_with_its_channels():
    clean = make_clean(make_sphere_mesh(), channels=["height"])
    cloud = clean.build_shape(corrupt(clean, "occlusion", severity=1))
    assert len(np.unique(cloud.vertices, axis=0)) == 1024
    assert np.linalg.norm(cloud.vertices, axis=1) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(cloud.channels["height"], cloud.vertices[:, 2], atol=1e-9)


def test_lidar_points_lie_on_scan_lines():
    clean = make_clean(make_sphere_mesh())
    points = clean.build_shape(corrupt(clean, "lidar", severity=2)).vertices
    assert 330 < len(np.unique(points, axis=0)) < 470

    def measure_alignment(azimuth):
        x, y, z = (points - 5 * compute_direction(azimuth, 22.5)).T
        return abs(np.exp(2j * np.pi * np.degrees(np.arctan2(np.hypot(x, y), z))).mean())

    assert max(map(measure_alignment, np.arange(108, 180, 0.1))) > 0.99


def test_frames_share_the_pose_and_not_the_noise():
    frame = make_sphere_cloud(64)
    card = Card(name="model", architecture={"name": "pointnet"}, classes=["a", "b"])
    clean = sample_clean_input(EvaluationInput(frame.with_frames([frame] * 3)), card, 0, None)
    for name, is_shared in ("rotate", True), ("occlusion", True), ("jitter", False):
        first, _, last = clean.generate(Corruption(name=name, severity=3)).frames
        assert np.array_equal(first.vertices, last.vertices) == is_shared
        assert not np.allclose(last.vertices, frame.vertices)


def test_only_the_paper_protocol_rescales_to_the_cube():
    clean = make_clean(make_sphere_cloud())
    boxed, plain = (corrupt(clean, "shear", follows_paper, severity=5) for follows_paper in (True, False))
    np.testing.assert_allclose(boxed.min(0) + boxed.max(0), 0, atol=1e-12)
    assert boxed.max() == pytest.approx(1)
    np.testing.assert_allclose(plain[:, 2], clean.table[:, 2])


@pytest.mark.parametrize(
    ("value", "count", "last"),
    [
        ("modelnet-c", 35, "rotate(severity=5)"),
        (["modelnet40-c", "lidar", "cutout:severity=2"], 75, "inverse-rbf(severity=5)"),
        ("modelnet-c:severity=1,3", 14, "rotate(severity=3)"),
        ("jitter:size=0.002,0.005,units=input", 2, "jitter(size=0.005, units=input)"),
        ([{"name": "yaw", "size": 45}], 1, "yaw(size=45)"),
    ],
)
def test_short_forms_expand(value, count, last):
    corruptions = parse_corruptions(value)
    assert (len(corruptions), corruptions[-1].variant) == (count, last)
    assert parse_corruptions([item.model_dump() for item in corruptions]) == corruptions


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("fog", "no corruption named 'fog'"),
        ("jitter:severity=6", "less than or equal to 5"),
        ("jitter:severity=1,size=0.1", "not both"),
        ("jitter:units=input", "`units` applies only"),
        ("jitter:sigma=0.1", "sigma"),
        ("drop-global:size=50", "at most 1"),
        ("cutout:size=1.5", "whole number"),
        ("scale:size=0.5", "at least 1"),
        ("modelnet-c:size=1", "no common `size`"),
        ({"name": "jitter", "size": list(range(1, 502))}, "more than 500"),
    ],
)
def test_bad_corruptions_are_refused(value, message):
    with pytest.raises(InputError, match=message):
        parse_corruptions(value)
