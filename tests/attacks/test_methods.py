import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

import pointproof
from pointproof.attacks.apgd import _build_window_lengths
from pointproof.attacks.losses import compute_margin
from pointproof.errors import InputError, PointproofError
from pointproof.ops.spectrum import compute_spectral_basis
from pointproof.shapes.shape import Shape
from pointproof.specs.attacks import ATTACKS
from pointproof.specs.attacks.gradient import PGD
from tests import reference_data
from tests.attacks.models import TinyClassifier
from tests.factories import make_table_mesh, make_test_clouds
from tests.ops.test_triangles import compute_distances

# Each attack with early_pass_count steps, and a budget at which it must fool PointNet.
SHORT_RUN = {"steps": 40, "restarts": 1}
ATTACK_PARAMETERS = {
    "aof": SHORT_RUN,
    "advpc": SHORT_RUN,
    "advpc-aof": SHORT_RUN,
    "3d-adv": {"steps": 60, "restarts": 5},
    "knn": {"steps": 80, "learning_rate": 0.01, "seed": 1},
    "pgd": {"steps": 40, "epsilon": 0.1},
    "pgd-l2": {"steps": 40, "epsilon": 2},
    "transfer": {"steps": 60, "l2": 3},
    "apgd": {"steps": 40, "epsilon": 0.1},
    "min-norm": {"steps": 20},
    "si-adv": {"steps": 50, "step_size": 0.01},
    "geoa3": {"steps": 60, "restarts": 1},
    "ops": {"steps": 15, "noise_samples": 1, "operator_samples": 2},
}
TESTED_SEPARATELY = {"pose", "viewpoint", "auto", "eps-mesh", "noise", "drop", "random-search"}
TESTED_SEPARATELY |= {"mesh-deform", "mesh-attack"}
TESTED_SEPARATELY |= {"hit-adv", "add-points", "add-clusters", "si-adv-query", "label-only"}


def test_every_attack_is_in_the_table():
    assert set(ATTACK_PARAMETERS) | TESTED_SEPARATELY == set(ATTACKS)


@pytest.mark.parametrize("name", ATTACK_PARAMETERS)
@pytest.mark.parametrize(("protocol", "targets"), [("strict", None), ("paper", ["stool", "desk"])])
def test_attack_fools_pointnet(name, protocol, targets, pointnet):
    points = torch.from_numpy(make_test_clouds(512)).float()
    result = pointproof.attack(
        pointnet,
        points,
        ["chair", "table"],
        name,
        targets=targets,
        protocol=protocol,
        **ATTACK_PARAMETERS[name],
    )
    assert result.success.tolist() == [True, True]
    predicted_labels = [entry.adversarial.label for entry in result.results]
    if targets:
        assert predicted_labels == targets
    else:
        assert [
            pointnet.card.classes[class_index] for class_index in pointnet(result.points).argmax(1)
        ] == predicted_labels


@pytest.mark.parametrize("name", ["aof", "advpc"])
def test_early_stopping_saves_steps_and_returns_same_cloud(name, pointnet):
    def run_attack(**parameters):
        passes = []
        with pointnet.network.register_forward_hook(lambda *_: passes.append(1)):
            output = pointproof.attack(
                pointnet, make_test_clouds()[:1], ["chair"], name, steps=120, restarts=1, **parameters
            )
        return output, len(passes)

    (early, early_pass_count), (full, full_pass_count) = run_attack(), run_attack(overshoot=None)
    assert early.success.all()
    assert torch.equal(early.points, full.points)
    assert early_pass_count < full_pass_count - 30


def test_annealing_lowers_margin(pointnet):
    def compute_final_margin(anneal):
        output = pointproof.attack(
            pointnet, make_test_clouds(), None, "pgd", epsilon=0.02, steps=20, anneal=anneal
        )
        return compute_margin(pointnet(output.points.float()), pointnet(output.clean.float()).argmax(1))

    assert (compute_final_margin(True) < compute_final_margin(False)).all()


NORMS = {
    "point-l2": lambda delta: delta.norm(dim=2).amax(1),
    "linf": lambda delta: delta.abs().amax((1, 2)),
    "cloud-l2": lambda delta: delta.flatten(1).norm(dim=1),
}


