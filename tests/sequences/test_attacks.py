import numpy as np
import pytest
import torch
import trimesh

import pointproof
from pointproof.attacks.sequence import TemporalSmoother
from pointproof.errors import InputError
from pointproof.evaluation import classifier, sequence_classifier
from pointproof.evaluation.sequence_classifier import SequenceClassifier, aggregate_logits
from pointproof.planning.preprocessing import derive_seed
from pointproof.planning.sequence_sampling import sample_frames
from pointproof.shapes.shape import Shape
from pointproof.specs.attacks import ATTACKS
from tests.sequences.factories import (
    CLASSES,
    classify_height,
    load_height_model,
    make_cloud_sequence,
    make_mesh_sequence,
)


def classify_waves(clouds):
    """Its gradient varies quickly with the position, and so between frames."""
    score = (40 * clouds).sin().mean((1, 2)) + 0.3
    return 10 * torch.stack([-score, score], 1)


def load_wave_model():
    return pointproof.load_model(classify_waves, classes=CLASSES, points=64, layout="channels-last")


def compute_coordinates(sequence, model, points):
    """(T, N, 3): the barycentric coordinates of `points` in their triangles, on whose planes they lie."""
    sampled, _ = sample_frames(sequence, model.card, derive_seed(0, "sample", ""))
    triangles = np.concatenate([mesh.vertices[mesh.faces] for _, mesh in sampled])
    flat_points = points.numpy().reshape(-1, 3)
    coordinates = trimesh.triangles.points_to_barycentric(triangles, flat_points)
    np.testing.assert_allclose(np.einsum("nk,nkc->nc", coordinates, triangles), flat_points, atol=1e-6)
    return coordinates.reshape(points.shape)


@pytest.mark.parametrize("projection", ["perpendicular", "central"])
@pytest.mark.parametrize("bound", [None, 0.05])
def test_eps_mesh_bounds_the_change_of_barycentric_coordinates(bound, projection):
    sequence, model = make_mesh_sequence(), load_wave_model()
    options = {"steps": 10, "epsilon": 0.5, "projection": projection, "temporal_weight": 0}
    attacked = pointproof.attack(model, [sequence], attack="eps-mesh", max_frame_change=bound, **options)
    clean, adversarial = (
        compute_coordinates(sequence, model, p[0]) for p in (attacked.clean, attacked.points)
    )
    assert np.ptp(clean, axis=0).max() < 1e-9
    assert (adversarial >= 0.5 * clean - 1e-9).all()
    assert np.abs(adversarial - clean).mean() > 0.01
    assert np.abs(np.diff(adversarial, axis=0)).max() == pytest.approx(bound or 0, abs=1e-6)
    assert attacked.results[0].distances.surface < 1e-6


def test_shared_coordinates_reach_the_optimum_of_a_linear_model():
    sequence, model = make_mesh_sequence(height=0.05), load_height_model()
    attacked = pointproof.attack(model, [sequence], attack="eps-mesh", steps=30, step_size=5)
    sampled, _ = sample_frames(sequence, model.card, derive_seed(0, "sample", ""))
    corner_heights = np.stack([mesh.vertices[mesh.faces, 2] for _, mesh in sampled])
    expected = corner_heights.min(-1) if attacked.results[0].label == "high" else corner_heights.max(-1)
    np.testing.assert_allclose(attacked.points[0, ..., 2], expected, atol=0.02)


def test_shared_coordinates_survive_a_frame_in_which_triangles_collapse():
    frames = list(make_mesh_sequence().frames)
    frames[0] = Shape(frames[0].vertices * [1, 1, 0], frames[0].faces)
    attacked = pointproof.attack(
        load_wave_model(), [frames[0].with_frames(frames)], attack="eps-mesh:steps=3"
    )
    assert (attacked.points[0, 0, :, 2] == 0).all()
    assert attacked.results[0].distances.surface < 1e-6


def test_eps_mesh_on_different_topologies_stays_on_each_surface_or_refuses_a_bound():
    frames = [make_mesh_sequence(subdivisions=count).frames[0] for count in (1, 2, 1)]
    sequences, model = [frames[0].with_frames(frames)], load_wave_model()
    [result] = pointproof.attack(model, sequences, attack="eps-mesh:steps=3").results
    assert result.distances.surface < 1e-6 < result.distances.max_shift
    with pytest.raises(InputError, match="same faces in all frames"):
        pointproof.attack(model, sequences, attack="eps-mesh", max_frame_change=0)


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_temporal_weight_reduces_flicker(is_shuffled):
    generator = torch.Generator().manual_seed(0)
    frames = make_cloud_sequence([0] * 8) + 0.02 * torch.randn(8, 64, 3, generator=generator)
    if is_shuffled:
        frames = torch.stack([frame[torch.randperm(64, generator=generator)] for frame in frames])
    independent, smooth = (
        pointproof.attack(load_wave_model(), frames[None], attack="pgd:steps=5", temporal_weight=weight)
        for weight in (0, 100)
    )
    assert smooth.results[0].distances.flicker < independent.results[0].distances.flicker / 3
    if not is_shuffled:
        expected = (smooth.points - smooth.clean)[0].diff(dim=0).norm(dim=-1).mean()
        assert smooth.results[0].input_distances.flicker == pytest.approx(float(expected))


