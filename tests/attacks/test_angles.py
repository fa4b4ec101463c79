from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pointproof
from pointproof.errors import InputError, PointproofError
from pointproof.evaluation.normals import update_normals
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape
from pointproof.shapes.visibility import compute_direction
from pointproof.specs.attack_base import BudgetSpec
from pointproof.threats import build_threat_model
from pointproof.threats.angular import AngularPerturbation
from pointproof.threats.base import Perturbation


def make_sphere(point_count=200):
    """A centered cloud on the unit sphere, whose first point is (1, 0, 0)."""
    points = np.random.default_rng(0).normal(size=(point_count // 2, 3))
    points[0] = 1, 0, 0
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return np.vstack([points, -points])


def make_cone_classifier(direction, half_angle_degrees, get_vector=lambda clouds: clouds[:, 0]):
    """Predicts class 1 only if a vector of the cloud is within a cone, with no gradient."""
    direction = torch.tensor(direction, dtype=torch.float32)

    def classify(clouds):
        cosine = torch.cosine_similarity(get_vector(clouds).detach(), direction[None])
        margin = cosine.clamp(-1, 1).acos().rad2deg() - half_angle_degrees
        return torch.stack([margin, 0 * margin], 1) + 0 * clouds.sum((1, 2))[:, None]

    return classify


def run_attack(classifier, name, **parameters):
    output = pointproof.attack(classifier, make_sphere()[None], [0], name, **parameters)
    return output.results[0], output.points[0].numpy()


@pytest.mark.parametrize("name", ["pose", "auto"])
@pytest.mark.parametrize(
    ("bound", "rotation_vector", "epsilon", "expected"),
    [
        ("yaw", (0, 0, -37), 90, True),
        ("yaw", (0, 0, 37), 36, True),
        ("yaw", (0, 0, 37), 33, False),
        ("yaw", (0, 20, 0), 180, False),
        ("rotation", (0, 20, 30), 45, True),
        ("rotation", (0, 20, 30), 32, False),
    ],
)
def test_pose_search_finds_a_narrow_failure_only_within_its_budget(
    name, bound, rotation_vector, epsilon, expected
):
    direction = Rotation.from_rotvec(rotation_vector, degrees=True).apply([1, 0, 0])
    result, points = run_attack(make_cone_classifier(direction, 3), name, bound=bound, epsilon=epsilon)
    assert result.success is expected
    angles = [result.angles.get(axis, 0) for axis in "xyz"]
    assert np.linalg.norm(angles) <= epsilon + 1e-4
    np.testing.assert_allclose(
        points, Rotation.from_rotvec(angles, degrees=True).apply(make_sphere()), atol=1e-5
    )


@pytest.mark.parametrize(("epsilon", "expected"), [(60, True), (15, False)])
def test_viewpoint_search_finds_the_view_that_fails(epsilon, expected):
    # The centroid of a sphere's visible side points at the sensor. The offset settles the clean prediction.
    direction = compute_direction(130, 45)
    offset = torch.tensor(-0.01 * direction).float()
    classifier = make_cone_classifier(direction, 12, lambda clouds: clouds.mean(1) + offset)
    result, points = run_attack(classifier, "viewpoint", epsilon=epsilon, steps=60)
    assert result.success is expected
    assert 0 <= result.angles["elevation"] <= epsilon
    np.testing.assert_allclose(points, make_sphere()[np.resize(result.kept, 200)], atol=1e-6)
    assert (points @ compute_direction(**{f"{k}_degrees": v for k, v in result.angles.items()}) > 0).all()
    assert result.distances.l2 is None


@pytest.mark.parametrize("kind", ["yaw", "rotation", "viewpoint"])
def test_threat_refuses_what_its_angles_do_not_explain(kind):
    clean = torch.from_numpy(make_sphere()).float()[None]
    threat = build_threat_model(BudgetSpec(kind=kind, size=20), clean, torch.ones(1, 1, 1))
    allowed = threat.make_random_perturbation(torch.ones_like(clean))
    threat.validate(allowed, "attack")
    beyond = threat.build_perturbation(allowed.angles + 50)
    for perturbation in beyond, AngularPerturbation(beyond.delta, beyond.keep_mask, angles=allowed.angles):
        with pytest.raises(PointproofError, match="exceeded its budget"):
            threat.validate(perturbation, "attack")
    with pytest.raises(PointproofError, match="build_perturbation"):
        threat.validate(Perturbation(allowed.delta), "attack")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"bound": "viewpoint", "epsilon": 91}, "at most 90"), ({"bound": "yaw", "units": "input"}, "`units`")],
)
def test_angle_outside_its_range_is_refused(parameters, message):
    with pytest.raises(InputError, match=message):
        run_attack(make_cone_classifier([0, 1, 0], 3), "auto", **parameters)


def test_gate_on_rotation_counts_the_yaw_attack():
    classifier = make_cone_classifier([0, 1, 0], 10)
    dataset = np.stack([make_sphere()] * 2), [0, 0]
    options = {"gate": "rotation:95", "min_robust_accuracy": 0.1, "low_frequencies": []}
    result = pointproof.audit(classifier, dataset, attacks="pose:bound=yaw,epsilon=90", **options).result
    [entry] = [entry for entry in result.robust_accuracy if entry.gated]
    assert (result.verdict.outcome, entry.survivors, len(entry.attacks)) == ("fail", "00", 2)


def test_normals_turn_with_the_pose(chair):
    sample = sample_surface(chair, 256, np.random.default_rng(0))
    rotation, clean = (
        Rotation.from_rotvec([100, 20, -70], degrees=True),
        Shape(sample.points, None, sample.channels),
    )
    turned = update_normals(clean, replace(clean, vertices=rotation.apply(clean.vertices)))
    before, after = (np.column_stack([s.channels[name] for name in NORMAL_CHANNELS]) for s in (clean, turned))
    np.testing.assert_allclose(after, rotation.apply(before), atol=1e-4)