@pytest.mark.parametrize(
    "name", [*ATTACK_PARAMETERS, "noise", "random-search", "hit-adv", "si-adv-query", "label-only"]
)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 1000),
    epsilon=st.sampled_from([1e-4, 0.003, 0.05]),
    units=st.sampled_from(["unit-sphere", "input"]),
    scale=st.sampled_from([0.5, 300]),
    targeted=st.booleans(),
)
def test_result_is_within_budget(name, seed, epsilon, units, scale, targeted):
    points = (
        scale * torch.randn(2, 110, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) + 7
    )
    spec = ATTACKS[name](epsilon=epsilon, units=units, **({} if name == "noise" else {"steps": 4}))
    result = pointproof.attack(
        TinyClassifier(), points, None, spec, targets="random" if targeted else None, seed=seed
    )
    radii = (points - points.mean(1, keepdim=True)).norm(dim=2).amax(1)
    budget_fractions = NORMS[spec.budget.kind](result.points - points) / (
        epsilon * (1 if units == "input" else radii)
    )
    assert (budget_fractions < 1 + 1e-6).all()
    assert (budget_fractions > 0.99).all() if name == "noise" else budget_fractions.max() > 0


@pytest.mark.parametrize("projection", ["perpendicular", "central"])
@settings(max_examples=10)
@given(
    seed=st.integers(0, 1000), epsilon=st.sampled_from([0.2, 1.0]), thinness=st.sampled_from([1e-3, 1e-9, 0])
)
def test_eps_mesh_keeps_points_on_their_triangles(projection, seed, epsilon, thinness):
    corners = np.random.default_rng(seed).uniform(-1, 1, (60, 3, 3))
    corners[::2, 2] = corners[::2, :2].mean(1) + thinness * corners[::2, 2]
    mesh = Shape(corners.reshape(-1, 3), np.arange(180).reshape(-1, 3))
    model = pointproof.load_model(
        TinyClassifier(), classes=list("abcd"), sampling="barycenters", points=60, point_range=(4, 60)
    )
    result = pointproof.attack(
        model, [mesh], None, "eps-mesh", projection=projection, epsilon=epsilon, steps=8, step_size=3
    )
    centers, moved = result.clean[0].numpy(), result.points[0].numpy()
    source_triangles = corners[np.linalg.norm(centers[:, None] - corners.mean(1), axis=2).argmin(1)]
    shrunk = centers[:, None] + epsilon * (source_triangles - centers[:, None])
    assert compute_distances(moved, shrunk).max() < 3e-6
    assert np.linalg.norm(moved - centers, axis=1).max() > 0.1 * epsilon


@pytest.mark.parametrize("projection", ["perpendicular", "central"])
def test_eps_mesh_fools_pointnet_on_surface(projection, pointnet):
    output = pointproof.attack(
        pointnet, [make_table_mesh()], ["table"], "eps-mesh", projection=projection, step_size=1, steps=100
    )
    [result] = output.results
    assert result.distances.surface < 1e-5 < 0.1 < result.distances.max_shift
    assert result.success


def test_eps_mesh_fits_a_surface_to_a_bare_cloud():
    sphere = torch.from_numpy(trimesh.creation.icosphere(3).vertices.copy())[None]
    output = pointproof.attack(TinyClassifier(), sphere, None, "eps-mesh", steps=5)
    assert output.results[0].input.reconstructed
    assert "Poisson" in output.warnings[0]
    assert (output.points.norm(dim=2) - 1).abs().max() < 0.05


def test_transfer_respects_l2_and_beats_noise(pointnet):
    def transfer_to_dgcnn(name, **parameters):
        output = pointproof.attack(
            pointnet, make_test_clouds(), None, name, transfer_to=["dgcnn-modelnet40"], **parameters
        )
        assert [result.distances.l2 for result in output.results] == pytest.approx([2, 2], abs=0.02)
        return [result.evaluations[0].success for result in output.results]

    assert transfer_to_dgcnn("transfer", l2=2).count(True) > transfer_to_dgcnn(
        "noise", bound="cloud-l2", epsilon=2
    ).count(True)


def test_transfer_fools_every_ensemble_member(pointnet):
    other = "pointnet-modelnet40-aug"
    output = pointproof.attack(
        pointnet,
        make_test_clouds(512),
        None,
        "transfer",
        steps=60,
        l2=2,
        ensemble=[other],
        transfer_to=[other],
    )
    assert [(entry.success, entry.evaluations[0].success) for entry in output.results] == [(True, True)] * 2


