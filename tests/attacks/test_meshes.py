import io
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.distance import pdist

import pointproof
from pointproof.attacks.mesh_attack import compute_smoothness_penalty
from pointproof.errors import InputError
from pointproof.evaluation.fresh_samples import select_typical_prediction
from pointproof.shapes import subdivision
from pointproof.shapes.deformed import deform_mesh
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import NORMAL_CHANNELS, Shape
from pointproof.shapes.triangles import compute_area_vectors
from pointproof.specs.results import Prediction, Sample
from pointproof.threats.deformation import MAX_COMPRESSION, DeformationThreat
from pointproof.threats.mesh import Surfaces
from pointproof.threats.vertex import VertexThreat
from tests.attacks.models import TinyClassifier
from tests.factories import make_table_mesh


def load_tiny_model(network=None, classes="abcd", **card_fields):
    card_fields = {"points": 128, "point_range": (128, 128), "normalization": "unit-sphere"} | card_fields
    return pointproof.load_model(network or TinyClassifier(), classes=list(classes), **card_fields)


def load_height_model(threshold, **card_fields):
    """Predicts `tall` if the cloud's extent along z exceeds `threshold`, in the file's units."""

    def classify(clouds):
        score = 10 * (clouds[..., 2].amax(1) - clouds[..., 2].amin(1) - threshold)
        return torch.stack([-score, score], 1)

    return load_tiny_model(classify, ["flat", "tall"], normalization="none", **card_fields)


def to_shape(mesh):
    return Shape(np.array(mesh.vertices), np.array(mesh.faces))


def make_box(*extents):
    return to_shape(trimesh.creation.box(extents))


@pytest.mark.parametrize(
    ("attack", "epsilon", "up"),
    [
        ("mesh-deform:steps=3", 2, "z"),
        ("noise:bound=deformation", 15, "x,z,y"),
        ("noise:bound=deformation", 1, "y"),
    ],
)
def test_deformation_is_within_budget_fold_free_and_watertight(attack, epsilon, up):
    cylinder = to_shape(trimesh.creation.cylinder(20, 60, sections=24))
    mesh = Shape(cylinder.vertices + 1000, cylinder.faces, {"red": cylinder.vertices[:, 2] + 30})
    output = pointproof.attack(load_tiny_model(), [mesh], None, attack, epsilon=epsilon, units="input", up=up)
    [clean], [deformed], [result] = output.clean_meshes, output.meshes, output.results

    max_shift = np.linalg.norm(deformed.vertices - clean.vertices, axis=1).max()
    assert 0.3 * epsilon < max_shift < epsilon * (1 + 1e-6)
    assert result.input_distances.max_shift == pytest.approx(max_shift)
    before, after = (compute_area_vectors(shape.vertices[shape.faces]) for shape in (clean, deformed))
    assert ((before * after).sum(1) > 0).all()
    assert np.linalg.norm(before, axis=1).sum() == pytest.approx(
        trimesh.Trimesh(mesh.vertices, mesh.faces).area
    )
    assert (pdist(deformed.vertices[::9]) / pdist(clean.vertices[::9])).min() > 1 - MAX_COMPRESSION - 1e-6
    assert trimesh.Trimesh(deformed.vertices, deformed.faces, process=False).is_watertight
    assert list(deformed.channels) == ["red"]
    np.testing.assert_allclose(deformed.channels["red"], clean.vertices[:, 2] - 970, atol=1e-9)


def test_parts_that_touch_without_a_shared_vertex_stay_together():
    output = pointproof.attack(
        load_tiny_model(), [make_table_mesh()], None, "noise:bound=deformation,epsilon=0.1"
    )
    [clean], [deformed] = output.clean_meshes, output.meshes
    is_at_joint = np.isclose(clean.vertices[:, 2], 0.7)
    is_in_leg = np.zeros_like(is_at_joint)
    is_in_leg[clean.faces[clean.vertices[clean.faces][..., 2].min(1) < 0.699]] = True
    underside = deformed.vertices[clean.faces[(is_at_joint & ~is_in_leg)[clean.faces].all(1)]]
    rim = deformed.vertices[is_at_joint & is_in_leg][::4]
    assert len(rim) > 4
    for point in rim:
        nearest = trimesh.triangles.closest_point(underside, np.tile(point, (len(underside), 1)))
        assert np.linalg.norm(nearest - point, axis=1).min() < 1e-8


def test_mesh_of_a_barycenter_model_keeps_its_faces_and_none_flips():
    corners = np.random.default_rng(0).uniform(-1, 1, (128, 3, 3))
    corners[::16, 2] = corners[::16, :2].mean(1) + 0.01 * corners[::16, 2]
    mesh = Shape(corners.reshape(-1, 3), np.arange(384).reshape(-1, 3))
    output = pointproof.attack(
        load_tiny_model(sampling="barycenters"), [mesh], None, "noise:bound=deformation"
    )
    [deformed] = output.meshes
    np.testing.assert_array_equal(deformed.faces, mesh.faces)
    assert output.results[0].distances.max_shift > 0.02
    assert (
        (compute_area_vectors(corners) * compute_area_vectors(deformed.vertices[mesh.faces])).sum(1) > 0
    ).all()