@pytest.mark.parametrize("frame_count", [2, 3, 7])
def test_smoother_solves_its_least_squares_problem(frame_count):
    gradient = torch.randn(frame_count, 5, 3, generator=torch.Generator().manual_seed(0)).double()
    rows = torch.arange(5).expand(frame_count - 1, -1)
    differences = torch.eye(frame_count).double().diff(dim=0)
    system = torch.eye(frame_count) + 2.5 * differences.T @ differences
    expected = torch.linalg.solve(system, gradient.flatten(1)).view_as(gradient)
    torch.testing.assert_close(TemporalSmoother(2.5, rows, rows)(gradient), expected)


@pytest.mark.parametrize(
    "attack",
    [
        "aof:m=8,k=8,steps=20,restarts=1",
        "3d-adv:steps=20,restarts=2,learning_rate=0.05",
        "knn:steps=20,learning_rate=0.05",
        "transfer:steps=5",
        "pgd:epsilon=0.1,steps=5",
        "pgd-l2:steps=5",
        "apgd:epsilon=0.1,steps=5",
        "random-search:epsilon=0.3,steps=30",
        "drop:epsilon=30,steps=5",
    ],
)
def test_attack_fools_the_mean_of_the_frames(attack):
    frames = make_cloud_sequence([-0.02, 0.01, 0.02, 0.03])
    attacked = pointproof.attack(load_height_model(), frames[None], attack=attack)
    [result] = attacked.results
    assert [frame.label for frame in result.clean.frames] == ["low", "high", "high", "high"]
    assert (result.label, result.success, result.input.frames) == ("high", True, 4)
    assert attacked.points[0, ..., 2].nanmean() < 0


def test_attack_is_targeted_and_adaptive():
    frames = make_cloud_sequence([0.02, 0.03, 0.04])[None]
    attack = {"name": "pgd", "epsilon": 0.2, "steps": 5, "adaptive": True}
    [result] = pointproof.attack(
        load_height_model(), frames, attack=attack, targets="low", defenses=["sor"]
    ).results
    assert result.success
    assert [frame.label for frame in result.adversarial.frames] == ["low"] * 3


@pytest.mark.parametrize(
    ("aggregation", "epsilon", "expected"),
    [("mean-logits", 0.28, 1), ("mean-logits", 0.33, 0), ("vote", 0.08, 1), ("vote", 0.13, 0)],
)
def test_verdict_changes_at_the_known_robust_radius(aggregation, epsilon, expected):
    """The mean height is 0.3 and the median 0.1. Moving every point down by that much is the only attack."""
    frames = make_cloud_sequence([0.03, 0.07, 0.1, 0.6, 0.7]).numpy()
    sequence = Shape(frames[0]).with_frames(map(Shape, frames))
    report = pointproof.audit(
        load_height_model(aggregation=aggregation),
        ([sequence], ["high"]),
        attacks=[{"name": "auto", "epsilon": epsilon}],
        gate=f"linf:{epsilon}",
        low_frequencies=[],
    )
    [cell] = [cell for cell in report.cells if cell.attack == "auto"]
    assert cell.accuracy == expected


def test_vote_and_mean_logits_can_disagree():
    frames = make_cloud_sequence([0.01, 0.01, -0.5])[None]
    mean, vote = (
        pointproof.attack(load_height_model(aggregation=name), frames, attack="noise").results[0].clean
        for name in ("mean-logits", "vote")
    )
    assert (mean.label, mean.confidence) == ("low", pytest.approx(float(torch.tensor(3.2).sigmoid())))
    assert [(score.label, score.confidence) for score in vote.top] == [("high", 2 / 3), ("low", 1 / 3)]