def test_drop_removes_only_salient_points_with_channels():
    points = torch.cat(
        [torch.randn(2, 200, 3, generator=torch.Generator().manual_seed(0)), torch.ones(2, 200, 1)], -1
    )
    points[0, :3, 2], points[1, :9, 2] = 8, 8

    def height_classifier(x):
        return torch.stack([(x[..., 2] * x[..., 3]).sub(5).relu().sum(1), torch.ones(len(x))], 1)

    card = {"points": 200, "point_range": (100, 200), "normalization": "none", "channels": ["intensity"]}
    model = pointproof.load_model(height_classifier, classes=["tall", "short"], **card)
    output = pointproof.attack(model, points, [0, 0], "drop", epsilon=20, steps=20, early_stopping=True)
    assert output.success.all()
    assert [result.kept for result in output.results] == [list(range(3, 200)), list(range(9, 200))]
    assert torch.equal(output.points[0, :197], points[0, 3:])
    assert output.points[1, 191:].isnan().all()
    assert (
        len(
            pointproof.attack(height_classifier, points, None, "noise", bound="points", epsilon=20)
            .results[0]
            .kept
        )
        == 180
    )


def test_random_search_fools_a_model_whose_gradients_are_masked():
    tiny, points = TinyClassifier(), make_test_clouds(200)

    def quantized_model(x):
        return tiny((x * 1000).round() / 1000)

    assert pointproof.attack(quantized_model, points, None, "pgd", epsilon=0.6).asr == 0
    assert pointproof.attack(quantized_model, points, None, "random-search", epsilon=0.6, steps=200).asr == 1


def test_strongest_iterate_has_larger_norm_and_margin(pointnet):
    smallest, strongest = (
        pointproof.attack(pointnet, make_test_clouds(512)[:1], None, "aof", keep=keep, **SHORT_RUN)
        for keep in ("smallest", "strongest")
    )
    assert strongest.results[0].distances.l2 > smallest.results[0].distances.l2
    label = pointnet.card.classes.index("chair")
    leads = [
        (logits.max() - logits[label]).item()
        for logits in pointnet(torch.cat([smallest.points, strongest.points]).float())
    ]
    assert 0.04 < leads[0] < leads[1]


def test_high_band_preserves_low_frequencies(pointnet):
    points = torch.from_numpy(make_test_clouds(512)[:1]).float()
    centered = points[0] - points[0].mean(0)
    basis = compute_spectral_basis(centered / centered.norm(dim=1).max(), 100)
    energy_fractions = {}
    for band in "low", "high":
        output = pointproof.attack(pointnet, points, None, "aof", band=band, **SHORT_RUN)
        delta = output.points[0] - points[0]
        energy_fractions[band] = (basis.T @ delta).square().sum() / delta.square().sum()
        assert output.success.all()
    assert energy_fractions["high"] < 0.01 < 0.3 < energy_fractions["low"]


def test_pgd_gradient_does_not_underflow():
    tiny, points = TinyClassifier(), make_test_clouds(200)
    mild, confident = (
        pointproof.attack(lambda x, k=k: k * tiny(x), points, None, "pgd-l2", steps=3) for k in (1, 1000)
    )
    assert confident.results[0].distances.l2 > 0.5 * mild.results[0].distances.l2 > 0


@pytest.mark.parametrize(
    "break_gradient",
    [torch.round, torch.Tensor.detach, lambda x: x + (0 * x).sqrt()],
    ids=["zero", "none", "nan"],
)
def test_invalid_gradient_is_reported(break_gradient):
    tiny = TinyClassifier()
    output = pointproof.attack(lambda x: tiny(break_gradient(x)), make_test_clouds(200), None, "pgd", steps=3)
    assert output.asr == 0
    assert any("no sign of robustness" in warning for warning in output.warnings)


def test_output_outside_budget_raises(monkeypatch):
    monkeypatch.setattr(PGD, "load", lambda self: lambda spec, problem: problem.clean + 0.011)
    with pytest.raises(PointproofError, match=r"exceeded its budget \(epsilon=0.01\) by 0.001"):
        pointproof.attack(TinyClassifier(), make_test_clouds(200), None, "pgd")