@pytest.mark.parametrize("sampling", ["surface", "barycenters"])
@pytest.mark.parametrize("threat_type", [DeformationThreat, VertexThreat])
def test_attack_samples_what_the_deformed_mesh_gives(threat_type, sampling):
    """Stretching the upper half of a sphere draws points upward, and tilts their normals."""
    sphere = to_shape(trimesh.creation.icosphere(3))
    card = load_tiny_model().card.model_copy(update={"sampling": sampling, "channels": NORMAL_CHANNELS})
    inward = replace(sphere, channels=dict(zip(NORMAL_CHANNELS, -sphere.vertices.T, strict=True)))
    threat = threat_type.from_surfaces(
        9, torch.zeros(1, 1280, 3), torch.ones(1, 1, 1), None, Surfaces([inward], card, [0])
    )
    delta = threat.clean.relu() * torch.tensor([0, 0, 1.5])
    mesh = deform_mesh(inward, threat.compute_vertex_displacements(inward, delta[0].double().numpy()))

    sample = sample_surface(mesh, 20_000, np.random.default_rng(0))
    expected = np.column_stack([sample.points[:, 2], sample.channels["nz"]]).mean(0)
    if sampling == "barycenters":
        expected = [values[mesh.faces].mean() for values in (mesh.vertices[:, 2], mesh.channels["nz"])]
    torch.manual_seed(0)
    clouds = threat.sample_clouds((threat.clean + delta).repeat(16, 1, 1), torch.zeros(16, dtype=torch.int64))
    np.testing.assert_allclose(clouds[..., [2, 5]].mean((0, 1)), expected, atol=0.025)