@pytest.mark.parametrize("frame_count", [2, 5, 30])
def test_vote_scores_select_a_class_with_the_most_votes(frame_count):
    logits = torch.randn(500, frame_count, 4, generator=torch.Generator().manual_seed(0))
    votes = torch.stack([torch.bincount(labels, minlength=4) for labels in logits.argmax(-1)])
    predicted_labels = aggregate_logits(logits, load_height_model(aggregation="vote").card).argmax(
        -1, keepdim=True
    )
    assert torch.equal(votes.gather(1, predicted_labels)[:, 0], votes.amax(1))


def test_chunks_bound_the_batch_and_give_the_gradient_of_their_random_sample(monkeypatch):
    batch_sizes = []

    def classify_randomly(clouds):
        batch_sizes.append(len(clouds))
        return classify_height(clouds * torch.rand(len(clouds), 64, 1))

    model = pointproof.load_model(classify_randomly, classes=CLASSES, points=64, normalization="none")
    monkeypatch.setitem(sequence_classifier.MAX_BATCH_POINTS, "cpu", 128)
    points = make_cloud_sequence(np.linspace(0, 1, 9)).float().requires_grad_()
    batch = classifier.Batch(points.detach(), points[..., :0], torch.zeros(9, 1, 3), torch.ones(9, 1, 1))
    batch_sizes.clear()
    logit = SequenceClassifier(model, batch, True)(points, torch.arange(9))[0, 1]
    (gradient,) = torch.autograd.grad(logit, points)
    # The model is linear for a fixed sample, so this holds only if the backward pass drew the same one.
    torch.testing.assert_close((gradient * points).sum(), logit)
    assert max(batch_sizes) == 2


def classify_motion(clips):
    """(B, T, N, 3): `high` if the cloud rises."""
    rise = 10 * (clips[:, -1, :, 2] - clips[:, 0, :, 2]).mean(1)
    return torch.stack([-rise, rise], 1)


@pytest.mark.parametrize("layout", ["channels-last", "channels-first"])
def test_network_that_takes_whole_sequences_sees_their_motion(layout):
    network = classify_motion if layout == "channels-last" else lambda clips: classify_motion(clips.mT)
    model = pointproof.load_model(network, classes=CLASSES, frames=4, points=64, layout=layout)
    assert model.card.layout == layout
    sequences = torch.stack([make_cloud_sequence(np.linspace(0, rise, 7)) for rise in (0.1, -0.1)])
    attacked = pointproof.attack(model, sequences, attack="auto:epsilon=0.08")
    assert [(result.label, result.success) for result in attacked.results] == [("high", True), ("low", True)]
    assert attacked.points.shape == (2, 4, 64, 3)
    assert attacked.results[0].clean.frames is None
    assert "takes 4 frames, so the 7 were resampled" in attacked.warnings[0]
    assert not pointproof.attack(model, sequences, attack="auto:epsilon=0.04").success.any()


def test_frames_of_different_sizes_are_resampled_to_their_median():
    frames = [Shape(make_cloud_sequence([0.1], count)[0].numpy()) for count in (50, 60, 90)]
    attacked = pointproof.attack(load_height_model(), [frames[0].with_frames(frames)], attack="pgd:steps=1")
    assert attacked.points.shape == (1, 3, 60, 3)
    assert "50 to 90 points" in attacked.warnings[0]


def test_paper_protocol_is_refused():
    with pytest.raises(InputError, match="Remove `protocol`"):
        pointproof.attack(load_height_model(), make_cloud_sequence([0, 1])[None], protocol="paper", m=8)


@pytest.mark.parametrize("name", ATTACKS)
def test_every_attack_takes_a_sequence_or_refuses_its_budget(name):
    short_run = {"steps": 2, "restarts": 1, "queries": 8, "m": 8, "k": 8}
    options = {key: value for key, value in short_run.items() if key in ATTACKS[name].model_fields}
    model, sequence = load_height_model(points=256), make_mesh_sequence(3, height=0.1)
    if ATTACKS[name](**options).budget.kind in ("linf", "point-l2", "cloud-l2", "triangle", "points"):
        attacked = pointproof.attack(model, [sequence], attack=name, **options)
        assert attacked.points.shape[:2] == (1, 3)
        assert len(attacked.results[0].adversarial.frames) == 3
    else:
        with pytest.raises(InputError, match="sequence"):
            pointproof.attack(model, [sequence], attack=name, **options)


def test_audit_takes_arrays_of_sequences():
    points = torch.stack([make_cloud_sequence([0.1, 0.2, height]) for height in (0.3, -0.9)])
    report = pointproof.audit(
        load_height_model(), (points, ["high", "low"]), sequences=True, attacks=["noise"], low_frequencies=[]
    )
    assert (report.shapes, report.clean[0].accuracy.count) == (2, 2)
    assert {sample.input.frames for sample in report.samples()} == {3}