def test_out_of_memory_halves_batch_size():
    tiny = TinyClassifier()

    def out_of_memory_model(x):
        return tiny(x) if len(x) == 1 else torch.empty(2**60)

    output = pointproof.attack(out_of_memory_model, make_test_clouds(200), None, "pgd", steps=2)
    assert [result.provenance.batch_size for result in output.results] == [1, 1]


def test_result_is_invariant_to_translation_and_scale(pointnet, chair):
    distant_shape = Shape(chair.vertices * 0.01 + [500_000, 4_000_000, 100], chair.faces)
    # One step, since later ones amplify the last bits that the offset costs.
    original, translated = (
        pointproof.attack(pointnet, [shape], None, "pgd-l2", steps=1) for shape in (chair, distant_shape)
    )
    assert translated.results[0].clean.confidence == pytest.approx(
        original.results[0].clean.confidence, abs=1e-4
    )
    assert (
        reference_data.compute_cosine_similarity(
            translated.points - translated.clean, original.points - original.clean
        )
        > 0.99
    )
    assert translated.results[0].input_distances.l2 == pytest.approx(
        0.01 * original.results[0].input_distances.l2, rel=0.01
    )


def test_repeated_points_give_finite_results(pointnet):
    points = np.tile(make_test_clouds(8), (1, 16, 1))
    for name in "aof", "knn":
        assert (
            pointproof.attack(pointnet, points, None, name, steps=3, defenses=["sor"]).points.isfinite().all()
        )


def test_module_runs_in_eval_mode_and_is_restored():
    module = torch.nn.Sequential(TinyClassifier(), torch.nn.BatchNorm1d(4))
    pointproof.attack(module, make_test_clouds(200), None, "pgd", steps=2)
    assert module.training
    assert module[1].num_batches_tracked == 0
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"points": np.zeros((5, 3))}, r"must be \(B, N, 3\)"),
        ({"points": np.zeros((1, 200, 3))}, "all coincide"),
        ({"points": make_test_clouds(50), "attack": "aof"}, "needs at least 101 points"),
        ({"labels": [1, 4]}, "below 4"),
        ({"epsilon": -1}, "epsilon: Input should be greater than 0"),
        ({"stepz": 1}, "stepz: unknown field"),
    ],
)
def test_invalid_argument_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        pointproof.attack(TinyClassifier(), **{"points": make_test_clouds(200), "attack": "pgd"} | arguments)


@pytest.mark.parametrize("name", ["aof", "3d-adv", "knn", "apgd:loss=dlr", "auto"])
def test_strict_attack_does_not_depend_on_logit_scale(name):
    tiny, steps = TinyClassifier(), {} if name == "auto" else {"steps": 20}
    # Powers of two scale without rounding, so the clouds must be identical.
    small, large = (
        pointproof.attack(lambda x, k=k: k * tiny(x), make_test_clouds(120), None, name, **steps)
        for k in (2**-6, 2**6)
    )
    assert not torch.equal(small.points, small.clean)
    torch.testing.assert_close(small.points, large.points, atol=1e-6, rtol=0)


def test_paper_protocol_keeps_logit_scale():
    tiny, options = TinyClassifier(), {"steps": 20, "protocol": "paper"}
    small, large = (
        pointproof.attack(lambda x, k=k: k * tiny(x), make_test_clouds(120), None, "knn", **options)
        for k in (2**-6, 1)
    )
    assert (small.points - large.points).abs().max() > 0.005


def test_apgd_windows_end_at_published_steps():
    assert _build_window_lengths(100).nonzero().flatten().tolist() == [22, 41, 57, 70, 80, 87, 93, 99]


def test_strict_pgd_can_move_the_outermost_point_outward():
    points = torch.cat([0.1 * torch.from_numpy(make_test_clouds(50)[:1]), torch.tensor([[[0, 0, 0.95]]])], 1)

    def classify(x):
        return torch.stack([torch.ones(len(x)), x[..., 2].amax(1)], 1)

    assert pointproof.attack(classify, points, [0], "pgd:epsilon=0.1,steps=8,units=input").success.all()


def test_margin_attack_spends_no_norm_on_translation(pointnet):
    output = pointproof.attack(pointnet, make_test_clouds(512)[1:], None, "aof", gamma=0)
    delta = output.points - output.clean
    assert output.success.all()
    assert delta.mean(1).norm() < 0.01 * delta.norm(dim=2).mean()
