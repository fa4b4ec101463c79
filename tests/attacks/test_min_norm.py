"""`min-norm` against models whose smallest adversarial perturbation is known."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pointproof
from pointproof.shapes.mesh_export import export_mesh
from pointproof.shapes.visibility import compute_direction
from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.attacks.min_norm import MinNorm
from pointproof.threats import build_threat_model
from tests.attacks.models import TinyClassifier, make_linear_classifier
from tests.attacks.test_angles import make_cone_classifier, make_sphere
from tests.attacks.test_auto import DUAL_NORMS
from tests.attacks.test_meshes import load_height_model, load_tiny_model, make_box
from tests.attacks.test_methods import NORMS
from tests.factories import make_table_mesh


def make_points(seed, cloud_count=2):
    return torch.randn(cloud_count, 30, 3, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("bound", DUAL_NORMS)
@settings(max_examples=3)
@given(seed=st.integers(0, 1000))
def test_finds_the_distance_to_a_linear_boundary(bound, seed):
    points, weight = make_points(seed)
    model = make_linear_classifier(weight, 10 - (points * weight).sum())
    expected = 10 / DUAL_NORMS[bound](weight).item()

    def run_attack(factor):
        options = {"bound": bound, "epsilon": factor * expected, "units": "input", "protocol": "paper"}
        return pointproof.attack(model, points[None], [0], "min-norm:steps=60", **options)

    output = run_attack(100)
    assert output.success.all()
    assert expected < NORMS[bound](output.points - points).item() < 1.02 * expected
    assert not run_attack(0.98).success.any()


def test_finds_the_nearest_class_where_it_is_not_the_runner_up():
    points = make_points(0, 1)

    def classify(x):
        shift = (x - points)[:, 0]
        return torch.stack([0 * shift[:, 0], shift[:, 0] - 1, 10 * shift[:, 1] - 5], 1)

    output = pointproof.attack(classify, points, [0], "min-norm:units=input,steps=80", protocol="paper")
    assert output.results[0].adversarial.label == "2"
    assert output.results[0].input_distances.l2 == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize("bound", ["cloud-l2", "added-points"])
def test_misclassified_cloud_is_unchanged(bound):
    points, tiny = make_points(0), TinyClassifier()
    output = pointproof.attack(tiny, points, tiny(points).argmin(1), "min-norm", bound=bound, steps=5)
    assert torch.equal(output.points, points)


def test_triangle_result_is_on_the_surface_and_below_the_cap():
    def classify(x):
        height = x[..., 2].mean(1) - initial_height
        return torch.stack([torch.full_like(height, 1e-3), height], 1)

    initial_height, card = 0, {"points": 200, "normalization": "none", "classes": ["low", "high"]}
    model, shapes = pointproof.load_model(classify, **card), [make_table_mesh()]
    full = pointproof.attack(model, shapes, None, "noise:bound=triangle,epsilon=1")
    initial_height = full.clean[..., 2].mean().item()
    [result] = pointproof.attack(model, shapes, ["low"], "min-norm:bound=triangle,steps=30").results
    assert result.success
    assert result.distances.surface < 1e-5
    assert result.distances.l2 < 0.2 * full.results[0].distances.l2


@pytest.mark.parametrize(
    ("bound", "direction", "half_angle", "expected"),
    [("yaw", [0, -1, 0], 10, 80), ("yaw", [1, 1, 0], 42, 3), ("rotation", [1, 0, 1], 30, 15)],
)
def test_finds_the_smallest_rotation_into_a_cone(bound, direction, half_angle, expected):
    classifier, dataset = make_cone_classifier(direction, half_angle), (make_sphere()[None], [0])
    options = {"attacks": f"min-norm:bound={bound}", "protocol": "paper", "low_frequencies": []}
    [curve] = pointproof.audit(classifier, dataset, **options).result.curves
    assert curve.kind == bound
    assert expected < curve.median < 1.1 * expected


def test_finds_the_lowest_viewpoint_that_fails():
    # The centroid of a sphere's visible side points at the sensor. The offset settles the clean prediction.
    direction = compute_direction(130, 50)
    offset = torch.tensor(-0.01 * direction).float()
    classifier = make_cone_classifier(direction, 20, lambda clouds: clouds.mean(1) + offset)
    output = pointproof.attack(classifier, make_sphere(1000)[None], [0], "min-norm:bound=viewpoint,steps=80")
    assert output.success.all()
    assert output.results[0].angles["elevation"] == pytest.approx(30, abs=4)


@pytest.mark.parametrize("bound", ["deformation", "vertex"])
def test_finds_the_smallest_deformation_that_makes_a_box_tall(bound, tmp_path):
    (tmp_path / "flat").mkdir()
    (tmp_path / "flat" / "box.ply").write_bytes(export_mesh(make_box(2, 2, 0.4), "ply"))
    attack = f"min-norm:bound={bound},units=input,epsilon=0.4,steps=60"
    result = pointproof.audit(load_height_model(0.6), tmp_path, attacks=attack, low_frequencies=[]).result
    [curve] = result.curves
    assert result.cells[0].fooled == 1
    assert (curve.kind, curve.units) == (bound, "input")
    assert 0.1 <= curve.median < 0.25  # Each side must move by 0.1, in nearly every sample.


def test_finds_the_smallest_shift_along_the_surface():
    def classify(clouds):
        score = clouds[..., 0].mean(1) - threshold
        return torch.stack([-score, score], 1) * 1000

    threshold, shapes = 0, [make_box(20, 0.2, 0.2)]
    model = load_tiny_model(classify, ["left", "right"], normalization="none")
    threshold = pointproof.attack(model, shapes, None, "noise").clean[..., 0].mean().item() + 0.3
    attack = "min-norm:bound=surface,units=input,epsilon=2,steps=40"
    [result] = pointproof.attack(model, shapes, ["left"], attack, protocol="paper").results
    assert result.success
    assert result.distances.surface < 1e-5
    assert 0.3 < result.input_distances.max_shift < 0.4


def test_drops_no_more_points_than_needed():
    points = make_points(0)
    points[0, :2, 2], points[1, :7, 2] = 8, 8

    def height_classifier(x):
        return torch.stack([x[..., 2].sub(5).relu().sum(1), torch.ones(len(x))], 1)

    output = pointproof.attack(height_classifier, points, [0, 0], "min-norm:bound=points,epsilon=20")
    assert [result.kept for result in output.results] == [list(range(2, 30)), list(range(7, 30))]


@pytest.mark.parametrize("bound", NORMS)
def test_measured_fraction_is_the_norm_over_epsilon(bound):
    delta = 0.01 * make_points(0)
    threat = build_threat_model(BudgetSpec(kind=bound, size=0.2), delta, torch.ones(2, 1, 1))
    torch.testing.assert_close(threat.measure_fraction(delta), NORMS[bound](delta) / 0.2, atol=2e-4, rtol=0)


def test_default_epsilon_depends_on_the_bound():
    assert [MinNorm(bound=bound).epsilon for bound in ("cloud-l2", "linf", "points")] == [3, 0.1, 200]
    assert MinNorm(bound="linf", epsilon=0.5).epsilon == 0.5