def test_sliding_within_a_plane_has_no_gradient_for_the_centroid():
    square = Shape(
        np.array([[-1.0, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]), np.array([[0, 1, 2], [0, 2, 3]])
    )
    surfaces = Surfaces([square], load_tiny_model().card, [0])
    threat = DeformationThreat.from_surfaces(1, torch.zeros(1, 4096, 3), torch.ones(1, 1, 1), None, surfaces)
    slide = (1 - threat.clean.square()) * torch.tensor([1, 0, 0])

    def compute_derivative(has_density_gradient):
        amount = torch.zeros((), requires_grad=True)
        clouds = threat.sample_clouds(threat.clean + amount * slide, torch.tensor([0]), has_density_gradient)
        return torch.autograd.grad(clouds[..., 0].mean(), amount)[0].item()

    torch.manual_seed(0)
    assert compute_derivative(False) == pytest.approx(2 / 3, abs=0.05)
    assert compute_derivative(True) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("attack", ["mesh-deform:steps=20", "mesh-attack:steps=40,restarts=2,weight=1"])
@pytest.mark.parametrize(("epsilon", "fooled_count"), [(0.045, 0), (0.1, 32)])
def test_box_becomes_tall_only_if_the_budget_allows(attack, epsilon, fooled_count):
    output = pointproof.attack(
        load_height_model(0.6), [make_box(2, 2, 0.5)], ["flat"], attack, epsilon=epsilon, units="input"
    )
    [result] = output.results
    assert (result.success, result.resampled.count, result.resampled.of) == (
        fooled_count > 0,
        fooled_count,
        32,
    )


def test_smoothing_lowers_the_largest_strain():
    def compute_max_strain(smoothing):
        output = pointproof.attack(
            load_height_model(9), [make_box(2, 2, 0.5)], ["flat"], "mesh-deform:steps=4", smoothing=smoothing
        )
        before, after = (pdist(meshes[0].vertices[::7]) for meshes in (output.clean_meshes, output.meshes))
        assert output.results[0].distances.max_shift > 0.04
        return np.abs(after / before - 1).max()

    assert compute_max_strain(4) < compute_max_strain(0) / 2


def test_options_are_scored_under_their_conditions():
    output = pointproof.attack(
        load_height_model(0.7),
        [make_box(2, 0.5, 2)],
        ["flat"],
        "mesh-deform:steps=2,epsilon=0.001,heading=true,transfer=true",
        up="y",
    )
    assert output.results[0].augmented.count == 0
    output = pointproof.attack(
        load_height_model(0.7), [make_box(2, 2, 0.5)], ["flat"], "mesh-deform:steps=2,epsilon=0.001,noise=0.2"
    )
    assert (output.results[0].resampled.count, output.results[0].augmented.count) == (0, 32)


def test_default_model_is_fooled_on_samples_of_the_returned_mesh(chair):
    model = pointproof.load_model("pointnet-modelnet40-aug", points=512)
    output = pointproof.attack(model, [chair], ["chair"], "mesh-deform")
    points = sample_surface(output.meshes[0], 8 * 512, np.random.default_rng(1)).points
    logits = model(torch.from_numpy(points).float().view(8, 512, 3))
    assert output.results[0].resampled.interval[0] > 0.75
    assert (logits.argmax(1) != model.card.classes.index("chair")).sum() >= 6


@pytest.mark.parametrize(
    ("labels", "target", "expected"),
    [("baaa", None, "a"), ("abcb", None, "b"), ("baab", None, "a"), ("tabbc", "t", "b"), ("abttt", "t", "t")],
)
def test_majority_of_samples_decides_success(labels, target, expected):
    sample = Sample(position=0, name="", run=0, source="", attack="", label="a", target=target)
    predictions = [Prediction(label=label, confidence=1) for label in labels]
    assert select_typical_prediction(predictions, sample).label == expected


def test_deformation_is_a_gate_and_an_audit_saves_its_meshes(tmp_path):
    for name, height in ("low", 0.2), ("high", 0.5):
        (tmp_path / "boxes" / "flat").mkdir(parents=True, exist_ok=True)
        trimesh.creation.box((2, 2, height)).export(tmp_path / "boxes" / "flat" / f"{name}.stl")
    report = pointproof.audit(
        load_height_model(0.6),
        tmp_path / "boxes",
        attacks=["noise:bound=deformation,epsilon=0.001,units=input"],
        gate="deformation:0.1,units=input",
        min_robust_accuracy=0.95,
        low_frequencies=[],
    )
    assert report.verdict.outcome == "fail"
    cell = next(cell for cell in report.cells if cell.attack == "auto")
    assert (cell.fooled, cell.resampled_asr, cell.resampled_asr_interval) == (1, 0.5, cell.asr_interval)
    for suffix in "zip", "npz", "html":
        report.save(tmp_path / f"audit.{suffix}")
    section = (tmp_path / "audit.html").read_text().partition('id="meshes"')[2].partition("</section>")[0]
    assert re.findall(r"<td><b>([\d.]+)%</b> <small>\(", section) == ["0.0", "50.0"]
    assert np.load(tmp_path / "audit.npz")["points"].shape == (4, 128, 3)
    with zipfile.ZipFile(tmp_path / "audit.zip") as archive:
        meshes = [trimesh.load_mesh(io.BytesIO(archive.read(name)), "ply") for name in archive.namelist()]
    assert sorted(mesh.extents[2] > 0.6 for mesh in meshes) == [False, False, False, True]


def test_mesh_past_the_limit_once_subdivided_is_refused(monkeypatch):
    monkeypatch.setattr(subdivision, "MAX_SUBDIVIDED_TRIANGLES", 1000)
    with pytest.raises(InputError, match="past the limit of 1,000"):
        pointproof.attack(load_tiny_model(), [make_box(1, 1, 1)], None, "mesh-deform")


def test_smoothness_penalty_of_a_padded_octahedron():
    vertices = torch.cat([torch.eye(3), -torch.eye(3), torch.zeros(2, 3)])
    edges = [(a, b) for a in range(6) for b in range(a) if a - b != 3] + [(0, 0)] * 3
    penalty = compute_smoothness_penalty(vertices[None], torch.tensor([edges]))
    assert penalty.item() == pytest.approx(0.2 * 2 + 0.5 * 1)


@pytest.mark.parametrize("min_face_count", [12, 3000])
def test_surface_budget_does_not_depend_on_the_tessellation(min_face_count):
    def classify(clouds):
        score = clouds[..., 2].mean(1) - 9
        return torch.stack([-score, score], 1)

    mesh = subdivision.split_faces(make_box(2, 2, 2), min_face_count)
    model = load_tiny_model(classify, "ab", normalization="none")
    output = pointproof.attack(model, [mesh], None, "apgd:bound=surface,steps=10,epsilon=0.5,units=input")
    clean, moved = output.clean[0].numpy(), output.points[0].numpy()
    np.testing.assert_allclose(np.abs(moved).max(1), 1, atol=1e-6)
    assert np.linalg.norm(moved - clean, axis=1).max() < 0.5 + 1e-6
    is_on_wall = np.abs(clean[:, 2]) < 0.5
    assert (moved - clean)[is_on_wall, 2].mean() > 0.4


@pytest.mark.parametrize("attack", ["auto:bound=deformation,epsilon=0.1", "auto:bound=vertex,epsilon=0.1"])
def test_model_that_reads_only_normals_is_fooled(attack):
    def classify(clouds):
        score = 50 * (0.97 - clouds[..., 5].abs().mean(1))
        return torch.stack([-score, score], 1)

    model = load_tiny_model(classify, ["level", "tilted"], channels=NORMAL_CHANNELS)
    [result] = pointproof.attack(model, [make_box(2, 2, 0.002)], ["level"], attack).results
    assert (result.success, result.resampled.count) == (True, 32)
