"""Certificates of models whose true radius is known, and attacks inside certified radii."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pointproof
from pointproof.defenses.voting import assign_groups
from pointproof.errors import InputError
from pointproof.shapes.shape import Shape
from pointproof.specs.voting import ABSTAINED

POINT_COUNT = 64


def to_logits(score):
    """Class "0" if `score` is positive."""
    return torch.stack([score, -score], 1)


def classify_height(clouds):
    return to_logits(clouds[..., 2].mean(1) - 5)


def classify_elongation(clouds):
    """Class "0" if the cloud extends more along x than along y."""
    return to_logits(20 * (clouds[..., 0].var(1) - clouds[..., 1].var(1)))


@pytest.fixture(scope="module")
def elongation_model():
    return pointproof.load_model(classify_elongation, fused=False, points=128, point_range=(32, 256))


def make_cloud(scales, point_count=POINT_COUNT, seed=0):
    """A centered cloud whose covariance is exactly diagonal, with standard deviations `scales`."""
    points = np.random.default_rng(seed).normal(size=(point_count, 3))
    return np.linalg.qr(points - points.mean(0))[0] * point_count**0.5 * scales


def certify_cloud(model, cloud, method, **options):
    return pointproof.certify(model, cloud[None], method, **options)[0]


def test_l2_radius_approaches_the_distance_to_a_linear_boundary():
    cloud = make_cloud((3, 3, 3)) + np.array([0, 0, 5.05])
    result = certify_cloud(classify_height, cloud, "smooth-l2:sigma=0.3,samples=5000")
    distance = 0.05 * POINT_COUNT**0.5
    assert result.label == "0"
    assert 0.85 * distance < result.certificate.input_radius < distance
    cloud_radius = np.linalg.norm(cloud - cloud.mean(0), axis=1).max()
    assert result.certificate.radius == pytest.approx(result.certificate.input_radius / cloud_radius)


def test_smoothing_abstains_on_the_boundary():
    result = certify_cloud(classify_height, make_cloud((1, 1, 1)) + np.array([0, 0, 5]), "smooth-l2")
    assert (result.label, result.certificate.abstained, result.certificate.radius) == (ABSTAINED, True, 0)


@pytest.mark.parametrize("point_count", [16, POINT_COUNT, 400], ids=["padded", "unchanged", "subsampled"])
def test_l2_radius_of_a_normalizing_model_ends_before_its_boundary(elongation_model, point_count):
    """By symmetry, the smoothed model changes its label where the cloud extends equally along x and y."""
    x_scale = 1 + 0.4 / point_count**0.5
    cloud = 50 * make_cloud((x_scale, 1, 1), point_count) + 1000
    result = certify_cloud(elongation_model, cloud, "smooth-l2:samples=3000")
    distance = 50 * (x_scale - 1) * (point_count / 2) ** 0.5
    assert result.input.points == point_count
    assert (0.7 if point_count <= 256 else 0) * distance < result.certificate.input_radius < distance


def test_smoothing_ignores_point_order():
    def classify_first_point(clouds):
        return to_logits(clouds[:, 0, 2])

    cloud = make_cloud((1, 1, 0.01)) + np.array([0, 0, 1])
    cloud[0, 2] = -1
    result = certify_cloud(classify_first_point, cloud, "smooth-l2:samples=200")
    assert (result.undefended.label, result.label) == ("1", "0")


def test_yaw_radius_approaches_the_angle_to_the_boundary(elongation_model):
    cloud = make_cloud((2, 1, 1)) @ Rotation.from_euler("z", 25, degrees=True).as_matrix()
    method = "smooth-rotation:sigma=15,samples=3000"
    assert 17 < certify_cloud(elongation_model, cloud, method).certificate.radius < 20
    y_up_cloud = cloud[:, [0, 2, 1]] * [1, 1, -1]
    assert 17 < certify_cloud(elongation_model, y_up_cloud, method, up="y").certificate.radius < 20


def test_pose_attack_fails_inside_the_yaw_radius_and_succeeds_outside(elongation_model):
    cloud, method = make_cloud((2, 1, 1)), "smooth-rotation:samples=500"
    radius = certify_cloud(elongation_model, cloud, method).certificate.radius
    attack = {"name": "pose", "bound": "yaw", "epsilon": [0.999 * radius, 90], "adaptive": True}
    report = pointproof.audit(
        elongation_model, (cloud[None], [0]), attacks=[attack], certify=method, low_frequencies=[]
    )
    assert [cell.fooled for cell in report.cells if cell.adaptive] == [0, 1]
    upper, lower = report.curves
    assert lower.median == radius < 45 < upper.median


def test_rotation_turns_normals_with_the_points():
    def classify_outward(clouds):
        return to_logits((clouds[..., :2] * clouds[..., 3:5]).sum(2).amin(1))

    model = pointproof.load_model(classify_outward, fused=False, channels=["nx", "ny", "nz"])
    points = make_cloud((1, 1, 1))
    cloud = np.hstack([points, points / np.linalg.norm(points, axis=1, keepdims=True)])
    assert certify_cloud(model, cloud, "smooth-rotation:sigma=180,samples=100").certificate.votes == 100
    with pytest.raises(InputError, match="certifies positions only"):
        certify_cloud(model, cloud, "smooth-l2")


@pytest.mark.parametrize("attack", ["auto", "apgd"])
def test_adaptive_attack_fails_inside_the_l2_radius_and_succeeds_outside(elongation_model, attack):
    cloud, method = make_cloud((1.05, 1, 1)), "smooth-l2:samples=3000"
    certified = certify_cloud(elongation_model, cloud, method)
    labels = []
    for factor in 0.999, 2:
        spec = {"name": attack, "bound": "cloud-l2", "epsilon": factor * certified.certificate.radius}
        attacked = pointproof.attack(
            elongation_model, cloud[None], "0", spec, adaptive=True, defenses=[method]
        )
        shuffled = attacked.points[0, torch.randperm(POINT_COUNT)].numpy()
        labels.append(certify_cloud(elongation_model, shuffled, method, seed=1).label)
    assert certified.label == "0"
    assert labels[0] in ("0", ABSTAINED)
    assert labels[1] == "1"


@pytest.mark.parametrize("point_count", [200, 3000], ids=["unchanged", "above-point-range"])
def test_partition_radius_is_exact_under_the_worst_added_and_moved_points(elongation_model, point_count):
    """One distant point takes over a group's vote, and would take over the whole cloud's normalization."""
    cloud, method = make_cloud((10, 1, 1), point_count), "partition:groups=16"
    candidates = np.outer(np.arange(1000, 1200), [0, 1, 0]).astype(float)
    outliers = candidates[np.unique(assign_groups(candidates, 16), return_index=True)[1]]
    certified = certify_cloud(elongation_model, cloud, method)
    assert (certified.label, certified.certificate.radius, certified.certificate.alpha) == ("0", 8, 0)

    def classify_changed(added_count, dropped_count=0):
        changed = np.random.default_rng(0).permutation(
            np.vstack([cloud[dropped_count:], outliers[:added_count]])
        )
        return certify_cloud(elongation_model, changed, method, seed=5).label

    assert [classify_changed(8), classify_changed(4, 4), classify_changed(0, 8)] == ["0"] * 3
    assert classify_changed(9) == "1"


def test_partition_of_a_random_model_is_deterministic():
    def classify_randomly(clouds):
        return to_logits(clouds[:, torch.randperm(clouds.shape[1])[0], 0])

    model, cloud = pointproof.load_model(classify_randomly, fused=False), make_cloud((1, 1, 1), 400)
    first, second = (
        certify_cloud(model, cloud, "partition"),
        certify_cloud(model, cloud[::-1], "partition", seed=1),
    )
    assert (first.label, first.certificate) == (second.label, second.certificate)


def test_partition_abstains_if_no_group_has_enough_points(elongation_model):
    result = certify_cloud(elongation_model, make_cloud((2, 1, 1), 8), "partition:groups=2000")
    assert (result.label, result.certificate.radius) == (ABSTAINED, 0)


def test_zoo_model_keeps_its_label_with_the_certified_points_dropped(pointnet, chair):
    with pytest.warns(UserWarning, match="sampled from the mesh"):
        [certified] = pointproof.certify(pointnet, [chair], "partition:groups=8")
    assert (certified.label, certified.certificate.radius > 0) == ("chair", True)
    attacked = pointproof.attack(
        pointnet,
        [chair],
        "chair",
        "drop",
        epsilon=certified.certificate.radius,
        adaptive=True,
        defenses=["partition:groups=8"],
    )
    [evaluation] = attacked.results[0].evaluations
    assert (evaluation.defended.certificate, evaluation.success) == (certified.certificate, False)


def test_audit_draws_both_bounds_for_the_voting_model(elongation_model, tmp_path):
    clouds = np.stack([make_cloud((scale, 1, 1)) for scale in (0.9, 1, 1.03, 1.05, 1.07)])
    options = {"certify": "smooth-l2:samples=500", "low_frequencies": [], "check_accuracy": False}
    only_certified = pointproof.audit(elongation_model, (clouds, [0] * 5), **options)
    [lower] = only_certified.curves
    assert (only_certified.cells, lower.bound, lower.shapes, lower.abstained) == ([], "lower", 5, 1)
    assert [point.count for point in lower.points] == [3, 3, 2, 1]

    attack = {"name": "pgd-l2", "epsilon": [0.02, 0.1, 0.3], "steps": 10, "adaptive": True}
    report = pointproof.audit(elongation_model, (clouds, [0] * 5), attacks=[attack], **options)
    upper = report.curves[0]
    assert report.curves[1] == lower
    assert (upper.defense, upper.points[0].count, upper.points[-1].count) == (lower.defense, 3, 0)
    for point in lower.points:
        assert point.count <= [other.count for other in upper.points if other.epsilon <= point.epsilon][-1]
    for audited in only_certified, report:
        audited.save(tmp_path / "report.html")
        assert "About the voting model only, not about model itself" in (tmp_path / "report.html").read_text()


def test_unsound_requests_are_refused(elongation_model):
    cloud = make_cloud((2, 1, 1))
    with pytest.raises(InputError, match="cannot be in a chain"):
        pointproof.attack(elongation_model, cloud[None], defenses=["sor+partition"])
    with pytest.raises(InputError, match=r"method.*'smooth-l2'"):
        certify_cloud(elongation_model, cloud, "sor")
    with pytest.raises(InputError, match="sequence"):
        pointproof.certify(elongation_model, [Shape(cloud).with_frames([Shape(cloud)] * 3)])
